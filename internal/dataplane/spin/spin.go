// Package spin has the lock for threads that may not sleep.
//
// A PMD must never wait for a thread that can lose its core. So a lock is shared
// either by PMDs alone, or by no PMD.
package spin

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// Lock fills a cache line, so that its neighbours in an array do not contend. Its zero value is free.
type Lock struct {
	held atomic.Bool
	_    [60]byte
}

// Lock waits until the lock is the caller's.
func (l *Lock) Lock() {
	if !l.held.CompareAndSwap(false, true) {
		l.wait()
	}
}

// Unlock frees the lock.
func (l *Lock) Unlock() { l.held.Store(false) }

// Held reports whether anyone has the lock.
func (l *Lock) Held() bool { return l.held.Load() }

func (l *Lock) wait() {
	const patience = 1 << 14 // tens of microseconds, which no running holder takes
	for spins := 1; l.held.Load() || !l.held.CompareAndSwap(false, true); spins++ {
		if spins%patience == 0 {
			yield()
		}
	}
}

// yield gives the core away, in case the holder is waiting for it. It is a real
// call, so that a collector which has stopped the holder can stop the waiter too.
//
//go:noinline
func yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) } // cannot fail
