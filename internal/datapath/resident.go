package datapath

import (
	"fmt"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// MaxSearches is how many resident tables one packet may search, besides its recirculations.
const MaxSearches = 15

// Search searches a resident table, counts the packet in the slot that it finds, and
// looks the packet up again with the leaf in flow.WordLeaf. If actions follow, it works on a copy.
type Search struct {
	Query    resident.Query
	Operands [2]resident.Operand
	// Extra is added to the length that is counted.
	Extra int64
	// Next is the recirculation ID.
	Next uint32
	_    [4]byte
}

func (a Search) compile(c *compiler) { emit(c, OpSearch, a) }

// Spill stores bits in the words of the key from flow.WordTunID on, for the searches and megaflows that follow.
type Spill struct{ Words []flow.Term }

// SpillOperand is followed by a SetOperand for each word.
type SpillOperand struct {
	Residue flow.Residue
	_       [3]byte
	words   uint32
}

// Sets returns what is stored.
func (s *SpillOperand) Sets() []SetOperand {
	return unsafe.Slice((*SetOperand)(unsafe.Add(unsafe.Pointer(s), unsafe.Sizeof(*s))), s.words)
}

func (a Spill) compile(c *compiler) {
	operand := SpillOperand{Residue: flow.ResiduePipeline, words: uint32(len(a.Words))}
	for _, term := range a.Words {
		switch {
		case term.Word < flow.WordTunID || term.Word >= flow.WordLeaf:
			c.err = fmt.Errorf("word %d of the flow key cannot be spilled", term.Word)
		case int(term.Word) < flow.DatapathWords:
			operand.Residue |= flow.ResidueTunnel | flow.ResidueOptions
		}
	}
	at := emit(c, OpSpill, operand)
	for _, term := range a.Words {
		c.code = appendWords(c.code, &SetOperand{Word: uint64(term.Word), Value: term.Value & term.Mask, Mask: term.Mask})
	}
	c.extend(at)
}

// Residents is what the slow path needs of the forwarder for resident tables. A Flows that
// can hold them implements it, under the same rules.
type Residents interface {
	// ResidentMemory is valid until Handler.Reset returns.
	ResidentMemory() *resident.Shared
	// Workers returns a number above that of every worker that ever ran.
	Workers() int
	// Fence makes the next Sync wait until each worker has finished the burst that it is in.
	Fence()
	// Effort reads what the workers' lookups have cost so far.
	Effort() Effort
}

// Effort is a part of the sum of all WorkerCounters.
type Effort struct{ Packets, Misses, SubtableVisits uint64 }
