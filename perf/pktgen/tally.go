package pktgen

import (
	"hash/maphash"
	"sync/atomic"
)

// ledger tells which of one sender's latest frames have come back, to any core.
type ledger struct {
	sent   atomic.Uint32 // the next serial
	seen   []uint64      // a bit for each serial, in a ring of a power of two
	shared bool          // several cores receive
}

// issue returns the first of so many serials.
func (l *ledger) issue(count uint32) uint32 {
	first := l.sent.Load()
	for serial := (first + 63) &^ 63; serial-first < count; serial += 64 {
		atomic.StoreUint64(l.word(serial), 0)
	}
	l.sent.Store(first + count)
	return first
}

func (l *ledger) word(serial uint32) *uint64 { return &l.seen[int(serial/64)&(len(l.seen)-1)] }

// remembers leaves a margin for the words that the sender is about to use again.
func (l *ledger) remembers(serial uint32) bool {
	return l.sent.Load()-serial-1 < uint32(len(l.seen))*48
}

// first reports whether a frame has not come back before.
func (l *ledger) first(serial uint32) bool {
	word, bit := l.word(serial), uint64(1)<<(serial%64)
	if l.shared {
		return atomic.OrUint64(word, bit)&bit == 0
	}
	was := *word
	*word |= bit
	return was&bit == 0
}

// lane is one core's part of one stream.
type lane struct {
	ledger
	stream  int
	flows   uint32 // any higher one is new
	arrives *port
}

// figures are one core's, of one stream.
type figures struct {
	Counts
	latencies histogram
}

// tally examines the frames that come back to one core.
type tally struct {
	trial   uint16
	lanes   []*lane
	streams []figures
	foreign uint64
	// The newest serial of the flows seen last. A flow that was displaced
	// meanwhile is not checked, so reordering may be missed but never invented.
	newest [1 << 16]sighting
}

// sighting has its flow plus one, so that an unused entry matches none.
type sighting struct {
	flow, serial uint32
	lane         uint16
}

func (t *tally) begin(trial uint16) {
	t.trial, t.foreign = trial, 0
	clear(t.streams)
	clear(t.newest[:])
}

// count reports false for a frame that is not of this trial.
func (t *tally) count(frame []byte, at *port, now int64) bool {
	if len(frame) < MinSize-crcLen || stampOf(frame).trial() != t.trial || int(stampOf(frame).lane()) >= len(t.lanes) {
		return false
	}
	s := stampOf(frame)
	l := t.lanes[s.lane()]
	f := &t.streams[l.stream]
	switch {
	case at != l.arrives:
		f.Misdirected++
	case !l.remembers(s.serial()):
		f.Late++
	case !l.first(s.serial()):
		f.Duplicates++
	default:
		f.Received++
		f.ReceivedBytes += uint64(len(frame) + crcLen)
		f.latencies.add(s.age(now))
		newest := &t.newest[uint16(s.flow())+s.lane()*1021]
		switch {
		case s.flow() >= l.flows:
			f.NewReceived++
		case newest.flow == s.flow()+1 && newest.lane == s.lane() && int32(s.serial()-newest.serial) < 0:
			f.Reordered++
		default:
			*newest = sighting{s.flow() + 1, s.serial(), s.lane()}
		}
	}
	return true
}

// replayTally knows the frames of a capture by their bytes, as they carry no stamp.
type replayTally struct {
	seed    maphash.Seed
	kinds   map[uint64]int // of equal frames
	kindOf  []int          // by position in the capture
	pending []uint64       // by kind, how many are on their way
}

func newReplayTally(frames []Frame) *replayTally {
	t := &replayTally{seed: maphash.MakeSeed(), kinds: map[uint64]int{}}
	for _, frame := range frames {
		sum := maphash.Bytes(t.seed, frame.Bytes)
		if _, known := t.kinds[sum]; !known {
			t.kinds[sum] = len(t.kinds)
		}
		t.kindOf = append(t.kindOf, t.kinds[sum])
	}
	t.pending = make([]uint64, len(t.kinds))
	return t
}

func (t *replayTally) count(frame []byte, c *Counts) {
	kind, known := t.kinds[maphash.Bytes(t.seed, frame)]
	switch {
	case known && t.pending[kind] == 0, c.Received+c.Refused >= c.Offered:
		c.Duplicates++
		return
	case known:
		t.pending[kind]--
	default:
		c.Changed++
	}
	c.Received++
	c.ReceivedBytes += uint64(len(frame) + crcLen)
}
