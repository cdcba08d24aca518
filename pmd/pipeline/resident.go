package pipeline

import (
	"unsafe"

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
		copy(words[operand.First:], operand.Run())
		for _, set := range operand.Sets() {
			words[set.Word] = words[set.Word]&^set.Mask | set.Value
		}
	}
}

// descendToSearch is descend for a search.
func (p *Pipeline) descendToSearch(group []*flow.Packet) bool {
	if p.depth+searchDepth > maxDepth {
		p.drop(datapath.DropRecirculationLimit, group...)
		return false
	}
	p.depth += searchDepth
	return true
}

// pick runs an OpRecipe and its OpPick. Bytes is as in progress.
func (p *Pipeline) pick(recipe *datapath.RecipeOperand, picks operands[datapath.PickOperand], group []*flow.Packet, bytes uint64) {
	if !p.descendToSearch(group) {
		return
	}
	p.searcher.Sample(recipe.Table, group)
	for i, hash := range p.hasher.Hash(recipe.Recipe(), group) {
		pkt := group[i]
		pkt.DPHash.Set(picks.of(pkt).Choose(hash))
		pkt.Residue |= flow.ResidueMetadata
	}
	p.forwardTo(group, operandsAt[datapath.Recirculate](picks, unsafe.Offsetof(datapath.PickOperand{}.Next)), bytes)
	p.depth -= searchDepth
}

// searchResident runs an OpSearch. The packets agree on all of it but Next.
func (p *Pipeline) searchResident(search *datapath.Search, own operands[datapath.Search], group []*flow.Packet) {
	if !p.descendToSearch(group) {
		return
	}
	found := p.searcher.Search(&search.Query, search.Operands[:], group, search.Extra)
	next := operandsAt[datapath.Recirculate](own, unsafe.Offsetof(search.Next))
	if origin, common := commonOrigin(group, next); found.OneClass || !common || !p.forwardByLeaf(origin, group, found) {
		found.Mark(group)
		p.forwardTo(group, next, found.Bytes)
	}
	p.depth -= searchDepth
}

// forwardByLeaf is forwardAt for packets that differ only in their leaves. If they do not, it reports false.
// Their keys get the leaves and the origin only if anything may read them.
func (p *Pipeline) forwardByLeaf(origin uint64, group []*flow.Packet, found *resident.Found) bool {
	classifier := p.table.Classifier(origin)
	if classifier == nil || p.DisableEMC || !p.exactCache(classifier).SuitsLeaves(&p.caches, group) {
		return false
	}
	var valueRoom [packet.MaxBurst]uint64
	var programRoom [packet.MaxBurst]datapath.ProgramRef
	c, frames, values, programs := &classifier.State, found.Frames[:len(group)], valueRoom[:len(group)], programRoom[:len(group)]
	leaves := unsafe.Slice((*uint64)(&found.Leaves[0]), len(group))
	completeKeys := func() {
		found.Mark(group)
		setOrigin(group, origin)
	}
	p.shared.Counters.Recirculations += uint64(len(group))
	if !c.LookupLeaves(leaves, values) {
		completeKeys()
		c.Lookup(&p.caches, group, values)
		c.InsertLeaves(leaves, values)
	}
	if !p.creditCached(frames, values, programs) {
		c.ForgetLeaves()
		completeKeys()
		p.classify(group, programs)
	} else if p.memory.Program(programs[0]).Exit == datapath.ExitInterpreter {
		completeKeys()
		p.execute(group, programs)
	} else if left := p.runHeaders(portOf(group[0]), frames, programs); left != 0 {
		completeKeys()
		p.interpret(keep(group, left), keep(programs, left))
	}
	return true
}

// Subtables is dpcls.Table.Describe for the worker's megaflows.
func (p *Pipeline) Subtables(from int, into []dpcls.Subtable) (count, next int) {
	return p.table.Describe(from, into)
}
