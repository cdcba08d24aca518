// Package conntrack tracks connections and translates their addresses.
//
// One Table is shared by all workers. A packet of a settled connection is
// looked up without a lock, and writes only its TCP window and, once a tick,
// the time. Adding and removing connections takes the table's spin lock; other
// changes to one connection take that connection's. The table's lock comes first.
//
// A removed connection stays readable until every Worker has left the call that
// it was in, so a pointer to a connection is good for one call of a Worker.
//
// Nothing on the packet path allocates on the Go heap or enters the scheduler.
// The tables lie outside the heap, in address space that is reserved at the
// start and committed as it fills, so growth copies nothing but one page of
// the index at a time.
package conntrack
