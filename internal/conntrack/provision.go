package conntrack

import (
	"context"
	"os"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// While the table grows, the memory for up to this many more connections is kept ready.
const (
	provisionSlots    = 1 << 16
	provisionInterval = 5 * time.Millisecond
)

// Provision commits memory ahead of the table's growth until ctx ends, so that
// workers seldom wait while the kernel finds and clears a huge page. The table
// works without it.
func (t *Table) Provision(ctx context.Context) {
	timer := time.NewTimer(0)
	for before := uint32(1); ; {
		select {
		case <-ctx.Done():
			return
		case <-timer.C:
		}
		top := t.slots.top.Load()
		if top == before {
			timer.Reset(TickInterval)
			continue
		}
		before = top
		ahead, newest := min(top, provisionSlots), t.connections[top-1].class()
		commitAhead(t.connections, top, ahead)
		if newest.proto() == unix.IPPROTO_TCP {
			commitAhead(t.streams, top, ahead)
		}
		if newest.ipv6() {
			commitAhead(t.addresses6, top, ahead)
		}
		commitAhead(t.index.pages, t.index.used.Load(), ahead/bucketsPerPage)
		timer.Reset(provisionInterval)
	}
}

func commitAhead[T any](array []T, from, count uint32) {
	size := int(unsafe.Sizeof(array[0]))
	memory := unsafe.Slice((*byte)(unsafe.Pointer(&array[0])), len(array)*size)
	begin := int(from) * size &^ (os.Getpagesize() - 1)
	_ = unix.Madvise(memory[begin:min(int(from+count)*size, len(memory))], unix.MADV_POPULATE_WRITE) // only advice
}
