package normal

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// VIDMask selects the VLAN identifier of a tag, and PriorityMask its priority.
const (
	VIDMask      = 0x0fff
	PriorityMask = 0xe000
)

// VLANSet is a set of VLAN identifiers.
type VLANSet [4096 / 64]uint64

// VLANs returns the set of the given identifiers.
func VLANs(vids ...uint16) (s VLANSet) {
	for _, vid := range vids {
		s[vid&VIDMask/64] |= 1 << (vid % 64)
	}
	return s
}

// VLANsOrAll is VLANs, except that no identifiers mean all of them.
func VLANsOrAll(vids ...uint16) (s VLANSet) {
	if len(vids) > 0 {
		return VLANs(vids...)
	}
	for i := range s {
		s[i] = ^uint64(0)
	}
	return s
}

// Has reports whether vid is in the set.
func (s *VLANSet) Has(vid uint16) bool { return s[vid&VIDMask/64]>>(vid%64)&1 != 0 }

// VLANMode says how a port's frames show their VLAN.
type VLANMode uint8

// The values of Port.vlan_mode.
const (
	Trunk VLANMode = iota
	Access
	NativeTagged
	NativeUntagged
	Dot1QTunnel
)

// PriorityTags says when a frame that leaves with no VLAN keeps a tag for its priority.
type PriorityTags uint8

// The values of other_config:priority-tags.
const (
	Never PriorityTags = iota
	IfNonzero
	Always
)

// VLANConfig holds a port's VLAN settings.
type VLANConfig struct {
	Mode VLANMode
	Tag  uint16
	// Allowed holds the trunked VLANs, or the customer VLANs of a Dot1QTunnel port.
	Allowed VLANSet
	// ServiceTPID is the type of the tag that a Dot1QTunnel port adds.
	ServiceTPID  uint16
	PriorityTags PriorityTags
}

// Membership is the VLAN that a frame was admitted to.
type Membership struct {
	VLAN uint16
	// Stacked says that the VLAN lies outside any tag that the frame has.
	// Otherwise the frame's outer tag, if it has one, stands for the VLAN.
	Stacked bool
	// TPID is the type of the tag to add, should one be needed.
	TPID uint16
}

// Classify returns the VLAN of an arriving frame whose outer tag has vid (zero
// for no tag), and whether the port admits it.
func (c *VLANConfig) Classify(vid uint16) (m Membership, admitted bool) {
	m = Membership{VLAN: vid, TPID: packet.EthVLAN}
	switch c.Mode {
	case Access:
		m.VLAN = c.Tag
		return m, vid == 0
	case Dot1QTunnel:
		return Membership{VLAN: c.Tag, Stacked: true, TPID: c.ServiceTPID}, c.Allowed.Has(vid)
	case NativeTagged, NativeUntagged:
		if vid == 0 {
			m.VLAN = c.Tag
		}
	}
	return m, c.Carries(m.VLAN)
}

// Carries reports whether frames of a VLAN may leave by the port.
func (c *VLANConfig) Carries(vlan uint16) bool {
	switch c.Mode {
	case Trunk:
		return c.Allowed.Has(vlan)
	case Access, Dot1QTunnel:
		return vlan == c.Tag
	}
	return vlan == c.Tag || c.Allowed.Has(vlan)
}

// FiltersCustomers reports whether output depends on the tag inside the VLAN's own.
func (c *VLANConfig) FiltersCustomers() bool {
	return c.Mode == Dot1QTunnel && c.Allowed != VLANsOrAll()
}

// Egress returns the identifier with which a frame of a VLAN leaves the port, or
// zero if it leaves with no tag or just a priority tag.
func (c *VLANConfig) Egress(vlan uint16) uint16 {
	if c.Mode == Access || c.Mode == Dot1QTunnel || c.Mode == NativeUntagged && vlan == c.Tag {
		return 0
	}
	return vlan
}
