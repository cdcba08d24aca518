package ci

import (
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// flowMods encodes flows in ovs-ofctl's syntax for OpenFlow 1.3. "-" deletes all flows.
func flowMods(t testing.TB, flows ...string) (messages [][]byte) {
	t.Helper()
	codec := openflow.Codec{Version: openflow.V13}
	for _, text := range flows {
		m, err := &openflow.FlowMod{Command: openflow.FlowDelete, FlowFilter: *openflow.AllFlows()}, error(nil)
		if text != "-" {
			m, err = openflow.Syntax{}.ParseFlow(text)
		}
		if err != nil {
			t.Fatal(err)
		}
		messages = append(messages, codec.Append(nil, 0, m))
	}
	return messages
}

func (p ofPeer) write(messages ...[]byte) {
	p.Helper()
	if _, err := p.Write(slices.Concat(messages...)); err != nil {
		p.Fatal(err)
	}
}

// catchUp returns once the switch has handled all that was sent, without ending a transaction.
func (p ofPeer) catchUp() {
	p.send(ofEchoRequest, "")
	p.await(ofEchoRequest + 1)
}

const rolePrimary, roleSecondary = 2, 3

func (p ofPeer) takeRole(role int) {
	p.send(ofRoleRequest, fmt.Sprintf("%08x %024x", role, 0))
	p.await(ofRoleRequest + 1)
}

func stagingController(s *harness.Switch, role int) ofPeer {
	p := dialOpenFlow(s, "br0.controller")
	p.takeRole(role)
	return p
}

func allowStaging(s *harness.Switch) {
	dialController(s, "punix:"+s.Path("br0.controller"), "inactivity_probe=0", "other_config:barrier-transactions=true")
}

// cookies lists those of all flows, in order.
func (p ofPeer) cookies() (cookies []uint64) {
	p.send(ofMultipart, dumpAllFlows)
	for flows := p.await(ofMultipart + 1)[8:]; len(flows) > 0; flows = flows[binary.BigEndian.Uint16(flows):] {
		cookies = append(cookies, binary.BigEndian.Uint64(flows[24:]))
	}
	slices.Sort(cookies)
	return cookies
}

// removals counts the flow-removed messages so far.
func (p ofPeer) removals() (n int) {
	p.send(ofBarrier, "")
	for {
		switch kind, _, err := p.receive(); {
		case err != nil:
			p.Fatal(err)
		case kind == ofFlowRemoved:
			n++
		case kind == ofBarrier+1:
			return n
		}
	}
}

// Each transaction replaces three flows that ask for flow-removed messages, so
// those count how often it was published.
func replacement(t *testing.T, round uint64) [][]byte {
	flows := []string{"-"}
	for port := range 3 {
		flows = append(flows, fmt.Sprintf("send_flow_rem,cookie=%d,in_port=%d,actions=drop", round, port+1))
	}
	return flowMods(t, flows...)
}

func TestPrimaryDiesAtEveryPoint(t *testing.T) {
	s := dummyBridge(t)
	allowStaging(s)
	observer, round := dialOpenFlow(s, "br0.mgmt"), uint64(1)
	observer.write(replacement(t, round)...)
	observer.listen()
	const changes = 4
	for sent := range changes + 2 { // the last point is behind the barrier
		// The standby has sent so many changes alongside, and goes on from another.
		for mirrored := range changes + 2 {
			staged := min(mirrored, changes)
			for _, from := range []int{staged, max(staged, min(sent, changes))} {
				round++
				work := replacement(t, round)
				primary, standby := stagingController(s, rolePrimary), stagingController(s, roleSecondary)
				if primary.write(work[:min(sent, changes)]...); sent > changes {
					primary.barrier()
				} else {
					primary.catchUp()
				}
				if standby.write(work[:staged]...); mirrored > changes {
					standby.barrier()
				}
				standby.catchUp()
				primary.Close()
				if sent <= changes && !slices.Equal(observer.cookies(), []uint64{round - 1, round - 1, round - 1}) {
					t.Fatalf("the primary's %d unfinished changes show", sent)
				}
				standby.takeRole(rolePrimary)
				standby.write(work[from:]...)
				standby.barrier()
				standby.Close()
				if removed, got := observer.removals(), observer.cookies(); removed != 3 || !slices.Equal(got, []uint64{round, round, round}) {
					t.Fatalf("primary sent %d, standby %d and then from %d: %d flows removed, and %v left", sent, mirrored, from, removed, got)
				}
			}
		}
	}
}

func TestUnfinishedWorkIsNeverPublished(t *testing.T) {
	s := dummyBridge(t)
	allowStaging(s)
	work := replacement(t, 1)
	const refused = "00010005"
	primary, standby := stagingController(s, rolePrimary), stagingController(s, roleSecondary)

	primary.write(append(slices.Clone(work), flowMods(t, "actions=group:9")...)...)
	primary.send(ofBarrier, "")
	primary.expectError("00020009") // no such group

	primary.write(work[:2]...)
	primary.send(ofFlowMod, "0000")
	primary.expectError("00010006") // bad length
	primary.send(ofBarrier, "")
	primary.expectError(refused)

	primary.write(work[:2]...)
	primary.catchUp()
	standby.takeRole(rolePrimary)
	dialOpenFlow(s, "br0.controller").barrier()
	s.Appctl("time/warp", "60000")
	standby.write(work[2:]...)
	standby.send(ofBarrier, "")
	standby.expectError(refused)
	if got := standby.cookies(); len(got) > 0 {
		t.Fatalf("flows %v were published", got)
	}
	standby.write(work...)
	if standby.barrier(); len(standby.cookies()) != 3 {
		t.Error("the whole transaction was not published")
	}
}

// Each of three stages, with a recirculation between them, writes the number of
// its pipeline into the packet. New ports keep packets missing in the later stages.
func stampingPipeline(t *testing.T, n int) [][]byte {
	stamp := func(byteAt int) string { return fmt.Sprintf("load:%d->eth_src[%d..%d]", n, 8*byteAt, 8*byteAt+7) }
	return flowMods(t, "-",
		"table=0,udp,in_port=1,actions="+stamp(0)+",ct(table=1)",
		"table=1,udp,actions="+stamp(1)+",push:udp_src[],pop:reg0[0..15],load:0->reg0[],ct(table=2)",
		"table=2,udp,actions="+stamp(2)+",push:udp_src[],pop:reg0[0..15],goto_table:3",
		"table=3,actions=2")
}

func TestNoPacketSeesAMixture(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "flow-limit=200")
	s.AddBridge("br0")
	in, out := s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	allowStaging(s)
	controller, pipelines := stagingController(s, rolePrimary), [][][]byte{stampingPipeline(t, 1), stampingPipeline(t, 2)}
	controller.write(pipelines[0]...)
	controller.barrier()

	var flips atomic.Int64
	done, finished := make(chan struct{}), make(chan struct{})
	defer func() { close(done); <-finished }()
	go func() {
		defer close(finished)
		for ; ; flips.Add(1) {
			select {
			case <-done:
				return
			default:
				controller.write(pipelines[flips.Load()%2]...)
				controller.barrier()
			}
		}
	}()

	// Traffic comes in windows that no queue overflows with, so nothing may be lost either.
	const window, sourcePort = 64, 34
	frame, seen := harness.UDP{}.Frame(), map[byte]int{}
	frame[sourcePort+6], frame[sourcePort+7] = 0, 0 // no checksum
	for port, deadline := uint16(0), time.Now().Add(2*time.Minute); flips.Load() < 1000 || seen[1] < 1000 || seen[2] < 1000; {
		for range window {
			port++
			binary.BigEndian.PutUint16(frame[sourcePort:], port/2)
			in.Send(frame)
		}
		for range window {
			stamps := out.Receive()[9:12]
			if seen[stamps[0]]++; stamps[0] != stamps[1] || stamps[0] != stamps[2] || time.Now().After(deadline) {
				t.Fatalf("after %d transactions and packets %v, one went by pipelines %v", flips.Load(), seen, stamps)
			}
		}
	}
	t.Logf("%d transactions; packets by pipeline: %v", flips.Load(), seen)
}

func TestPausedMonitorCatchesUp(t *testing.T) {
	s := dummyBridge(t)
	var flows []string
	for i := range 10_000 {
		flows = append(flows, fmt.Sprintf("cookie=1,reg0=%d,actions=note:%0100d", i, 0))
	}
	s.AddFlows("br0", flows...)
	monitor := s.Start("ovs-ofctl", "--unixctl="+s.Path("monitor.ctl"), "monitor", "br0", "watch:!initial")
	monitor.WaitForLog("NXST_FLOW_MONITOR reply")
	s.Run("ovs-appctl", "-t", s.Path("monitor.ctl"), "ofctl/block")

	// One report that is more than a socket holds, so that the pause lasts until the monitor reads again.
	s.Ofctl("mod-flows", "br0", fmt.Sprintf("cookie=1/-1,actions=note:%0100d", 1))
	s.AddFlows("br0", "cookie=2,reg1=2,actions=drop", "cookie=3,reg1=3,actions=drop")
	s.Ofctl("del-flows", "br0", "cookie=1/-1")
	s.Ofctl("del-flows", "br0", "cookie=2/-1")
	s.Run("ovs-appctl", "-t", s.Path("monitor.ctl"), "ofctl/unblock")
	monitor.WaitForLog("NXT_FLOW_MONITOR_RESUMED")

	log := monitor.Log()
	for text, want := range map[string]int{
		"NXT_FLOW_MONITOR_PAUSED":                  1,
		"MODIFIED table=0 cookie=0x1":              len(flows),
		"DELETED reason=delete table=0 cookie=0x1": len(flows),
		"cookie=0x2":               0, // came and went during the pause
		"ADDED table=0 cookie=0x3": 1,
	} {
		if got := strings.Count(log, text); got != want {
			t.Errorf("the monitor printed %q %d times, want %d", text, got, want)
		}
	}
}
