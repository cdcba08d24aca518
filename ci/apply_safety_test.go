package ci

import (
	"bytes"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

var (
	forbiddenFrame = harness.UDP{DstPort: 23}.Frame()
	allowedFrame   = harness.UDP{}.Frame()
)

// nag sends forbidden frames into wires until the test ends.
func nag(t *testing.T, gap time.Duration, wires ...*harness.Wire) {
	var sending sync.WaitGroup
	t.Cleanup(sending.Wait)
	sending.Go(func() {
		for ; t.Context().Err() == nil; time.Sleep(gap) {
			for _, w := range wires {
				_ = w.TrySend(forbiddenFrame) // the device may be down
			}
		}
	})
}

// passesOnlyAllowed waits until an allowed frame crosses, and fails if a forbidden one ever has.
func passesOnlyAllowed(t *testing.T, when string, in, out *harness.Wire) {
	t.Helper()
	harness.Eventually(t, "an allowed frame "+when, func() (crossed bool) {
		_ = in.TrySend(allowedFrame)
		for frame, err := out.TryReceive(time.Millisecond); err == nil; frame, err = out.TryReceive(time.Millisecond) {
			if crossed = crossed || bytes.Equal(frame, allowedFrame); bytes.Equal(frame, forbiddenFrame) {
				t.Fatalf("%s, a forbidden frame passed", when)
			}
		}
		return crossed
	})
}

func TestNoFramePassesBeforeItsRules(t *testing.T) {
	t.Parallel()
	const (
		bridge = "bridges:\n- name: br0\n  datapath_type: dummy\n"
		first  = "  ports: [a, out]\n  flows: ['in_port=a,udp,tp_dst=23,actions=drop']\n"
		second = "  ports: [a, b, out]\n  flows: ['in_port=a,udp,tp_dst=23,actions=drop', 'in_port=b,udp,tp_dst=23,actions=drop']\n"
	)
	// Each step has a switch of its own, which begins with the file before it.
	for name, files := range map[string][2]string{
		"a new bridge":     {"bridges: []", bridge + first},
		"a new port":       {bridge + first, bridge + second},
		"a removed port":   {bridge + second, bridge + first},
		"a new fail mode":  {bridge + "  fail_mode: secure\n" + first, bridge + first},
		"a start with one": {bridge + first, ""},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, wires := harness.Start(t), map[string]*harness.Wire{}
			for _, port := range []string{"a", "b", "out"} {
				s.Veth(port, s.Host, port+"-w")
				wires[port] = s.Wire(port + "-w")
			}
			declare(s.Host, files[0])
			tool(s.Host, "apply switch.yaml", 0)
			nag(t, 100*time.Microsecond, wires["a"], wires["b"])
			if files[1] != "" {
				declare(s.Host, files[1])
				tool(s.Host, "apply switch.yaml", 0, "applied")
			} else if err := s.Daemon.Stop(); err != nil {
				t.Fatal(err)
			} else {
				s.Launch("--config", s.Path("switch.yaml"))
				s.Daemon.WaitForLog("applied the configuration")
			}
			passesOnlyAllowed(t, "with "+name, wires["a"], wires["out"])
			if ids := s.Vsctl("list", "Bridge") + s.Vsctl("list", "Interface"); strings.Contains(ids, "dpdkswitchd-held") {
				t.Errorf("something is still held:\n%s", ids)
			}
		})
	}
}

func TestApplyKnowsWhichBridgeAnswers(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.Appctl("-t", "ovsdb-server", "ovsdb-server/add-remote", "ptcp:6640:127.0.0.1")
	const file = `bridges:
- {name: br0, datapath_type: dummy, fail_mode: secure, controllers: ["ptcp:6653"], flows: actions=drop}
- {name: br1, datapath_type: dummy, fail_mode: secure, controllers: ["ptcp:6653"], flows: actions=normal}
`
	declare(s.Host, file)
	tool(s.Host, "apply -n switch.yaml -s tcp:127.0.0.1", 1, `switch.yaml:3: bridge "br1": bridge "br0" listens at tcp:127.0.0.1:6653 too`)

	// The port may be taken by a bridge that the file does not have.
	s.AddBridge("other", "datapath_type=dummy")
	s.Vsctl("set-controller", "other", "ptcp:6653")
	declare(s.Host, strings.Replace(file, "6653", "6654", 1))
	tool(s.Host, "apply switch.yaml -s tcp:127.0.0.1", 1, "unchanged", `bridge "other" listens`)
	if flows := s.Ofctl("--no-stats", "dump-flows", "other"); flows != "" {
		t.Errorf("another bridge got %s", flows)
	}
	s.Vsctl("del-br", "other")
	tool(s.Host, "apply switch.yaml -s tcp:127.0.0.1", 0, "applied")
	if !strings.HasSuffix(flowsOf(s), "actions=drop") {
		t.Errorf("br0 has %s", flowsOf(s))
	}
}

func TestSlipsAreRefusedEvenInADryRun(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	const file = `bridges:
- name: br0
  datapath_type: dummy
  ports:
  - {name: a, type: dummy, tag: 5}
  flows: |
    # no ssh
    tcp,tp_dst=22,actions=drop
    priority=1,ip,actions=ct(zone=1),output:a
`
	declare(s.Host, file)
	tool(s.Host, "apply switch.yaml", 0, "applied")
	s.Vsctl("--", "--id=@t", "create", "Flow_Table", "flow_limit=0", "--", "set", "Bridge", "br0", "flow_tables:7=@t")
	before := tool(s.Host, "export", 0)
	for _, slip := range [][3]string{
		{"flows: |", "flows: >", "swallow"},
		{"tag: 5", "tag: ", ":5: tag has no value"},
		{"tag: 5", "tag: 5000", "from 0 to 4095"},
		{"tp_dst=22", "tp_dst=22,tp_dst=23", ":8: tp_dst=23 would replace"},
		{"tp_dst=22", "tp_dst=22,udp", ":8: udp would replace"},
		{"tp_dst=22", "nw_dst=10.1.0.0/16,ip_dst=10.2.0.0/16", "would replace"},
		{"tp_dst=22", "tp_dst=022", ":8: 022 has a leading zero"},
		{"tp_dst=22", "nw_tos=46", "use ip_dscp"},
		{"output:a", "output:010", "leading zero"},
		{"priority=1,", "priority=1,priority=2,", "priority is given twice"},
		{"zone=1", "zone=1,zone=2", "zone is given twice"},
		{"priority=1,", "table=254,", ":9: table 254 is the switch's own"},
		{"priority=1,", "table=7,", ":9: the switch refused it: OFPFMFC_TABLE_FULL"},
		{"  ports:", "  flow_tables: {0: {flow_limit: 1}}\n  ports:", ":10: table 0 is full"},
		{"  ports:", "  protocols: OpenFlow10\n  ports:", "must allow OpenFlow13"},
		{"  ports:", "  mirrors: [{output_port: b}]\n  ports:", `"b" is not a port here`},
		{"  ports:", "  static_addresses: [ff:ff:ff:ff:ff:ff port=a]\n  ports:", "unicast"},
		{"type: dummy, tag", "tag", `no network device "a"`},
		{"type: dummy, tag", "type: dumy, tag", `the nearest is "dummy"`},
		{"type: dummy, tag", "type: vxlan, tag", "remote_ip"},
		{"type: dummy, tag", "type: patch, tag", "needs a peer"},
		{"type: dummy, tag", "type: dpdk, options: {dpdk-devargs: 'ffff:ff:1f.7'}, tag", "no PCI device"},
		{"  flows:", "  - {name: far-too-long-for-linux, type: tap}\n  flows:", "cannot name a kernel device"},
	} {
		t.Run(slip[1], func(t *testing.T) {
			host := *s.Host
			host.T = t
			declare(&host, strings.Replace(file, slip[0], slip[1], 1))
			tool(&host, "apply --dry-run switch.yaml", 1, slip[2])
		})
	}
	declare(s.Host, strings.Replace(file, "22", "23", 1))
	if tool(s.Host, "apply --dry-run switch.yaml", 0, "+1 flow"); tool(s.Host, "export", 0) != before {
		t.Error("a dry run changed the switch")
	}
}
