package pktgen

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
)

// Sizes of frames count the four bytes of the CRC, as RFC 2544 does.
const (
	MinSize, MaxSize = 64, 9216
	crcLen           = 4
	// gapLen is the preamble and the gap that each frame takes up on a wire, beyond its size.
	gapLen = 20
	// MaxFlows leaves the higher numbers to new flows.
	MaxFlows = 1 << 30
)

// IMIX is the simple Internet mix: 64, 594 and 1518 bytes, as 7 to 4 to 1.
var IMIX = []int{64, 594, 64, 64, 594, 64, 1518, 64, 594, 64, 594, 64}

// MAC is an Ethernet address.
type MAC [6]byte

func (m MAC) String() string { return net.HardwareAddr(m[:]).String() }

// MarshalText writes the address with colons.
func (m MAC) MarshalText() ([]byte, error) { return []byte(m.String()), nil }

// UnmarshalText reads any usual form.
func (m *MAC) UnmarshalText(text []byte) error {
	address, err := net.ParseMAC(string(text))
	if err != nil || copy(m[:], address) != len(address) {
		return errors.New("write an address such as 02:00:00:00:00:01")
	}
	return nil
}

// Traffic describes one stream. Flow n comes from the first source plus n, unless
// there are Sources. Its destination and ports are scattered, but always the same.
type Traffic struct {
	Name string `json:"name,omitempty"`
	// Share is the stream's part of its direction's frames, against that of the others.
	Share float64 `json:"share"`
	// Reverse makes the frames the answers to those described, and sends them from the receiving device.
	Reverse bool `json:"reverse"`

	Flows int `json:"flows"`
	// Skew is the exponent of Zipf's law: flow n gets a share of about 1/(n+1)^Skew.
	// With zero, the flows take turns.
	Skew  float64 `json:"skew"`
	Sizes []int   `json:"sizes"` // used in turn; with none, the shortest that has room

	IPv6         bool         `json:"-"` // chooses the defaults of the next two
	FirstSource  netip.Addr   `json:"src"`
	Sources      netip.Prefix `json:"sources,omitzero"` // if given, they are scattered over it
	Destinations netip.Prefix `json:"dst"`
	TCP          bool         `json:"tcp"`
	DstPort      uint16       `json:"dst_port,omitempty"` // scattered if zero

	SrcMAC MAC    `json:"src_mac"`
	DstMAC MAC    `json:"dst_mac"`
	VLAN   uint16 `json:"vlan,omitempty"`
	// With a VNI, the Ethernet addresses and the VLAN are the outer frame's.
	VNI      uint32     `json:"vxlan,omitempty"`
	OuterSrc netip.Addr `json:"vxlan_src,omitzero"`
	OuterDst netip.Addr `json:"vxlan_dst,omitzero"`
}

var (
	nearMAC, farMAC = MAC{2, 0, 0, 0, 0, 1}, MAC{2, 0, 0, 0, 0, 2}
	firstSource4    = netip.MustParseAddr("10.0.0.0")
)

// DefaultTraffic is one flow of the shortest UDP frames.
func DefaultTraffic() Traffic { return Traffic{Share: 1, Flows: 1, SrcMAC: nearMAC, DstMAC: farMAC} }

// complete fills in what was left out. The destinations are those that RFC 2544 and RFC 5180 set aside.
func (t Traffic) complete() Traffic {
	if t.Sources.IsValid() {
		t.FirstSource = t.Sources.Masked().Addr()
	}
	src, dst := firstSource4, "198.18.0.0/15"
	if t.IPv6 || t.FirstSource.Is6() || t.Destinations.Addr().Is6() {
		src, dst = netip.MustParseAddr("2001:2::1"), "2001:2:0:1::/64"
	}
	if !t.FirstSource.IsValid() {
		t.FirstSource = src
	}
	if !t.Destinations.IsValid() {
		t.Destinations = netip.MustParsePrefix(dst)
	}
	if t.VNI != 0 && !t.OuterSrc.IsValid() && !t.OuterDst.IsValid() {
		t.OuterSrc, t.OuterDst = netip.MustParseAddr("192.0.2.1"), netip.MustParseAddr("192.0.2.2")
	}
	if len(t.Sizes) == 0 {
		t.Sizes = []int{t.leastSize()}
	} else if slices.Equal(t.Sizes, IMIX) {
		t.Sizes = t.fitted(IMIX)
	}
	return t
}

// leastSize leaves room for the stamp.
func (t Traffic) leastSize() int {
	return max(MinSize, len(t.composer().template)+len(stamp{})+crcLen)
}

// fitted makes those of some customary sizes longer that have no room for the stamp.
func (t Traffic) fitted(sizes []int) []int {
	sizes, least := slices.Clone(sizes), t.leastSize()
	for i := range sizes {
		sizes[i] = max(sizes[i], least)
	}
	return sizes
}

// check names the first value of a complete stream that is out of range.
func (t Traffic) check() error {
	const mostVLANs, mostVNIs = 4094, 1<<24 - 1
	switch {
	case t.Flows < 1 || t.Flows > MaxFlows:
		return fmt.Errorf("the number of flows must be 1 to %d", MaxFlows)
	case !(t.Skew >= 0 && t.Skew <= 10):
		return errors.New("the skew must be 0 to 10; 1 is typical of real traffic")
	case !(t.Share > 0 && t.Share <= 1e9):
		return errors.New("a share must be more than zero")
	case t.FirstSource.Is6() != t.Destinations.Addr().Is6() || t.IPv6 && !t.FirstSource.Is6():
		return errors.New("the source and the destinations must both be IPv4, or both IPv6")
	case t.VLAN > mostVLANs || t.VNI > mostVNIs:
		return fmt.Errorf("a VLAN is at most %d, and a VNI at most %d", mostVLANs, mostVNIs)
	case t.OuterSrc.BitLen() != t.OuterDst.BitLen() || t.OuterSrc.IsValid() && t.VNI == 0:
		return errors.New("a tunnel needs its VNI, and two addresses of one kind or none")
	case slices.Min(t.Sizes) < t.leastSize() || slices.Max(t.Sizes) > MaxSize:
		return fmt.Errorf("sizes must be %d to %d bytes, with the CRC, to hold these headers and the %d bytes that identify a frame", t.leastSize(), MaxSize, len(stamp{}))
	}
	return nil
}

// String describes a complete stream in a line.
func (t Traffic) String() string {
	var from fmt.Stringer = t.FirstSource
	if t.Sources.IsValid() {
		from = t.Sources
	}
	text := fmt.Sprintf("%s from %v to %v, %d flows", map[bool]string{false: "UDP", true: "TCP"}[t.TCP], from, t.Destinations, t.Flows)
	if t.Flows == 1 {
		text = text[:len(text)-1]
	}
	for _, part := range []struct {
		present bool
		text    string
	}{
		{t.Skew > 0, fmt.Sprint("skew ", t.Skew)}, {t.DstPort != 0, fmt.Sprint("port ", t.DstPort)}, {t.VLAN != 0, fmt.Sprint("VLAN ", t.VLAN)},
		{t.VNI != 0, fmt.Sprintf("in VXLAN %d from %v to %v", t.VNI, t.OuterSrc, t.OuterDst)}, {t.Share != 1, fmt.Sprint("share ", t.Share)}, {t.Reverse, "reversed"},
	} {
		if part.present {
			text += ", " + part.text
		}
	}
	return text
}

// Frames returns the first frames of the traffic, for a capture file. They have no stamp, so any size holds that has room for the headers.
func (t Traffic) Frames(count int) [][]byte {
	t = t.complete()
	c, frames := t.composer(), make([][]byte, count)
	c.setSizes(t.Sizes)
	c.setFlows(t.Flows, t.draws(), 0, 1)
	for i := range frames {
		frames[i] = make([]byte, c.nextLength())
		c.write(frames[i], c.nextFlow(), mark{})
	}
	return frames
}

// Source returns the default source address of a flow.
func Source(flow int) netip.Addr { return plus(firstSource4, uint32(flow)) }
