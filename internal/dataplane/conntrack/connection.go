package conntrack

import (
	"encoding/binary"
	"sync/atomic"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// slot is a connection's place in the table's parallel arrays. Zero is none.
type slot uint32

// connection is the one cache line that every packet of a connection reads.
// TCP's windows and IPv6's addresses lie in arrays of their own, which other
// connections never touch.
type connection struct {
	// Fixed once the connection is in the index, and indexed by direction.
	addrs [2]uint64 // see secret.brief
	ports [2]uint32 // see tuple.wirePorts

	// Each of these words changes by compare-and-swap.
	status status
	label  [2]uint64
	mark   uint32
	live   uint32 // its class, or zero once it is removed

	seen tick // its last valid packet; any worker may store it
	next slot // in a list of slots that are retired or free
}

func (c *connection) class() class       { return class(atomic.LoadUint32(&c.live)) }
func (c *connection) loadStatus() status { return status(atomic.LoadUint64((*uint64)(&c.status))) }

// swapStatus reports false if another worker has changed the status meanwhile.
func (c *connection) swapStatus(old, next status) bool {
	return next == old || atomic.CompareAndSwapUint64((*uint64)(&c.status), uint64(old), uint64(next))
}

// addresses6 holds the addresses of an IPv6 connection, by direction and end.
type addresses6 = [2][2]address

// parent holds the original tuple of the connection that announced a related or expected one.
type parent struct {
	tuple
	_ [lineSize - unsafe.Sizeof(tuple{})]byte
}

// status packs what a packet needs to know of its connection, so that one load
// gives a consistent view: a byte of ct_state for each direction, the timeout, flags,
// and the phase of TCP.
type status uint64

const (
	// A direction has settled when its plain packets no longer change the status.
	unsettled       status = 0
	settledOriginal status = 1 << 24
	settledBoth     status = 3 << 24

	helperShift  = 26
	timeoutShift = 16
	phaseShift   = 32

	translated = flow.CTSrcNAT | flow.CTDstNAT
	// unanswered is the status of a connection that has seen one direction.
	unanswered status = flow.CTTracked | flow.CTNew | (flow.CTTracked|flow.CTEstablished|flow.CTReply)<<8
	related    status = flow.CTRelated | flow.CTRelated<<8
)

func (s status) state(d direction) uint8 { return uint8(s >> (d & 1 * 8)) }
func (s status) timeout() Timeout        { return Timeout(s >> timeoutShift) }
func (s status) helper() Helper          { return Helper(s >> helperShift & 3) }
func (s status) answered() bool          { return s&flow.CTEstablished != 0 }
func (s status) withAnswer() status      { return s&^flow.CTNew | flow.CTEstablished }

func (s status) withHelper(h Helper) status { return s&^settledBoth | status(h)<<helperShift }

// onTrial reports whether the destination is translated and has yet to answer. Only an
// answer keeps such a connection, or a client that keeps trying would never leave a dead backend.
func (s status) onTrial() bool { return s&(flow.CTEstablished|flow.CTDstNAT) == flow.CTDstNAT }

func (s status) phase() phase             { return phase(s >> phaseShift) }
func (s status) withPhase(p phase) status { return s&(1<<phaseShift-1) | status(p)<<phaseShift }

// withTCP sets the phase, and all that follows from it.
func (s status) withTCP(p phase) status {
	timeout := p.timeout()
	return s.withPhase(p).withTimeout(timeout, when(timeout == TCPEstablished && !p.is(unsettling), settledBoth))
}

// withTimeout also says which directions have settled. With a helper none does,
// because each packet must be read.
func (s status) withTimeout(t Timeout, settled status) status {
	s = s&^(0xff<<timeoutShift|settledBoth) | status(t)<<timeoutShift
	if s.helper() == 0 {
		s |= settled
	}
	return s
}

// allowsShortCut reports whether a plain packet in that direction needs no visit.
func (s status) allowsShortCut(d direction) bool {
	settled := settledOriginal << (d & 1)
	return s&(settled|related) == settled
}

// translation returns the ct_state bits of a connection with these tuples.
func translation(forward, back *tuple) (s status) {
	if forward.addr[src] != back.addr[dst] || forward.port[src] != back.port[dst] {
		s |= flow.CTSrcNAT | flow.CTDstNAT<<8
	}
	if forward.addr[dst] != back.addr[src] || forward.port[dst] != back.port[src] {
		s |= flow.CTDstNAT | flow.CTSrcNAT<<8
	}
	return s
}

// annotate stores the masked mark and label of a request, a word at a time.
func (c *connection) annotate(r *Request) {
	for old := c.mark; (old^r.Mark)&r.MarkMask != 0; old = atomic.LoadUint32(&c.mark) {
		atomic.CompareAndSwapUint32(&c.mark, old, old&^r.MarkMask|r.Mark&r.MarkMask)
	}
	for i := range c.label {
		value, mask := binary.LittleEndian.Uint64(r.Label[8*i:]), binary.LittleEndian.Uint64(r.LabelMask[8*i:])
		for old := c.label[i]; (old^value)&mask != 0; old = atomic.LoadUint64(&c.label[i]) {
			atomic.CompareAndSwapUint64(&c.label[i], old, old&^mask|value&mask)
		}
	}
}

// bears reports whether annotate would change nothing.
func (c *connection) bears(r *Request) bool {
	word := func(b []byte) uint64 { return binary.LittleEndian.Uint64(b) } // a method value would not be inlined
	return uint64((c.mark^r.Mark)&r.MarkMask)|(c.label[0]^word(r.Label[:]))&word(r.LabelMask[:])|(c.label[1]^word(r.Label[8:]))&word(r.LabelMask[8:]) == 0
}

func (r *Request) annotates() bool { return r.MarkMask != 0 || r.LabelMask != [16]byte{} }

// loadTuple reads one tuple of the connection in a slot, whose class is known.
func (t *Table) loadTuple(into *tuple, s slot, d direction, of class) {
	c := &t.connections[s]
	into.class = of
	into.setWirePorts(c.ports[d&1])
	if of.ipv6() {
		into.addr = t.addresses6[s][d&1]
		return
	}
	into.addr = [2]address{}
	binary.LittleEndian.PutUint32(into.addr[src][:], uint32(c.addrs[d&1]))
	binary.LittleEndian.PutUint32(into.addr[dst][:], uint32(c.addrs[d&1]>>32))
}

func (t *Table) storeTuple(s slot, d direction, from *tuple) {
	c := &t.connections[s]
	c.addrs[d&1], c.ports[d&1] = t.secret.brief(from), from.wirePorts()
	if from.class.ipv6() {
		t.addresses6[s][d&1] = from.addr
	}
}

// find returns the connection that has a tuple, even if it has timed out.
func (t *Table) find(key *tuple) (found slot, d direction) {
	addrs, ports := t.secret.brief(key), key.wirePorts()
	found = t.index.search(t.secret.hash(addrs, ports, key.class), func(s slot) bool {
		c := &t.connections[s]
		if c.class() != key.class {
			return false
		}
		for d = original; d <= reply; d++ {
			if c.addrs[d] == addrs && c.ports[d] == ports && (!key.class.ipv6() || t.addresses6[s][d] == key.addr) {
				return true
			}
		}
		return false
	})
	return found, d & 1
}

// findLive is find for a connection that has not timed out.
func (t *Table) findLive(key *tuple, now tick) (slot, direction) {
	s, d := t.find(key)
	if s != 0 && t.timedOut(&t.connections[s], key.class.zone(), now) {
		return 0, original
	}
	return s, d
}
