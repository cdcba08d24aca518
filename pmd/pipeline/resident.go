package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/dpcls"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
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
	var leafRoom [packet.MaxBurst]resident.Leaf
	var lengths [packet.MaxBurst]uint32
	leaves := leafRoom[:len(group)]
	p.searcher.Search(&search.Query, search.Operands[:], group, leaves)
	p.searcher.Prefetch(leaves)

	var bytes, differences uint64
	inPort, first := group[0].InPort.Get(), own.of(group[0]).Next
	for i, pkt := range group {
		next, length := own.of(pkt).Next, pkt.Buf.Len()
		words := pkt.Words()
		words[flow.WordInPort], words[flow.WordLeaf] = flow.Origin(inPort, uint32(next)), uint64(leaves[i])
		pkt.Residue |= flow.ResiduePipeline
		lengths[i%packet.MaxBurst], bytes, differences = uint32(length+int(search.Extra)), bytes+uint64(length), differences|(next^first)
	}
	p.shared.Counters.Recirculations += uint64(len(group))
	p.depth += searchDepth
	if differences == 0 {
		p.forward(p.table.Classifier(flow.Origin(inPort, uint32(first))), group, progress{parsed: true, bytes: bytes})
	} else {
		p.forwardEach(group)
	}
	p.depth -= searchDepth
	// By now the counters have arrived in the cache.
	p.searcher.Count(leaves, lengths[:])
}

// Subtables is dpcls.Table.Describe for the worker's megaflows.
func (p *Pipeline) Subtables(from int, into []dpcls.Subtable) (count, next int) {
	return p.table.Describe(from, into)
}
