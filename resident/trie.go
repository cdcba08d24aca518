package resident

import (
	"math/bits"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// node decides on one byte of an address. Neighbouring values with the same outcome
// are a run. Behind the node lies each run's outcome, and then the prefixes that end
// in this byte, which only control reads.
//
// A search keeps the best leaf of all levels, so priorities need not follow lengths,
// and an edit changes only the nodes on the way to its prefix.
type node struct {
	starts [4]uint64 // a bit for each value but zero that begins a run
	// A bit for each four values, unless their outcomes are empty. Most searches in a sparse node end here.
	taken    uint64
	before   [4]uint8 // counts the bits in earlier words of starts
	runs     uint16
	prefixes uint16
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
	isSparse ref = 1 << 30

	nodeBytes, outcomeBytes = unsafe.Sizeof(node{}), unsafe.Sizeof(outcome{})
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
	s.tails.count = 0
	for place := uintptr(g.field.offset); active.count > 0; place++ {
		values := s.byteAt(place)
		switch {
		case !useKernel:
			s.locate(values, active)
			kinds = s.descend(s.byteAt(place+1), active)
		case g.broad && place == uintptr(g.field.offset):
			passRoot(s, values, active)
			place++
			kinds = descend(s, s.byteAt(place+1), active)
		case kinds&isSparse == 0:
			locateDense(s.shared, values, active)
			kinds = descend(s, s.byteAt(place+1), active)
		default:
			locateSparse(s.shared, values, active)
			s.Settle() // while the outcomes arrive
			kinds = descend(s, s.byteAt(place+1), active)
		}
		if kinds&isTail != 0 {
			s.setTailsAside(active)
		}
	}
	if s.tails.count > 0 {
		s.finishTails(g.field, &s.tails)
	}
}

// byteColumn has one byte of the key for each packet, at eight times its index.
type byteColumn [8*packet.MaxBurst - 7]uint8

func (s *Searcher) byteAt(place uintptr) *byteColumn {
	return (*byteColumn)(unsafe.Add(unsafe.Pointer(&s.columns[place/8%maxWords]), place%8))
}

// locate replaces each packet's node with the offset of its outcome, or leaves the packet out if that must be empty.
func (s *Searcher) locate(values *byteColumn, active *hits) {
	count := 0
	for k, i := range active.indexes() {
		offset, value := active.refs[k].offset(), values[8*int(i)]
		n := at[node](s.shared, offset)
		active.index[count], active.refs[count] = i, ref(offset+nodeBytes+n.runOf(value)*outcomeBytes)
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

func (s *Searcher) setTailsAside(active *hits) {
	tails := &s.tails
	nodes, ended := uint(0), uint(tails.count)
	for k, i := range active.indexes() {
		child := active.refs[k%packet.MaxBurst]
		active.index[nodes%packet.MaxBurst], active.refs[nodes%packet.MaxBurst] = i, child
		tails.index[ended%packet.MaxBurst], tails.refs[ended%packet.MaxBurst] = i, child
		nodes, ended = nodes+uint(^child>>31), ended+uint(child>>31)
	}
	active.count, tails.count = int(nodes), int(ended)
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
