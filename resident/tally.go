package resident

import (
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Slot names the counters of a rule. They only ever grow, whichever rule has the slot.
type Slot uint32

// MaxSlots bounds the slots of all tables together.
const MaxSlots = 1 << slotBits

// Count is what a slot has counted.
type Count struct{ Packets, Bytes uint64 }

// A stretch of slots shares one mark of having counted, and a word holds the marks of a span.
const (
	stretchSlots = 32
	SpanSlots    = 8 * stretchSlots
)

// tally is what one worker counts. The marks come first: AMD's processors cannot keep two lines in
// their first cache if these lie a multiple of 256 MiB apart, as the first marks and counts otherwise would.
type tally struct {
	marks  [MaxSlots / SpanSlots]atomic.Uint64
	used   atomic.Bool
	_      [chunkBytes - MaxSlots/stretchSlots - 4]byte
	counts [MaxSlots]Count
}

// countShift turns a slot into the offset of its Count.
const countShift = 4

var _ [1 << countShift]byte = [unsafe.Sizeof(Count{})]byte{}

// uncounted is the packets of the last search. Their counters get time to arrive, and counting them fills a wait of the next.
type uncounted struct {
	count    int
	extra    uint64
	counters [packet.MaxBurst]uint32 // the offset of each one's Count
	lengths  [packet.MaxBurst]uint32
}

// Found is the result of a search.
type Found struct {
	Leaves [packet.MaxBurst]Leaf
	Frames [packet.MaxBurst]*packet.Buffer
	Bytes  uint64
	// OneClass says that the leaves all have the same.
	OneClass bool
}

// Mark gives each packet of the search its leaf in flow.WordLeaf.
func (f *Found) Mark(packets []*flow.Packet) {
	for i, pkt := range packets[:min(len(packets), packet.MaxBurst)] {
		pkt.Words()[flow.WordLeaf], pkt.Residue = uint64(f.Leaves[i]), pkt.Residue|flow.ResiduePipeline
	}
}

// take completes the result, and notes what is to be counted. It returns the bits in which the leaves differ.
func (s *Searcher) take(packets []*flow.Packet) (differences Leaf) {
	u, f := &s.uncounted, &s.Found
	f.Bytes = 0
	for i, pkt := range packets {
		packet.Store(&f.Frames[i], pkt.Buf)
		u.counters[i], u.lengths[i] = uint32(f.Leaves[i].Slot())<<countShift, uint32(pkt.Buf.Len())
		f.Bytes, differences = f.Bytes+uint64(u.lengths[i]), differences|(f.Leaves[i]^f.Leaves[0])
	}
	return differences
}

// Unsettled reports whether some packets are yet to be counted.
func (s *Searcher) Unsettled() bool { return s.uncounted.count > 0 }

// Settle counts them.
func (s *Searcher) Settle() {
	counts, marks, u, extra := unsafe.Pointer(&s.tally.counts), unsafe.Pointer(&s.tally.marks), &s.uncounted, s.uncounted.extra
	for i, offset := range u.counters[:u.count] {
		count := (*Count)(unsafe.Add(counts, offset))
		count.Packets++
		count.Bytes += uint64(u.lengths[i]) + extra
		*(*uint8)(unsafe.Add(marks, offset>>countShift/stretchSlots)) = 1
	}
	u.count = 0
}

// Tallies reads what some workers have counted.
type Tallies []*tally

// Tallies appends those of the workers below a number that ever searched.
func (s *Shared) Tallies(into Tallies, workers int) Tallies {
	for i := range workers {
		if t := &s.tallies[i]; t.used.Load() {
			into = append(into, t)
		}
	}
	return into
}

// Total returns what a slot has counted.
func (ts Tallies) Total(slot Slot) (total Count) {
	for _, t := range ts {
		total.Packets += t.counts[slot].Packets
		total.Bytes += t.counts[slot].Bytes
	}
	return total
}

// TakeCounted visits the slots of a span that may have counted since the last call, and returns their number.
func (ts Tallies) TakeCounted(span int, visit func(Slot)) (visited int) {
	var marks uint64
	for _, t := range ts {
		if t.marks[span].Load() != 0 {
			marks |= t.marks[span].Swap(0)
		}
	}
	for first := Slot(span * SpanSlots); marks != 0; first, marks = first+stretchSlots, marks>>8 {
		if uint8(marks) != 0 {
			for slot := range Slot(stretchSlots) {
				visit(first + slot)
			}
			visited += stretchSlots
		}
	}
	return visited
}

// Slots returns a number above every slot that was ever prepared.
func (s *Shared) Slots() Slot { return Slot(s.slots.Load()) }

// PrepareSlots gives the slots below end their pages, so that the workers below a number need not wait for any.
func (s *Shared) PrepareSlots(end Slot, workers int) {
	const chunkSlots = chunkBytes / 16
	// A small switch should not pay for a huge page.
	const smallStep, smallEnd = 1 << 12, chunkSlots / 8
	for begin := s.Slots(); begin < end; begin = s.Slots() {
		next := begin + smallStep
		if begin >= smallEnd {
			begin &^= chunkSlots - 1
			next = begin + chunkSlots
		}
		for i := range workers {
			if counts := s.tallies[i].counts[begin:next]; len(counts) == chunkSlots {
				makeHuge(counts)
			} else {
				advise(counts, unix.MADV_POPULATE_WRITE)
			}
		}
		s.slots.Store(uint32(next))
	}
}
