package pipeline

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/dpcls"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// A packet's depth counts its recirculations, and in units of searchDepth its searches.
const (
	searchDepth = MaxRecirculations + 1
	maxDepth    = datapath.MaxSearches*searchDepth + MaxRecirculations
)

func spill(group []*flow.Packet, operands operands[datapath.SpillOperand]) {
	for _, pkt := range group {
		operand, words := operands.of(pkt), pkt.Words()
		pkt.Residue |= operand.Residue
		copy(words[operand.First:], operand.Run())
		for _, set := range operand.Sets() {
			words[set.Word] = words[set.Word]&^set.Mask | set.Value
		}
	}
}

// searchResident runs an OpSearch. The packets agree on all of it but Next.
func (p *Pipeline) searchResident(search *datapath.Search, own operands[datapath.Search], group []*flow.Packet) {
	if p.depth+searchDepth > maxDepth {
		p.drop(datapath.DropRecirculationLimit, group...)
		return
	}
	bytes := p.searcher.Search(&search.Query, search.Operands[:], group, search.Extra)
	p.depth += searchDepth
	p.forwardTo(group, operandsAt[datapath.Recirculate](own, unsafe.Offsetof(search.Next)), bytes)
	p.depth -= searchDepth
}

// Subtables is dpcls.Table.Describe for the worker's megaflows.
func (p *Pipeline) Subtables(from int, into []dpcls.Subtable) (count, next int) {
	return p.table.Describe(from, into)
}
