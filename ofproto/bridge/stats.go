package bridge

import (
	"cmp"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

func (b *Bridge) Describe() *openflow.DescReply {
	d := b.Config.Description
	return &openflow.DescReply{
		Manufacturer: cmp.Or(d.Manufacturer, "dpdkswitchd"), Hardware: cmp.Or(d.Hardware, "dpdkswitchd"),
		Software: cmp.Or(d.Software, b.Switch.Options.Version), Serial: cmp.Or(d.Serial, "None"), Datapath: cmp.Or(d.Datapath, "None"),
	}
}

// Flow is a rule, with the actions that it had when it was listed.
type Flow struct {
	Rule    *table.Rule
	Actions *table.Actions
}

// ListFlows returns those that a filter takes, all of one version, with their counters up to date.
func (b *Bridge) ListFlows(filter *openflow.FlowFilter) (flows []Flow) {
	b.Switch.Credit()
	b.Write(func() {
		if filter.Match.Mask == (flow.Key{}) && filter.CookieMask == 0 && filter.Table == openflow.TableAll {
			flows = make([]Flow, 0, b.Tables.Len())
		}
		for r := range b.Tables.Select(filter) {
			flows = append(flows, Flow{r, r.Actions})
		}
	})
	return flows
}

// SumFlows answers an aggregate request.
func (b *Bridge) SumFlows(filter *openflow.FlowFilter) *openflow.AggregateReply {
	b.Switch.Credit()
	var total openflow.AggregateReply
	b.Write(func() {
		for r := range b.Tables.Select(filter) {
			total.Packets += r.Packets
			total.Bytes += r.Bytes
			total.Flows++
		}
	})
	return &total
}

func (b *Bridge) DescribeGroups(id uint32) *openflow.GroupDescReply {
	var reply openflow.GroupDescReply
	b.Write(func() {
		for _, g := range b.Tables.SelectGroups(id) {
			reply.Groups = append(reply.Groups, g.GroupDesc)
			b.Tables.Pace()
		}
	})
	return &reply
}

func (b *Bridge) GroupStats(id uint32) *openflow.GroupStatsReply {
	b.Switch.Credit()
	var reply openflow.GroupStatsReply
	b.Write(func() {
		for _, g := range b.Tables.SelectGroups(id) {
			reply.Groups = append(reply.Groups, b.Tables.GroupStats(g, b.Switch.Now()))
			b.Tables.Pace()
		}
	})
	return &reply
}
