package conntrack

import (
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// spinLock is a lock for threads that may not sleep. It counts its holds, so
// that a reader can do without it: see stable.
type spinLock struct{ turns atomic.Uint32 }

func (l *spinLock) tryLock() bool {
	turn := l.turns.Load()
	return turn&1 == 0 && l.turns.CompareAndSwap(turn, turn+1)
}

func (l *spinLock) lock() {
	for spins := 1; !l.tryLock(); spins++ {
		relax(spins)
	}
}

func (l *spinLock) unlock() { l.turns.Add(1) }

// stable reports whether nobody has held the lock since turns was loaded, and
// so whether what was read in between is consistent.
func (l *spinLock) stable(turn uint32) bool { return l.turns.Load() == turn&^1 }

// relax gives the core away now and then, in case the holder is waiting for it.
func relax(spins int) {
	if spins%4096 == 0 {
		yield()
	}
}

// yield is a real call, so that a collector which has stopped the holder can stop the waiter too.
//
//go:noinline
func yield() { _, _, _ = unix.RawSyscall(unix.SYS_SCHED_YIELD, 0, 0, 0) } // cannot fail
