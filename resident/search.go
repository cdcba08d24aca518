package resident

import (
	"math"
	"math/bits"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const (
	// maxWords is a power of two, so that no index needs a check.
	maxWords = 128

	_ uint = maxWords - uint(flow.NumWords)
	_      = -(unsafe.Offsetof(flow.Key{}.ConjID) % 8) // it begins its word
)

// WordSet is a set of the words of a key.
type WordSet [maxWords / 64]uint64

// Add adds the words of a range.
func (s *WordSet) Add(begin, end flow.Word) {
	for w := begin; w < end; w++ {
		s[w/64] |= 1 << (w % 64)
	}
}

// Has reports whether a word is in the set.
func (s *WordSet) Has(w flow.Word) bool { return s[w/64%2]>>(w%64)&1 != 0 }

// Query is what the packets of a search have in common. It has no padding.
type Query struct {
	Table   Address
	EthType uint16
	// HidesPorts makes the L4 ports of every fragment zero.
	HidesPorts bool
	_          byte
	// Given holds the words that do not come from the packets. Each is zero unless it is an Operand.
	Given WordSet
}

// Operand is the value of a word of Query.Given.
type Operand struct{ Word, Value uint64 }

// Searcher is one worker's scratch space.
type Searcher struct {
	shared *Shared
	tally  *tally

	Found
	hashes              [packet.MaxBurst]uint64
	offsets             [packet.MaxBurst]uintptr
	found, tails, twigs hits
	twigValues          byteColumn
	searches            uint64
	uncounted           uncounted

	cells      []uint64
	candidates []candidate

	columns [maxWords][packet.MaxBurst]uint64 // the words that the table reads, for each packet
}

// NewSearcher returns the searcher of the worker with that number.
func NewSearcher(shared *Shared, worker int) *Searcher {
	s := &offheap.Make[Searcher](1)[0] // so that no collector follows its stale frames
	s.shared, s.tally = shared, &shared.tallies[worker]
	s.cells, s.candidates = offheap.Make[uint64](maxCells), offheap.Make[candidate](maxCells)[:0]
	return s
}

// Close frees the searcher's memory.
func (s *Searcher) Close() {
	s.Settle()
	offheap.Free(s.cells)
	offheap.Free(s.candidates)
	offheap.Free(unsafe.Slice(s, 1))
}

var everyIndex = func() (indexes [packet.MaxBurst]uint8) {
	for i := range indexes {
		indexes[i] = uint8(i)
	}
	return indexes
}()

// Search finds each packet a leaf: that of its best rule, or else the table's own. The result holds until the next
// search. There must be a packet. Each is counted, with extra bytes more, by the next Search or Settle.
func (s *Searcher) Search(q *Query, operands []Operand, packets []*flow.Packet, extra int64) *Found {
	v, f, all := s.shared.versionAt(q.Table), familyOf(q.EthType), everyIndex[:len(packets)]
	if s.Sample(q.Table, packets); !s.tally.used.Load() {
		s.tally.used.Store(true)
	}
	s.gather(v, q, operands, packets)
	fill(&s.Leaves, len(packets), max(v.miss, s.shared.fallback(v, f)))
	if s.search(v, v.ordinary(), f, all); v.clauseGroups > 0 {
		s.searchClauses(v, f, all)
		s.conjoin(v, f, len(packets))
	}
	s.Settle()
	s.uncounted.count, s.uncounted.extra = len(packets), uint64(extra)
	if useKernel {
		s.OneClass = take(s, packets, unsafe.Pointer(&s.tally.counts))&ClassMask == 0
	} else {
		s.OneClass = s.take(packets)&ClassMask == 0
	}
	return &s.Found
}

// Sample counts some packets in the Traffic of a table.
func (s *Searcher) Sample(table Address, packets []*flow.Packet) {
	// Tables take turns, so a plain count could always skip the same one.
	if s.searches++; s.searches*goldenRatio < math.MaxUint64/sampleEvery {
		s.sample(table, packets)
	}
}

func (s *Searcher) sample(table Address, packets []*flow.Packet) {
	at[sketch](s.shared, s.shared.versionAt(table).sketch.offset()).add(packets[mix(s.searches, 0)%uint64(len(packets))], len(packets))
}

var portBits = (&flow.Key{L4Src: flow.U16{0xff, 0xff}, L4Dst: flow.U16{0xff, 0xff}}).Words()[flow.WordL4]

// gather fills the columns of the words that a table reads.
func (s *Searcher) gather(v *version, q *Query, operands []Operand, packets []*flow.Packet) {
	for part, set := range v.words {
		for ; set != 0; set &= set - 1 {
			w := flow.Word(part*64 + bits.TrailingZeros64(set))
			switch column := &s.columns[w%maxWords]; {
			case q.Given.Has(w):
				fill(column, len(packets), valueOf(w, operands))
			case w == flow.WordL4 && q.HidesPorts:
				gatherL4(column[:], packets)
			default:
				gatherWord(column[:], w, packets)
			}
		}
	}
}

func valueOf(w flow.Word, operands []Operand) uint64 {
	for _, operand := range operands {
		if operand.Word == uint64(w) {
			return operand.Value
		}
	}
	return 0
}

//go:noinline
func gatherWord(column []uint64, w flow.Word, packets []*flow.Packet) {
	column = column[:len(packets)]
	for i, pkt := range packets {
		column[i] = *(*uint64)(unsafe.Add(unsafe.Pointer(&pkt.Key), uintptr(w)*8))
	}
}

// gatherL4 leaves out the ports of fragments.
//
//go:noinline
func gatherL4(column []uint64, packets []*flow.Packet) {
	column, ports := column[:len(packets)], portBits
	for i, pkt := range packets {
		column[i] = pkt.Words()[flow.WordL4] &^ (ports & -uint64(pkt.IPFrag&flow.FragAny))
	}
}

// search asks groups, which come by descending rank, about the packets at some indexes. It leaves out the fallback.
func (s *Searcher) search(v *version, groups []groupHead, f family, packets []uint8) {
	var room [packet.MaxBurst]uint8
	// Leaving packets out pays only once many may have a rule.
	for j, served := 0, 0; j < len(groups); j++ {
		g := &groups[j]
		if !g.serves(f) || s.shared.catchAll(g) != 0 {
			continue
		}
		if served > len(packets)/2 {
			if packets = s.improvable(packets, g.rank, &room); len(packets) == 0 {
				return
			}
		}
		if g.kind == prefixes {
			s.walk(g, &s.found, s.findTries(g, v.secret, packets, &s.found))
			served = packet.MaxBurst
			continue
		}
		if s.probe(g, v.secret, packets, &s.found); g.exact {
			served = packet.MaxBurst
		}
		if served += s.found.count; useKernel {
			scanBuckets(s, &s.found)
		} else {
			s.scan(&s.found)
		}
	}
}

// catchAll returns the leaf of a group's best rule if that matches every packet, or else zero.
func (s *Shared) catchAll(g *groupHead) Leaf {
	if g.hashed != 0 || g.kind != filters {
		return 0
	}
	if r := s.firstRecord(g.only); r.terms == 0 {
		return r.leaf
	}
	return 0
}

// fallback returns the best leaf that every packet of a family has, or else zero.
func (s *Shared) fallback(v *version, f family) (best Leaf) {
	for i, groups := 0, v.ordinary(); i < len(groups); i++ {
		if g := &groups[i]; g.serves(f) {
			best = s.better(best, s.catchAll(g))
		}
	}
	return best
}

// improvable returns those of some packets that a rule of a rank could still win.
func (s *Searcher) improvable(packets []uint8, rank uint32, room *[packet.MaxBurst]uint8) []uint8 {
	var count uint32
	for _, i := range packets {
		room[count%packet.MaxBurst] = i
		count += (s.Leaves[i%packet.MaxBurst].rank() - rank - 1) >> 31
	}
	return room[:count]
}
