package ofproto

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

// aggregate is a port that has a bond, LACP or both.
type aggregate struct {
	config  SwitchPortConfig
	members []*port
	bond    *bond.Bond
	lacp    *lacp.Group
	active  *bond.Member // as last reported

	recordedPartners lacp.Saved
}

// ConfigureSwitching applies the settings. An error names mirrors that were refused.
func (b *Bridge) ConfigureSwitching(config SwitchingConfig) error {
	b.s.lock()
	defer b.s.unlock()
	b.pipeline.Normal.Configure(config.Config)
	changed, err := b.pipeline.Normal.SetMirrors(config.Mirrors)
	if changed {
		b.recordMirrors(false)
		b.pipeline.Changed()
	}
	if b.mac != config.MAC {
		b.mac = config.MAC
		for _, a := range b.aggregates {
			b.setSwitchPort(a.config)
		}
	}
	return err
}

// MirrorCounters returns what each mirror has copied, by its ID.
func (b *Bridge) MirrorCounters() map[string]datapath.Counters {
	b.s.lock()
	defer b.s.unlock()
	counters := map[string]datapath.Counters{}
	for _, m := range b.pipeline.Normal.Mirrors() {
		counters[m.ID] = m.Copied
	}
	return counters
}

// SetSwitchPort adds or changes a port of the learning switch.
func (b *Bridge) SetSwitchPort(config SwitchPortConfig) {
	b.s.lock()
	defer b.s.unlock()
	b.setSwitchPort(config)
}

// RemoveSwitchPort undoes SetSwitchPort.
func (b *Bridge) RemoveSwitchPort(name string) { b.SetSwitchPort(SwitchPortConfig{Name: name}) }

func (b *Bridge) setSwitchPort(config SwitchPortConfig) {
	sw := b.pipeline.Normal
	protected := sw.Protects()
	config.Members = slices.DeleteFunc(slices.Clone(config.Members), func(m Member) bool { return b.ports[openflow.Port16(m.Number)] == nil })
	var members []*port
	var numbers []uint16
	for _, m := range config.Members {
		p := b.ports[openflow.Port16(m.Number)]
		if p.aggregate != nil && p.aggregate.config.Name != config.Name {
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
		sw.SetPort(config.Name, config.PortConfig, numbers, a.bond)
	}
	for _, number := range affected {
		b.refreshPort(b.ports[openflow.Port16(number)])
	}
	if b.aggregates[config.Name] != nil {
		b.runAggregate(a)
	}
	if sw.Protects() != protected {
		b.pipeline.Changed()
	}
}

func (b *Bridge) leaveSwitchPort(p *port) {
	if p.aggregate == nil {
		b.pipeline.Normal.RemoveMember(p.config.Number)
		return
	}
	config := p.aggregate.config
	config.Members = slices.DeleteFunc(slices.Clone(config.Members), func(m Member) bool { return m.Number == p.config.Number })
	b.setSwitchPort(config)
}

// setAggregate returns an aggregate, which the bridge keeps only if the port needs one.
func (b *Bridge) setAggregate(config SwitchPortConfig, members []*port) *aggregate {
	a := cmp.Or(b.aggregates[config.Name], new(aggregate))
	former := a.members
	for _, p := range former {
		p.aggregate = nil
	}
	if len(members) == 0 {
		config.Bond, config.LACP = nil, nil
	}
	if a.bond != nil && config.Bond == nil {
		a.bond.Configure(bond.Config{}, nil) // for the packets that are still on their way to it
		a.bond = nil
	}
	if config.LACP == nil {
		a.lacp = nil
	}
	a.config, a.members = config, nil
	if config.Bond != nil {
		a.bond = cmp.Or(a.bond, bond.New(config.LastActive, b.s.pipeline.Invalidate))
		var bonded []bond.Member
		for _, m := range config.Members {
			bonded = append(bonded, bond.Member{Name: m.Name, Number: m.Number})
		}
		a.bond.Configure(*config.Bond, bonded)
	}
	if config.LACP != nil {
		settings := *config.LACP
		settings.System = cmp.Or(settings.System, b.mac)
		a.lacp = cmp.Or(a.lacp, new(lacp.Group))
		a.lacp.Configure(settings, config.Members)
	}
	if delete(b.aggregates, config.Name); a.bond != nil || a.lacp != nil {
		b.aggregates[config.Name], a.members = a, members
	}
	for _, p := range a.members {
		p.aggregate = a
	}
	for _, p := range slices.Concat(former, a.members) {
		b.refreshLink(p)
		b.refreshPort(p)
		b.s.linkChanged(p)
	}
	return a
}

// runAggregate lets LACP and the bond follow the time and the members' links.
func (b *Bridge) runAggregate(a *aggregate) {
	now := b.s.now()
	if a.lacp != nil && (b.mac != flow.MAC{} || a.config.LACP.System != flow.MAC{}) {
		for _, p := range a.members {
			a.lacp.SetLink(a.lacp.Member(p.config.Number), p.config.Status.MAC, p.hasCarrier(), now)
		}
		a.lacp.Run(now, func(m *lacp.Member, frame []byte) { b.s.send(b.ports[openflow.Port16(m.Number)], frame) })
		b.recordPartners(a)
	}
	for _, p := range a.members {
		if current := a.lacp != nil && a.lacp.Member(p.config.Number).Current(); current != p.lacpCurrent {
			p.lacpCurrent = current
			b.s.linkChanged(p)
		}
		b.refreshPort(p)
	}
	if a.bond != nil {
		b.runBond(a)
	}
}

func (b *Bridge) runBond(a *aggregate) {
	for i, m := range a.bond.Members() {
		m.Usable = a.members[i].pipeline.Live
	}
	a.bond.Run(a.lacp.Status(), b.s.now())
	if active := a.bond.Active(); active != a.active {
		a.active = active
		b.s.linkChanged(a.members[0])
		if active != nil {
			b.log.Info("a bond has a new active member", zap.String("bond", a.config.Name), zap.String("member", active.Name))
		}
	}
	if a.bond.TakeAnnouncement() {
		b.announce(b.pipeline.Normal.Named(a.config.Name))
	}
}

// announce teaches the switch upstream of a bond which member each station is now behind.
func (b *Bridge) announce(out *normal.Port) {
	for _, e := range b.pipeline.Normal.MACs.Entries() {
		if e.Port != out && out.Carries(e.VLAN) {
			frame := packet.ARPFrame(packet.ARPReverseRequest, e.MAC, flow.IPv4{}, flow.IPv4{})
			b.s.executeOwn(b.pipeline.Announce(out, e.VLAN, b.s.ownKey(frame), b.s.now()), frame)
		}
	}
}

// activeMAC returns the address of a bond's active member, or zero.
func (a *aggregate) activeMAC() flow.MAC {
	if i := slices.Index(a.bond.Members(), a.bond.Active()); i >= 0 {
		return a.members[i].config.Status.MAC
	}
	return flow.MAC{}
}

func (b *Bridge) receiveLACP(p *port, frame []byte) {
	if a := p.aggregate; a != nil && a.lacp != nil {
		if reply := a.lacp.Receive(a.lacp.Member(p.config.Number), frame, b.s.now()); reply != nil {
			b.s.send(p, reply)
		}
		b.runAggregate(a)
	}
}
