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

// maxSlots leaves room for expectations, and for slots that await reuse.
const maxSlots = MaxConnections + MaxConnections/4

// Table holds the connections of all zones.
type Table struct {
	connections []connection
	streams     []stream
	addresses6  []addresses6
	parents     []parent
	zones       []zone
	policies    [][NumTimeouts]tick // by zone; zero stands for the default
	secret      secret
	index       index
	store       store

	now              atomic.Uint32 // a tick
	checkSequence    atomic.Bool
	limit, zoneLimit atomic.Uint32 // the latter for zones with no limit of their own
	fragmentSettings atomic.Pointer[FragmentSettings]
	needs            atomic.Uint32 // the parts that any connection has had
	workers          atomic.Pointer[[]*Worker]
	pinned           atomic.Int32 // how many of them are
	expectations     atomic.Int32
	// loaded is what each slot was loaded from, while another process may have the store.
	loaded []stamp

	_     [lineSize]byte
	epoch atomic.Uint64 // see ownSlots
	pool  slotPool
	_     [lineSize]byte
	count atomic.Uint32
	hand  atomic.Uint64 // see evict.go
	_     [lineSize]byte

	unpinnedFragments, pinnedFragments fragmentStore

	keeper keeper

	management sync.Mutex // guards what follows; never taken on the packet path
	manager    *Worker
	settings   Settings
	earlier    Counters // of workers that are closed, and of earlier processes
	walked     Entry
}

type zone struct {
	count, limit        atomic.Uint32 // a limit of zero is none
	ownLimit, ownPolicy atomic.Bool
}

// Counters are a table's totals.
type Counters struct {
	Created   uint64
	Expired   uint64
	TableFull uint64 // connections refused by the table's limit
	ZoneFull  uint64 // or by their zone's
	NATFull   uint64 // or for want of a free address and port
	Clashes   uint64 // or because their replies belong to another connection
	Evicted   uint64 // to make room. The store lacks it
}

// list names the counters in the order that the store has them.
func (c *Counters) list() [6]*uint64 {
	return [...]*uint64{&c.Created, &c.Expired, &c.TableFull, &c.ZoneFull, &c.NATFull, &c.Clashes}
}

// add may read a worker's counters while they change: each is a whole word with one writer.
//
//go:norace
func (c *Counters) add(other *Counters) {
	for i, total := range c.list() {
		*total += *other.list()[i]
	}
	c.Evicted += other.Evicted
}

// New returns an empty table with DefaultSettings and no store.
func New() *Table {
	t := &Table{
		connections: offheap.MakeDense[connection](maxSlots),
		streams:     offheap.MakeDense[stream](maxSlots),
		addresses6:  offheap.MakeDense[addresses6](maxSlots),
		parents:     offheap.MakeDense[parent](maxSlots),
		zones:       offheap.Make[zone](1 << 16),
		policies:    offheap.Make[[NumTimeouts]tick](1 << 16),
	}
	_ = binary.Read(rand.Reader, binary.LittleEndian, &t.secret) // crypto/rand does not fail
	t.epoch.Store(1)
	t.pool.top.Store(batchSlots) // slot zero is none
	t.workers.Store(new([]*Worker))
	t.index.init()
	t.unpinnedFragments.init()
	t.pinnedFragments.init()
	t.manager, t.keeper.worker = t.NewWorker(), t.NewWorker()
	t.apply(DefaultSettings())
	return t
}

// Close frees the table's memory, and leaves its store as it is. Nothing may use it or its workers afterwards.
func (t *Table) Close() {
	for _, w := range *t.workers.Load() {
		w.Close()
	}
	offheap.Free(t.connections)
	offheap.Free(t.streams)
	offheap.Free(t.addresses6)
	offheap.Free(t.parents)
	offheap.Free(t.zones)
	offheap.Free(t.policies)
	offheap.Free(t.index.buckets)
	offheap.Free(t.loaded)
	t.unpinnedFragments.free()
	t.pinnedFragments.free()
	t.store.close()
}

// admit counts another connection in a zone, or else a refusal.
func (w *Worker) admit(number uint16, now tick) bool {
	t, z := w.table, &w.table.zones[number]
	switch {
	case !w.takeRoom(now):
		w.counters.TableFull++
	case !takeOne(&z.count, t.limitOf(z)):
		t.count.Add(^uint32(0))
		w.counters.ZoneFull++
	default:
		return true
	}
	return false
}

// dismiss undoes admit.
func (t *Table) dismiss(number uint16) {
	t.zones[number].count.Add(^uint32(0))
	t.count.Add(^uint32(0))
}

func takeOne(count *atomic.Uint32, limit uint32) bool {
	if count.Load() >= limit { // so that a flood of refusals writes nothing
		return false
	}
	if count.Add(1) > limit {
		count.Add(^uint32(0))
		return false
	}
	return true
}

func (t *Table) limitOf(z *zone) uint32 {
	limit := t.zoneLimit.Load()
	if z.ownLimit.Load() {
		limit = z.limit.Load()
	}
	if limit == 0 {
		return maxSlots
	}
	return limit
}
