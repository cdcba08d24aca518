package resident

import (
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// A search keeps a cell for each clause of each conjunction: the set of the packets that
// satisfy it. The cells of a conjunction are neighbours, and are empty between searches.
const maxCells = 1 << 20

// clause is a Clause as a record holds it.
type clause struct {
	id    uint32
	place uint32 // the conjunction's first cell, then the index and the count less one in six bits each
}

func (c clause) firstCell() uint32 { return c.place >> 12 }
func (c clause) index() uint32     { return c.place >> 6 % 64 }
func (c clause) count() uint32     { return c.place%64 + 1 }

// conjunctions gives out the cells of a table.
type conjunctions struct {
	cells   map[conjunction]cellRun
	free    [65][]uint32 // by count
	top     uint32
	scratch []clause
}

type conjunction struct {
	rank, id uint32
	count    uint8
}

type cellRun struct{ first, users uint32 }

// hold returns a rule's clauses, until the next call.
func (cs *conjunctions) hold(r *Rule) []clause {
	cs.scratch = cs.scratch[:0]
	for _, c := range r.Clauses {
		key := conjunction{r.Leaf.rank(), c.ID, c.Count}
		run := cs.cells[key]
		if run.users++; run.users == 1 {
			run.first = cs.allocate(c.Count)
		}
		cs.cells[key] = run
		cs.scratch = append(cs.scratch, clause{c.ID, run.first<<12 | uint32(c.Index)<<6 | uint32(c.Count-1)})
	}
	return cs.scratch
}

func (cs *conjunctions) allocate(count uint8) (first uint32) {
	if free := cs.free[count]; len(free) > 0 {
		first, cs.free[count] = free[len(free)-1], free[:len(free)-1]
		return first
	}
	if first, cs.top = cs.top, cs.top+uint32(count); cs.top > maxCells {
		panic(failure{ErrUnsuited})
	}
	return first
}

// release undoes hold. A search reads one version, so a later one may use the cells at once.
func (cs *conjunctions) release(r *Rule) {
	for _, c := range r.Clauses {
		key := conjunction{r.Leaf.rank(), c.ID, c.Count}
		run := cs.cells[key]
		if run.users--; run.users > 0 {
			cs.cells[key] = run
		} else {
			delete(cs.cells, key)
			cs.free[c.Count] = append(cs.free[c.Count], run.first)
		}
	}
}

// candidate is a clause that some packet satisfies, and later a conjunction that some do.
type candidate struct {
	clause
	rank    uint32
	packets uint64
}

// order is greater for the conjunction that is tried first.
func (c *candidate) order() uint64 { return uint64(c.rank)<<32 | uint64(^c.id) }

// searchClauses asks the groups of clauses about some packets. It gives up on a packet once
// each conjunction has a clause that the packet lacks, and that no group that is left can satisfy.
func (s *Searcher) searchClauses(v *version, f family, packets []uint8) {
	var room, asked [packet.MaxBurst]uint8
	var ahead [maxGroups + 2*numFamilies + 1]uint64
	groups := v.clauses()
	for j := len(groups) - 1; j >= 0; j-- {
		if ahead[j] = ahead[j+1]; groups[j].serves(f) {
			ahead[j] |= groups[j].indexes
		}
	}
	open := ^uint64(0)
	for j := range groups {
		g := &groups[j]
		if !g.serves(f) {
			continue
		}
		if ahead[j] != open && v.indexes&^ahead[j] != 0 {
			open, packets = ahead[j], room[:0]
			for set := s.hopeful(open); set != 0; set &= set - 1 {
				packets = append(packets, uint8(bits.TrailingZeros64(set)))
			}
			if len(packets) == 0 {
				return
			}
		}
		s.probe(g, v.secret, s.improvable(packets, g.rank, &asked), &s.found)
		s.satisfy(&s.found)
	}
}

// hopeful returns the packets that satisfy all of some conjunction but the clauses with open indexes. Each conjunction has another.
func (s *Searcher) hopeful(open uint64) (packets uint64) {
	for i := range s.candidates {
		c := &s.candidates[i]
		all := ^uint64(0)
		for closed := ^open & (2<<(c.count()-1) - 1); closed != 0; closed &= closed - 1 {
			all &= s.cells[c.firstCell()+uint32(bits.TrailingZeros64(closed))]
		}
		packets |= all
	}
	return packets
}

// satisfy notes the clauses in their buckets that packets match, above their best rules.
func (s *Searcher) satisfy(hits *hits) {
	for k, i := range hits.indexes() {
		floor := s.Leaves[i%packet.MaxBurst].rank()
		for r := range s.shared.records(hits.refs[k%packet.MaxBurst]) {
			if r.leaf.rank() <= floor {
				break
			}
			if !s.matches(r, i) {
				continue
			}
			for _, c := range r.clauses() {
				cell := &s.cells[c.firstCell()+c.index()]
				if *cell == 0 {
					s.candidates = append(s.candidates, candidate{clause: c, rank: r.leaf.rank()})
				}
				*cell |= 1 << (i % packet.MaxBurst)
			}
		}
	}
}

// complete empties the cells, and returns the conjunctions that some packet satisfies.
func (s *Searcher) complete() []candidate {
	whole := s.candidates[:0]
	for _, c := range s.candidates {
		cells := s.cells[c.firstCell():][:c.count()]
		c.packets = ^uint64(0)
		for j, packets := range cells {
			c.packets, cells[j] = c.packets&packets, 0
		}
		if c.packets != 0 {
			whole = append(whole, c)
		}
	}
	s.candidates = s.candidates[:0]
	return whole
}

// conjoin searches again for the packets that satisfy a conjunction, with one ID after another until one finds a rule.
func (s *Searcher) conjoin(v *version, f family, count int) {
	for whole := s.complete(); len(whole) > 0; {
		var orders [packet.MaxBurst]uint64
		for j := range whole {
			for set := whole[j].packets; set != 0; set &= set - 1 {
				i := bits.TrailingZeros64(set) % packet.MaxBurst
				orders[i] = max(orders[i], whole[j].order())
			}
		}
		var room [packet.MaxBurst]uint8
		var ordinary [packet.MaxBurst]Leaf
		again, fallback := room[:0], s.shared.fallback(v, f)
		for i, order := range orders[:count] {
			if order != 0 {
				again, ordinary[i], s.Leaves[i] = append(again, uint8(i)), s.Leaves[i], fallback
				id := &s.columns[flow.WordConjID][i]
				*id = *id&^(1<<32-1) | uint64(bits.ReverseBytes32(^uint32(order)))
			}
		}
		s.search(v, v.ordinary(), f, again)
		var unsettled uint64
		for _, i := range again {
			if s.Leaves[i] == 0 {
				s.Leaves[i], unsettled = ordinary[i], unsettled|1<<i
			}
		}
		whole = dropTried(whole, unsettled, &orders)
	}
}

// dropTried keeps of conjunctions only some packets, each for those behind the one that it has tried.
func dropTried(whole []candidate, packets uint64, tried *[packet.MaxBurst]uint64) []candidate {
	left := whole[:0]
	for _, c := range whole {
		c.packets &= packets
		for set := c.packets; set != 0; set &= set - 1 {
			if i := bits.TrailingZeros64(set); c.order() >= tried[i] {
				c.packets &^= 1 << i
			}
		}
		if c.packets != 0 {
			left = append(left, c)
		}
	}
	return left
}
