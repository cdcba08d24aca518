package conntrack

import (
	"encoding/binary"
	"net/netip"
)

// Entry describes a connection. It holds no pointers, so a list of them can
// cross between processes as it lies in memory.
type Entry struct {
	Original, Reply Tuple
	Label           [16]byte
	Mark            uint32
	SecondsLeft     uint32
	Zone            uint16
	Proto           uint8
	IPv6            bool
	Helper          Helper
	TCP             [2]TCPEnd // of the original sender, then of the other end
}

// Tuple is one direction of an Entry. IPv4 uses the first four bytes of an address.
type Tuple struct {
	Src, Dst           [16]byte
	SrcPort, DstPort   uint16
	ICMPID             uint16
	ICMPType, ICMPCode uint8
}

// TCPEnd is what one end of a TCP connection has shown.
type TCPEnd struct {
	State  TCPState
	Scales bool // it offered to scale its window
	Scale  uint8
}

// Addr returns an address of one of the entry's tuples.
func (e *Entry) Addr(a *[16]byte) netip.Addr { return addrOf(a, e.IPv6) }

// IsICMP reports whether the tuples have ICMP's fields in place of ports.
func (e *Entry) IsICMP() bool { return classOf(0, e.Proto, e.IPv6).isICMP() }

func (t *Table) describe(e *Entry, s slot, of class, now tick) {
	c := &t.connections[s]
	*e = Entry{
		Mark: c.mark, Zone: of.zone(), Proto: of.proto(), IPv6: of.ipv6(), Helper: c.status.helper(),
		SecondsLeft: uint32(max(t.remaining(c, of.zone(), now), 0) / ticksPerSecond),
	}
	binary.LittleEndian.PutUint64(e.Label[:], c.label[0])
	binary.LittleEndian.PutUint64(e.Label[8:], c.label[1])
	var forward, back tuple
	t.loadTuple(&forward, s, original, of)
	t.loadTuple(&back, s, reply, of)
	e.Original, e.Reply = Tuple{Src: forward.addr[src], Dst: forward.addr[dst]}, Tuple{Src: back.addr[src], Dst: back.addr[dst]}
	if of.isICMP() {
		request, code := uint8(forward.port[dst]>>8), uint8(forward.port[dst])
		e.Original.ICMPID, e.Original.ICMPType, e.Original.ICMPCode = forward.port[src], request, code
		e.Reply.ICMPID, e.Reply.ICMPType, e.Reply.ICMPCode = back.port[dst], answerType(request), code
		return
	}
	e.Original.SrcPort, e.Original.DstPort = forward.port[src], forward.port[dst]
	e.Reply.SrcPort, e.Reply.DstPort = back.port[src], back.port[dst]
	if of.isTCP() {
		for d, from := range t.streams[s].senders {
			e.TCP[d] = TCPEnd{State: c.status.phase().state(direction(d)), Scales: from.offered, Scale: from.scale}
		}
	}
}

// Filter selects connections. Its zero value selects all.
type Filter struct {
	Zone            uint16
	InZone          bool
	Proto           uint8 // zero for any
	Original, Reply TupleFilter
	// The masked bits of a connection's mark and label must equal these.
	Mark, MarkMask   uint32
	Label, LabelMask [16]byte
}

// TupleFilter selects by one direction. Invalid addresses and zero ports select any.
type TupleFilter struct {
	Src, Dst         netip.Addr
	SrcPort, DstPort uint16
	// Each of ICMP's fields counts if its flag is set.
	ICMPID                  uint16
	ICMPType, ICMPCode      uint8
	HasID, HasType, HasCode bool
}

func (f *Filter) admits(of class) bool {
	return (!f.InZone || f.Zone == of.zone()) && (f.Proto == 0 || f.Proto == of.proto())
}

func (f *TupleFilter) matches(e *Entry, t *Tuple) bool {
	return (!f.Src.IsValid() || f.Src == e.Addr(&t.Src)) && (!f.Dst.IsValid() || f.Dst == e.Addr(&t.Dst)) &&
		(f.SrcPort == 0 || f.SrcPort == t.SrcPort) && (f.DstPort == 0 || f.DstPort == t.DstPort) &&
		(!f.HasID || f.ICMPID == t.ICMPID) && (!f.HasType || f.ICMPType == t.ICMPType) && (!f.HasCode || f.ICMPCode == t.ICMPCode)
}

// Cursor is a place in a walk over the table. A walk starts and ends with zero.
type Cursor uint32

// walkSlots is how far a walk goes at a time. Meanwhile no slot can be reused.
const walkSlots = 1 << 14

// walk visits the selected records from a cursor on, expectations among them,
// until visit returns false or it has gone far enough.
func (t *Table) walk(f *Filter, from Cursor, visit func(slot, class, *Entry) bool) Cursor {
	t.management.Lock()
	defer t.management.Unlock()
	if f.InZone && t.ZoneCount(f.Zone) == 0 && t.expectations.Load() == 0 {
		return 0
	}
	t.manager.enter()
	defer t.manager.returnSlots()
	defer t.manager.leave()
	now, top, e := tick(t.now.Load()), slot(t.pool.top.Load()), &t.walked
	s, annotations := slot(from), Request{Mark: f.Mark, MarkMask: f.MarkMask, Label: f.Label, LabelMask: f.LabelMask}
	for end := min(s+walkSlots, top); s < end; s++ {
		if of := t.connections[s].class(); of.published() && f.admits(of) && t.connections[s].bears(&annotations) {
			t.describe(e, s, of, now)
			if f.Original.matches(e, &e.Original) && f.Reply.matches(e, &e.Reply) && !visit(s, of, e) {
				return Cursor(s)
			}
		}
	}
	if s >= top {
		return 0
	}
	return Cursor(s)
}

// Dump fills room, which must not be empty, with some of the selected connections
// from a cursor on. A connection that lasts for a whole walk appears once in it.
func (t *Table) Dump(f *Filter, from Cursor, room []Entry) (entries []Entry, next Cursor) {
	entries = room[:0]
	next = t.walk(f, from, func(s slot, of class, e *Entry) bool {
		if len(entries) == len(room) {
			return false
		}
		if !of.expected() && !t.timedOut(&t.connections[s], of.zone(), tick(t.now.Load())) {
			entries = append(entries, *e)
		}
		return true
	})
	return entries, next
}

// Flush removes the selected connections. A whole original tuple, alone, selects the
// connection that has it in either direction, in zone 0 unless another is given.
func (t *Table) Flush(f *Filter) {
	if key, ok := f.wholeTuple(); ok {
		t.management.Lock()
		defer t.management.Unlock()
		t.manager.enter()
		if s, _ := t.find(&key); s != 0 {
			t.manager.remove(s, key.class)
		}
		t.manager.leave()
		t.manager.returnSlots()
		return
	}
	evict := func(s slot, of class, _ *Entry) bool {
		t.manager.remove(s, of)
		return true
	}
	for next := t.walk(f, 0, evict); next != 0; {
		next = t.walk(f, next, evict)
	}
}

// wholeTuple returns the one tuple that a filter names, if it does, so that no walk is needed.
func (f *Filter) wholeTuple() (t tuple, ok bool) {
	o := &f.Original
	t.port, t.class = [2]uint16{o.SrcPort, o.DstPort}, classOf(f.Zone, f.Proto, o.Src.Is6())
	copy(t.addr[src][:], o.Src.AsSlice())
	copy(t.addr[dst][:], o.Dst.AsSlice())
	return t, t.class.hasPorts() && f.Reply == TupleFilter{} && f.MarkMask == 0 && f.LabelMask == [16]byte{} &&
		o.Src.IsValid() && o.Src.BitLen() == o.Dst.BitLen() && o.SrcPort != 0 && o.DstPort != 0
}

// Assembly describes a datagram that is waiting for fragments.
type Assembly struct {
	Src, Dst          [16]byte
	ID, RecircID      uint32
	Fragments         uint32
	Zone              uint16
	Proto             uint8 // zero for IPv6
	IPv6              bool
	HasFirst, HasLast bool
}

// Assemblies fills room with the waiting datagrams. It takes no lock that a PMD might
// need, so a datagram that comes or goes meanwhile may disturb the list.
//
//go:norace
func (t *Table) Assemblies(room []Assembly) []Assembly {
	list := room[:0]
	for _, s := range []*fragmentStore{&t.unpinnedFragments, &t.pinnedFragments} {
		for a := s.oldest; a != nil && len(list) < len(room); a = a.newer {
			if first := a.first; first != nil {
				list = append(list, Assembly{
					Src: a.addr[src], Dst: a.addr[dst], ID: a.id, RecircID: a.recircID, Fragments: uint32(a.pieces),
					Zone: a.class.zone(), Proto: a.class.proto(), IPv6: a.class.ipv6(), HasFirst: first.offset == 0, HasLast: a.total != 0,
				})
			}
		}
	}
	return list
}
