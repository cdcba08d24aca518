package bridge

import (
	"cmp"
	"reflect"
	"slices"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bond"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/link"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
)

// SwitchingConfig holds the settings of a bridge's learning switch.
type SwitchingConfig struct {
	normal.Config
	Mirrors []normal.MirrorConfig
	// MAC is the default LACP system ID, and LLDP's chassis ID.
	MAC  flow.MAC
	Tree *stp.Config
}

// Member is an interface of a SwitchPortConfig.
type Member = lacp.MemberConfig

// SwitchPortConfig joins interfaces into a port of the learning switch. An
// interface that is in none carries nothing.
type SwitchPortConfig struct {
	Name string
	normal.PortConfig
	// Members that were not added with SetPort are left out.
	Members []Member
	// Bond is needed if there are several members.
	Bond *bond.Config
	// LastActive names the member that a new bond starts with, if it can.
	LastActive string
	LACP       *lacp.Config
	// Tree puts the port in the bridge's spanning tree. A zero Cost follows the link's speed.
	Tree *stp.PortConfig
}

// Aggregate is a port that has a bond, LACP or both.
type Aggregate struct {
	Config  SwitchPortConfig
	Members []*Port
	Bond    *bond.Bond
	heard   lacp.Status
	active  *bond.Member // as last reported

	recordedPartners lacp.Saved
}

// ConfigureSwitching applies the settings. An error names mirrors that were refused.
func (b *Bridge) ConfigureSwitching(config SwitchingConfig) error {
	b.Pipeline.Normal.Configure(config.Config)
	changed, err := b.Pipeline.Normal.SetMirrors(config.Mirrors)
	if changed {
		b.recordMirrors(false)
		b.Pipeline.Changed()
	}
	if changed = changed || b.mac != config.MAC || !reflect.DeepEqual(b.tree, config.Tree); changed {
		b.mac = config.MAC
		b.setTree(config.Tree)
		for _, p := range b.Ports {
			b.refreshPort(p)
		}
		for _, a := range b.Aggregates {
			b.tellAggregate(a)
		}
	}
	return err
}

func (b *Bridge) setTree(config *stp.Config) {
	if b.tree = config; config != nil {
		b.Switch.Links.Trees.Set(b.Name, *config)
		return
	}
	b.Switch.Links.Trees.Remove(b.Name)
	b.treeStatus = stp.Status{}
}

// MirrorCounters returns what each mirror has copied, by its ID.
func (b *Bridge) MirrorCounters() map[string]datapath.Counters {
	counters := map[string]datapath.Counters{}
	for _, m := range b.Pipeline.Normal.Mirrors() {
		counters[m.ID] = m.Copied
	}
	return counters
}

// SetSwitchPort adds or changes a port of the learning switch.
func (b *Bridge) SetSwitchPort(config SwitchPortConfig) {
	sw := b.Pipeline.Normal
	protected := sw.Protects()
	config.Members = slices.DeleteFunc(slices.Clone(config.Members), func(m Member) bool { return b.Ports[openflow.Port16(m.Number)] == nil })
	var members []*Port
	var numbers []uint16
	for _, m := range config.Members {
		p := b.Ports[openflow.Port16(m.Number)]
		if p.aggregate != nil && p.aggregate.Config.Name != config.Name {
			b.leaveSwitchPort(p)
		}
		if (p.treePort == nil) != (config.Tree == nil) {
			p.Heard.Tree = stp.PortStatus{}
			b.Switch.linkChanged(p)
		}
		p.treePort = config.Tree
		members, numbers = append(members, p), append(numbers, m.Number)
	}
	affected := numbers
	if former := sw.Named(config.Name); former != nil {
		affected = slices.Concat(former.Members, numbers)
	}
	a := b.setAggregate(config, members)
	if len(members) == 0 {
		sw.RemovePort(config.Name)
	} else {
		sw.SetPort(config.Name, config.PortConfig, numbers, a.Bond)
	}
	for _, number := range affected {
		b.refreshPort(b.Ports[openflow.Port16(number)])
	}
	if b.Aggregates[config.Name] != nil {
		b.runAggregate(a)
	}
	if sw.Protects() != protected {
		b.Pipeline.Changed()
	}
}

func (b *Bridge) leaveSwitchPort(p *Port) {
	if p.aggregate == nil {
		b.Pipeline.Normal.RemoveMember(p.Config.Number)
		return
	}
	config := p.aggregate.Config
	config.Members = slices.DeleteFunc(slices.Clone(config.Members), func(m Member) bool { return m.Number == p.Config.Number })
	b.SetSwitchPort(config)
}

// setAggregate returns an aggregate, which the bridge keeps only if the port needs one.
func (b *Bridge) setAggregate(config SwitchPortConfig, members []*Port) *Aggregate {
	a := cmp.Or(b.Aggregates[config.Name], new(Aggregate))
	former := a.Members
	for _, p := range former {
		p.aggregate = nil
	}
	if len(members) == 0 {
		config.Bond, config.LACP = nil, nil
	}
	if a.Bond != nil && config.Bond == nil {
		a.Bond.Configure(bond.Config{}, nil) // for the packets that are still on their way to it
		a.Bond = nil
	}
	a.Config, a.Members = config, nil
	if config.Bond != nil {
		a.Bond = cmp.Or(a.Bond, bond.New(config.LastActive, b.Switch.Pipeline.Invalidate))
		var bonded []bond.Member
		for _, m := range config.Members {
			bonded = append(bonded, bond.Member{Name: m.Name, Number: m.Number})
		}
		a.Bond.Configure(*config.Bond, bonded)
	}
	if a.Bond != nil || config.LACP != nil {
		b.Aggregates[config.Name], a.Members = a, members
		b.tellAggregate(a)
	} else if b.Aggregates[config.Name] != nil {
		delete(b.Aggregates, config.Name)
		b.Switch.Links.Aggregates.Remove(config.Name)
	}
	for _, p := range a.Members {
		p.aggregate = a
	}
	for _, p := range slices.Concat(former, a.Members) {
		b.refreshPort(p)
		b.Switch.linkChanged(p)
	}
	return a
}

func (b *Bridge) tellAggregate(a *Aggregate) {
	var config link.AggregateConfig
	for i, p := range a.Members {
		config.Members = append(config.Members, link.Member{ID: p.serial, MemberConfig: a.Config.Members[i]})
		if a.Bond != nil && a.Bond.Members()[i] == a.Bond.Active() {
			config.Active = p.serial
		}
	}
	if a.Config.LACP != nil {
		settings := *a.Config.LACP
		if settings.System = cmp.Or(settings.System, b.mac); settings.System != (flow.MAC{}) {
			config.LACP = &settings
		}
	}
	config.Spread = a.Bond != nil && a.Config.Bond.Mode == bond.BalanceSLB
	b.Switch.Links.Aggregates.Set(a.Config.Name, config)
}

// LACPStatus says how far LACP has come.
func (a *Aggregate) LACPStatus() lacp.Status {
	if a.Config.LACP == nil {
		return lacp.Off
	}
	return max(a.heard, lacp.Configured)
}

// runAggregate lets a bond follow the time and its members' links.
func (b *Bridge) runAggregate(a *Aggregate) {
	for _, p := range a.Members {
		b.refreshPort(p)
	}
	if a.Bond != nil && b.Switch.linksOpen {
		b.RunBond(a)
	}
}

func (b *Bridge) RunBond(a *Aggregate) {
	for i, m := range a.Bond.Members() {
		m.Usable = a.Members[i].Pipeline.Live
	}
	a.Bond.Run(a.LACPStatus(), b.Switch.Now())
	if active := a.Bond.Active(); active != a.active {
		a.active = active
		b.tellAggregate(a)
		b.Switch.linkChanged(a.Members[0])
		if active != nil {
			b.Log.Info("a bond has a new active member", zap.String("bond", a.Config.Name), zap.String("member", active.Name))
		}
	}
	if a.Bond.TakeAnnouncement() {
		b.announce(b.Pipeline.Normal.Named(a.Config.Name))
	}
}

// announce teaches the switch upstream of a bond which member each station is now behind.
func (b *Bridge) announce(out *normal.Port) {
	for _, e := range b.Pipeline.Normal.MACs.Entries() {
		if e.Port != out && out.Carries(e.VLAN) {
			frame := packet.ARPFrame(packet.ARPReverseRequest, e.MAC, flow.IPv4{}, flow.IPv4{})
			b.Switch.ExecuteOwn(b.Pipeline.Announce(out, e.VLAN, b.Switch.OwnKey(frame), b.Switch.Now()), frame)
		}
	}
}

// ActiveMAC returns the address of a bond's active member, or zero.
func (a *Aggregate) ActiveMAC() flow.MAC {
	if i := slices.Index(a.Bond.Members(), a.Bond.Active()); i >= 0 {
		return a.Members[i].Config.Status.MAC
	}
	return flow.MAC{}
}
