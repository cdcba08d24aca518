package ci

import (
	"fmt"
	"net/netip"
	"regexp"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const broadcastMAC = "ff:ff:ff:ff:ff:ff"

func stationMAC(n int) string { return fmt.Sprintf("02:00:00:00:00:%02x", n) }

func stationFrame(from int, to string) []byte {
	return harness.UDP{SrcMAC: stationMAC(from), DstMAC: to}.Frame()
}

func vlanTagged(frame []byte, tci uint16) []byte { return harness.Tagged(frame, packet.EthVLAN, tci) }

// learningSwitch makes br0 with a wire for each list of Port columns. The wires are p1, p2 and so on.
func learningSwitch(t *testing.T, ports ...string) (*harness.Switch, []*harness.Wire) {
	t.Parallel()
	s := harness.Start(t, "vlan-limit=2")
	s.AddBridge("br0", "fail_mode=standalone")
	wires := []*harness.Wire{nil}
	for i, columns := range ports {
		name := fmt.Sprint("p", i+1)
		wires = append(wires, s.AddWire("br0", name, i+1))
		if columns != "" {
			s.Vsctl(append([]string{"set", "Port", name}, strings.Fields(columns)...)...)
		}
	}
	return s, wires
}

func expectSilence(wires ...*harness.Wire) {
	for _, w := range wires {
		w.ExpectNothing()
	}
}

func TestStationsAreLearntAndFollowed(t *testing.T) {
	s, w := learningSwitch(t, "", "", "")
	toB, toA := stationFrame(0xa, stationMAC(0xb)), stationFrame(0xb, stationMAC(0xa))
	w[1].Send(toB)
	w[2].Expect(toB)
	w[3].Expect(toB)
	// The megaflows of each earlier place are still warm when the station returns to it.
	for _, at := range []int{2, 3, 2, 3} {
		w[at].Send(toA)
		w[1].Expect(toA)
		w[1].Send(toB)
		w[at].Expect(toB)
	}
	if table := s.Appctl("fdb/show", "br0"); !strings.Contains(table, "    3     0  "+stationMAC(0xb)) {
		t.Errorf("fdb/show:\n%s", table)
	}

	s.Appctl("fdb/add", "br0", "p2", "0", stationMAC(0xb))
	w[3].Send(toA)
	w[1].Expect(toA)
	s.Appctl("fdb/flush")
	w[1].Send(toB)
	w[2].Expect(toB)
	s.Appctl("fdb/del", "br0", "0", stationMAC(0xb))

	s.Appctl("time/warp", "301000")
	if table := s.Appctl("fdb/show", "br0"); strings.Contains(table, "02:") {
		t.Errorf("after five idle minutes:\n%s", table)
	}
	expectSilence(w[1:]...)
}

func TestOneMegaflowServesAPairOfStations(t *testing.T) {
	s, w := learningSwitch(t, "", "")
	for port := range 20 {
		frame := harness.UDP{Dst: fmt.Sprint("10.0.1.", port), DstPort: 1 + port}.Frame()
		w[1].Send(frame)
		w[2].Expect(frame)
	}
	if flows := s.Appctl("dpctl/dump-flows"); strings.Count(flows, "actions:") != 1 {
		t.Errorf("megaflows:\n%s", flows)
	}
}

func TestVLANModes(t *testing.T) {
	const trunk, access, nativeTagged, nativeUntagged, customer = 1, 2, 3, 4, 5
	_, w := learningSwitch(t, "trunks=10,20,30", "tag=10 other_config:priority-tags=if-nonzero", "vlan_mode=native-tagged tag=10 trunks=20",
		"vlan_mode=native-untagged tag=20 trunks=10", "vlan_mode=dot1q-tunnel tag=30 cvlans=7")
	plain := stationFrame(1, broadcastMAC)
	tag := func(tci uint16) []byte { return vlanTagged(plain, tci) }
	service := func(frame []byte) []byte { return harness.Tagged(frame, packet.EthQinQ, 30) }
	const priority = 5 << 13
	for _, c := range []struct {
		in    int
		frame []byte
		out   map[int][]byte
	}{
		{access, tag(10), nil},
		{access, plain, map[int][]byte{trunk: tag(10), nativeTagged: tag(10), nativeUntagged: tag(10)}},
		{trunk, plain, nil},
		{trunk, tag(40), nil},
		{trunk, service(tag(8)), nil},
		{trunk, service(tag(7)), map[int][]byte{customer: tag(7)}},
		{trunk, tag(10), map[int][]byte{access: plain, nativeTagged: tag(10), nativeUntagged: tag(10)}},
		{trunk, tag(priority | 10), map[int][]byte{access: tag(priority), nativeTagged: tag(priority | 10), nativeUntagged: tag(priority | 10)}},
		{trunk, tag(20), map[int][]byte{nativeTagged: tag(20), nativeUntagged: plain}},
		{nativeTagged, plain, map[int][]byte{trunk: tag(10), access: plain, nativeUntagged: tag(10)}},
		{nativeUntagged, tag(priority), map[int][]byte{trunk: tag(priority | 20), nativeTagged: tag(priority | 20)}},
		{customer, tag(8), nil},
		{customer, tag(7), map[int][]byte{trunk: service(tag(7))}},
		{customer, vlanTagged(tag(9), 7), map[int][]byte{trunk: service(vlanTagged(tag(9), 7))}},
	} {
		w[c.in].Send(c.frame)
		for out, frame := range c.out {
			w[out].Expect(frame)
		}
	}
	expectSilence(w[1:]...)
}

func TestProtectedPortsReservedAddressesAndFloodVLANs(t *testing.T) {
	s, w := learningSwitch(t, "protected=true", "protected=true", "")
	bpdu, all := stationFrame(1, "01:80:c2:00:00:00"), stationFrame(1, broadcastMAC)
	w[1].Send(bpdu, all)
	w[3].Expect(all)

	s.Vsctl("set", "Bridge", "br0", "other_config:forward-bpdu=true", "flood_vlans=0", "--", "set", "Port", "p2", "protected=false")
	w[1].Send(bpdu)
	w[2].Expect(bpdu)
	w[3].Expect(bpdu)
	reply := stationFrame(3, stationMAC(1))
	w[3].Send(reply)
	w[1].Expect(reply)
	w[2].Expect(reply)
}

func TestMirrors(t *testing.T) {
	s, w := learningSwitch(t, "tag=10", "tag=10", "", "tag=99")
	s.Vsctl("--id=@1", "get", "Port", "p1", "--", "--id=@2", "get", "Port", "p2", "--", "--id=@3", "get", "Port", "p3",
		"--", "--id=@span", "create", "Mirror", "name=span", "select_src_port=@1", "select_dst_port=@2", "output_port=@3", "snaplen=64",
		"--", "--id=@rspan", "create", "Mirror", "name=rspan", "select_src_port=@2", "select_vlan=10", "output_vlan=99",
		"--", "set", "Bridge", "br0", "mirrors=@span,@rspan")
	there, back := harness.UDP{DstMAC: broadcastMAC, Payload: make([]byte, 100)}.Frame(), stationFrame(2, stationMAC(1))
	w[3].Send(vlanTagged(back, 10)) // a mirror's output takes nothing in
	w[1].Send(there)
	w[2].Expect(there)
	w[3].Expect(vlanTagged(there, 10)[:64]) // once, although it is selected twice
	w[2].Send(back)
	w[1].Expect(back)
	w[4].Expect(back)
	expectSilence(w[1:]...)
	s.WaitFor("Mirror", "span", "statistics:tx_packets", "1")
}

func igmpFrame(from int, kind byte, group string) []byte {
	addr := netip.MustParseAddr(group)
	message := append([]byte{kind, 0, 0, 0}, addr.AsSlice()...)
	(*packet.Checksum)(message[2:]).Set(packet.Sum(0).AddBytes(message))
	headers := packet.IPHeaders{
		SrcMAC: [6]byte(harness.MAC(stationMAC(from))), DstMAC: [6]byte{1, 0, 0x5e, 0, 0, 1},
		Src: netip.MustParseAddr("10.0.0.9"), Dst: addr, Proto: packet.ProtoIGMP, TTL: 1,
	}
	return append(headers.Frame(message), make([]byte, 18)...)
}

func TestMulticastGoesWhereItIsWanted(t *testing.T) {
	const sender, router, listener, bystander = 1, 2, 3, 4
	s, w := learningSwitch(t, "", "", "", "")
	s.Vsctl("set", "Bridge", "br0", "mcast_snooping_enable=true")
	pass := func(from int, frame []byte, to ...int) {
		t.Helper()
		w[from].Send(frame)
		for _, port := range to {
			w[port].Expect(frame)
		}
	}
	listed := func(pattern string, want bool) {
		t.Helper()
		harness.Eventually(t, "mdb/show and "+pattern, func() bool {
			return regexp.MustCompile(pattern).MatchString(s.Appctl("mdb/show", "br0")) == want
		})
	}
	data := harness.UDP{DstMAC: "01:00:5e:00:00:01", Dst: "239.0.0.1"}.Frame()
	pass(sender, data, router, listener, bystander)
	pass(router, igmpFrame(router, 0x11, "224.0.0.1"), sender, listener, bystander)
	listed(`2 +0 +querier`, true)
	pass(listener, igmpFrame(listener, 0x16, "239.0.0.1"), router)
	listed(`3 +0 +239.0.0.1`, true)
	pass(sender, data, router, listener)

	s.Vsctl("set", "Bridge", "br0", "other_config:mcast-snooping-disable-flood-unregistered=true")
	pass(listener, igmpFrame(listener, 0x17, "239.0.0.1"), router)
	listed(`239.0.0.1`, false)
	pass(sender, data, router)
	pass(sender, harness.UDP{DstMAC: "01:00:5e:00:00:fb", Dst: "224.0.0.251"}.Frame(), router, listener, bystander)
	expectSilence(w[1:]...)

	// Linux speaks IGMPv3 and MLDv2.
	host := s.AddHost("br0", "p5", 5, "10.0.0.5/24")
	host.AddAddress("eth0", "fd00::1:5/64")
	host.IP("address", "add", "239.0.0.5/32", "dev", "eth0", "autojoin")
	listed(`5 +0 +239.0.0.5`, true)
	listed(`5 +0 +ff02::1:ff01:5`, true)
}

func TestAFrameToItsOwnSourceIsFloodedOnlyAsAPacketOut(t *testing.T) {
	s, w := learningSwitch(t, "", "")
	w[1].Send(stationFrame(0xa, stationMAC(0xa)))
	injected := stationFrame(0xb, stationMAC(0xb))
	s.Ofctl("packet-out", "br0", fmt.Sprintf("in_port=1 packet=%x actions=NORMAL", injected))
	w[2].Expect(injected)
	expectSilence(w[1:]...)
}
