package datapath

import (
	"path/filepath"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
)

// Conntrack passes the packet through the connection tracker, which sets its
// conntrack metadata and may translate its addresses and ports. A fragment waits
// for the rest of its datagram, and then each fragment runs the actions that follow.
// The timeout policy is that of the zone.
type Conntrack struct{ conntrack.Request }

func (a Conntrack) compile(c *compiler) { emit(c, OpConntrack, a.Request) }

// ConnectionStore returns the file in which the connections of a run directory outlast its forwarder.
func ConnectionStore(runDir string) string { return filepath.Join(runDir, "connections") }

// DumpRequest asks for a page of connections.
type DumpRequest struct {
	Filter conntrack.Filter
	From   conntrack.Cursor
}

// DumpReply holds conntrack.Entry values as they lie in memory, so that the
// forwarder makes no garbage for them.
type DumpReply struct {
	Memory []byte
	Next   conntrack.Cursor
}

const entrySize = int(unsafe.Sizeof(conntrack.Entry{}))

// SetEntries makes the reply share the memory of entries.
func (r *DumpReply) SetEntries(entries []conntrack.Entry) {
	r.Memory = unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(entries))), len(entries)*entrySize)
}

// Entries views the connections.
func (r *DumpReply) Entries() []conntrack.Entry {
	return unsafe.Slice((*conntrack.Entry)(unsafe.Pointer(unsafe.SliceData(r.Memory))), len(r.Memory)/entrySize)
}
