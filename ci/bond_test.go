package ci

import (
	"bytes"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// addBond joins the devices m1 and m2, as OpenFlow ports 11 and 12.
func addBond(s *harness.Switch, columns ...string) {
	s.Vsctl(append(append([]string{"add-bond", "br0", "bond0", "m1", "m2"}, columns...),
		"--", "set", "Interface", "m1", "ofport_request=11", "--", "set", "Interface", "m2", "ofport_request=12")...)
}

func waitForMembers(t *testing.T, s *harness.Switch, states ...string) {
	t.Helper()
	harness.Eventually(t, "bond members "+strings.Join(states, ", "), func() bool {
		shown := s.Appctl("bond/show", "bond0")
		return strings.Contains(shown, "member m1: "+states[0]) && strings.Contains(shown, "member m2: "+states[1])
	})
}

// twoLinksToStock returns two learning switches, whose devices m1 and m2 are joined for addBond.
func twoLinksToStock(t *testing.T) (ours, stock *harness.Switch) {
	ours, stock = harness.Start(t), harness.StartOVS(t)
	ours.Veth("m1", stock.Host, "m1")
	ours.Veth("m2", stock.Host, "m2")
	ours.AddBridge("br0", "fail_mode=standalone")
	stock.AddBridge("br0", "fail_mode=standalone")
	return ours, stock
}

func TestLACPBondWithStockOVSSurvivesTheLossOfAMember(t *testing.T) {
	t.Parallel()
	ours, stock := twoLinksToStock(t)
	var wires []*harness.Wire
	for s, mode := range map[*harness.Switch]string{ours: "active", stock: "passive"} {
		addBond(s, "bond_mode=balance-tcp", "lacp="+mode, "other_config:lacp-time=fast")
	}
	for _, s := range []*harness.Switch{ours, stock} {
		wires = append(wires, s.AddWire("br0", "p1", 1))
	}
	const connections = 600
	exchange := func(states ...string) {
		t.Helper()
		waitForMembers(t, ours, states...)
		waitForMembers(t, stock, states...)
		stock.Appctl("revalidator/wait")
		for port := range connections {
			for from := range wires {
				frame := harness.UDP{SrcMAC: stationMAC(1 + from), DstMAC: stationMAC(2 - from), SrcPort: 1 + port}.Frame()
				wires[from].Send(frame)
				wires[1-from].Expect(frame)
			}
		}
	}
	exchange("enabled", "enabled")
	for _, member := range []int{11, 12} {
		if _, tx := ours.Counters("br0", member); tx.Packets < connections/3 {
			t.Errorf("member %d carried %d of %d connections", member, tx.Packets, connections)
		}
	}
	if flows := strings.Count(ours.Appctl("dpctl/dump-flows"), "actions:"); flows > 256+10 {
		t.Errorf("%d megaflows for %d connections", flows, connections)
	}
	ours.WaitFor("Interface", "m1", "lacp_current", "true")
	if shown := stock.Appctl("lacp/show", "bond0"); strings.Count(shown, "partner state: activity timeout aggregation synchronized collecting distributing") != 2 {
		t.Errorf("stock OVS sees:\n%s", shown)
	}

	stock.IP("link", "set", "m1", "down")
	exchange("disabled", "enabled")
	ours.WaitFor("Interface", "m1", "lacp_current", "false")
	stock.IP("link", "set", "m1", "up")
	exchange("enabled", "enabled")
}

// wiredBond returns a switch with the wire of an ordinary port, and those of a bond's two members.
func wiredBond(t *testing.T, columns ...string) (s *harness.Switch, inside, m1, m2 *harness.Wire) {
	t.Parallel()
	s = harness.Start(t)
	s.AddBridge("br0", "fail_mode=standalone")
	s.Veth("m1", s.Host, "m1-w")
	s.Veth("m2", s.Host, "m2-w")
	inside, m1, m2 = s.AddWire("br0", "p1", 1), s.Wire("m1-w"), s.Wire("m2-w")
	addBond(s, columns...)
	return s, inside, m1, m2
}

func TestActiveBackupBondAnnouncesItsStations(t *testing.T) {
	s, inside, m1, m2 := wiredBond(t, "other_config:bond-primary=m2")
	waitForMembers(t, s, "enabled", "enabled")
	out, in := stationFrame(1, broadcastMAC), stationFrame(2, stationMAC(1))
	inside.Send(out)
	m2.Expect(out)
	m1.Send(stationFrame(3, stationMAC(1)))
	m2.Send(in)
	inside.Expect(in)
	expectSilence(inside, m1)

	s.IP("link", "set", "m2-w", "down")
	announcement := packet.ARPFrame(packet.ARPReverseRequest, [6]byte(harness.MAC(stationMAC(1))), [4]byte{}, [4]byte{})
	if got := m1.Receive(); !bytes.HasPrefix(got, announcement) {
		t.Errorf("got %x, want a reverse ARP request", got)
	}
	inside.Send(out)
	m1.Expect(out)
	s.WaitFor("Port", "bond0", "bond_active_slave", s.Get("Interface", "m1", "mac_in_use"))
}

func TestSLBBondIgnoresItsOwnReflections(t *testing.T) {
	s, inside, m1, m2 := wiredBond(t, "bond_mode=balance-slb")
	waitForMembers(t, s, "enabled", "enabled")
	s.Appctl("bond/set-active-member", "bond0", "m1")
	s.Appctl("bond/migrate", "bond0", s.Appctl("bond/hash", stationMAC(1)), "m2")
	out, in := stationFrame(1, broadcastMAC), stationFrame(2, broadcastMAC)
	inside.Send(out)
	m2.Expect(out)
	m1.Send(out, in)
	m2.Send(in)
	inside.Expect(in)
	inside.ExpectNothing()

	// A station that has really moved away says so.
	moved := append(packet.ARPFrame(packet.ARPRequest, [6]byte(harness.MAC(stationMAC(1))), [4]byte{10, 0, 0, 1}, [4]byte{10, 0, 0, 1}), make([]byte, 18)...)
	for _, frame := range [][]byte{moved, out} { // one at a time, or the second could overtake the move
		m1.Send(frame)
		inside.Expect(frame)
	}
}

func TestLACPFallsBackOnlyIfAllowed(t *testing.T) {
	s, inside, m1, _ := wiredBond(t, "bond_mode=balance-tcp", "lacp=passive", "other_config:bond-primary=m1")
	waitForMembers(t, s, "disabled", "disabled")
	inside.Send(stationFrame(1, broadcastMAC))
	m1.ExpectNothing()
	s.Vsctl("set", "Port", "bond0", "other_config:lacp-fallback-ab=true")
	waitForMembers(t, s, "enabled", "enabled")
	in := stationFrame(2, broadcastMAC)
	m1.Send(in)
	inside.Expect(in)
}
