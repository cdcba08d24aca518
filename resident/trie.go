package resident

import (
	"math/bits"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// node decides on one byte of an address. Neighbouring values with the same outcome
// are a run. Behind the node lies each run's outcome, or only its leaf if the node is
// a twig, which has no children. Most of a large table is twigs.
//
// A search keeps the best leaf of all levels, so priorities need not follow lengths,
// and an edit changes only the nodes on the way to its prefix.
type node struct {
	starts [4]uint64 // a bit for each value but zero that begins a run
	// A bit for each four values, unless their outcomes are empty. Most searches in a sparse node end here.
	taken  uint64
	before [4]uint8 // counts the bits in earlier words of starts
	runs   uint32
}

// outcome is the best prefix that ends in a node's byte, and the child.
type outcome struct {
	leaf Leaf
	link
}

// link leads to a child. It has a bit for each eight values of the child's byte, unless they lead to no prefix.
// So a search for an address that few prefixes are near waits for no more memory.
type link struct {
	child ref
	leads uint32
}

func leadsOf(first, last uint8) uint32 {
	return ^uint32(0) << (first / 8) & (^uint32(0) >> (31 - last/8))
}

// tail is a child that lists its few prefixes, in place of a chain of nodes.
type tail struct {
	lengths   [maxTail]uint8
	leaves    [maxTail]Leaf // zero beyond the last
	addresses [maxTail]address
}

const (
	maxTail = 2
	// A node with children and more runs gets one for each value, so that a search need not read the node itself.
	maxSparseRuns = 96

	// The ref of a child tells what it is.
	isTail   ref = 1 << 31
	isTwig   ref = 1 << 30
	isSparse ref = 1 << 29
	isDense  ref = 1 << 28

	nodeBytes, outcomeBytes = unsafe.Sizeof(node{}), unsafe.Sizeof(outcome{})
	leafBytes               = unsafe.Sizeof(Leaf(0))
)

// runOf returns the run that has a value.
func (n *node) runOf(value uint8) uintptr {
	return uintptr(n.before[value/64]) + uintptr(bits.OnesCount64(n.starts[value/64]<<(^value%64)))
}

// findTries finds the tries that a group has for some packets. It returns the union of their refs.
func (s *Searcher) findTries(g *groupHead, secret uint64, packets []uint8, found *hits) (kinds ref) {
	if g.hashed == 0 {
		root := ref(s.shared.firstRecord(g.only).leaf)
		found.fill(packets, root)
		return root
	}
	s.probe(g, secret, packets, found)
	count := 0
	for k, i := range found.indexes() {
		for r := range s.shared.records(found.refs[k%packet.MaxBurst]) {
			if s.matches(r, i) {
				found.index[count%packet.MaxBurst], found.refs[count%packet.MaxBurst] = i, ref(r.leaf)
				count, kinds = count+1, kinds|ref(r.leaf)
				break
			}
		}
	}
	found.count = count
	s.prefetch(found)
	return kinds
}

// walk takes packets down their tries, all of them a step at a time, so that their loads overlap.
func (s *Searcher) walk(g *groupHead, active *hits, kinds ref) {
	s.tails.count, s.twigs.count = 0, 0
	for place := uintptr(g.field.offset); active.count > 0; place++ {
		switch values := s.byteAt(place); {
		case useKernel && g.broad && place == uintptr(g.field.offset):
			passRoot(s, values, active)
			place++
		case useKernel && kinds&isSparse == 0:
			locateDense(s.shared, values, active)
		default:
			s.locate(values, active, outcomeBytes)
		}
		next := s.byteAt(place + 1)
		if useKernel {
			kinds = descend(s, next, active)
		} else {
			kinds = s.descend(next, active)
		}
		if kinds&(isTail|isSparse|isDense) == 0 {
			s.finishTwigs(next, active)
			break
		} else if kinds&(isTail|isTwig) != 0 {
			s.setEndsAside(next, active)
		}
	}
	if s.finishTwigs(&s.twigValues, &s.twigs); s.tails.count > 0 {
		s.finishTails(g.field, &s.tails)
	}
}

// byteColumn has one byte of the key for each packet, at eight times its index.
type byteColumn [8*packet.MaxBurst - 7]uint8

func (s *Searcher) byteAt(place uintptr) *byteColumn {
	return (*byteColumn)(unsafe.Add(unsafe.Pointer(&s.columns[place/8%maxWords]), place%8))
}

// locate replaces each packet's node with the offset of what its run has, or leaves the packet out if that must be empty.
func (s *Searcher) locate(values *byteColumn, active *hits, runBytes uintptr) {
	if useKernel {
		locateSparse(s.shared, values, active, runBytes)
		s.Settle() // while those arrive
		return
	}
	count := 0
	for k, i := range active.indexes() {
		offset, value := active.refs[k].offset(), values[8*int(i)]
		n := at[node](s.shared, offset)
		active.index[count], active.refs[count] = i, ref(offset+nodeBytes+n.runOf(value)*runBytes)
		count += int(n.taken >> (value / 4) & 1)
	}
	active.count = count
}

// descend takes the outcomes that locate found, and keeps the packets whose next values lead on. It returns the union of their refs.
func (s *Searcher) descend(next *byteColumn, active *hits) (kinds ref) {
	count := 0
	for k, i := range active.indexes() {
		o := at[outcome](s.shared, uintptr(active.refs[k]))
		s.Leaves[i] = s.shared.better(s.Leaves[i], o.leaf)
		leads := o.leads >> (next[8*int(i)] / 8) & 1
		active.index[count], active.refs[count] = i, o.child
		count, kinds = count+int(leads), kinds|o.child*ref(leads)
	}
	active.count = count
	return kinds
}

// setEndsAside leaves only the packets that are at nodes with children. The others wait to be finished together.
func (s *Searcher) setEndsAside(next *byteColumn, active *hits) {
	nodes, tails, twigs := uint(0), uint(s.tails.count), uint(s.twigs.count)
	for k, i := range active.indexes() {
		child := active.refs[k%packet.MaxBurst]
		active.put(nodes, i, child)
		s.tails.put(tails, i, child)
		s.twigs.put(twigs, i, child)
		at := 8 * int(i%packet.MaxBurst)
		s.twigValues[at] = next[at]
		tail, twig := uint(child/isTail), uint(child/isTwig%2)
		nodes, tails, twigs = nodes+1-tail-twig, tails+tail, twigs+twig
	}
	active.count, s.tails.count, s.twigs.count = int(nodes), int(tails), int(twigs)
}

func (s *Searcher) finishTwigs(values *byteColumn, twigs *hits) {
	if twigs.count == 0 {
		return
	}
	s.locate(values, twigs, leafBytes)
	for k, i := range twigs.indexes() {
		best := &s.Leaves[i%packet.MaxBurst]
		*best = s.shared.better(*best, *at[Leaf](s.shared, uintptr(twigs.refs[k%packet.MaxBurst])))
	}
}

// finishTails compares packets with the prefixes of their tails, which descend has prefetched.
func (s *Searcher) finishTails(f field, tails *hits) {
	first, second := &s.columns[f.word()%maxWords], &s.columns[(f.word()+1)%maxWords]
	var offers [packet.MaxBurst][maxTail]Leaf
	var offered [packet.MaxBurst]uint8
	var count uint
	for k, i := range tails.indexes() {
		t := at[tail](s.shared, tails.refs[k%packet.MaxBurst].offset())
		a := f.read(first[i%packet.MaxBurst], second[i%packet.MaxBurst])
		one, other := t.leafFor(0, a), t.leafFor(1, a)
		offers[count%packet.MaxBurst], offered[count%packet.MaxBurst] = [...]Leaf{one, other}, i
		count += uint((one | other | -(one | other)) >> 63)
	}
	for k, i := range offered[:count] {
		best := &s.Leaves[i%packet.MaxBurst]
		*best = s.shared.better(s.shared.better(*best, offers[k][0]), offers[k][1])
	}
}

// leafFor returns the leaf of one of the prefixes if that has an address, or else zero.
func (t *tail) leafFor(j int, a address) Leaf {
	mask := &masksOfLengths[t.lengths[j]]
	differences := (a[0]^t.addresses[j][0])&mask[0] | (a[1]^t.addresses[j][1])&mask[1]
	return t.leaves[j] &^ Leaf(int64(differences|-differences)>>63)
}
