package ci

import (
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// Message types of OpenFlow 1.3.
const (
	ofHello       = 0
	ofError       = 1
	ofEchoRequest = 2
	ofSetConfig   = 9
	ofPacketIn    = 10
	ofFlowRemoved = 11
	ofFlowMod     = 14
	ofMultipart   = 18
	ofBarrier     = 20
	ofRoleRequest = 24
)

// ofPeer speaks OpenFlow 1.3 without the switch's own codec.
type ofPeer struct {
	testing.TB
	net.Conn
}

func dialOpenFlow(s *harness.Switch, socket string) ofPeer {
	s.T.Helper()
	p := awaitGreeting(s, socket)
	p.send(ofHello, "")
	return p
}

// awaitGreeting connects, and leaves the switch's hello unanswered.
func awaitGreeting(s *harness.Switch, socket string) ofPeer {
	s.T.Helper()
	conn, err := net.Dial("unix", s.Path(socket))
	if err != nil {
		s.T.Fatal(err)
	}
	s.T.Cleanup(func() { conn.Close() })
	p := ofPeer{s.T, conn}
	p.await(ofHello)
	return p
}

// send takes the body in hexadecimal.
func (p ofPeer) send(kind byte, body string) {
	p.Helper()
	body = strings.ReplaceAll(body, " ", "")
	message, err := hex.DecodeString(fmt.Sprintf("04%02x%04x00000000%s", kind, 8+len(body)/2, body))
	if err == nil {
		_, err = p.Write(message)
	}
	if err != nil {
		p.Fatal(err)
	}
}

func (p ofPeer) receive() (kind byte, body []byte, err error) {
	header := make([]byte, 8)
	if err = p.SetReadDeadline(time.Now().Add(time.Minute)); err == nil {
		_, err = io.ReadFull(p, header)
	}
	if err != nil {
		return 0, nil, err
	}
	body = make([]byte, binary.BigEndian.Uint16(header[2:])-8)
	_, err = io.ReadFull(p, body)
	return header[1], body, err
}

// await returns the body of the next message of a kind.
func (p ofPeer) await(want byte) []byte {
	p.Helper()
	for {
		switch kind, body, err := p.receive(); {
		case err != nil || kind == ofError && want != ofError:
			p.Fatalf("waiting for message type %d: %v %x", want, err, body)
		case kind == want:
			return body
		}
	}
}

func (p ofPeer) barrier() {
	p.send(ofBarrier, "")
	p.await(ofBarrier + 1)
}

func (p ofPeer) listen() {
	p.send(ofSetConfig, "0000 ffff")
	p.barrier()
}

func (p ofPeer) expectError(kindAndCode string) {
	p.Helper()
	if got := hex.EncodeToString(p.await(ofError)[:4]); got != kindAndCode {
		p.Errorf("got error %s, want %s", got, kindAndCode)
	}
}

func dummyBridge(t *testing.T) *harness.Switch {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0", "datapath_type=dummy")
	s.AddPort("br0", "p1", 1, "type=dummy")
	s.AddPort("br0", "p2", 2, "type=dummy")
	return s
}

var dummyFrame = hex.EncodeToString(harness.UDP{}.Frame())

var dumpAllFlows = "0001 0000 00000000 ff000000 ffffffff ffffffff" + strings.Repeat("00", 20) + "00010004 00000000"

func ofctlBundle(s *harness.Switch, lines ...string) error {
	if err := os.WriteFile(s.Path("input"), []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		return err
	}
	_, err := s.TryOfctl("bundle", "br0", s.Path("input"))
	return err
}

func TestBundlesAreAtomicAndKeepWhatTheyRepeat(t *testing.T) {
	s := dummyBridge(t)
	s.Appctl("time/stop")
	state := []string{"flow delete", "group delete group_id=all", "group add group_id=1,type=all,bucket=2", "flow add in_port=1,actions=group:1"}
	for range 3 {
		if err := ofctlBundle(s, state...); err != nil {
			t.Fatal(err)
		}
		s.Appctl("netdev-dummy/receive", "p1", dummyFrame)
	}
	if err := ofctlBundle(s, "flow delete", "flow add actions=group:9"); err == nil {
		t.Error("a bundle that names a missing group was committed")
	}
	waitForFlow(s, "n_packets=3,.*group:1")
	if megaflows := s.Appctl("dpctl/dump-flows"); !strings.Contains(megaflows, "packets:3,") {
		t.Errorf("one megaflow should have carried all three packets: %s", megaflows)
	}
	if groups := s.Ofctl("dump-group-stats", "br0"); !strings.Contains(groups, "ref_count=1,packet_count=3") {
		t.Errorf("the group has lost its counters: %s", groups)
	}
}

func TestFlowRemovedHasFinalCounters(t *testing.T) {
	s := dummyBridge(t)
	p := dialOpenFlow(s, "br0.mgmt")
	p.listen()
	s.Appctl("time/stop")
	s.AddFlows("br0", "in_port=1,idle_timeout=10,send_flow_rem,actions=2")
	for range 3 {
		s.Appctl("netdev-dummy/receive", "p1", dummyFrame, dummyFrame)
		s.Appctl("time/warp", "9000")
	}
	s.Appctl("time/warp", "1000")
	removed := p.await(ofFlowRemoved)
	reason, seconds, packets := removed[10], binary.BigEndian.Uint32(removed[12:]), binary.BigEndian.Uint64(removed[24:])
	if reason != 0 || seconds != 28 || packets != 6 {
		t.Errorf("removed for reason %d after %d s and %d packets, want 0 (idle), 28 and 6", reason, seconds, packets)
	}
}

func TestResetCountsForgetsCachedPackets(t *testing.T) {
	s := dummyBridge(t)
	s.AddFlows("br0", "in_port=1,actions=2")
	s.Appctl("netdev-dummy/receive", "p1", dummyFrame, dummyFrame)
	s.AddFlows("br0", "reset_counts,in_port=1,actions=2")
	s.Appctl("netdev-dummy/receive", "p1", dummyFrame)
	waitForFlow(s, "n_packets=1,")
}

func TestBadMessagesAreRefusedByName(t *testing.T) {
	s := dummyBridge(t)
	p := dialOpenFlow(s, "br0.mgmt")
	p.send(200, "")
	p.expectError("00010001") // bad type
	p.send(ofFlowMod, "0000")
	p.expectError("00010006") // bad length
	p.send(ofRoleRequest, "00000003 00000000 0000000000000005")
	p.send(ofRoleRequest, "00000002 00000000 0000000000000004")
	p.expectError("000b0000") // stale generation
	p.send(ofFlowMod, strings.Repeat("00", 24)+"ffffffff ffffffff ffffffff 00000000 00010004 00000000")
	p.expectError("0001000a") // secondary controllers may not write
	p.barrier()
	if total := s.Ofctl("dump-aggregate", "br0"); !strings.Contains(total, "flow_count=0") {
		t.Error(total)
	}
}

func TestPeerThatStopsReadingDelaysNobody(t *testing.T) {
	s := dummyBridge(t)
	flows := []string{"in_port=1,actions=controller"}
	for i := range 10_000 {
		flows = append(flows, fmt.Sprintf("table=1,reg0=%d,actions=2", i))
	}
	if err := ofctlBundle(s, "flow add "+strings.Join(flows, "\nflow add ")); err != nil {
		t.Fatal(err)
	}
	stuck, healthy := dialOpenFlow(s, "br0.mgmt"), dialOpenFlow(s, "br0.mgmt")
	stuck.listen()
	healthy.listen()
	const dumps = 5
	for range dumps {
		stuck.send(ofMultipart, dumpAllFlows)
	}
	s.Appctl("netdev-dummy/receive", "p1", dummyFrame)
	healthy.await(ofPacketIn)
	s.Ofctl("del-flows", "br0")
	for finished := 0; finished < dumps; {
		if stuck.await(ofMultipart + 1)[3]&1 == 0 {
			finished++
		}
	}
}

func TestRateLimitAndSnoop(t *testing.T) {
	s := dummyBridge(t)
	dialController(s, "punix:"+s.Path("br0.controller"), "type=primary", "controller_rate_limit=100", "controller_burst_limit=25")
	s.AddFlows("br0", "actions=controller")
	s.Appctl("time/stop")
	snooper, p := dialOpenFlow(s, "br0.snoop"), dialOpenFlow(s, "br0.controller")
	p.barrier()
	s.Appctl(append([]string{"netdev-dummy/receive", "p1"}, strings.Fields(strings.Repeat(dummyFrame+" ", 60))...)...)
	s.WaitFor("Controller", "br0", "status:packet-in-action-dropped", "10")
	s.Appctl("time/warp", "250")
	for range 50 {
		p.await(ofPacketIn)
		snooper.await(ofPacketIn)
	}
}

func TestSnooperMissesNothingAfterTheGreeting(t *testing.T) {
	s := dummyBridge(t)
	dialController(s, "punix:"+s.Path("br0.controller"), "type=primary")
	snooper := awaitGreeting(s, "br0.snoop")
	dialOpenFlow(s, "br0.controller").barrier()
	snooper.send(ofHello, "")
	snooper.await(ofBarrier)
	snooper.await(ofBarrier + 1)
}

func TestSilentControllerIsProbedAndDropped(t *testing.T) {
	s := dummyBridge(t)
	dialController(s, "punix:"+s.Path("br0.controller"), "inactivity_probe=1000")
	p := dialOpenFlow(s, "br0.controller")
	p.await(ofEchoRequest)
	if _, _, err := p.receive(); !errors.Is(err, io.EOF) {
		t.Errorf("after an unanswered probe: %v, want the end of the connection", err)
	}
}

func TestPausedPacketResumes(t *testing.T) {
	s := dummyBridge(t)
	s.AddFlows("br0", "in_port=1,actions=set_field:7->reg0,controller(pause),resubmit(,1)", "table=1,reg0=7,actions=2")
	s.Start("ovs-ofctl", "-P", "nxt_packet_in2", "monitor", "br0", "65535", "resume")
	harness.Eventually(t, "a resumed packet", func() bool {
		s.Appctl("netdev-dummy/receive", "p1", dummyFrame)
		_, tx := s.Counters("br0", 2)
		return tx.Packets > 0
	})
}
