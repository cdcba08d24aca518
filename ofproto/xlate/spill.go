package xlate

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// A state that held the registers and tunnel fields at a cut would keep apart all the
// ways that led there, and each would need a megaflow for each class. So from the first
// cut on, the packet carries those words. Like its headers, they then enter a mask only
// where they are read. The same goes for a recirculation while a register has a loan.

// spilledWords is a set of the words from flow.WordTunID up to flow.WordLeaf.
type spilledWords uint64

const numSpillable = flow.WordLeaf - flow.WordTunID

const _ = 64 - numSpillable

func wordsBetween(begin, end flow.Word) spilledWords {
	return (1<<(end-begin) - 1) << (begin - flow.WordTunID)
}

func (s spilledWords) has(w flow.Word) bool { return s>>(w-flow.WordTunID)&1 != 0 }

// spillUnits are the words that are spilled together, so that few sets occur.
var spillUnits = func() []spilledWords {
	const commonRegisters = 16
	rare := flow.WordMetadata + 1 + commonRegisters/2
	return []spilledWords{wordsBetween(flow.WordTunID, flow.WordTunOpts), wordsBetween(flow.WordMetadata, rare), wordsBetween(rare, flow.WordLeaf)}
}()

// looseBits marks the bits of the spilled words that are still those of the packet that arrived.
type looseBits [numSpillable]uint64

// arrived returns the bits of a word of the key that come from the packet that arrived.
func (x *translation) arrived(w flow.Word) uint64 {
	switch {
	case w < flow.WordTunID:
		return ^x.fixed[w]
	case x.loose != nil && w < flow.WordLeaf:
		return x.loose[w-flow.WordTunID]
	}
	return 0
}

// followsPipeline reports whether any bit from flow.WordTunID on may come from the packet that arrived.
func (x *translation) followsPipeline() bool { return x.loose != nil || x.loans.count > 0 }

// overwrite notes that bits of a word from flow.WordTunID on are about to be written.
func (x *translation) overwrite(w flow.Word, bits uint64) {
	if x.loose != nil && w < flow.WordLeaf {
		x.loose[w-flow.WordTunID] &^= bits
	}
	if lenders := x.loans.of(w); lenders != nil {
		x.endLoans(lenders, bits)
	}
}

// own reads whole words from flow.WordTunID on, which may then be used and changed freely.
func (x *translation) own(s span) {
	for w := s.begin; x.followsPipeline() && w < s.end; w++ {
		x.readWord(w, allBits)
		x.overwrite(w, allBits)
	}
}

var (
	tunnelSpan    = span{flow.WordTunID, flow.WordMetadata}
	spillableSpan = span{flow.WordTunID, flow.WordLeaf}
)

// spillIfNeeded readies the packet for a recirculation.
func (x *translation) spillIfNeeded() {
	if x.spilled != 0 || x.owes() {
		x.spill()
	}
}

// spill has the packet carry every word that is not zero, or may not be for a packet like it.
func (x *translation) spill() {
	x.owes()
	words := x.key.Words()
	for w := flow.WordTunID; w < flow.WordLeaf; w++ {
		if words[w]|x.loans.lentBits(w) != 0 {
			x.spilled |= wordsBetween(w, w+1)
		}
	}
	for _, unit := range spillUnits {
		if x.spilled&unit != 0 {
			x.spilled |= unit
		}
	}
	var terms []flow.Term
	for w := flow.WordTunID; w < flow.WordLeaf; w++ {
		if written := ^x.arrived(w); x.spilled.has(w) && written != 0 {
			terms = append(terms, flow.Term{Word: w, Mask: written, Value: words[w] & written &^ x.loans.lentBits(w)})
		}
	}
	if terms != nil {
		x.emit(datapath.Spill{Words: terms, Moves: x.loans.moves()})
	}
}

// unspill takes the words that a packet carries into the key.
func (x *translation) unspill() {
	x.loose, x.looseRoom = &x.looseRoom, looseBits{}
	for w := flow.WordTunID; w < flow.WordLeaf; w++ {
		if x.spilled.has(w) {
			x.key.Words()[w], x.loose[w-flow.WordTunID] = x.result.Key.Words()[w], allBits
		}
	}
}
