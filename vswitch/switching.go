package vswitch

import (
	"cmp"
	"errors"
	"math"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// The settings of the NORMAL action.
var (
	keyForwardBPDU      = declare(bridgeConfig, "forward-bpdu", boolean)
	keyMACAge           = declare(bridgeConfig, "mac-aging-time", forcedInto(15, 3600))
	keyMACTableSize     = declare(bridgeConfig, "mac-table-size", forcedInto(10, 1_000_000))
	keyGroupAge         = declare(bridgeConfig, "mcast-snooping-aging-time", forcedInto(15, 3600))
	keyGroupTableSize   = declare(bridgeConfig, "mcast-snooping-table-size", forcedInto(10, 1_000_000))
	keyDropUnregistered = declare(bridgeConfig, "mcast-snooping-disable-flood-unregistered", boolean)

	keyServiceTag     = declare(portConfig, "qinq-ethtype", oneOf("802.1ad", "802.1q"))
	keyPriorityTags   = declare(portConfig, "priority-tags", oneOf("never", "if-nonzero", "always", "false", "true"))
	keyFloodMulticast = declare(portConfig, "mcast-snooping-flood", boolean)
	keyFloodReports   = declare(portConfig, "mcast-snooping-flood-reports", boolean)
)

var (
	vlanModes = map[string]normal.VLANMode{
		"trunk": normal.Trunk, "access": normal.Access, "dot1q-tunnel": normal.Dot1QTunnel,
		"native-tagged": normal.NativeTagged, "native-untagged": normal.NativeUntagged,
	}
	priorityTags = map[string]normal.PriorityTags{"if-nonzero": normal.IfNonzero, "true": normal.IfNonzero, "always": normal.Always}
)

// forcedInto takes any positive number, as ovs-vswitchd.conf.db(5) promises, and bends it into a range.
func forcedInto(low, high int) func(string) (int, error) {
	return func(text string) (int, error) {
		n, err := between(1, math.MaxInt32)(text)
		return min(max(n, low), high), err
	}
}

func vlansOf(r row, column string) (vids []uint16) {
	for _, vid := range ovsdb.Keys[int64](r.Get(column)) {
		vids = append(vids, uint16(vid))
	}
	return vids
}

func (s *Switch) configureSwitching(b *bridge) {
	config := ofproto.SwitchingConfig{MAC: b.mac, Tree: treeConfig(b), Config: normal.Config{
		MACTableSize: keyMACTableSize.of(b.row), MACAge: time.Duration(keyMACAge.of(b.row)) * time.Second,
		FloodVLANs: normal.VLANs(vlansOf(b.row, "flood_vlans")...), ForwardBPDU: keyForwardBPDU.of(b.row),
		Snoop: isSet(b.row, "mcast_snooping_enable"), DropUnregistered: keyDropUnregistered.of(b.row),
		GroupTableSize: keyGroupTableSize.of(b.row), GroupAge: time.Duration(keyGroupAge.of(b.row)) * time.Second,
	}}
	if isRapid(b.row) {
		config.MACAge = cmp.Or(config.MACAge, time.Duration(keyRSTPAge.of(b.row))*time.Second)
	}
	for _, r := range s.snapshot.followAll(b.row, "mirrors") {
		if mirror := s.mirrorConfig(r); (mirror.OutputPort == "") != (mirror.OutputVLAN == 0) {
			config.Mirrors = append(config.Mirrors, mirror)
		}
	}
	err := b.openflow.ConfigureSwitching(config)
	if err != nil && !sameError(err, b.mirrorErr) {
		s.log.Warn("cannot apply all of a bridge's mirrors", zap.String("bridge", b.name), zap.Error(err))
	}
	b.mirrorErr = err
	if local := b.internals[b.name]; local != nil && local.portRow == nil && local.ofport != 0 {
		b.openflow.SetSwitchPort(ofproto.SwitchPortConfig{Name: b.name, PortConfig: switchPortConfig(nil), Members: bondMembers([]*iface{local})})
	}
}

func (s *Switch) mirrorConfig(r row) normal.MirrorConfig {
	names := func(column string) map[string]bool {
		ports := map[string]bool{}
		for _, port := range s.snapshot.followAll(r, column) {
			ports[nameOf(port)] = true
		}
		return ports
	}
	filter, err := mirrorFilter(r)
	if err != nil { // it selects nothing, but its output stays reserved
		return normal.MirrorConfig{ID: idOf(r).String(), OutputPort: nameOf(s.snapshot.follow(r, "output_port"))}
	}
	return normal.MirrorConfig{
		ID: idOf(r).String(), All: isSet(r, "select_all"), Sources: names("select_src_port"), Destinations: names("select_dst_port"),
		VLANs:      normal.VLANsOrAll(vlansOf(r, "select_vlan")...),
		OutputPort: nameOf(s.snapshot.follow(r, "output_port")), OutputVLAN: uint16(integer(r, "output_vlan")),
		SnapLen: uint32(integer(r, "snaplen")), Filter: filter,
	}
}

func mirrorFilter(r row) ([]flow.Term, error) {
	m, err := openflow.Syntax{}.ParseMatch(r.Text("filter"))
	if err != nil {
		return nil, err
	}
	if m.Mask.InPort != (flow.U32{}) {
		return nil, errors.New("it cannot match in_port; use select_src_port")
	}
	terms := flow.AppendTerms(nil, &m.Key, &m.Mask)
	for w := flow.DatapathWords; w < flow.NumWords; w++ { // registers, which no megaflow has
		if mask := m.Mask.Words()[w]; mask != 0 {
			terms = append(terms, flow.Term{Word: flow.Word(w), Mask: mask, Value: m.Key.Words()[w] & mask})
		}
	}
	return terms, nil
}

func (s *Switch) reportMirrors(b *bridge) {
	mirrors := s.snapshot.followAll(b.row, "mirrors")
	if len(mirrors) == 0 || b.openflow == nil {
		return
	}
	counters := b.openflow.MirrorCounters()
	for _, r := range mirrors {
		sent := counters[idOf(r).String()]
		s.report(r, ovsdb.Values{"statistics": ovsdb.MapOf(map[string]int64{"tx_packets": int64(sent.Packets), "tx_bytes": int64(sent.Bytes)})})
	}
}

func vlanMode(port row) normal.VLANMode {
	if _, tagged := port.Int("tag"); tagged && port.Text("vlan_mode") == "" {
		return normal.Access
	}
	return vlanModes[port.Text("vlan_mode")]
}

func switchPortConfig(port row) normal.PortConfig {
	vlans := normal.VLANConfig{Mode: vlanMode(port), Tag: uint16(integer(port, "tag")), PriorityTags: priorityTags[keyPriorityTags.of(port)]}
	switch vlans.Mode {
	case normal.Access:
	case normal.Dot1QTunnel:
		vlans.Allowed, vlans.ServiceTPID = normal.VLANsOrAll(vlansOf(port, "cvlans")...), packet.EthQinQ
		if keyServiceTag.of(port) == "802.1q" {
			vlans.ServiceTPID = packet.EthVLAN
		}
	default:
		vlans.Allowed = normal.VLANsOrAll(vlansOf(port, "trunks")...)
	}
	return normal.PortConfig{
		VLANConfig: vlans, Protected: isSet(port, "protected"),
		FloodMulticast: keyFloodMulticast.of(port), FloodReports: keyFloodReports.of(port),
	}
}

func (s *Switch) configureSwitchPort(b *bridge, port row, members []*iface) {
	config := ofproto.SwitchPortConfig{
		Name: nameOf(port), PortConfig: switchPortConfig(port), Members: bondMembers(members), LACP: lacpConfig(port),
		Tree: treePortConfig(b.row, port, members[0]),
	}
	// A bond stays one while all but one of its members fail to open.
	if port.Get("interfaces").Len() > 1 {
		config.Bond = bondConfig(port)
		if i := slices.IndexFunc(members, func(i *iface) bool { return macText(i.status.MAC) == port.Text("bond_active_slave") }); i >= 0 {
			config.LastActive = members[i].name
		}
	}
	b.openflow.SetSwitchPort(config)
}

// contradiction says why the columns of a Port or Mirror row do not do what they seem to.
func contradiction(r row) finding {
	switch tableOf(r) {
	case "Mirror":
		if _, err := mirrorFilter(r); err != nil {
			return finding{text: "it copies nothing, as its filter is refused: " + err.Error(), fix: vsctl("set", r, "filter=MATCH")}
		}
		if isSet(r, "output_port") == isSet(r, "output_vlan") {
			return finding{text: "it copies nothing: set either output_port or output_vlan", fix: vsctl("set", r, "output_port=PORT_UUID", "output_vlan=[]")}
		}
	case portTable:
		mode := vlanMode(r)
		if isSet(r, "trunks") && (mode == normal.Access || mode == normal.Dot1QTunnel) {
			return finding{
				text: "trunks is refused: the port carries only the VLAN of its tag; set vlan_mode=native-untagged to have both",
				fix:  vsctl("clear", r, "trunks"),
			}
		}
		if r.Text("bond_mode") == "balance-tcp" && cmp.Or(r.Text("lacp"), "off") == "off" && r.Get("interfaces").Len() > 1 {
			return finding{
				text: "the bond carries nothing: balance-tcp needs LACP; set lacp=active, or bond_mode=balance-slb",
				fix:  vsctl("set", r, "lacp=active"),
			}
		}
	}
	return finding{}
}
