package datapath

import (
	"fmt"
	"slices"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Spill stores bits in the words of the key from flow.WordTunID on, for the searches and megaflows that follow.
type Spill struct {
	Words []flow.Term
	// Moves come last. They write only within Words.
	Moves []MoveOperand
}

// MoveOperand copies bytes from one offset in the key to another.
type MoveOperand struct{ From, To, Bytes uint16 }

// Apply makes the copy.
func (m *MoveOperand) Apply(key *flow.Key) { copy(key.Bytes()[m.To:][:m.Bytes], key.Bytes()[m.From:]) }

// SpillOperand is followed by the values of a run of whole words, and then by a SetOperand for each other word.
type SpillOperand struct {
	Residue      flow.Residue
	First        flow.Word // of the run
	whole, parts uint8
	_            [4]byte
}

// Run returns the values of the run.
func (s *SpillOperand) Run() []uint64 {
	return unsafe.Slice((*uint64)(unsafe.Add(unsafe.Pointer(s), unsafe.Sizeof(*s))), s.whole)
}

// Sets returns what else is stored.
func (s *SpillOperand) Sets() []SetOperand {
	return unsafe.Slice((*SetOperand)(unsafe.Add(unsafe.Pointer(s), unsafe.Sizeof(*s)+8*uintptr(s.whole))), s.parts)
}

func (a Spill) compile(c *compiler) {
	operand, begin := SpillOperand{Residue: flow.ResiduePipeline}, 0
	for i, length := 0, 0; i < len(a.Words); i++ {
		term := a.Words[i]
		switch {
		case term.Word < flow.WordTunID || term.Word >= flow.WordLeaf:
			c.err = fmt.Errorf("word %d of the flow key cannot be spilled", term.Word)
		case int(term.Word) < flow.DatapathWords:
			operand.Residue |= flow.ResidueTunnel | flow.ResidueOptions
		}
		switch {
		case term.Mask != ^uint64(0):
			length = 0
		case length > 0 && term.Word == a.Words[i-1].Word+1:
			length++
		default:
			length = 1
		}
		if length > int(operand.whole) {
			begin, operand.First, operand.whole = i+1-length, term.Word+1-flow.Word(length), uint8(length)
		}
	}
	end := begin + int(operand.whole)
	operand.parts = uint8(len(a.Words)) - operand.whole
	at := emit(c, OpSpill, operand)
	for _, term := range a.Words[begin:end] {
		c.code = append(c.code, term.Value)
	}
	for _, term := range slices.Concat(a.Words[:begin], a.Words[end:]) {
		c.code = appendWords(c.code, &SetOperand{Word: uint64(term.Word), Value: term.Value & term.Mask, Mask: term.Mask})
	}
	c.extend(at)
	for _, move := range a.Moves {
		emit(c, OpMove, move)
	}
}
