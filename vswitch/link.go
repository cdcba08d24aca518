package vswitch

import (
	"errors"
	"math"
	"net"
	"net/netip"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// maxBFDInterval is the longest, in milliseconds, that a control packet can name.
const maxBFDInterval = math.MaxUint32 / 1000

// The settings of BFD.
var (
	keyBFDEnable       = declare(interfaceBFD, "enable", boolean)
	keyBFDMinRx        = declare(interfaceBFD, "min_rx", between(1, maxBFDInterval))
	keyBFDMinTx        = declare(interfaceBFD, "min_tx", between(1, maxBFDInterval))
	keyBFDDecay        = declare(interfaceBFD, "decay_min_rx", between(0, maxBFDInterval))
	keyBFDMultiplier   = declare(interfaceBFD, "mult", between(1, math.MaxUint8))
	keyBFDIfRx         = declare(interfaceBFD, "forwarding_if_rx", boolean)
	keyBFDPathDown     = declare(interfaceBFD, "cpath_down", boolean)
	keyBFDCheckKey     = declare(interfaceBFD, "check_tnl_key", boolean)
	keyBFDOAM          = declare(interfaceBFD, "oam", boolean)
	keyBFDSrcMAC       = declare(interfaceBFD, "bfd_local_src_mac", unicastMAC)
	keyBFDDstMAC       = declare(interfaceBFD, "bfd_local_dst_mac", anyMAC)
	keyBFDRemoteDstMAC = declare(interfaceBFD, "bfd_remote_dst_mac", anyMAC)
	keyBFDSrc          = declare(interfaceBFD, "bfd_src_ip", ipv4Address)
	keyBFDDst          = declare(interfaceBFD, "bfd_dst_ip", ipv4Address)
)

func anyMAC(text string) ([6]byte, error) {
	mac, err := net.ParseMAC(text)
	if err != nil || len(mac) != 6 {
		return [6]byte{}, errors.New("use an Ethernet address, such as 00:23:20:00:00:01")
	}
	return [6]byte(mac), nil
}

func ipv4Address(text string) (netip.Addr, error) {
	addr, err := netip.ParseAddr(text)
	if err != nil || !addr.Is4() {
		return netip.Addr{}, errors.New("use an IPv4 address, such as 169.254.1.1")
	}
	return addr, nil
}

// bfdConfig returns nil for an interface without BFD.
func bfdConfig(r row) *bfd.Config {
	if !keyBFDEnable.of(r) {
		return nil
	}
	d := bfd.DefaultConfig()
	return &bfd.Config{
		MinTx:      millis(keyBFDMinTx.or(r, int(d.MinTx.Milliseconds()))),
		MinRx:      millis(keyBFDMinRx.or(r, int(d.MinRx.Milliseconds()))),
		DecayMinRx: millis(keyBFDDecay.of(r)), Multiplier: uint8(keyBFDMultiplier.or(r, int(d.Multiplier))),
		ForwardingIfRx: keyBFDIfRx.of(r), PathDown: keyBFDPathDown.of(r), CheckTunnelKey: keyBFDCheckKey.of(r), OAM: keyBFDOAM.of(r),
		SrcMAC: keyBFDSrcMAC.of(r), DstMAC: keyBFDDstMAC.or(r, d.DstMAC), RemoteDstMAC: keyBFDRemoteDstMAC.of(r),
		Src: keyBFDSrc.or(r, d.Src), Dst: keyBFDDst.or(r, d.Dst),
	}
}

// describeLink adds what BFD, LACP, bonding and routing know of an interface.
func (s *Switch) describeLink(i *iface, values ovsdb.Values, status map[string]string) {
	link := i.owner.openflow.LinkStatus(i.ofport)
	if link.BFD != nil {
		values["bfd_status"] = ovsdb.MapOf(link.BFD.Map())
	}
	if link.LACP {
		values["lacp_current"] = ovsdb.Of(link.LACPCurrent)
	}
	if link.Bonded {
		s.report(i.portRow, ovsdb.Values{"bond_active_slave": ovsdb.Of(macText(link.ActiveMAC))})
	}
	s.reportTreePort(i, link.Tree)
	describeNeighbors(link.Neighbors, status)
	if link.Tunnel.Egress != "" {
		status["tunnel_egress_iface"], status["tunnel_egress_iface_carrier"] = link.Tunnel.Egress, "down"
		if link.Tunnel.Carrier {
			status["tunnel_egress_iface_carrier"] = "up"
		}
	}
	if link.Tunnel.Problem != "" {
		status["problem"] = link.Tunnel.Problem
	}
}

func (s *Switch) reportLinks() {
	for _, name := range s.OpenFlow.TakeLinkChanges() {
		if i := s.interfaces[name]; i != nil {
			s.reportInterface(i)
		}
		if b := s.bridges[name]; b != nil {
			s.reportBridge(b)
		}
	}
}
