package pipeline

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	// maxPause frees a worker whose control process died before it said to proceed.
	maxPause = time.Second
	// pauseNap lets a control process that shares the core get on.
	pauseNap = 10 * time.Microsecond
)

// servePause carries out commands, and nothing else, until control says to proceed.
func (p *Pipeline) servePause() {
	for heard := time.Now(); p.paused; {
		if p.commands.Ready() {
			p.applySlice()
			heard = time.Now()
		} else {
			Nap(pauseNap)
			p.paused = time.Since(heard) < maxPause
		}
	}
}

// Nap sleeps without telling the Go scheduler.
func Nap(d time.Duration) {
	interval := unix.NsecToTimespec(int64(d))
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&interval)), 0, 0) // waking early does no harm
}
