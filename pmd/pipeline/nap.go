package pipeline

import (
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Nap sleeps without telling the Go scheduler.
func Nap(d time.Duration) {
	interval := unix.NsecToTimespec(int64(d))
	_, _, _ = unix.RawSyscall(unix.SYS_NANOSLEEP, uintptr(unsafe.Pointer(&interval)), 0, 0) // waking early does no harm
}
