package ci

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/perf"
)

// fragmentOf returns the first or the last of a UDP datagram's two fragments.
func fragmentOf(first bool) []byte {
	whole := harness.UDP{DstPort: 1, Payload: make([]byte, 56)}.Frame()
	datagram := whole[packet.EthernetLen+packet.IPv4Len:]
	headers := packet.IPHeaders{DstMAC: [6]byte{2}, Src: netip.MustParseAddr("10.0.0.1"), Dst: netip.MustParseAddr("10.0.0.2"), Proto: packet.ProtoUDP, TTL: 64}
	frame := headers.Frame(datagram[32:])
	frame[21] = 32 / 8
	if first {
		frame = headers.Frame(datagram[:32])
		frame[20] = 0x20
	}
	return withTOS(frame, 0) // which mends the checksum
}

// dropFlows sends the UDP packets of p1 to a fate of their own for each destination port.
func dropFlows() (flows []string) {
	for port, actions := range []string{
		"output:2", "drop", "resubmit(,0)", "resubmit(,10)", "encap(ethernet)", "meter:1,output:2", "ct(table=2)",
		"set_field:1->tun_metadata0,set_field:1->tun_metadata1,output:11", "output:12", "output:13",
		"ct(commit,zone=1,table=1)", "output:3", "output:4", "output:5", "output:6", "output:9", "controller",
		"push_mpls:0x8847,pop_mpls:0x8847,set_field:0->mpls_label,output:2", // the label lies where the IP header was
		"resubmit(,30)",
		"ct(commit,zone=3,nat(src=10.0.0.9)),ct_clear,ct(commit,zone=3,table=1)",
		"output:14",
	} {
		flows = append(flows, fmt.Sprintf("priority=1,udp,tp_dst=%d,actions=%s", 100+port, actions))
	}
	for table := 10; table < 20; table++ {
		flows = append(flows, fmt.Sprintf("table=%d,actions=resubmit(,%[2]d),resubmit(,%[2]d)", table, table+1))
	}
	return append(flows, "priority=2,in_port=1,udp,nw_dst=10.0.0.2,nw_frag=yes,actions=ct(zone=2,table=1)", "priority=2,in_port=10,actions=output:2",
		"table=20,actions="+strings.Repeat("output:2,", 30), "table=1,actions=output:2", "table=2,ip,actions=ct(table=2)")
}

// copyFlows hands a packet from copy to copy, from table 30 on, and sends only
// the last. All are alive at once, so a worker has room for those of one packet,
// but not for those of a burst. Meter 2 drops nothing: it makes each clone need a copy.
func copyFlows() (flows []string) {
	const first, lookups, clones = 30, 14, 30
	for table := first; table < first+lookups; table++ {
		flows = append(flows, fmt.Sprintf("table=%d,ip,actions=%sct(table=%d)%s",
			table, strings.Repeat("clone(resubmit(,29),", clones), table+1, strings.Repeat("),resubmit(,29)", clones)))
	}
	return append(flows, "table=29,actions=meter:2", fmt.Sprintf("table=%d,actions=output:2", first+lookups))
}

func snapshotOf(s *harness.Switch) (state perf.Snapshot) {
	s.T.Helper()
	if err := (unixctl.Client{RunDir: s.Dir}).JSON(context.Background(), &state, "switch/show"); err != nil {
		s.T.Fatal(err)
	}
	return state
}

// cameAndWent returns the two sides of the switch's balance of packets.
func cameAndWent(state *perf.Snapshot) (came, went uint64) {
	return state.Rx.Packets + state.FromControl, state.Tx.Packets + state.ToControl + perf.Sum(state.Drops)
}

func TestEveryPacketIsAccountedFor(t *testing.T) {
	s, in, underlay := wiredTunnel(t, "options:remote_ip=192.0.2.2")
	s.Ofctl("del-flows", "br0")
	s.Ofctl("del-flows", "br-phy")
	s.AddFlows("br-phy", "in_port=1,actions=LOCAL")
	s.AddPort("br0", "options", 11, "type=geneve", "options:remote_ip=192.0.2.2")
	s.AddPort("br0", "unrouted", 12, "type=gre", "options:remote_ip=198.51.100.1")
	s.AddPort("br0", "silent", 13, "type=gre", "options:remote_ip=192.0.2.3")
	s.AddBridge("br1")
	s.AddPort("br0", "to1", 9, "type=patch", "options:peer=to0")
	s.AddPort("br1", "to0", 9, "type=patch", "options:peer=to1")
	s.AddPort("br0", "dummy", 7, "type=dummy")
	for _, name := range []string{"p2", "p3", "p4", "p5", "p6"} {
		s.AddWire("br0", name, int(name[1]-'0'))
	}
	policed, fragments := s.AddWire("br0", "p8", 8, "ingress_policing_rate=1", "ingress_policing_burst=1"), s.AddWire("br1", "q1", 1)
	s.IP("link", "set", "p3", "down")
	s.WaitFor("Interface", "p3", "admin_state", "down")
	s.Vsctl("set", "Interface", "p4", "mtu_request=100", "--", "set", "Port", "p5", "qos=@q",
		"--", "--id=@q", "create", "QoS", "type=egress-policer", "other_config:cir=1", "other_config:cbs=100")
	s.AddPort("br0", "marked", 14, "type=dummy")
	s.Vsctl("set", "Port", "marked", "qos=@q", "--", "--id=@q", "create", "QoS", "type=trtcm-policer", "other_config:cir=1", "other_config:cbs=100")
	s.Run("tc", "qdisc", "add", "dev", "p6", "root", "pfifo", "limit", "0")
	s.Ofctl("set-frags", "br1", "drop")
	s.Ofctl("add-meter", "br0", "meter=1,pktps,burst,band=type=drop,rate=1,burst_size=1")
	s.Ofctl("add-meter", "br0", "meter=2,pktps,band=type=drop,rate=1000000000")
	s.Ofctl("add-tlv-map", "br0", "{class=1,type=1,len=124}->tun_metadata0,{class=1,type=2,len=124}->tun_metadata1")
	s.Appctl("dpctl/ct-set-limits", "zone=1,limit=1")
	s.AddFlows("br0", append(dropFlows(), copyFlows()...)...)

	frame := func(src, dst, size int) []byte {
		return harness.UDP{SrcPort: src, DstPort: dst, Payload: make([]byte, size)}.Frame()
	}
	for port := 100; port <= 116; port++ {
		in.Send(frame(1, port, 200), frame(2, port, 200), frame(3, port, 200))
	}
	in.SendUnfinished(frame(1, 117, 200), packet.EthernetLen+packet.IPv4Len, packet.Request{Proto: packet.ProtoUDP}.ChecksumOffset())
	overlapping := fragmentOf(false)
	overlapping[21]--
	in.Send(frame(1, 120, 200), frame(1, 119, 20), fragmentOf(true), withTOS(overlapping, 0), fragmentOf(true), fragmentOf(false))
	fragments.Send(fragmentOf(true))
	policed.Send(frame(1, 100, 1000), frame(1, 100, 1000))
	s.Appctl("netdev-dummy/receive", "dummy", "0102")
	inner := frame(1, 100, 20)
	damaged := vxlanFrame(0, 4789, inner)
	damaged[len(damaged)-1]++
	underlay.Send(vxlanFrame(0, 4789, inner), damaged, vxlanFrame(5, 4789, inner), withTOS(vxlanFrame(0, 4789, inner), 3))

	var state perf.Snapshot
	read := func() { state = snapshotOf(s) }
	// Copying is slower than sending, so the frames gather into bursts.
	harness.Eventually(t, "a burst to use up the room for copies", func() bool {
		in.Send(slices.Repeat([][]byte{frame(1, 118, 20)}, 256)...)
		read()
		return state.Drops["no_buffer"] > 0
	})
	// The queues to the control process fill while it is stopped.
	harness.Eventually(t, "both queues to overflow", func() bool {
		in.Send(frame(1, 116, 1400))
		s.Appctl("revalidator/wait")
		s.Daemon.Signal(syscall.SIGSTOP)
		for n := range 5000 {
			in.Send(frame(1, 116, 1400), harness.UDP{Src: "fd00::1", Dst: "fd00::2", DstPort: 1 + n}.Frame())
		}
		s.Daemon.Signal(syscall.SIGCONT)
		read()
		s.Appctl("revalidator/purge")
		return state.Drops["miss_queue_full"] > 0 && state.Drops["upcall_queue_full"] > 0
	})

	var missing []string
	var came, went uint64
	defer func() {
		if t.Failed() {
			t.Logf("%d packets came and %d went; never dropped: %s; drops: %v", came, went, strings.Join(missing, ", "), state.Drops)
		}
	}()
	harness.Eventually(t, "every kind of drop, and totals that agree", func() bool {
		read()
		missing = nil
		for reason := range datapath.NumDropReasons {
			if state.Drops[reason.String()] == 0 && reason != datapath.DropNoTxBuffer { // TestChaos exhausts a pool
				missing = append(missing, reason.String())
			}
		}
		came, went = cameAndWent(&state)
		return len(missing) == 0 && came == went
	})
}
