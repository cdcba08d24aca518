package megaflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// Megaflows are twins if they differ only in bits that they took on to share a mask.
// Each twin has cost a miss, and shows that more will follow. Against that stands the
// probe of another mask, which weighs the more the longer the list already is.
const (
	masksPerTwin = 64
	// Beyond so many masks, twins stay.
	maxUnmergedMasks = 256
)

// costlyTwins returns the megaflows on a trail that need only the bits that key has too,
// if they are worth a mask of their own.
func (c *Cache) costlyTwins(t *trail, key, needed *flow.Key) (twins []*entry) {
	masks := len(c.masksOf(key))
	if t.first == 0 || masks >= maxUnmergedMasks || *t.mask.key.Words() == *needed.Words() {
		return nil
	}
	// A trail whose megaflows are no twins can be long.
	for id, left := t.first, 2*maxUnmergedMasks/masksPerTwin; id != 0 && left > 0; left-- {
		e := c.entries.at(id)
		if c.sampleMatches(e, key, t.mask.words, needed) {
			twins = append(twins, e)
		}
		id = e.next
	}
	if len(twins) <= masks/masksPerTwin {
		return nil
	}
	return twins
}

// unmerge replaces twins with one megaflow that has just the bits that they need.
func (c *Cache) unmerge(twins []*entry, key *flow.Key, result *xlate.Result, now time.Time) datapath.FlowID {
	m := c.exactMask(key, &result.Mask).match(key)
	id := c.install(m, c.holdTrail(m.mask, result), result.Actions, 0, now)
	if id != 0 {
		for _, e := range twins {
			c.remove(e)
		}
	}
	return id
}
