// Package normal holds the state behind the NORMAL action of one bridge: ports
// and their VLANs, the MAC table, multicast groups and mirrors.
//
// Whenever an answer that a translation may have used changes, the tag that goes
// with that answer is invalidated. A Switch takes no locks and reads no clock: it
// belongs to whoever holds the lock of its bridge.
package normal

import (
	"cmp"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bond"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
)

// Config holds a bridge's settings. The zero value of each field is its default.
type Config struct {
	MACTableSize int
	MACAge       time.Duration
	FloodVLANs   VLANSet
	ForwardBPDU  bool

	Snoop            bool
	GroupTableSize   int
	GroupAge         time.Duration
	DropUnregistered bool // frames of unknown groups go to routers only
}

// The defaults of Config.
const (
	DefaultMACTableSize   = 8192
	DefaultGroupTableSize = 2048
	DefaultAge            = 5 * time.Minute
)

// PortConfig holds the settings of a Port.
type PortConfig struct {
	VLANConfig
	// Protected ports do not forward to each other.
	Protected bool
	// FloodMulticast and FloodReports override what snooping has learnt.
	FloodMulticast, FloodReports bool
}

// Port is what NORMAL switches between: one interface, or a bond of several.
type Port struct {
	Name string
	PortConfig
	// Members holds the OpenFlow numbers of the interfaces, and is never empty.
	Members []uint16
	// Bond is set if there are several members.
	Bond *bond.Bond
	// Reserved says that the port carries nothing but a mirror's copies.
	Reserved bool

	removed bool
}

// Switch is the learning switch of one bridge.
type Switch struct {
	Config
	MACs   *MACTable
	Groups *GroupTable

	ports     []*Port // by first member, so that floods have a stable order
	byName    map[string]*Port
	byMember  map[uint16]*Port
	bonds     []*Port
	mirrors   []*Mirror
	protected int

	settings, floods, members depend.Scope
}

// New returns a switch with default settings and no ports.
func New(invalidate func(depend.Tag)) *Switch {
	s := &Switch{
		Groups: newGroupTable(invalidate),
		byName: map[string]*Port{}, byMember: map[uint16]*Port{},
		settings: depend.NewScope(invalidate), floods: depend.NewScope(invalidate), members: depend.NewScope(invalidate),
	}
	s.MACs = newMACTable(s.settings, depend.NewScope(invalidate))
	s.Configure(Config{})
	return s
}

// Tag changes with the bridge's settings and its set of bonds, and when MACs is flushed.
func (s *Switch) Tag() depend.Tag { return s.settings.Whole() }

// FloodTag changes with any port.
func (s *Switch) FloodTag() depend.Tag { return s.floods.Whole() }

// MemberTag changes with the Port that an interface belongs to.
func (s *Switch) MemberTag(number uint16) depend.Tag { return depend.On(s.members, number) }

// Configure applies the bridge's settings.
func (s *Switch) Configure(c Config) {
	c.MACTableSize, c.MACAge = cmp.Or(c.MACTableSize, DefaultMACTableSize), cmp.Or(c.MACAge, DefaultAge)
	c.GroupTableSize, c.GroupAge = cmp.Or(c.GroupTableSize, DefaultGroupTableSize), cmp.Or(c.GroupAge, DefaultAge)
	if c == s.Config {
		return
	}
	if c.FloodVLANs != s.FloodVLANs {
		s.MACs.Flush()
	}
	if !c.Snoop {
		s.Groups.Flush()
	}
	s.Config = c
	s.MACs.limit, s.MACs.age = c.MACTableSize, c.MACAge
	s.MACs.shrink(c.MACTableSize)
	s.Groups.limit, s.Groups.age = c.GroupTableSize, c.GroupAge
	s.Groups.shrink(c.GroupTableSize)
	s.settings.Changed(s.Tag())
}

// Expire ages the tables. Its cost grows with the ports that have entries, not with the entries.
func (s *Switch) Expire(now time.Time) {
	s.MACs.expire(now)
	s.Groups.expire(now)
}

// Ports returns every port. The caller must not change or keep the slice.
func (s *Switch) Ports() []*Port { return s.ports }

// Bonds returns the ports that have a bond, on the terms of Ports.
func (s *Switch) Bonds() []*Port { return s.bonds }

// Protects reports whether any port is protected.
func (s *Switch) Protects() bool { return s.protected > 0 }

// Named returns the port of that name, or nil.
func (s *Switch) Named(name string) *Port { return s.byName[name] }

// PortOf returns the port that an interface belongs to, or nil.
func (s *Switch) PortOf(member uint16) *Port { return s.byMember[member] }

// SetPort adds or changes a port. It must have members; any that belonged to
// another port are taken from it.
func (s *Switch) SetPort(name string, config PortConfig, members []uint16, b *bond.Bond) *Port {
	members = slices.Sorted(slices.Values(members))
	p := s.byName[name]
	switch {
	case p == nil:
		p = &Port{Name: name}
		s.byName[name] = p
	case p.PortConfig == config && p.Bond == b && slices.Equal(p.Members, members):
		return p
	default:
		s.unlist(p)
		if p.VLANConfig != config.VLANConfig {
			s.MACs.FlushPort(p)
			s.Groups.flushPort(p)
		}
	}
	for _, member := range members {
		s.RemoveMember(member)
	}
	p.PortConfig, p.Members, p.Bond = config, members, b
	s.list(p)
	return p
}

// RemoveMember takes an interface out of its port, and removes a port that has no other.
func (s *Switch) RemoveMember(member uint16) {
	p := s.byMember[member]
	switch {
	case p == nil:
	case len(p.Members) == 1:
		s.RemovePort(p.Name)
	default:
		s.unlist(p)
		p.Members = slices.DeleteFunc(p.Members, func(m uint16) bool { return m == member })
		s.list(p)
	}
}

// RemovePort removes a port, and all that was learnt on it.
func (s *Switch) RemovePort(name string) {
	p := s.byName[name]
	if p == nil {
		return
	}
	s.unlist(p)
	delete(s.byName, name)
	p.removed = true
	s.MACs.removePort(p)
	s.Groups.flushPort(p)
}

func (s *Switch) position(p *Port) int {
	i, _ := slices.BinarySearchFunc(s.ports, p.Members[0], func(p *Port, first uint16) int { return cmp.Compare(p.Members[0], first) })
	return i
}

func (s *Switch) list(p *Port) {
	s.ports = slices.Insert(s.ports, s.position(p), p)
	for _, member := range p.Members {
		s.byMember[member] = p
	}
	if p.Bond != nil {
		s.bonds = append(s.bonds, p)
	}
	if p.Protected {
		s.protected++
	}
	p.Reserved = s.reserved(p)
	s.portChanged(p)
}

func (s *Switch) unlist(p *Port) {
	i := s.position(p)
	s.ports = slices.Delete(s.ports, i, i+1)
	for _, member := range p.Members {
		delete(s.byMember, member)
	}
	if p.Protected {
		s.protected--
	}
	s.bonds = slices.DeleteFunc(s.bonds, func(b *Port) bool { return b == p })
	s.portChanged(p)
}

func (s *Switch) portChanged(p *Port) {
	s.floods.Changed(s.FloodTag())
	for _, member := range p.Members {
		s.members.Changed(s.MemberTag(member))
	}
	if p.Bond != nil {
		s.settings.Changed(s.Tag())
	}
}

// IsMulticast reports whether an address names a group.
func IsMulticast(mac flow.MAC) bool { return mac[0]&1 != 0 }

// IsReserved reports whether an address belongs to a link's own control
// protocols, whose frames a bridge must not pass on.
func IsReserved(mac flow.MAC) bool {
	last := mac[5]
	switch [5]byte(mac[:]) {
	case [5]byte{0x01, 0x80, 0xc2, 0x00, 0x00}: // IEEE 802.1
		return last <= 0x0f
	case [5]byte{0x00, 0xe0, 0x2b, 0x00, 0x00}: // EDP, EAPS
		return last == 0 || last == 4 || last == 6
	case [5]byte{0x01, 0x00, 0x0c, 0xcc, 0xcc}: // CFM, CDP, PVST+
		return last&0xf8 == 0xc0 || last == 0xcc || last == 0xcd
	case [5]byte{0x01, 0x00, 0x0c, 0xcd, 0xcd}: // UplinkFast
		return last == 0xcd
	case [5]byte{0x01, 0x00, 0x0c, 0x00, 0x00}: // ISL
		return last == 0
	}
	return false
}
