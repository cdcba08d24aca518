package resident

import (
	"math/bits"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// node decides on one byte of an address. Neighbouring values with the same outcome
// are a run. Behind the node lie, for each run, the best prefix that ends in this
// byte, and then each run's child, if any has one. Last come the prefixes themselves,
// which only control reads.
//
// A search keeps the best leaf of all levels, so priorities need not follow lengths,
// and an edit changes only the nodes on the way to its prefix.
type node struct {
	starts   [4]uint64 // a bit for each value that begins a run
	before   [4]uint8  // counts the runs that begin in earlier words
	parent   uint32    // all ones if there are children, else zero
	runs     uint16
	prefixes uint16
	_        uint32
}

// tail is a child that lists its few prefixes, in place of a chain of nodes.
type tail struct {
	lengths   [maxTail]uint8
	leaves    [maxTail]Leaf // zero beyond the last
	addresses [maxTail]address
}

const (
	maxTail = 2
	// isTail marks the ref of a tail.
	isTail ref = 1 << 31

	nodeBytes = unsafe.Sizeof(node{})
)

func (n *node) childrenOffset() uintptr { return nodeBytes + uintptr(n.runs)*8 }

// runOf returns the run that has a value.
func (n *node) runOf(value uint8) uintptr {
	return uintptr(n.before[value/64]) + uintptr(bits.OnesCount64(n.starts[value/64]<<(^value%64))) - 1
}

// findTries replaces each packet's bucket with the trie that it has for the packet, if any.
func (s *Searcher) findTries(g *groupHead, found *hits) {
	if g.hashed == 0 {
		root := ref(at[record](s.shared, found.refs[0].offset()+sizeOf[bucket]()).leaf)
		for k := range found.refs[:found.count] {
			found.refs[k] = root
		}
		return
	}
	count := 0
	for k, i := range found.indexes() {
		for r := range s.shared.records(found.refs[k%packet.MaxBurst]) {
			if s.matches(r, i) {
				found.index[count%packet.MaxBurst], found.refs[count%packet.MaxBurst] = i, ref(r.leaf)
				count++
				break
			}
		}
	}
	found.count = count
	s.prefetch(found)
}

// walk takes packets down their tries, all of them a step at a time, so that their loads overlap.
func (s *Searcher) walk(f field, active *hits) {
	shared, tails := s.shared, &s.tails
	tails.count = 0
	for place := uintptr(f.offset); active.count > 0; place++ {
		s.locateRuns(&s.columns[place/8%maxWords], place%8*8, active)
		prefetch.Lines(unsafe.Pointer(shared), s.offsets[:active.count])
		s.descend(active, tails)
		s.prefetch(active)
	}
	if tails.count > 0 {
		s.finishTails(f, tails)
	}
}

// locateRuns finds each packet's leaf and child in its node. A node without children gives the offset of a zero.
func (s *Searcher) locateRuns(column *[packet.MaxBurst]uint64, shift uintptr, active *hits) {
	shared := s.shared
	for k, i := range active.indexes() {
		offset := active.refs[k%packet.MaxBurst].offset()
		n := at[node](shared, offset)
		run := n.runOf(uint8(column[i%packet.MaxBurst] >> (shift % 64)))
		s.offsets[k%packet.MaxBurst] = offset + nodeBytes + run*8
		s.childOffsets[k%packet.MaxBurst] = (offset + n.childrenOffset() + run*4) & uintptr(int32(n.parent))
	}
}

// descend takes what locateRuns found.
func (s *Searcher) descend(active, tails *hits) {
	shared, nodes, ended := s.shared, uint32(0), uint32(tails.count)
	for k, i := range active.indexes() {
		best := &s.best[i%packet.MaxBurst]
		*best = shared.better(*best, *at[Leaf](shared, s.offsets[k%packet.MaxBurst]))
		child := *at[ref](shared, s.childOffsets[k%packet.MaxBurst])
		active.index[nodes%packet.MaxBurst], active.refs[nodes%packet.MaxBurst] = i, child
		tails.index[ended%packet.MaxBurst], tails.refs[ended%packet.MaxBurst] = i, child&^isTail
		nodes, ended = nodes+uint32(-child&^child)>>31, ended+uint32(child)>>31
	}
	active.count, tails.count = int(nodes), int(ended)
}

func (s *Searcher) finishTails(f field, tails *hits) {
	s.prefetch(tails)
	first, second := &s.columns[f.word()%maxWords], &s.columns[(f.word()+1)%maxWords]
	for k, i := range tails.indexes() {
		t, best := at[tail](s.shared, tails.refs[k%packet.MaxBurst].offset()), &s.best[i%packet.MaxBurst]
		a := f.read(first[i%packet.MaxBurst], second[i%packet.MaxBurst])
		for j, leaf := range &t.leaves {
			if mask := maskOfLength(t.lengths[j]); (a[0]^t.addresses[j][0])&mask[0]|(a[1]^t.addresses[j][1])&mask[1] != 0 {
				leaf = 0
			}
			*best = s.shared.better(*best, leaf)
		}
	}
}
