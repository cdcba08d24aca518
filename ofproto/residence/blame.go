package residence

import (
	"hash/maphash"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// Which tables are to blame is read from a sample of packets. Each has a signature, a hash of what the
// tables so far have read of it. How often two signatures are equal tells how many there
// are in all the traffic, and so how many megaflows the pipeline would need if it ended there.
// A table is cut out where that number grows too large, and the count then starts again from its classes.

const (
	sampleKeys = 2048
	// Fewer packets tell too little, and cause too little.
	leastWitnesses = sampleKeys / 8
	// A stage may take this share of manyFlows.
	stageShare = 6
	// A table is to blame if it multiplies the number by so much.
	growth = 1.5
)

// measure is what a stage between two cuts may have only so many of.
type measure struct {
	most   float64
	values bool // megaflows, or else masks
}

func byValues(most int) measure { return measure{float64(most), true} }

var byMasks = measure{most: manyVisits - 1}

// witness is a packet of the sample.
type witness struct {
	signature uint64
	passages  []passage // that lie ahead
}

type passage struct {
	table *table.Table
	read  uint64 // a hash of what the lookup read
	class uint64 // and of what a search would leave of that
	cuts  bool   // a search would take the lookup's place
}

var blameSeed = maphash.MakeSeed()

func (k *Keeper) witness(key *flow.Key, by measure, now time.Time) (w witness) {
	result := k.pipeline.Translate(key, now)
	if by.values {
		w.signature = classifier.Mix(key.Words()[flow.WordInPort], key.Words()[flow.WordLeaf]&result.Mask.Words()[flow.WordLeaf]&uint64(resident.ClassMask))
	}
	for _, lookup := range result.Lookups {
		if lookup.Uncounted {
			continue
		}
		p := passage{table: lookup.Table, cuts: !lookup.Uncuttable}
		for _, term := range lookup.Terms {
			if p.read = classifier.Mix(p.read+uint64(term.Word), term.Mask); by.values {
				p.read = classifier.Mix(p.read, term.Value)
			}
		}
		if rule := lookup.Rule; by.values && rule != nil {
			if p.class = maphash.Comparable(blameSeed, rule.Actions); xlate.ClassOf(rule, &rule.Settings).NeedsRule {
				p.class = maphash.Comparable(blameSeed, rule)
			}
		}
		w.passages = append(w.passages, p)
	}
	for _, hashing := range result.Hashings {
		if by.values {
			w.passages = append(w.passages, passage{table: hashing.Table, read: hashing.Hash, cuts: true})
		}
	}
	return w
}

// blame returns the tables at which the pipeline should be cut for packets like some keys.
func (k *Keeper) blame(keys []flow.Key, by measure, now time.Time) (guilty []*table.Table) {
	witnesses := make([]witness, len(keys))
	for i := range keys {
		witnesses[i] = k.witness(&keys[i], by, now)
	}
	least := min(leastWitnesses, max(len(keys)/8, 8))
	for {
		t, present := commonestNext(witnesses)
		if len(present) == 0 {
			return guilty
		}
		relieved := slices.DeleteFunc(slices.Clone(present), func(w *witness) bool { return !w.passages[0].cuts })
		cut := len(relieved) >= least && k.eligible(t) && by.blames(relieved)
		if cut && !slices.Contains(guilty, t) {
			guilty = append(guilty, t)
		}
		for _, w := range present {
			if p := w.passages[0]; cut && p.cuts {
				w.signature = p.class
			} else {
				w.signature = classifier.Mix(w.signature, p.read)
			}
			w.passages = w.passages[1:]
		}
	}
}

// commonestNext returns the table that most witnesses come to next, and those.
func commonestNext(witnesses []witness) (next *table.Table, present []*witness) {
	counts := map[*table.Table]int{}
	for _, w := range witnesses {
		if len(w.passages) > 0 {
			t := w.passages[0].table
			if counts[t]++; counts[t] > counts[next] {
				next = t
			}
		}
	}
	for i, w := range witnesses {
		if len(w.passages) > 0 && w.passages[0].table == next {
			present = append(present, &witnesses[i])
		}
	}
	return next, present
}

// blames reports whether the table that some witnesses come to next makes their stage too large.
func (m measure) blames(present []*witness) bool {
	before := population(present, func(w *witness) uint64 { return w.signature })
	after := population(present, func(w *witness) uint64 { return classifier.Mix(w.signature, w.passages[0].read) })
	own := population(present, func(w *witness) uint64 { return w.passages[0].read })
	classes := population(present, func(w *witness) uint64 { return w.passages[0].class })
	// Near the most that a sample can tell, the number before is too rough to compare with.
	const fewPairs = 16
	rough := before*fewPairs > pairs(len(present))
	return after > m.most && after >= growth*classes && (after >= growth*before || rough && own >= fewPairs)
}

func pairs(n int) float64 { return float64(n) * float64(n-1) / 2 }

// population estimates how many values the traffic has, from the pairs of witnesses that agree.
func population(present []*witness, value func(*witness) uint64) float64 {
	seen, agreeing := make(map[uint64]int, len(present)), 0
	for _, w := range present {
		v := value(w)
		agreeing += seen[v]
		seen[v]++
	}
	return pairs(len(present)) / float64(max(agreeing, 1))
}

func (k *Keeper) eligible(t *table.Table) bool {
	_, excluded := k.excluded[t]
	return !excluded && k.byTable[t] == nil
}

// promote makes tables resident, and reports whether there were any.
func (k *Keeper) promote(tables []*table.Table, cause Cause) bool {
	for _, t := range tables {
		k.admit(k.pipeline.BridgeOf(t), t, cause)
	}
	return len(tables) > 0
}
