package resident

import (
	"cmp"
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// A mask with fewer bits takes more rules into one group, but more packets then find a bucket
// to compare. The planner weighs the two by packets that it makes up from the rules themselves.
const (
	// So many masks are tried for a group.
	maxTries = 96
	imagined = 1024 // packets
	// Asking a group takes as long as comparing so many rules, and finding a bucket there as long as so many.
	groupCost, bucketCost = 2, 3
)

// imagineTraffic makes packets that each match a rule, and take their other bits from other rules or from chance.
func (p *planner) imagineTraffic() {
	var rules []match
	for _, s := range p.shapes {
		rules = append(rules, s.rules...)
	}
	const donors = 3
	rng := rand.New(rand.NewPCG(0, 0)) // the same rules get the same plan
	for range imagined * min(len(rules), 1) {
		key := new(flow.Key)
		for w := range key.Words() {
			key.Words()[w] = rng.Uint64()
		}
		for range donors {
			for _, term := range rules[rng.IntN(len(rules))] {
				key.Words()[term.Word] = key.Words()[term.Word]&^term.Mask | term.Value
			}
		}
		p.packets = append(p.packets, key)
	}
}

// takeFilters starts from the mask with the most bits, and gives up some for as long as that lowers the cost of each rule.
func (p *planner) takeFilters() planned {
	before := p.left()
	p.visits = make([]uint16, 16<<bits.Len(uint(before+imagined)))
	first := slices.MaxFunc(p.shapes, func(a, b *shape) int { return cmp.Compare(a.mask.bits(), b.mask.bits()) })
	mask := first.mask[:min(len(first.mask), maxHashed)]
	cost, tried := p.costPerRule(mask), map[string]bool{mask.id(): true}
	for len(tried) < maxTries {
		best := mask
		for _, looser := range p.loosenings(mask, tried) {
			if less := p.costPerRule(looser); less < cost {
				best, cost = looser, less
			}
		}
		if best.sameMask(mask) {
			break
		}
		mask = best
	}
	exact := 0
	for _, s := range p.shapes {
		if s.mask.sameMask(mask) {
			exact += len(s.rules)
		}
		if s.mask.covers(mask) {
			s.rules = nil
		}
	}
	const fewOthers = 16
	head, taken := p.head, before-p.left()
	head.exact = head.kind == filters && len(mask) == 1 && taken-exact <= taken/fewOthers
	return planned{head, mask, int(float64(taken) * p.scale)}
}

// loosenings returns some masks that are yet to be tried, by which a group would take the largest shapes too.
func (p *planner) loosenings(mask match, tried map[string]bool) (masks []match) {
	for _, s := range p.shapes {
		if looser := mask.meet(s.mask); len(masks) < maxTries/4 && !tried[looser.id()] {
			tried[looser.id()], masks = true, append(masks, looser)
		}
	}
	return masks
}

// costPerRule is what a packet would pay for a group, divided among the rules that it takes.
func (p *planner) costPerRule(mask match) float64 {
	const seen = 1 << 15
	clear(p.visits)
	wrap := uint32(len(p.visits) - 1)
	for _, key := range p.packets {
		hash := uint64(1)
		for _, term := range mask {
			hash = mix(hash, key.Words()[term.Word]&term.Mask)
		}
		p.visits[uint32(hash)&wrap]++
	}
	var rules, compared, buckets int
	for _, s := range p.shapes {
		if !s.mask.covers(mask) {
			continue
		}
		rules += len(s.rules)
		for _, m := range s.rules {
			visits := &p.visits[m.hash(mask, 1)&wrap]
			if compared += int(*visits &^ seen); *visits < seen {
				buckets, *visits = buckets+int(*visits), *visits|seen
			}
		}
	}
	// Each packet meets the rule that it was made from, however small the sample is.
	others := max(0, float64(compared-buckets)) * p.scale
	return (groupCost + (others+bucketCost*float64(buckets))/imagined) / float64(rules)
}
