package bridge

import (
	"cmp"
	"slices"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bond"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// SwitchingConfig holds the settings of a bridge's learning switch.
type SwitchingConfig struct {
	normal.Config
	Mirrors []normal.MirrorConfig
	// MAC is the default LACP system ID.
	MAC flow.MAC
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
}

// Aggregate is a port that has a bond, LACP or both.
type Aggregate struct {
	Config  SwitchPortConfig
	Members []*Port
	Bond    *bond.Bond
	LACP    *lacp.Group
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
	if b.mac != config.MAC {
		b.mac = config.MAC
		for _, a := range b.Aggregates {
			b.SetSwitchPort(a.Config)
		}
	}
	return err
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
	if config.LACP == nil {
		a.LACP = nil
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
	if config.LACP != nil {
		settings := *config.LACP
		settings.System = cmp.Or(settings.System, b.mac)
		a.LACP = cmp.Or(a.LACP, new(lacp.Group))
		a.LACP.Configure(settings, config.Members)
	}
	if delete(b.Aggregates, config.Name); a.Bond != nil || a.LACP != nil {
		b.Aggregates[config.Name], a.Members = a, members
	}
	for _, p := range a.Members {
		p.aggregate = a
	}
	for _, p := range slices.Concat(former, a.Members) {
		b.refreshLink(p)
		b.refreshPort(p)
		b.Switch.linkChanged(p)
	}
	return a
}

// runAggregate lets LACP and the bond follow the time and the members' links.
func (b *Bridge) runAggregate(a *Aggregate) {
	now := b.Switch.Now()
	if a.LACP != nil && (b.mac != flow.MAC{} || a.Config.LACP.System != flow.MAC{}) {
		for _, p := range a.Members {
			a.LACP.SetLink(a.LACP.Member(p.Config.Number), p.Config.Status.MAC, p.HasCarrier(), now)
		}
		a.LACP.Run(now, func(m *lacp.Member, frame []byte) { b.Switch.send(b.Ports[openflow.Port16(m.Number)], frame) })
		b.recordPartners(a)
	}
	for _, p := range a.Members {
		if current := a.LACP != nil && a.LACP.Member(p.Config.Number).Current(); current != p.LACPCurrent {
			p.LACPCurrent = current
			b.Switch.linkChanged(p)
		}
		b.refreshPort(p)
	}
	if a.Bond != nil {
		b.RunBond(a)
	}
}

func (b *Bridge) RunBond(a *Aggregate) {
	for i, m := range a.Bond.Members() {
		m.Usable = a.Members[i].Pipeline.Live
	}
	a.Bond.Run(a.LACP.Status(), b.Switch.Now())
	if active := a.Bond.Active(); active != a.active {
		a.active = active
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

func (b *Bridge) receiveLACP(p *Port, frame []byte) {
	if a := p.aggregate; a != nil && a.LACP != nil {
		if reply := a.LACP.Receive(a.LACP.Member(p.Config.Number), frame, b.Switch.Now()); reply != nil {
			b.Switch.send(p, reply)
		}
		b.runAggregate(a)
	}
}
