package dpcls

import (
	"math"
	"slices"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const (
	leastBuckets = 4
	// Counters of the stage filter for each bucket.
	filterFactor = 8
	// Buckets moved for each change or lookup while a subtable grows.
	moveStep = 8
)

// Megaflow is an entry of a subtable. Its masked words follow it in memory.
type Megaflow struct {
	next     *Megaflow
	subtable *subtable
	hash     uint64
	value    uint64
}

const megaflowWords = int(unsafe.Sizeof(Megaflow{}) / 8)

func (m *Megaflow) block(words int) []uint64 {
	return (*[megaflowWords + flow.NumWords]uint64)(unsafe.Pointer(m))[:megaflowWords+words]
}

func (m *Megaflow) words() []uint64 { return m.block(len(m.subtable.probes))[megaflowWords:] }

type probe struct {
	mask      uint64
	word      flow.Word
	endsStage bool
}

func (p *probe) read(pkt *flow.Packet) uint64 {
	return *(*uint64)(unsafe.Add(unsafe.Pointer(&pkt.Key), uintptr(p.word)*8)) & p.mask
}

type subtable struct {
	probes  []probe
	secret  secret
	current index
	hits    int
	// While the subtable grows, the buckets of previous from moved on are still in use.
	previous index
	moved    int
	count    int
	origin   uint64
}

// index is a chained hash table with a filter of the hashes at each stage's end.
type index struct {
	buckets []*Megaflow
	filter  []uint8 // a count that reaches the top stays there
}

// share is one bucket's share of the block that holds an index.
type share [unsafe.Sizeof(uintptr(0)) + filterFactor]byte

func newIndex(block []share) index {
	start, buckets := unsafe.Pointer(&block[0]), len(block)
	filter := unsafe.Add(start, uintptr(buckets)*unsafe.Sizeof(uintptr(0)))
	return index{unsafe.Slice((**Megaflow)(start), buckets), unsafe.Slice((*uint8)(filter), buckets*filterFactor)}
}

func (x *index) free(arena *offheap.Arena) {
	offheap.Release(arena, unsafe.Slice((*share)(unsafe.Pointer(unsafe.SliceData(x.buckets))), len(x.buckets)))
	*x = index{}
}

func (x *index) bucket(hash uint64) **Megaflow { return &x.buckets[hash&uint64(len(x.buckets)-1)] }
func (x *index) counter(hash uint64) *uint8    { return &x.filter[hash&uint64(len(x.filter)-1)] }

func newSubtable(arena *offheap.Arena, origin uint64, terms []flow.Term, secret secret) *subtable {
	s := offheap.New[subtable](arena)
	s.origin, s.secret, s.current = origin, secret, newIndex(offheap.Alloc[share](arena, leastBuckets))
	if len(terms) > 0 {
		s.probes = offheap.Alloc[probe](arena, len(terms))
	}
	for i, term := range terms {
		s.probes[i] = probe{term.Mask, term.Word, i == len(terms)-1 || terms[i+1].Word.Stage() != term.Word.Stage()}
	}
	return s
}

func (s *subtable) free(arena *offheap.Arena) {
	s.current.free(arena)
	s.previous.free(arena)
	offheap.Release(arena, s.probes)
	offheap.Delete(arena, s)
}

func (s *subtable) hasMask(terms []flow.Term) bool {
	return slices.EqualFunc(s.probes, terms, func(p probe, t flow.Term) bool { return p.word == t.Word && p.mask == t.Mask })
}

// tally adds delta to the filter at each stage of a megaflow.
func (s *subtable) tally(x *index, m *Megaflow, delta int) {
	hash := s.secret.start
	for i, word := range m.words() {
		hash = flow.Mix(hash^word, s.secret.factor)
		if count := x.counter(hash); s.probes[i].endsStage && *count != math.MaxUint8 {
			*count += uint8(delta)
		}
	}
}

func (s *subtable) link(m *Megaflow) {
	bucket := s.current.bucket(m.hash)
	m.next, *bucket = *bucket, m
	s.tally(&s.current, m, 1)
}

// locate returns the index and the link that lead to the megaflow with these words.
func (s *subtable) locate(hash uint64, words []uint64) (*index, **Megaflow) {
	for _, x := range [...]*index{&s.current, &s.previous} {
		if x.buckets == nil {
			break
		}
		for link := x.bucket(hash); *link != nil; link = &(*link).next {
			if m := *link; m.hash == hash && slices.Equal(m.words(), words) {
				return x, link
			}
		}
	}
	return nil, nil
}

func (s *subtable) insert(arena *offheap.Arena, terms []flow.Term, value uint64) (m *Megaflow, replaced uint64) {
	block := offheap.Alloc[uint64](arena, megaflowWords+len(terms))
	m = (*Megaflow)(unsafe.Pointer(&block[0]))
	m.subtable, m.value, m.hash = s, value, s.secret.start
	for i, term := range terms {
		block[megaflowWords+i], m.hash = term.Value, flow.Mix(m.hash^term.Value, s.secret.factor)
	}
	if _, link := s.locate(m.hash, m.words()); link != nil {
		offheap.Release(arena, block)
		m = *link
		replaced, m.value = m.value, value
		return m, replaced
	}
	if s.count++; s.count > len(s.current.buckets)/2 && s.previous.buckets == nil {
		// Until the memory is there, the chains only grow longer.
		if block := offheap.TryAlloc[share](arena, 2*len(s.current.buckets)); block != nil {
			s.previous, s.moved, s.current = s.current, 0, newIndex(block)
		}
	}
	s.link(m)
	s.grow(arena)
	return m, 0
}

func (s *subtable) remove(arena *offheap.Arena, m *Megaflow) {
	x, link := s.locate(m.hash, m.words())
	*link = m.next
	s.tally(x, m, -1)
	s.count--
	offheap.Release(arena, m.block(len(s.probes)))
	s.grow(arena)
}

// grow moves a few buckets to the larger index, and frees the smaller when it is empty.
func (s *subtable) grow(arena *offheap.Arena) {
	if s.move(); s.previous.buckets != nil && s.moved == len(s.previous.buckets) {
		s.previous.free(arena)
		s.moved = 0
	}
}

func (s *subtable) move() {
	for end := min(s.moved+moveStep, len(s.previous.buckets)); s.moved < end; s.moved++ {
		for bucket := &s.previous.buckets[s.moved]; *bucket != nil; {
			m := *bucket
			*bucket = m.next
			s.link(m)
		}
	}
}

// lookup stores the values of the pending packets that match, and returns the others.
func (s *subtable) lookup(packets []*flow.Packet, values []uint64, pending []uint8) []uint8 {
	found := s.search(&s.current, packets, values, pending)
	if s.moved < len(s.previous.buckets) {
		found += s.search(&s.previous, packets, values, pending)
		s.move()
	}
	if found == 0 {
		return pending
	}
	s.hits += found
	left := 0
	for _, i := range pending {
		pending[left] = i
		if values[i] == 0 {
			left++
		}
	}
	return pending[:left]
}

// search works a word at a time over the burst, so that the loads of different
// packets overlap, and sheds packets at the end of each stage.
func (s *subtable) search(x *index, packets []*flow.Packet, values []uint64, pending []uint8) (found int) {
	var hashes [packet.MaxBurst]uint64
	var alive [packet.MaxBurst]uint8
	n := copy(alive[:], pending)
	for at := range n {
		hashes[at] = s.secret.start
	}
	for _, probe := range s.probes {
		for at, i := range alive[:n] {
			hashes[at] = flow.Mix(hashes[at]^probe.read(packets[i]), s.secret.factor)
		}
		if !probe.endsStage {
			continue
		}
		kept := 0
		for at, i := range alive[:n] {
			alive[kept%packet.MaxBurst], hashes[kept%packet.MaxBurst] = i, hashes[at]
			kept += (int(*x.counter(hashes[at])) + math.MaxUint8) >> 8 // one unless the count is zero
		}
		if n = kept; n == 0 {
			return 0
		}
	}
	var heads [packet.MaxBurst]*Megaflow
	for at := range n {
		heads[at] = *x.bucket(hashes[at])
	}
	for at, i := range alive[:n] {
		for m := heads[at]; m != nil; m = m.next {
			if m.hash == hashes[at] && s.matches(m, packets[i]) {
				values[i] = m.value
				found++
				break
			}
		}
	}
	return found
}

func (s *subtable) matches(m *Megaflow, pkt *flow.Packet) bool {
	for i, word := range m.block(len(s.probes))[megaflowWords:] {
		if s.probes[i].read(pkt) != word {
			return false
		}
	}
	return true
}
