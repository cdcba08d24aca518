package normal

import (
	"cmp"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
)

const (
	// arpLock is how long a gratuitous ARP pins an address against its own
	// reflection, which comes back through another member of an SLB bond.
	arpLock = 5 * time.Second
	// An address that moves flapMoves times, each within flapQuiet of the last,
	// is flapping. Its packets then stop coming to the slow path one by one.
	flapMoves = 64
	flapQuiet = time.Second
)

// Station is a MAC address within a VLAN.
type Station struct {
	MAC  flow.MAC `journal:"1"`
	VLAN uint16   `journal:"2"`
}

type location struct {
	station Station
	moves   uint8 // recent ones
	moved   time.Time
	locked  time.Time // until
}

// MACStats counts what happened to learnt addresses.
type MACStats struct{ Learned, Expired, Evicted, Moved uint64 }

// MACTable knows which port each station is behind.
//
// A megaflow depends on it in two ways. One that sends to a station has its
// DestinationTag. One that carries a station's frames has its SourceTag, and may
// live only while the table is Settled about that station: so the first frame
// after a move always reaches the slow path.
type MACTable struct {
	Stats MACStats

	learnt    map[Station]*item[location]
	static    map[Station]*Port
	flapping  map[Station]*item[location]
	overheard map[Station]*Port // by Refresh, to be learnt at the next expire
	ledger    ledger[location]
	limit     int
	age       time.Duration
	crowded   bool // some stations were evicted, and may still have megaflows

	sources, destinations depend.Scope
}

// newMACTable invalidates the whole of sources to reach every megaflow that used the table.
func newMACTable(sources, destinations depend.Scope) *MACTable {
	return &MACTable{
		learnt: map[Station]*item[location]{}, static: map[Station]*Port{}, flapping: map[Station]*item[location]{},
		overheard: map[Station]*Port{}, sources: sources, destinations: destinations,
	}
}

// DestinationTag changes whenever Lookup's answer does.
func (t *MACTable) DestinationTag(s Station) depend.Tag { return depend.On(t.destinations, s) }

// SourceTag changes when a station appears, moves or is forgotten.
func (t *MACTable) SourceTag(s Station) depend.Tag { return depend.On(t.sources, s) }

func (t *MACTable) changed(s Station) {
	t.destinations.Changed(t.DestinationTag(s))
	t.sources.Changed(t.SourceTag(s))
}

// Lookup returns the station's port, or nil.
func (t *MACTable) Lookup(s Station) *Port {
	if it := t.learnt[s]; it != nil {
		return it.port()
	}
	return t.static[s]
}

// Settled reports whether a frame from the station on this port needs no Learn.
func (t *MACTable) Settled(s Station, port *Port) bool {
	if it := t.learnt[s]; it != nil {
		return it.port() == port || it.value.moves >= flapMoves
	}
	return t.static[s] != nil
}

// Learn notes a frame that has just come from a station.
func (t *MACTable) Learn(s Station, port *Port, now time.Time) {
	switch it := t.learnt[s]; {
	case port.removed:
	case it != nil && it.port() == port:
		it.touch(now)
	case it != nil:
		t.move(it, port, now)
	case t.static[s] == nil:
		t.shrink(t.limit - 1)
		it = &item[location]{value: location{station: s}}
		t.learnt[s] = it
		t.ledger.add(it, port, now)
		t.Stats.Learned++
		t.changed(s)
	}
}

// Refresh notes frames that a megaflow forwarded some time ago. They may be older
// than the station's last move, so they do not move it back unless it is flapping.
// It invalidates nothing, or counting and revalidating could feed each other.
func (t *MACTable) Refresh(s Station, port *Port, now time.Time) {
	switch it := t.learnt[s]; {
	case it != nil && it.port() == port:
		it.touch(now)
	case it != nil && it.value.moves >= flapMoves, it == nil && t.crowded:
		t.overheard[s] = port
	}
}

func (t *MACTable) move(it *item[location], port *Port, now time.Time) {
	at := &it.value
	if now.Sub(at.moved) > flapQuiet && at.moves < flapMoves {
		at.moves = 0
	}
	at.moved, at.moves = now, min(at.moves+1, flapMoves)
	if at.moves == flapMoves {
		t.flapping[at.station] = it
	}
	t.ledger.remove(it)
	t.ledger.add(it, port, now)
	t.Stats.Moved++
	t.changed(at.station)
}

// Lock notes that a station, already learnt, has announced itself.
func (t *MACTable) Lock(s Station, now time.Time) {
	if it := t.learnt[s]; it != nil {
		it.value.locked = now.Add(arpLock)
	}
}

// Locked reports whether a station announced itself a moment ago.
func (t *MACTable) Locked(s Station, now time.Time) bool {
	it := t.learnt[s]
	return it != nil && now.Before(it.value.locked)
}

func (t *MACTable) forget(it *item[location]) {
	s := it.value.station
	delete(t.learnt, s)
	delete(t.flapping, s)
	t.ledger.remove(it)
	t.destinations.Changed(t.DestinationTag(s))
}

// drop forgets a station, and has its next frame teach the table again.
func (t *MACTable) drop(it *item[location]) {
	t.forget(it)
	t.sources.Changed(t.SourceTag(it.value.station))
}

// shrink leaves the megaflows of evicted stations alone. Otherwise more stations
// than entries would send every frame to the slow path.
func (t *MACTable) shrink(size int) {
	for len(t.learnt) > size {
		t.forget(t.ledger.victim())
		t.Stats.Evicted++
		t.crowded = true
	}
}

func (t *MACTable) expire(now time.Time) {
	for s, port := range t.overheard {
		if it := t.learnt[s]; it == nil || it.value.moves >= flapMoves {
			t.Learn(s, port, now)
		}
	}
	clear(t.overheard)
	t.ledger.expire(now.Add(-t.age), func(it *item[location]) {
		t.drop(it)
		t.Stats.Expired++
	})
	for s, it := range t.flapping {
		if now.Sub(it.value.moved) > flapQuiet {
			it.value.moves = 0
			delete(t.flapping, s)
			t.sources.Changed(t.SourceTag(s))
		}
	}
}

// Flush forgets every learnt station. Static entries stay.
func (t *MACTable) Flush() {
	clear(t.learnt)
	clear(t.flapping)
	clear(t.overheard)
	t.ledger, t.crowded = ledger[location]{}, false
	t.sources.Changed(t.sources.Whole())
}

// FlushPort forgets the stations that were learnt on a port.
func (t *MACTable) FlushPort(port *Port) {
	for it := range t.ledger.of(port) {
		t.drop(it)
	}
}

func (t *MACTable) removePort(port *Port) {
	t.FlushPort(port)
	for s, at := range t.static {
		if at == port {
			t.RemoveStatic(s)
		}
	}
}

// AddStatic ties a station to a port. It never ages, moves or makes way.
func (t *MACTable) AddStatic(s Station, port *Port) {
	if it := t.learnt[s]; it != nil {
		t.forget(it)
	}
	t.static[s] = port
	t.changed(s)
}

// IsStatic reports whether the station has a static entry.
func (t *MACTable) IsStatic(s Station) bool { return t.static[s] != nil }

// RemoveStatic undoes AddStatic.
func (t *MACTable) RemoveStatic(s Station) {
	delete(t.static, s)
	t.changed(s)
}

// Size returns the numbers of learnt and of static entries, and the limit of the former.
func (t *MACTable) Size() (learnt, static, limit int) { return len(t.learnt), len(t.static), t.limit }

// MACEntry is a row of the table.
type MACEntry struct {
	Station
	Port *Port
	Seen time.Time // zero for a static entry
}

// Entries returns the static entries, then the learnt ones from the stalest on.
func (t *MACTable) Entries() []MACEntry {
	entries := make([]MACEntry, 0, len(t.learnt)+len(t.static))
	for s, port := range t.static {
		entries = append(entries, MACEntry{Station: s, Port: port})
	}
	for s, it := range t.learnt {
		entries = append(entries, MACEntry{s, it.port(), it.seen})
	}
	slices.SortFunc(entries, func(a, b MACEntry) int {
		return cmp.Or(a.Seen.Compare(b.Seen), cmp.Compare(a.VLAN, b.VLAN), slices.Compare(a.MAC[:], b.MAC[:]))
	})
	return entries
}
