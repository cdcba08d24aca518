// Package dpdk binds the system's DPDK, from 22.11 to 25.11.
//
// Every control call runs on the one thread that started EAL, so calls need no
// further locking, and what DPDK logs during a call that fails becomes part of
// its error. The packet path is the methods of Thread: they belong to one
// polling thread, and neither allocate nor enter the Go scheduler.
package dpdk

// The filter leaves out compiler flags that cgo refuses, such as -mrtm.

/*
#cgo pkg-config: --fragment-filter=ILl libdpdk
#cgo CFLAGS: -O3 -D_GNU_SOURCE -DALLOW_EXPERIMENTAL_API -include rte_config.h
#cgo amd64 CFLAGS: -march=corei7
#cgo LDFLAGS: -Wl,--as-needed
#include "shim.h"
*/
import "C"

import (
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// AnyNode stands for a NUMA node when any will do.
const AnyNode = -1

// Error is a failed DPDK call. It matches its errno in errors.Is.
type Error struct {
	Op    string
	Errno syscall.Errno // zero if DPDK gave none
	Said  []string      // the complaints that DPDK logged meanwhile
}

func (e *Error) Error() string {
	text := e.Op
	if e.Errno != 0 {
		text += ": " + e.Errno.Error()
	}
	if len(e.Said) > 0 {
		text += " (DPDK: " + strings.Join(e.Said, "; ") + ")"
	}
	return text
}

func (e *Error) Unwrap() error { return e.Errno }

var controlThread = sync.OnceValue(func() chan<- func() {
	calls := make(chan func())
	go func() {
		runtime.LockOSThread() // for good: EAL changes its affinity, and rte_errno is its own
		for call := range calls {
			call()
		}
	}()
	return calls
})

// control runs f on the control thread.
func control(f func()) {
	done := make(chan struct{})
	controlThread() <- func() {
		f()
		close(done)
	}
	<-done
}

// unknownFailure is the result of a call that failed without an errno.
const unknownFailure = -1 << 20

// attempt runs f on the control thread. f returns a negated errno on failure.
func attempt(op string, f func() C.int) error {
	var (
		result C.int
		said   []string
	)
	control(func() { said = capture(func() bool { result = f(); return result < 0 }) })
	switch {
	case result >= 0:
		return nil
	case result == unknownFailure:
		return &Error{Op: op, Said: said}
	}
	return &Error{Op: op, Errno: syscall.Errno(-result), Said: said}
}

// lastErrno is the result of a call that failed and set rte_errno.
func lastErrno() C.int {
	if errno := C.shim_errno(); errno > 0 {
		return -errno
	}
	return unknownFailure
}

// Version returns the version of the DPDK in use, as "DPDK 22.11.1".
func Version() string { return C.GoString(C.rte_version()) }

// Start initialises EAL with its command-line arguments, and hands what DPDK
// logs to the logger from then on. It works once in a process.
func Start(args []string, logger Logger) error {
	if err := errors.Join(checkBufferLayout(), startLog(logger)); err != nil {
		return err
	}
	// EAL keeps these, and expects a null pointer behind them.
	argv := unsafe.Slice((**C.char)(C.calloc(C.size_t(len(args)+2), C.size_t(unsafe.Sizeof(uintptr(0))))), len(args)+1)
	for i, arg := range append([]string{"dpdkswitchd"}, args...) {
		argv[i] = C.CString(arg)
	}
	var used C.int
	err := attempt("start DPDK", func() C.int {
		if used = C.rte_eal_init(C.int(len(argv)), &argv[0]); used < 0 {
			return lastErrno()
		}
		if result := C.shim_guard_unmapping(); result < 0 {
			return result
		}
		return C.shim_reserve_offload(C.size_t(packet.OffloadOffset), C.size_t(unsafe.Sizeof(packet.Offload{})), packet.OffloadFlagBit, packet.EncapsulatedFlagBit)
	})
	if err == nil && int(used) < len(args) {
		return fmt.Errorf("start DPDK: %q is not an EAL option: %w", C.GoString(argv[used+1]), syscall.EINVAL)
	}
	return err
}

// HasHugePages reports whether EAL runs on huge pages.
func HasHugePages() bool { return C.rte_eal_has_hugepages() != 0 }

// cString returns a C string on the Go heap, for a callee that does not keep it.
func cString(s string) *C.char { return (*C.char)(unsafe.Pointer(unsafe.StringData(s + "\x00"))) }
