package xlate

import (
	"cmp"
	"slices"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spread"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// compiledGroup holds what is worked out once for a group.
type compiledGroup struct {
	*table.Group
	actions       [][]openflow.Action // of each bucket, in the order in which they run
	effects       []Effect            // of taking each bucket alone
	candidates    []int               // the buckets that a select group chooses among, while they are live
	mayShowCookie bool

	mu    sync.Mutex
	live  []int
	slots slotTable // for those live buckets
}

// slotTable has the index of the bucket that each hash value takes.
type slotTable struct {
	buckets []uint32
	choices string // the same as datapath.Hash takes it, unless it is too large for that
}

func compileGroup(g *table.Group) *compiledGroup {
	c := &compiledGroup{Group: g}
	for i, bucket := range g.Buckets {
		c.actions, c.effects = append(c.actions, openflow.ActionSet(bucket.Actions)), append(c.effects, groupEffect{g, i, i + 1})
		c.mayShowCookie = c.mayShowCookie || slices.ContainsFunc(bucket.Actions, mayShowCookie)
		if bucket.Weight != 0 {
			c.candidates = append(c.candidates, i)
		}
	}
	return c
}

func (c *compiledGroup) slotsFor(live []int) slotTable {
	c.mu.Lock()
	defer c.mu.Unlock()
	if slices.Equal(live, c.live) {
		return c.slots
	}
	c.live, c.slots = slices.Clone(live), slotTable{buckets: fillSlots(c.Buckets, live)}
	if len(c.slots.buckets) <= datapath.MaxChoices { // so there are at most 256 buckets
		choices := make([]byte, len(c.slots.buckets))
		for slot, index := range c.slots.buckets {
			choices[slot] = byte(index)
		}
		c.slots.choices = string(choices)
	}
	return c.slots
}

// slotCount gives even the lightest bucket a few slots. It takes few values,
// because a change of it moves most connections.
func slotCount(buckets []openflow.Bucket) int {
	const perBucket, fewest, most = 4, 64, 16384
	total, lightest := 0, 0xffff
	for _, b := range buckets {
		if total += int(b.Weight); b.Weight != 0 {
			lightest = min(lightest, int(b.Weight))
		}
	}
	slots := fewest
	for slots < most && slots < perBucket*max(total/lightest, len(buckets)) {
		slots *= 16
	}
	return slots
}

// fillSlots shares the slots out by weight, as Maglev does: buckets take turns to
// claim the next free slot in an order of their own. That order follows from what
// a bucket does, not from its place, so a change to one bucket moves few slots
// between the others.
func fillSlots(buckets []openflow.Bucket, live []int) []uint32 {
	type claimant struct {
		index              uint32
		identity, position uint64
	}
	type turn struct {
		time float64
		*claimant
	}
	slots := make([]uint32, slotCount(buckets))
	weight := func(index int) int { return int(buckets[index].Weight) }
	total := 0
	for _, index := range live {
		total += weight(index)
	}
	var turns []turn
	twins := map[uint64]uint64{}
	for _, index := range live {
		does := hashBytes(0, openflow.AppendActionsKey(nil, buckets[index].Actions))
		twins[does]++
		c := &claimant{index: uint32(index), identity: spread.Mix(does, twins[does])}
		for n := range len(slots)*weight(index)/total + 2 {
			turns = append(turns, turn{(float64(n) + 0.5) / float64(weight(index)), c})
		}
	}
	slices.SortFunc(turns, func(a, b turn) int { return cmp.Or(cmp.Compare(a.time, b.time), cmp.Compare(a.identity, b.identity)) })
	taken := make([]bool, len(slots))
	for _, t := range turns[:len(slots)] {
		for {
			slot := spread.Mix(t.identity, t.position) % uint64(len(slots))
			if t.position++; !taken[slot] {
				taken[slot], slots[slot] = true, t.index
				break
			}
		}
	}
	return slots
}
