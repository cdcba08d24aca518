package ci

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// tool runs dpdkswitchd on a host, and checks its exit status and that it printed each of the texts.
func tool(h *harness.Host, args string, status int, texts ...string) string {
	h.T.Helper()
	out, err := h.Try(append([]string{harness.Binary(h.T)}, strings.Fields(args)...)...)
	got := 0
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		got = exit.ExitCode()
	}
	all := fmt.Sprint(out, "\n", err)
	if got != status || slices.ContainsFunc(texts, func(text string) bool { return !strings.Contains(all, text) }) {
		h.T.Fatalf("%s: want status %d and %q, got %d and:\n%s", args, status, texts, got, all)
	}
	return out
}

func declare(h *harness.Host, text string) {
	h.T.Helper()
	if err := os.WriteFile(h.Path("switch.yaml"), []byte(text), 0o600); err != nil {
		h.T.Fatal(err)
	}
}

const declared = `other_config: {max-idle: 9000}
bridges:
  - name: br0
    datapath_type: dummy
    fail_mode: secure
    controllers: ["ptcp:6653"]
    ports:
      - {name: a, type: dummy, external_ids: {iface-id: web}}
      - {name: b, type: dummy, tag: 5}
    meters: meter=1 kbps bands=type=drop rate=100
    groups:
      - group_id=1,type=indirect,bucket=group:2
      - group_id=2,type=all,bucket=output:b
    flows: |
      in_port=web,actions=meter:1,group:1
      in_port=b,cookie=0xfedcba9876543210,actions=output:web
      priority=1,actions=drop
`

func flowsOf(s *harness.Switch) string {
	lines := strings.Split(s.Ofctl("-O", "OpenFlow15", "--names", "--no-stats", "dump-flows", "br0"), "\n")
	slices.Sort(lines)
	return strings.Join(lines, "\n")
}

func TestApplyChangesOnlyWhatIsItsOwn(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	apply := func(text, flags string, status int, texts ...string) {
		t.Helper()
		declare(s.Host, text)
		tool(s.Host, "apply switch.yaml "+flags, status, texts...)
	}
	apply(declared, "--dry-run", 0, "would change", "+ port a", "+ flow br0 in_port=web,actions=meter:1,group:1")
	if bridges := s.Vsctl("list-br"); bridges != "" {
		t.Fatalf("a dry run made %s", bridges)
	}
	apply(declared, "", 0, "applied", "+3 flow")
	s.Appctl("netdev-dummy/receive", "a", "udp")
	apply(declared, "", 0, "up to date")

	s.AddPort("br0", "foreign", 9, "type=dummy")
	s.Vsctl("set", "Port", "b", "other_config:priority-tags=always")
	s.AddFlows("br0", "priority=7,actions=group:2")
	edited := strings.NewReplacer(", tag: 5", "", "rate=100", "rate=200", "priority=1,", "priority=2,").Replace(declared)
	apply(edited, "", 0, "applied: ~1 port, -1 flow, +1 flow, ~1 meter")
	if flows := s.Ofctl("--names", "--stats", "dump-flows", "br0", "in_port=a"); !strings.Contains(flows, "n_packets=1,") || s.Get("Port", "b", "tag") != "" {
		t.Errorf("an unchanged flow must keep its counters, and the tag must go: %s", flows)
	}

	before := tool(s.Host, "export", 0)
	for wrong, want := range map[[2]string]string{
		{"in_port=web,", "in_port=wbe,"}:                      `switch.yaml:15: "wbe" is not a port here; the nearest is "web"`,
		{"actions=drop", "actions=dorp"}:                      `switch.yaml:17: "dorp" is not a supported action; the nearest is "drop"`,
		{"meter:1,group:1", "group:3"}:                        "switch.yaml:15: this flow uses group:3, which is not declared",
		{"priority=1,actions", "in_port=a,actions"}:           "switch.yaml:17: this flow would replace the one on line 15",
		{"priority=1,actions=drop", "actions=dec_ttl"}:        "switch.yaml:17: OFPBAC_MATCH_INCONSISTENT",
		{"{name: b, type: dummy,", "{name: b, type: system,"}: `switch.yaml:9: interface "b" cannot be opened`,
		{"secure\n    controllers: [\"ptcp:6653\"]\n    ports:\n", "standalone\n    ports:\n      - absent\n"}: `interface "absent" cannot be opened`,
	} {
		apply(strings.Replace(declared, wrong[0], wrong[1], 1), "", 1, "unchanged", want)
		if after := tool(s.Host, "export", 0); after != before {
			t.Fatalf("%s changed the switch:\n%s", wrong[1], cmp.Diff(before, after))
		}
	}

	apply(strings.Replace(edited, "secure", "standalone", 1), "", 0, "applied: ~1 bridge\n")
	apply(edited, "", 0, "applied: ~1 bridge\n")
	if after := tool(s.Host, "export", 0); after != before {
		t.Fatalf("a change of fail mode lost flows:\n%s", cmp.Diff(before, after))
	}

	bonded := strings.Replace(edited, "{name: b, type: dummy}", "{name: bond, interfaces: [{name: b, type: dummy}, {name: c, type: dummy}]}", 1)
	apply(bonded, "", 0, "+1 port", "-1 port")
	apply("bridges: []", "", 0, "group:2 stays on br0")
	if ports, flows := s.Vsctl("list-ports", "br0"), flowsOf(s); ports != "foreign" || flows != " priority=7 actions=group:2" || s.Get("Open_vSwitch", ".", "other_config:max-idle") != "" {
		t.Errorf("only what others made must stay; got ports %q and flows %q", ports, flows)
	}
	s.Ofctl("-O", "OpenFlow10", "add-flow", "br0", "dl_vlan=0xffff,actions=drop")
	if apply("bridges: [{name: br0, datapath_type: dummy, fail_mode: secure}]", "--prune", 0, "-2 flow"); flowsOf(s) != "" {
		t.Errorf("pruning left %s", flowsOf(s))
	}
	apply("bridges: []", "--prune", 0, "-1 bridge")
}

func TestRunAppliesItsConfig(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	if err := s.Daemon.Stop(); err != nil {
		t.Fatal(err)
	}
	declare(s.Host, strings.Replace(declared, "tag", "tga", 1))
	tool(s.Host, "run --config switch.yaml", 1, `switch.yaml:9: "tga"`)
	declare(s.Host, declared)
	s.Launch("--config", s.Path("switch.yaml"))
	s.Daemon.WaitForLog("applied the configuration")
	tool(s.Host, "apply switch.yaml", 0, "up to date")
}

// TestApplyAndQueryThreeSwitches reaches two of ours and a stock one over TCP, from a fourth host.
func TestApplyAndQueryThreeSwitches(t *testing.T) {
	t.Parallel()
	operator, switches, flags := harness.NewHost(t), []*harness.Switch{harness.Start(t), harness.Start(t), harness.StartOVS(t)}, ""
	for i, s := range switches {
		link := fmt.Sprint("to", i)
		operator.Veth(link, s.Host, "mgmt")
		operator.AddAddress(link, fmt.Sprintf("10.9.%d.1/24", i))
		s.AddAddress("mgmt", fmt.Sprintf("10.9.%d.2/24", i))
		s.Appctl("-t", "ovsdb-server", "ovsdb-server/add-remote", "ptcp:6640")
		s.AddBridge("br0", "datapath_type=dummy", "protocols="+[]string{"OpenFlow13", "OpenFlow15", "OpenFlow14,OpenFlow13"}[i])
		s.AddPort("br0", fmt.Sprint("vm", i), 10+i, "type=dummy", "external_ids:iface-id=db")
		flags += fmt.Sprintf(" -s s%d=tcp:10.9.%[1]d.2", i)
	}
	file := declared + "      table=1,actions=output:db\n"
	outputs := func() (all string) {
		for _, s := range switches {
			all += s.Ofctl("-O", "OpenFlow13,OpenFlow15", "--no-names", "--no-stats", "dump-flows", "br0", "table=1")
		}
		return strings.ReplaceAll(all, " cookie=0x6170706c79, table=1, actions=", " ")
	}
	declare(operator, file)
	tool(operator, "apply switch.yaml"+flags, 0, "s0: applied", "s1: applied", "s2: applied")
	tool(operator, "apply switch.yaml"+flags, 0, "s0: up to date", "s1: up to date", "s2: up to date")
	const mapped = " output:10 output:11 output:12"
	if got := outputs(); got != mapped {
		t.Fatalf("each switch must have its own number for the port: %s", got)
	}

	switches[2].Appctl("netdev-dummy/receive", "vm2", "in_port(1),eth(src=02:00:00:00:00:01,dst=02:00:00:00:00:02),eth_type(0x1234)")
	harness.Eventually(t, "query shows the packet", func() bool {
		packets := map[string]uint64{}
		for line := range strings.Lines(tool(operator, "query --format json db"+flags, 0)) {
			var a struct {
				Interface string
				Counters  map[string]uint64
			}
			if err := json.Unmarshal([]byte(line), &a); err != nil {
				t.Fatal(err)
			}
			packets[a.Interface] = a.Counters["rx_packets"]
		}
		return fmt.Sprint(packets) == "map[vm0:0 vm1:0 vm2:1]"
	})
	tool(operator, "query nowhere"+flags, 1, "no switch has")

	// The stock switch alone has no DSCP remarking, and says so only when the others have staged their part.
	file = strings.Replace(file, "output:db", "drop", 1)
	declare(operator, strings.NewReplacer("meters: meter=1 kbps bands=type=drop rate=100",
		`meters: [meter=1 kbps bands=type=drop rate=100, meter=2 kbps bands=type=dscp_remark rate=1 prec_level=1]`,
		"    ports:\n", "    ports:\n      - {name: new, type: dummy}\n").Replace(file))
	tool(operator, "apply switch.yaml"+flags, 1, "s0: unchanged\n", "s1: unchanged\n", "s2: unchanged: switch.yaml:11: the switch refused it: OFPMMFC")
	if got, ports := outputs(), switches[0].Vsctl("list-ports", "br0"); got != mapped || strings.Contains(ports+switches[0].Ofctl("dump-meters", "br0"), "meter=2") || strings.Contains(ports, "new") {
		t.Fatalf("a failed apply left flows %s and ports %s", got, ports)
	}

	declare(operator, file)
	switches[1].Daemon.Signal(syscall.SIGSTOP)
	tool(operator, "query --timeout 3s br0"+flags, 2, `no answer from ["s1"]`, "vm0", "vm2", "no answer within 3s")
	switches[1].Daemon.Signal(syscall.SIGCONT)
	if err := switches[1].Daemon.Stop(); err != nil {
		t.Fatal(err)
	}
	tool(operator, "apply switch.yaml"+flags, 1, "s0: unchanged\n", "s1: unchanged: ", "s2: unchanged")
	if switches = slices.Delete(switches, 1, 2); outputs() != " output:10 output:12" {
		t.Errorf("with one switch down, the others changed: %s", outputs())
	}
}
