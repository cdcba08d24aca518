package conntrack

import (
	"errors"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// A trace must see the real connections and leave them as they are. So it tracks
// its packet in a private table, which first borrows what that packet could find.

// loan holds copies of the connections of one packet. It has no pointers.
type loan struct {
	secret        secret
	timeouts      [NumTimeouts]tick
	now           tick
	full          bool
	checkSequence bool
	// The packet's own connection, that of its reverse, and an expectation.
	items [3]lines
}

// lines is all that a table holds in one slot.
type lines struct {
	slot slot
	data [4][lineSize]byte
}

func (t *Table) linesOf(s slot) [4][]byte {
	return [4][]byte{offheap.Bytes(&t.connections[s]), offheap.Bytes(&t.streams[s]), offheap.Bytes(&t.addresses6[s]), offheap.Bytes(&t.parents[s])}
}

// Lend returns what a Replica needs to track an IP packet in a zone.
func (t *Table) Lend(zone uint16, ip []byte, ipv6 bool) []byte {
	t.management.Lock()
	defer t.management.Unlock()
	z := &t.zones[zone]
	l := &loan{secret: t.secret, timeouts: t.policies[zone], now: tick(t.now.Load()), checkSequence: t.checkSequence.Load()}
	l.full = !t.hasRoom(l.now) || z.count.Load() >= t.limitOf(z)
	v := &visit{Table: t, request: &Request{Zone: zone}, key: new(flow.Key), now: l.now}
	if !v.read(ip, ipv6) {
		return offheap.Bytes(l)
	}
	t.manager.enter()
	defer t.manager.leave()
	back := v.tuple.reversed()
	own, _ := t.findLive(&v.tuple, v.now)
	reverse, _ := t.findLive(&back, v.now)
	for i, s := range [...]slot{own, reverse, v.findExpectation()} {
		if s != 0 {
			l.items[i] = t.copyOut(s)
		}
	}
	return offheap.Bytes(l)
}

func (t *Table) copyOut(s slot) lines {
	copied := lines{slot: s}
	for i, line := range t.linesOf(s) {
		copy(copied.data[i][:], line)
	}
	return copied
}

// Replica is a private table that fills itself from loans. It is for one goroutine.
type Replica struct {
	*Table
	// SkipSequenceCheck is for made-up TCP packets, whose sequence numbers mean nothing.
	SkipSequenceCheck bool

	borrowed map[slot]bool // by the lender's slots
}

// NewReplica returns an empty replica, which the caller must Close.
func NewReplica() *Replica { return &Replica{Table: New(), borrowed: map[slot]bool{}} }

// Borrowed reports whether any loan has held a connection.
func (r *Replica) Borrowed() bool { return len(r.borrowed) > 0 }

// Borrow takes in a loan for a zone. Connections that it has had before keep what happened to them here.
func (r *Replica) Borrow(zone uint16, lent []byte) error {
	l := new(loan)
	if copy(offheap.Bytes(l), lent) != len(offheap.Bytes(l)) {
		return errors.New("the forwarder's copy of a connection is cut short")
	}
	r.secret, r.policies[zone] = l.secret, l.timeouts
	r.zones[zone].ownPolicy.Store(true)
	r.limit.Store(when[uint32](!l.full, maxSlots))
	r.now.Store(uint32(l.now))
	r.checkSequence.Store(l.checkSequence && !r.SkipSequenceCheck)
	for i := range l.items {
		if item := &l.items[i]; item.slot != 0 && !r.borrowed[item.slot] {
			r.borrowed[item.slot] = true
			r.copyIn(item, l.now)
		}
	}
	return nil
}

func (r *Replica) copyIn(from *lines, now tick) {
	s := r.manager.allocate()
	for i, line := range r.linesOf(s) {
		copy(line, from.data[i][:])
	}
	switch of := r.connections[s].class(); {
	case !of.published() || r.manager.add(s, of, 0, now) != committed: // it ended while it was being copied
	case of.expected():
		r.expectations.Add(1)
	default:
		r.count.Add(1)
		r.zones[of.zone()].count.Add(1)
	}
}
