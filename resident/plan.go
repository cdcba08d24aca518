package resident

import (
	"cmp"
	"encoding/binary"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// SampleSize is how many rules are enough to lay out any table.
const SampleSize = 1 << 15

const (
	// A trie is worth its steps for so many prefixes, if that is a good share of the rules, and of each exact match.
	leastPrefixes, leastShare, leastPerTrie = 32, 16, 4
	// For so many, two dense levels take at most 32 bytes each.
	leastBroad = 1 << 15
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
	head    groupHead
	shapes  []*shape    // with the rules that no group has yet
	scale   float64     // the rules that one of the sample stands for
	packets []*flow.Key // like those that the rules are meant for
	visits  []uint16    // of those, by hash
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
		for p.imagineTraffic(); p.left() > 0 && len(groups) < maxGroups/2; {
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
			broad := len(c.exact) == 0 && float64(c.rules)*p.scale >= leastBroad
			return planned{groupHead{kind: prefixes, family: p.head.family, field: c.field, broad: broad}, c.exact, len(tries)}, true
		}
	}
	return planned{}, false
}
