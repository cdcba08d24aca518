package conntrack

import (
	"errors"
	"unsafe"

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
	items [3]struct{ own, parent lines }
}

// lines is all that a table holds in one slot.
type lines struct {
	slot slot
	data [3][lineSize]byte
}

func (t *Table) linesOf(s slot) [3]*[lineSize]byte {
	line := func(p unsafe.Pointer) *[lineSize]byte { return (*[lineSize]byte)(p) }
	return [3]*[lineSize]byte{line(unsafe.Pointer(&t.connections[s])), line(unsafe.Pointer(&t.streams[s])), line(unsafe.Pointer(&t.addresses6[s]))}
}

func (l *loan) bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(l)), unsafe.Sizeof(*l)) }

// Lend returns what a Replica needs to track an IP packet in a zone.
func (t *Table) Lend(zone uint16, ip []byte, ipv6 bool) []byte {
	t.management.Lock()
	defer t.management.Unlock()
	z := &t.zones[zone]
	l := &loan{secret: t.secret, timeouts: z.timeouts, now: tick(t.now.Load()), checkSequence: t.checkSequence.Load()}
	t.writer.lock()
	l.full = t.counters.Connections >= t.limit || t.limitOf(z) != 0 && z.count >= t.limitOf(z)
	t.writer.unlock()
	v := &visit{Table: t, request: &Request{Zone: zone}, key: new(flow.Key), now: l.now}
	if !v.read(ip, ipv6) {
		return l.bytes()
	}
	t.manager.enter()
	defer t.manager.leave()
	back := v.tuple.reversed()
	own, _ := t.findLive(&v.tuple, v.now)
	reverse, _ := t.findLive(&back, v.now)
	for i, s := range [...]slot{own, reverse, v.findExpectation()} {
		if s != 0 {
			l.items[i].own, l.items[i].parent = t.copyOut(s), t.copyOut(t.connections[s].parent)
		}
	}
	return l.bytes()
}

func (t *Table) copyOut(s slot) lines {
	copied := lines{slot: s}
	for i, line := range t.linesOf(s) {
		copied.data[i] = *line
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
	if copy(l.bytes(), lent) != len(l.bytes()) {
		return errors.New("the forwarder's copy of a connection is cut short")
	}
	r.secret, r.zones[zone].timeouts, r.limit = l.secret, l.timeouts, maxSlots
	if l.full {
		r.limit = 0
	}
	r.now.Store(uint32(l.now))
	r.checkSequence.Store(l.checkSequence && !r.SkipSequenceCheck)
	for i := range l.items {
		item := &l.items[i]
		if item.own.slot == 0 || r.borrowed[item.own.slot] {
			continue
		}
		r.borrowed[item.own.slot] = true
		s := r.copyIn(&item.own)
		c := &r.connections[s]
		if c.parent = r.copyIn(&item.parent); c.class() != 0 { // or it ended while it was being copied
			r.publish(s, c.class())
		}
	}
	return nil
}

func (r *Replica) copyIn(from *lines) slot {
	if from.slot == 0 {
		return 0
	}
	s := r.allocate()
	for i, line := range r.linesOf(s) {
		*line = from.data[i]
	}
	r.connections[s].guard = spinLock{}
	return s
}
