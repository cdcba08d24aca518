package pmd

import (
	"fmt"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk/ccall"
)

// holdProcessor keeps the goroutine on its P until releaseProcessor. Without it
// the runtime would reschedule a PMD every 10 ms, by way of a thread on another
// core, which may be busy for longer than a receive ring lasts. A goroutine that
// calls drivers through cgo cannot be held.
func holdProcessor() {
	if ccall.Direct {
		procPin()
	}
}

func releaseProcessor() {
	if ccall.Direct {
		procUnpin()
	}
}

// The runtime promises to keep these two linkable.
//
//go:linkname procPin runtime.procPin
func procPin() int

//go:linkname procUnpin runtime.procUnpin
func procUnpin()

// pinThread binds the calling thread to a core, names it, and makes its sleeps exact.
func pinThread(core int) error {
	var set unix.CPUSet
	set.Set(core)
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		return fmt.Errorf("pin the thread: %w", err)
	}
	name := fmt.Appendf(nil, "pmd-c%02d\x00", core)
	if _, _, errno := unix.Syscall(unix.SYS_PRCTL, unix.PR_SET_NAME, uintptr(unsafe.Pointer(&name[0])), 0); errno != 0 {
		return fmt.Errorf("name the thread: %w", errno)
	}
	if err := unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0); err != nil {
		return fmt.Errorf("set the timer slack: %w", err)
	}
	return nil
}

// usableCores returns the online cores of the process's cpuset. The affinity
// that the forwarder inherited is control's, and does not bind PMDs.
func usableCores() (cores []int, err error) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var inherited, widest unix.CPUSet
	widest.Fill()
	if err := unix.SchedGetaffinity(0, &inherited); err != nil {
		return nil, fmt.Errorf("read the CPU affinity: %w", err)
	}
	if err = unix.SchedSetaffinity(0, &widest); err == nil {
		widest.Zero() // the kernel writes only as many bits as it has cores
		err = unix.SchedGetaffinity(0, &widest)
	}
	if err == nil {
		err = unix.SchedSetaffinity(0, &inherited)
	}
	if err != nil {
		return nil, fmt.Errorf("find the usable cores: %w", err)
	}
	for core := 0; len(cores) < widest.Count(); core++ {
		if widest.IsSet(core) {
			cores = append(cores, core)
		}
	}
	return cores, nil
}
