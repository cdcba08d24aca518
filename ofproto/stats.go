package ofproto

import (
	"cmp"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// dumpSlice is how many flows a dump encodes in one hold of the lock.
const dumpSlice = 1024

const typicalFlowLen = 128

func (b *Bridge) describe() *openflow.DescReply {
	d := b.config.Description
	return &openflow.DescReply{
		Manufacturer: cmp.Or(d.Manufacturer, "dpdkswitchd"), Hardware: cmp.Or(d.Hardware, "dpdkswitchd"),
		Software: cmp.Or(d.Software, b.s.options.Version), Serial: cmp.Or(d.Serial, "None"), Datapath: cmp.Or(d.Datapath, "None"),
	}
}

// dumpFlows lists the flows that exist now, with the actions that they have now.
// It encodes them as fast as the peer reads, and lets others have the lock meanwhile.
func (c *conn) dumpFlows(filter *openflow.FlowFilter) {
	type snapshot struct {
		rule    *table.Rule
		actions *table.Actions
	}
	c.s.credit()
	var flows []snapshot
	if filter.Match.Mask == (flow.Key{}) && filter.CookieMask == 0 && filter.Table == openflow.TableAll {
		flows = make([]snapshot, 0, c.b.tables.Len())
	}
	for r := range c.b.tables.Select(filter) {
		flows = append(flows, snapshot{r, r.Actions})
	}
	w := c.codec.FlowStatsReply(make([]byte, 0, min(len(flows), 2*dumpSlice)*typicalFlowLen), c.request)
	stats, encode := openflow.FlowStats{Match: new(flow.Match)}, c.codec.AppendInstructions
	for slice := range slices.Chunk(flows, dumpSlice) {
		for _, f := range slice {
			f.rule.Describe(&stats, c.s.now())
			stats.Actions, stats.Encoded = f.actions.List, f.actions.Encoded(c.codec.Version, encode)
			w.AddFlow(&stats)
		}
		if w.Flush(func(parts []byte) { c.send(parts) }); !c.waitForPeer() {
			return
		}
	}
	c.send(w.Finish())
}

func (b *Bridge) aggregate(filter *openflow.FlowFilter) *openflow.AggregateReply {
	b.s.credit()
	var total openflow.AggregateReply
	for r := range b.tables.Select(filter) {
		total.Packets += r.Packets
		total.Bytes += r.Bytes
		total.Flows++
	}
	return &total
}

func (b *Bridge) describeGroups(id uint32) *openflow.GroupDescReply {
	var reply openflow.GroupDescReply
	for _, g := range b.tables.SelectGroups(id) {
		reply.Groups = append(reply.Groups, g.GroupDesc)
	}
	return &reply
}

func (b *Bridge) groupStats(id uint32) *openflow.GroupStatsReply {
	b.s.credit()
	var reply openflow.GroupStatsReply
	for _, g := range b.tables.SelectGroups(id) {
		reply.Groups = append(reply.Groups, b.tables.GroupStats(g, b.s.now()))
	}
	return &reply
}
