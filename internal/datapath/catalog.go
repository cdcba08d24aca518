package datapath

import (
	"math"
	"sync/atomic"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// BlockID names BlockSize consecutive FlowIDs. The megaflows of a block all have
// one input port, so a worker needs either the whole block or none of it. Block
// zero is never used.
type BlockID uint32

// The records of a block fill a page.
const (
	BlockSize = 128
	MaxBlocks = MaxFlows / BlockSize
)

// Block returns the block of an ID.
func (id FlowID) Block() BlockID { return BlockID(id % MaxFlows / BlockSize) }

// First returns the lowest ID of a block.
func (b BlockID) First() FlowID { return FlowID(b) * BlockSize }

// Catalog describes every megaflow once, for a worker that begins to poll a port
// and for the next control process. Control writes it ahead of the commands, so
// each entry says between which two of them it holds.
type Catalog struct {
	Blocks  Position // every block that is in use has a lower ID
	Ports   [MaxBlocks]atomic.Uint32
	Entries [MaxFlows]CatalogEntry
}

// CatalogEntry fills two cache lines. It may be written anew only once every worker has passed its end.
type CatalogEntry struct {
	// Positions in the command ring, behind the messages that add and remove the megaflow.
	from, until atomic.Uint64

	Serial  uint32
	Program ProgramRef
	// Terms is where NumTerms terms lie among the programs. Their values lack what
	// Sample has, so that the megaflows of a mask can share them.
	Terms    ProgramRef
	NumTerms uint32
	Sample   Sample
}

// Prefetch starts to load the entry, which will soon be written.
func (e *CatalogEntry) Prefetch() { prefetch.ToWrite(unsafe.Pointer(e), twoLines) }

// Begin puts the entry in force from a position on.
func (e *CatalogEntry) Begin(position uint64) {
	e.from.Store(position) // first, so that no reader pairs the old beginning with the new end
	e.until.Store(math.MaxUint64)
}

// End takes the entry out of force from a position on.
func (e *CatalogEntry) End(position uint64) { e.until.Store(position) }

// InForce reports whether the megaflow is installed for a worker that has read the commands up to a position.
func (e *CatalogEntry) InForce(position uint64) bool {
	return position < e.until.Load() && e.from.Load() <= position
}

// Rewind undoes what was entered for commands that a dead control process never published.
func (e *CatalogEntry) Rewind(published uint64) {
	if e.from.Load() > published {
		e.End(0)
	} else if e.until.Load() > published {
		e.End(math.MaxUint64)
	}
}

// Origin returns the megaflow's input port and recirculation ID.
func (e *CatalogEntry) Origin() uint64 { return e.Sample[flow.WordInPort] }

// AppendSharedTerms appends the words that CatalogEntry.Terms stands for.
func AppendSharedTerms(words []uint64, key *flow.Key, mask []flow.Term) []uint64 {
	at := len(words)
	words = append(words, make([]uint64, WordsOf[flow.Term](len(mask)))...)
	terms := SliceOf[flow.Term](words[at:], len(mask))
	for i, term := range mask {
		// Member by member, so that the padding stays zero.
		if terms[i].Word, terms[i].Mask = term.Word, term.Mask; int(term.Word) >= len(Sample{}) {
			terms[i].Value = key.Words()[term.Word] & term.Mask
		}
	}
	return words
}

// AppendMatch appends the terms of a megaflow, with their values.
func (s *Shared) AppendMatch(terms []flow.Term, e *CatalogEntry) []flow.Term {
	for _, term := range SliceOf[flow.Term](s.Programs[e.Terms:], int(e.NumTerms)) {
		if int(term.Word) < len(e.Sample) {
			term.Value = e.Sample[term.Word] & term.Mask
		}
		terms = append(terms, term)
	}
	return terms
}

// CommitEntries gives the entries of that many blocks their pages now.
func (m *Memory) CommitEntries(first, blocks BlockID) {
	offheap.FaultIn(m.Catalog.Entries[first.First():(first + blocks).First()])
}
