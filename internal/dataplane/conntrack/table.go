package conntrack

import (
	"crypto/rand"
	"encoding/binary"
	"sync"
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
)

// MaxConnections is the highest limit that a table can be given.
const MaxConnections = 1 << 25

// maxSlots leaves room for expectations, parents, and slots that await reuse.
const maxSlots = MaxConnections + MaxConnections/4

// Table holds the connections of all zones.
type Table struct {
	connections []connection
	streams     []stream
	addresses6  []addresses6
	zones       []zone
	secret      secret

	now           atomic.Uint32 // a tick
	unswept       atomic.Int32  // slots that are due for a look in this tick
	epoch         atomic.Uint64 // see slots
	checkSequence atomic.Bool
	expectations  atomic.Int32

	index index

	_        [64]byte
	writer   spinLock // guards the index, the counts of zones, and this paragraph
	slots    slots
	counters Counters
	limit    uint32
	zoneMax  uint32 // for zones with no limit of their own
	workers  []*Worker

	_         [64]byte
	sweeping  spinLock
	sweepNext slot

	fragments fragmentStore

	management sync.Mutex // guards what follows; never taken on the packet path
	manager    *Worker
	settings   Settings
	walked     Entry
}

// zone is the state and the settings of one zone.
type zone struct {
	timeouts [NumTimeouts]tick // zero stands for the default
	count    uint32
	limit    uint32 // zero is no limit
	ownLimit bool
}

// Counters are a table's totals.
type Counters struct {
	Connections uint32
	Created     uint64
	Expired     uint64
	TableFull   uint64 // connections refused by the table's limit
	ZoneFull    uint64 // or by their zone's
	NATFull     uint64 // or for want of a free address and port
	Clashes     uint64 // or because their replies belong to another connection
}

// New returns an empty table with DefaultSettings.
func New() *Table {
	t := &Table{
		connections: offheap.MakeDense[connection](maxSlots),
		streams:     offheap.MakeDense[stream](maxSlots),
		addresses6:  offheap.MakeDense[addresses6](maxSlots),
		zones:       offheap.Make[zone](1 << 16),
	}
	_ = binary.Read(rand.Reader, binary.LittleEndian, &t.secret) // crypto/rand does not fail
	t.epoch.Store(1)
	t.index.init()
	t.slots.init()
	t.fragments.init()
	t.manager = t.NewWorker()
	t.apply(DefaultSettings())
	return t
}

// Close frees the table's memory. Nothing may use it or its workers afterwards.
func (t *Table) Close() {
	for len(t.workers) > 0 {
		t.workers[0].Close()
	}
	offheap.Free(t.connections)
	offheap.Free(t.streams)
	offheap.Free(t.addresses6)
	offheap.Free(t.zones)
	offheap.Free(t.slots.links)
	t.index.free()
	t.fragments.free()
}

// admit reports whether a zone may have another connection, and counts a refusal.
func (t *Table) admit(number uint16) bool {
	z := &t.zones[number]
	switch limit := t.limitOf(z); {
	case t.counters.Connections >= t.limit:
		t.counters.TableFull++
	case limit != 0 && z.count >= limit:
		t.counters.ZoneFull++
	default:
		return true
	}
	return false
}

func (t *Table) limitOf(z *zone) uint32 {
	if z.ownLimit {
		return z.limit
	}
	return t.zoneMax
}

// hashes returns the index entries of a connection, which are equal unless it is translated.
func (t *Table) hashes(c *connection, of class) (forward, back uint32) {
	forward = t.secret.hash(c.addrs[original], c.ports[original], of)
	if of.expected() {
		return forward, forward
	}
	return forward, t.secret.hash(c.addrs[reply], c.ports[reply], of)
}

// publish makes a filled slot visible. The caller holds the writer's lock.
func (t *Table) publish(s slot, of class) {
	c := &t.connections[s]
	atomic.StoreUint32(&c.live, uint32(of))
	forward, back := t.hashes(c, of)
	t.index.insert(forward, s)
	if back != forward {
		t.index.insert(back, s)
	}
	if of.expected() {
		t.expectations.Add(1)
		return
	}
	t.zones[of.zone()].count++
	t.counters.Connections++
	t.counters.Created++
}

// remove ends a connection, unless it has ended. The caller holds the writer's lock.
func (t *Table) remove(s slot) {
	c := &t.connections[s]
	of := class(atomic.SwapUint32(&c.live, 0))
	if of == 0 {
		return
	}
	forward, back := t.hashes(c, of)
	t.index.remove(forward, s)
	if back != forward {
		t.index.remove(back, s)
	}
	if of.expected() {
		t.expectations.Add(-1)
	} else {
		t.zones[of.zone()].count--
		t.counters.Connections--
	}
	if c.parent != 0 {
		t.slots.retire(c.parent)
	}
	t.slots.retire(s)
}

// evict is remove for a caller that does not hold the lock.
func (t *Table) evict(s slot) {
	t.writer.lock()
	t.remove(s)
	t.writer.unlock()
}

// occupant is findLive for the holder of the writer's lock: it removes a
// connection that has timed out, so that the tuple can be used again.
func (t *Table) occupant(key *tuple, now tick) slot {
	s, _ := t.find(key)
	if s != 0 && t.expire(s, now) {
		return 0
	}
	return s
}
