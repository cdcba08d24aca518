package megaflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/residence"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// Residents describes the tables that the forwarder holds whole.
func (c *Cache) Residents() []residence.Status { return c.residents.Statuses() }

// Pin keeps tables of a bridge in a place, and returns once packets find them there.
func (c *Cache) Pin(b *xlate.Bridge, tables []uint8, place residence.Place, now time.Time) {
	for _, id := range tables {
		c.residents.Pin(b, id, place)
	}
	for c.CatchUp(now); c.residents.Building(); c.CatchUp(now) {
		c.residents.Tick(now)
		c.Pause()
	}
	c.Sync(now)
}

// host is the cache as its resident tables see it.
type host struct{ *Cache }

func (h host) Occupancy() (flows, limit int) { return h.byMatch.items, h.limits.MaxFlows }

func (h host) Samples(keys []flow.Key, now time.Time) (count int) {
	stride, seen := h.byMatch.items/len(keys)+1, 0
	for e := range h.entries.installed() {
		if seen++; seen%stride == 0 && e.idle(now) < 2*SweepInterval && count < len(keys) {
			h.sampleOf(e, &keys[count])
			count++
		}
	}
	return count
}

func (h host) Revisit(t *table.Table) { h.next.rules = append(h.next.rules, changedRule{table: t}) }

func (h host) DependOn(tag xlate.Tag) bool { return h.index.tagged(tag) != nil }

func (h host) Milestone() func() bool {
	goal := h.Goal()
	return func() bool { return h.Reached(goal) }
}
