package conntrack

import (
	"bytes"
	"math"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Fate is what becomes of a fragment.
type Fate uint8

// The fates. After any but Invalid, the caller frees the fragment's buffer.
const (
	Invalid  Fate = iota // it cannot be reassembled, and goes on with ct_state inv
	Held                 // a copy waits for the rest
	Repeated             // too many copies were waiting already, so this one is dropped
	Tracked              // the datagram is whole, and the key says how it was tracked
	Full                 // it is whole, but there is no room for its connection
	Clashed              // it is whole, but its replies would belong to another connection
)

// Fragments are the frames of a datagram in order, as they came but for translation.
type Fragments struct{ first, next *fragment }

// Next returns a frame, which is valid until Release, or nil.
func (f *Fragments) Next() []byte {
	next := f.next
	if next == nil {
		return nil
	}
	f.next = next.next
	return next.frame[:next.frameLen]
}

// Release gives the frames back to the table.
func (w *Worker) Release(f Fragments) {
	if s := w.fragments; f.first != nil {
		s.lock.Lock()
		prepend(&s.freeFragments, f.first)
		s.lock.Unlock()
	}
}

// Reassemble takes a fragment that Track has set aside. If that makes its
// datagram whole, it returns all the frames, which the caller must Release.
func (w *Worker) Reassemble(r *Request, p *flow.Packet) (Fate, Fragments) {
	t, v := w.table, &w.visit
	fate, now := Invalid, tick(t.now.Load())
	var first *fragment
	id, e, ok := locateFragment(p, r.Zone)
	if ok {
		fate, first = w.hold(p, &id, &e, now)
	}
	if fate != Tracked {
		markInvalid(&p.Key, r.Zone)
		return fate, Fragments{}
	}
	whole, data := join(w.whole, first, id.class.ipv6())
	if whole == nil {
		markInvalid(&p.Key, r.Zone)
		return fate, Fragments{first, first}
	}
	w.enter()
	v.request, v.now, v.key, v.buffer, v.screened = r, now, &p.Key, nil, false
	fate = v.track(whole, id.class.ipv6())
	w.leave()
	for f := first; f != nil; f = f.next {
		copy(f.frame[f.data:f.data+f.length], data[f.offset:])
		f.takeAddresses(whole, id.class)
	}
	return fate, Fragments{first, first}
}

// hold stores a fragment. If that makes its datagram whole, it returns the first.
func (w *Worker) hold(p *flow.Packet, id *datagramID, e *extent, now tick) (Fate, *fragment) {
	t := w.table
	hash := t.secret.hash(t.secret.brief6(&id.addr[src], &id.addr[dst])^uint64(id.id), id.recircID, id.class)
	w.fragments.lock.Lock()
	defer w.fragments.unlock(now)
	return w.fragments.add(t.fragmentSettings.Load(), p, id, hash, e, now)
}

// join builds the unfragmented packet in room, and returns it and the part of
// it that the fragments carried. It returns nil if the packet is too long.
func join(room []byte, first *fragment, ipv6 bool) (whole, data []byte) {
	header := room[:copy(room, first.frame[first.l3:first.data])]
	limit := math.MaxUint16
	if ipv6 {
		header, limit = header[:len(header)-fragmentHeader], maxDatagram
		header[first.typeAt-first.l3] = first.frame[first.data-fragmentHeader]
	} else {
		var unfragmented [2]byte
		(*packet.IPv4)(header).Checksum().Update(packet.Replace(header[6:8], unfragmented[:]))
	}
	whole = header
	for f := first; f != nil; f = f.next {
		if len(whole)+f.length > limit {
			return nil, nil
		}
		whole = append(whole, f.frame[f.data:f.data+f.length]...)
	}
	setLength(header, len(whole), ipv6)
	return whole, whole[len(header):]
}

// takeAddresses gives a fragment the addresses of the whole packet.
func (f *fragment) takeAddresses(whole []byte, of class) {
	header := f.frame[f.l3:f.data]
	if of.ipv6() {
		copy((*packet.IPv6)(header).Addresses(), (*packet.IPv6)(whole).Addresses())
		return
	}
	if ip, addresses := (*packet.IPv4)(header), (*packet.IPv4)(whole).Addresses(); !bytes.Equal(ip.Addresses(), addresses) {
		ip.Checksum().Update(packet.Replace(ip.Addresses(), addresses))
	}
}
