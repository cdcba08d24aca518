package ci

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/digitalocean/go-openvswitch/ovs"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func TestTraceGivesTypicalValuesToWhatIsLeftOut(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0", "datapath_type=dummy", "fail_mode=standalone")
	s.AddPort("br0", "vm1", 1, "type=dummy")
	s.AddPort("br0", "vm2", 2, "type=dummy")
	run := func(args ...string) string { return s.Run(append([]string{harness.Binary(t)}, args...)...) }
	example := regexp.MustCompile(`(?m)^  dpdkswitchd (trace br0 .*)`).FindStringSubmatch(run("trace", "--help"))[1]
	expectText(t, run(strings.Fields(example)...), "sent to vm2", "taken to be dl_src=00:00:5e:00:53:01,dl_dst=")
	expectText(t, s.Appctl("ofproto/trace", "br0", "in_port=vm1"), "sent to vm2")
	expectText(t, run("trace", "br0", "in_port=vm1,dl_src=02:00:00:00:00:01,dl_dst=02:00:00:00:00:01"), "Verdict: dropped")

	s.AddFlows("br0", "ip,actions=dec_ttl,ct(table=1)", "ipv6,actions=dec_ttl,ct(table=1)", "table=1,ct_state=+new,actions=output:2")
	for _, protocol := range []string{"tcp", "udp", "icmp", "tcp6", "icmp6"} {
		expectText(t, run("trace", "--brief", "br0", "in_port=vm1,"+protocol), "Verdict: sent to vm2")
	}
	expectText(t, run("trace", "br0", "in_port=vm1,udp,nw_ttl=0"), "the TTL has run out")
}

func TestGoOpenvswitchFindsOnlyActionsInATrace(t *testing.T) {
	s := dummyBridge(t)
	s.AddFlows("br0", "ip,actions=resubmit(,1),output:9,ct(table=2)", "table=1,ip,actions=dec_ttl", "table=2,actions=drop")
	var trace ovs.ProtoTrace
	text := s.Appctl("ofproto/trace", "br0", "in_port=1,tcp,nw_ttl=9,tp_src=1,tp_dst=2")
	err := trace.UnmarshalText([]byte(text))
	if want := []string{"resubmit(,1)", "dec_ttl", "output:9", "ct(table=2)", "recirc", "drop"}; err != nil || !slices.Equal(trace.FlowActions, want) {
		t.Errorf("the actions are %q (%v), want %q, in:\n%s", trace.FlowActions, err, want, text)
	}
}

func TestDetraceNamesTheFlowsBehindAMegaflow(t *testing.T) {
	s := dummyBridge(t)
	s.Set("max-idle=600000")
	s.Ofctl("add-group", "br0", "group_id=7,type=all,bucket=output:2")
	s.AddFlows("br0", "cookie=0xabc,in_port=1,actions=resubmit(,3),resubmit(,4)", "in_port=2,actions=output:1", "table=4,udp,actions=group:7")
	s.Appctl("netdev-dummy/receive", "p1", dummyFrame, dummyFrame)
	s.Appctl("netdev-dummy/receive", "p2", dummyFrame)
	ufid := regexp.MustCompile(`(?m)^(ufid:[-0-9a-f]{36}), .*in_port\(p1\)`).FindStringSubmatch(s.Appctl("dpctl/dump-flows", "-m"))
	if ufid == nil {
		t.Fatal("dump-flows -m shows no UFID")
	}
	want := regexp.MustCompile(`^br0
  cookie=0xabc, duration=\d+s, n_packets=2, n_bytes=120, priority=32768,in_port=1,actions=resubmit\(,3\),resubmit\(,4\)
  table_id=3, no match
  table_id=4, .*,udp,actions=group:7
  group_id=7,type=all,bucket=.*output:2$`)
	if got := s.Appctl("ofproto/detrace", ufid[1], "pmd=1"); !want.MatchString(got) {
		t.Errorf("got:\n%s", got)
	}
	s.Appctl("revalidator/purge")
	for arg, want := range map[string]string{ufid[1]: "no megaflow has", "ufid:12": "is not a UFID"} {
		_, err := s.TryAppctl("ofproto/detrace", arg)
		expectText(t, fmt.Sprint(err), want)
	}
}

func TestFDBShowListsEveryBridge(t *testing.T) {
	s := dummyBridge(t)
	s.AddBridge("empty-bridge", "datapath_type=dummy")
	s.Appctl("fdb/add", "br0", "p1", "5", "02:00:00:00:00:07")
	const want = ` Bridge        Port  VLAN  MAC                Age
 br0              1     5  02:00:00:00:00:07  static
 empty-bridge`
	if got := s.Appctl("fdb/show"); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestTheClockIsLeftAloneOnRealPorts(t *testing.T) {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	s.Env = slices.DeleteFunc(s.Env, func(setting string) bool { return setting == harness.TestClock })
	s.Launch()
	s.AddBridge("br0", "datapath_type=dummy")
	s.AddPort("br0", "p1", 1, "type=dummy")
	s.Appctl("time/stop")
	s.Appctl("time/warp", "1000")
	s.AddFlows("br0", "ip,hard_timeout=1,actions=drop", "arp,hard_timeout=3600,actions=drop")

	s.AddBridge("br1")
	for _, command := range [][]string{{"time/stop"}, {"time/warp", "3600000"}} {
		_, err := s.TryAppctl(command...)
		expectText(t, fmt.Sprint(err), `"br1" is a real port`)
	}
	harness.Eventually(t, "the clock to run again", func() bool { return !strings.Contains(s.Ofctl("dump-flows", "br0"), "hard_timeout=1,") })
	expectText(t, s.Ofctl("dump-flows", "br0"), "arp")
}

func TestTableMissesAreNotCountedAsRules(t *testing.T) {
	s := dummyBridge(t)
	s.AddFlows("br0", "udp,tp_dst=1,actions=drop", "udp,tp_dst=2,actions=resubmit(,1),output:9", "udp,tp_dst=3,actions=resubmit(,1),output:2",
		"udp,tp_dst=4,actions=dec_ttl,goto_table:1", "udp,tp_dst=5,actions=ct(table=1)")
	for port := 1; port <= 6; port++ {
		frame := fmt.Sprintf("%x", harness.UDP{DstPort: port}.Frame())
		s.Appctl("netdev-dummy/receive", "p1", frame)
		s.Appctl("netdev-dummy/receive", "p1", frame) // by its megaflow
	}
	if drops := snapshotOf(s).Drops; drops["rule"] != 4 || drops["table_miss"] != 6 {
		t.Errorf("the drops are %v", drops)
	}
	expectText(t, s.Appctl("ofproto/trace", "br0", "in_port=1,arp"), "dropped (table_miss)", "Datapath actions: drop")
}
