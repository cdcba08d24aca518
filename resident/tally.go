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

// tally is what one worker counts.
type tally struct {
	counts [MaxSlots]Count
	marks  [MaxSlots / SpanSlots]atomic.Uint64
	used   atomic.Bool
	_      [chunkBytes - MaxSlots/stretchSlots - 4]byte
}

// cachedCounters is how many counters may be expected in the processor's cache.
const cachedCounters = 1 << 14

// Found is the packets of a search, until they are counted.
type Found struct {
	// Bytes is the sum of their lengths.
	Bytes    uint64
	count    int
	counters [packet.MaxBurst]uintptr // the offset of each one's Count
	lengths  [packet.MaxBurst]uint32
}

func (f *Found) take(packets []*flow.Packet, leaves *[packet.MaxBurst]Leaf) {
	var bytes uint64
	for i, pkt := range packets[:min(len(packets), packet.MaxBurst)] {
		leaf, length := leaves[i], pkt.Buf.Len()
		pkt.Words()[flow.WordLeaf], pkt.Residue = uint64(leaf), pkt.Residue|flow.ResiduePipeline
		f.counters[i], f.lengths[i], bytes = uintptr(leaf.Slot())*sizeOf[Count](), uint32(length), bytes+uint64(length)
	}
	f.Bytes, f.count = bytes, len(packets)
}

// Count counts the packets of a search for their leaves, each with so many bytes more than it had.
func (s *Searcher) Count(f *Found, extra int64) {
	counts, marks := unsafe.Pointer(&s.tally.counts), unsafe.Pointer(&s.tally.marks)
	for i, offset := range f.counters[:f.count] {
		count := (*Count)(unsafe.Add(counts, offset))
		count.Packets++
		count.Bytes += uint64(int64(f.lengths[i]) + extra)
		*(*uint8)(unsafe.Add(marks, offset/(stretchSlots*sizeOf[Count]()))) = 1
	}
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
