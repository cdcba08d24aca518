package resident

import (
	"cmp"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// SampleSize is how many rules are enough to lay out any table.
const SampleSize = 1 << 15

const (
	// A trie is worth its steps for so many prefixes, if that is a good share of the rules, and of each exact match.
	leastPrefixes, leastShare, leastPerTrie = 32, 16, 4
	// So many masks are tried for a group.
	maxTries = 48
)

// planned is a group that a table will begin with.
type planned struct {
	head    groupHead
	mask    match
	records int
}

// shape is the rules of a sample that have one mask.
type shape struct {
	mask  match
	rules []match
}

// planner finds the groups for the rules of one kind and family.
type planner struct {
	head   groupHead
	shapes []*shape // with the rules that no group has yet
	scale  float64  // the rules that one of the sample stands for
	crowds []uint8  // by hash
}

func (m match) id() string {
	sorted := slices.SortedFunc(slices.Values(m), func(a, b flow.Term) int { return cmp.Compare(a.Word, b.Word) })
	var id []byte
	for _, term := range sorted {
		id = binary.LittleEndian.AppendUint64(append(id, byte(term.Word)), term.Mask)
	}
	return string(id)
}

// plan chooses few groups that leave few rules to compare.
func plan(sample []Rule, rules int) (groups []planned) {
	type shapeID struct {
		*planner
		mask string
	}
	var planners []*planner
	shapes := map[shapeID]*shape{}
	for i := range sample {
		f, m := splitFamily(nil, sample[i].Match)
		head := groupHead{kind: kindOf(&sample[i]), family: f}
		at := slices.IndexFunc(planners, func(p *planner) bool { return p.head.kind == head.kind && p.head.family == f })
		if at < 0 {
			at, planners = len(planners), append(planners, &planner{head: head, scale: max(1, float64(rules)/float64(len(sample)))})
		}
		id := shapeID{planners[at], m.id()}
		if shapes[id] == nil {
			shapes[id] = &shape{mask: m}
			id.shapes = append(id.shapes, shapes[id])
		}
		shapes[id].rules = append(shapes[id].rules, m)
	}
	for _, p := range planners {
		for least := max(leastPrefixes, p.left()/leastShare); p.head.kind == filters; {
			g, ok := p.takePrefixes(least)
			if !ok {
				break
			}
			groups = append(groups, g)
		}
		for p.left() > 0 && len(groups) < maxGroups/2 {
			groups = append(groups, p.takeFilters())
		}
	}
	return groups
}

// left sorts the shapes, largest first, and counts their rules.
func (p *planner) left() (rules int) {
	p.shapes = slices.DeleteFunc(p.shapes, func(s *shape) bool { return len(s.rules) == 0 })
	slices.SortStableFunc(p.shapes, func(a, b *shape) int { return cmp.Compare(len(b.rules), len(a.rules)) })
	for _, s := range p.shapes {
		rules += len(s.rules)
	}
	return rules
}

// takePrefixes takes the largest set of rules that differ only in the prefix of a field, if a trie suits them.
func (p *planner) takePrefixes(least int) (planned, bool) {
	type choice struct {
		field
		exact          match
		shapes         []*shape
		rules, lengths int
	}
	var choices []*choice
	for _, f := range prefixFields {
		byExact := map[string]*choice{}
		for _, s := range p.shapes {
			_, length, exact, ok := f.split(nil, s.mask)
			if !ok || len(exact) > maxHashed {
				continue
			}
			c := byExact[exact.id()]
			if c == nil {
				c = &choice{field: f, exact: exact}
				byExact[exact.id()], choices = c, append(choices, c)
			}
			c.shapes, c.rules, c.lengths = append(c.shapes, s), c.rules+len(s.rules), c.lengths+int(min(length, 1))
		}
	}
	slices.SortStableFunc(choices, func(a, b *choice) int { return cmp.Compare(b.rules, a.rules) })
	for _, c := range choices {
		if c.rules < least || c.lengths < 2 {
			continue
		}
		tries := map[uint32]bool{}
		for _, s := range c.shapes {
			for _, m := range s.rules {
				tries[m.hash(c.exact, 0)] = true
			}
		}
		if len(tries)*leastPerTrie <= c.rules {
			for _, s := range c.shapes {
				s.rules = nil
			}
			p.left()
			return planned{groupHead{kind: prefixes, family: p.head.family, field: c.field}, c.exact, len(tries)}, true
		}
	}
	return planned{}, false
}

// takeFilters starts from the commonest mask, and gives up bits of it for as long as that
// wins more rules than it crowds.
func (p *planner) takeFilters() planned {
	before := p.left()
	p.crowds = make([]uint8, 16<<bits.Len(uint(before)))
	mask := p.shapes[0].mask[:min(len(p.shapes[0].mask), maxHashed)]
	worth, tried := p.place(mask, false), map[string]bool{mask.id(): true}
	for _, s := range p.shapes[1:] {
		if len(tried) == maxTries {
			break
		}
		if looser := mask.meet(s.mask); !tried[looser.id()] {
			tried[looser.id()] = true
			if more := p.place(looser, false); more > worth {
				mask, worth = looser, more
			}
		}
	}
	// The mask cannot tell apart the rules that it has no room for, if it is all that they match.
	p.place(mask, true)
	if first := p.shapes[0]; first.mask.sameMask(mask) || len(first.mask) > maxHashed {
		first.rules = nil
	}
	return planned{p.head, mask, int(float64(before-p.left()) * p.scale)}
}

// place returns the worth of the rules that a group would take: the more crowded, the less. If asked, it takes them.
func (p *planner) place(mask match, take bool) (worth float64) {
	clear(p.crowds)
	for _, s := range p.shapes {
		if !s.mask.covers(mask) {
			continue
		}
		left := s.rules[:0]
		for _, m := range s.rules {
			crowd := &p.crowds[m.hash(mask, 1)%uint32(len(p.crowds))]
			if room := 1 - float64(*crowd)*p.scale/maxCrowd; room > 0 {
				worth, *crowd = worth+room, *crowd+1
			} else if take {
				left = append(left, m)
			}
		}
		if take {
			s.rules = left
		}
	}
	return worth
}
