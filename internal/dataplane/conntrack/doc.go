// Package conntrack tracks connections and translates their addresses.
//
// One Table is shared by all workers, and none of them ever waits for another:
// connections are added, changed and removed by compare-and-swap. So a thread
// that loses its core halfway holds up no PMD. Only fragments are kept under a
// lock, and PMDs have a store of those to themselves.
//
// A removed connection stays readable until every Worker has left the call that
// it was in, so a pointer to a connection is good for one call of a Worker.
//
// Nothing on the packet path allocates on the Go heap, enters the scheduler or
// makes a system call. The tables lie outside the heap, in address space that is
// reserved at the start. The keeper, a goroutine that runs Table.Keep, gives it
// pages ahead of its use, grows the index, and removes what has timed out. If the
// keeper falls behind, workers take page faults, and lose nothing.
//
// Each connection is also written to a store, whose format outlasts this package's
// own tables. The next process loads it from there.
package conntrack
