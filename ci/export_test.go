package ci

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/google/go-cmp/cmp"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/corpus"
)

// fromBridges drops what a switch says of its host.
func fromBridges(file string) string {
	_, rest, _ := strings.Cut(file, "\nbridges:")
	return strings.ReplaceAll(rest, "ofport_request:", "ofport:")
}

func TestExportReadsBack(t *testing.T) {
	t.Parallel()
	from, to := harness.StartOVS(t), harness.Start(t)
	from.AddBridge("br0", "datapath_type=dummy")
	from.AddPort("br0", "odd name#1", 1, "type=dummy", "cfm_mpid=1")
	from.Ofctl("add-tlv-map", "br0", "{class=1,type=2,len=4}->tun_metadata0,{class=3,type=4,len=12}->tun_metadata1")
	from.Ofctl("add-meter", "br0", corpus.Meters[0])
	for _, group := range corpus.Groups("15") {
		from.Ofctl("-O", "OpenFlow15", "add-group", "br0", group)
	}
	declare(from.Host, strings.Join(corpus.Flows("15"), "\n"))
	from.Ofctl("-O", "OpenFlow15", "add-flows", "br0", "switch.yaml")
	const old = "actions=mod_vlan_vid:5,mod_nw_src:10.0.0.1,strip_vlan,dec_ttl"
	from.Ofctl("-O", "OpenFlow10", "add-flow", "br0", "table=99,"+old)
	from.Appctl("fdb/add", "br0", "odd name#1", "0", "02:00:00:00:00:09")
	file := tool(from.Host, "export", 0, "openflow10 table=99, "+old, `02:00:00:00:00:09 vlan=0 port="odd name#1"`)
	for _, s := range []*harness.Switch{from, to} {
		declare(s.Host, file)
	}
	tool(from.Host, "apply --dry-run --prune switch.yaml", 0, "up to date")
	tool(to.Host, "apply switch.yaml", 0, "applied")
	if got, want := strings.Count(flowsOf(to), "actions="), len(corpus.Flows("15"))+1; got != want {
		t.Errorf("got %d flows, want %d", got, want)
	}
	if diff := cmp.Diff(fromBridges(file), fromBridges(tool(to.Host, "export", 0))); diff != "" {
		t.Error(diff)
	}
}

// TestExportHoldsRowsOfEveryKind also shows that a file which is silent on them leaves them alone.
func TestExportHoldsRowsOfEveryKind(t *testing.T) {
	t.Parallel()
	from, to := harness.Start(t), harness.Start(t)
	from.AddBridge("br0", "datapath_type=dummy")
	for i, name := range []string{"a", "b", "c"} {
		from.AddPort("br0", name, i+1, "type=dummy")
	}
	from.Vsctl(strings.Fields(`set-manager punix:manager.sock
		-- --id=@q create QoS type=egress-policer other_config:cir=125000 -- set Port a qos=@q -- set Port b qos=@q
		-- --id=@a get Port a -- --id=@c get Port c -- --id=@br get Bridge br0
		-- --id=@m create Mirror name=m select_src_port=@a output_port=@c -- --id=@n create Mirror name=m select_vlan=5 output_vlan=6
		-- --id=@t create Flow_Table name=acl flow_limit=100 prefixes=ip_dst -- set Bridge br0 mirrors=@m,@n flow_tables:3=@t
		-- create Flow_Sample_Collector_Set id=4 bridge=@br
		-- --id=@p create CT_Timeout_Policy timeouts:udp_first=7 -- --id=@z create CT_Zone timeout_policy=@p
		-- --id=@d create Datapath datapath_version=0 ct_zones:5=@z -- set Open_vSwitch . datapaths:netdev=@d`)...)
	from.Appctl("dpctl/ct-set-limits", "default=500", "zone=6,limit=10")
	from.Appctl("dpctl/ct-set-maxconns", "5000")
	from.Appctl("fdb/add", "br0", "b", "5", "02:00:00:00:00:09")
	file := tool(from.Host, "export", 0, "punix:manager.sock", `cir: "125000"`, "select_src_port: [a]", "output_vlan: 6", "flow_limit: 100",
		"bridge: br0", "udp_first: 7", "zone=6 limit=10", "default=500", "maxconns=5000", "02:00:00:00:00:09 vlan=5 port=b")
	rowsOf := func(s *harness.Switch) (counts []int) {
		for _, table := range strings.Fields("Manager QoS Mirror Flow_Table Flow_Sample_Collector_Set CT_Timeout_Policy") {
			counts = append(counts, strings.Count(s.Vsctl("list", table), "_uuid"))
		}
		return counts
	}
	apply := func(s *harness.Switch, text, flags string, texts ...string) {
		t.Helper()
		declare(s.Host, text)
		tool(s.Host, "apply switch.yaml "+flags, 0, texts...)
	}
	apply(from, file, "--prune", "up to date")
	apply(from, "bridges: [{name: br0, ports: [a, b, c]}]", "--prune", "up to date")
	apply(from, strings.Replace(file, "125000", "250000", 1), "", "+1 qos")
	if got := tool(from.Host, "export", 0); strings.Count(got, "125000") != 1 || strings.Count(got, "250000") != 1 {
		t.Errorf("of two ports that shared a QoS, one must keep it:\n%s", got)
	}

	apply(to, file, "", "applied")
	apply(to, file, "", "up to date")
	restored := tool(to.Host, "export", 0)
	if fromBridges(restored) != fromBridges(file) || !slices.Equal(rowsOf(to), []int{1, 2, 2, 1, 1, 1}) ||
		to.Appctl("dpctl/ct-get-limits") != from.Appctl("dpctl/ct-get-limits") || to.Appctl("dpctl/ct-get-maxconns") != "5000" {
		t.Fatalf("got rows %v and:\n%s", rowsOf(to), cmp.Diff(file, restored))
	}

	// A port that moves is removed at once, so undoing must bring back its QoS and its place in the mirror.
	declare(to.Host, strings.Replace(file, "name: a\n", "name: z\n", 1))
	tool(to.Host, "apply switch.yaml -n", 1, "port that the file removes")
	declare(to.Host, "bridges: [{name: br0, datapath_type: dummy, mirrors: [{name: m, select_vlan: 5, output_vlan: 6}, {name: m}]}, "+
		"{name: br1, datapath_type: dummy, ports: [{name: a, type: dummy}, {name: bad, type: dpdk, options: {dpdk-devargs: net_nonesuch}}]}]")
	if tool(to.Host, "apply switch.yaml", 1, "unchanged", "cannot be opened"); !slices.Equal(rowsOf(to), []int{1, 2, 2, 1, 1, 1}) {
		t.Errorf("a failed apply left rows %v", rowsOf(to))
	}
	if got := tool(to.Host, "export", 0); got != restored {
		t.Errorf("a failed apply left:\n%s", cmp.Diff(restored, got))
	}

	apply(to, "bridges: []", "", "-1 bridge")
	if slices.Max(rowsOf(to)) > 0 || to.Appctl("dpctl/ct-get-limits") != "default limit=0" {
		t.Errorf("an empty file left rows %v and %s", rowsOf(to), to.Appctl("dpctl/ct-get-limits"))
	}
}

func TestExportFollowsTheSchema(t *testing.T) {
	t.Parallel()
	from, to := harness.Start(t), harness.Start(t)
	from.AddBridge("br0", "datapath_type=dummy", "stp_enable=true", "other_config:stp-priority=4096")
	from.AddPort("br0", "a", 1, "type=dummy")
	from.Vsctl(strings.Fields(`-- --id=@0 create Queue other_config:max-rate=1000000 -- --id=@q create QoS type=linux-htb queues:0=@0 queues:1=@0 -- set Port a qos=@q
		-- --id=@s create sFlow targets="127.0.0.1:6343" sampling=64 -- --id=@i create IPFIX targets="127.0.0.1:4739" sampling=32 -- set Bridge br0 sflow=@s ipfix=@i
		-- --id=@br get Bridge br0 -- --id=@j create IPFIX targets="127.0.0.1:4740" -- create Flow_Sample_Collector_Set id=4 bridge=@br ipfix=@j
		-- --id=@z create CT_Zone external_ids:k=v -- --id=@d create Datapath datapath_version=0 ct_zones:5=@z -- set Open_vSwitch . datapaths:netdev=@d`)...)
	from.Run("ovsdb-client", "transact", `["Open_vSwitch", {"op": "update", "table": "CT_Zone", "where": [], "row": {"limit": 77}}]`) // older clients lack the column
	from.Set("max-idle=9000")                                                                                                         // returns once the switch has the limit too
	file := tool(from.Host, "export", 0, "stp_enable: true", "stp-priority", "max-rate", "sampling: 64", "sampling: 32", "127.0.0.1:4740", "limit: 77")
	declare(to.Host, file)
	tool(to.Host, "apply switch.yaml", 0, "applied")
	tool(to.Host, "apply switch.yaml", 0, "up to date")
	if restored := tool(to.Host, "export", 0, "127.0.0.1:4740", "limit: 77"); fromBridges(restored) != fromBridges(file) || strings.Contains(restored, "connection_limits") {
		t.Error(cmp.Diff(file, restored), restored)
	}
	declare(to.Host, "bridges: []")
	if tool(to.Host, "apply switch.yaml", 0, "applied"); to.Vsctl("list", "Queue")+to.Vsctl("list", "IPFIX")+to.Vsctl("list", "CT_Zone") != "" {
		t.Error("an empty file left rows")
	}
}

func TestExportKeepsTextFromTheTerminal(t *testing.T) {
	t.Parallel()
	const hostile = "x\x1b[2J\u009b\u202e\t"
	s := harness.Start(t)
	const quoted = `"x\u001b[2J\u009b\u202e\t"`
	s.AddBridge("br0", "datapath_type=dummy", "other_config:"+quoted+"=v", "external_ids:"+quoted+"="+quoted)
	s.AddPort("br0", hostile+"p", 1, "type=dummy")
	s.AddFlows("br0", "actions=output:1")
	printed := s.Run("sh", "-c", `"$0" export 2>&1 >switch.yaml; cat switch.yaml; "$0" apply -n switch.yaml`, harness.Binary(t))
	if strings.ContainsFunc(printed, func(r rune) bool { return r != '\n' && !unicode.IsPrint(r) }) || !strings.Contains(printed, "left out") || !strings.HasSuffix(printed, "up to date") {
		t.Errorf("got %q", printed)
	}
}

// wiredSwitch has three wires, whose names are not in the order of their numbers.
type wiredSwitch struct {
	*harness.Switch
	wires [randomPorts]*harness.Wire
	taken [randomPorts]int
}

var shuffledPorts = [randomPorts]string{"c", "a", "b"}

func startWired(t *testing.T) *wiredSwitch {
	s := &wiredSwitch{Switch: harness.Start(t)}
	for i, name := range shuffledPorts {
		s.Veth(name, s.Host, name+"-w")
		s.wires[i] = s.Wire(name + "-w")
	}
	return s
}

// treat returns what comes out of each port, in no order.
func (s *wiredSwitch) treat(port int, frames [][]byte) (out []string) {
	count := func(i int) (rx, tx harness.PortCounters) {
		var number int
		_, _ = fmt.Sscan(s.Get("Interface", shuffledPorts[i], "ofport"), &number)
		return s.Counters("br0", number)
	}
	before, _ := count(port)
	s.wires[port].Send(frames...)
	harness.Eventually(s.T, "the switch has read the frames", func() bool {
		now, _ := count(port)
		return now.Packets >= before.Packets+len(frames)
	})
	s.Appctl("revalidator/wait")
	for i, w := range s.wires {
		for _, tx := count(i); s.taken[i] < tx.Packets; s.taken[i]++ {
			out = append(out, fmt.Sprintf("%s %x", shuffledPorts[i], w.Receive()))
		}
	}
	slices.Sort(out)
	return out
}

func (g *generator) configure(s *wiredSwitch) {
	s.Set("vlan-limit=2")
	s.Vsctl("add-br", "br0", "--", "set", "Bridge", "br0", "datapath_type=dummy", "fail_mode="+pick(g, "secure", "standalone"))
	for _, name := range shuffledPorts {
		s.Vsctl("add-port", "br0", name)
	}
	load := func(version, command string, lines []string) {
		declare(s.Host, strings.Join(lines, "\n"))
		s.Ofctl("-O", "OpenFlow"+version, command, "br0", "switch.yaml")
	}
	load("15", "add-groups", g.groups("add"))
	load("10", "add-groups", []string{"group_id=9,type=all,bucket=mod_vlan_vid:9,output:1,bucket=output:2"})
	load("15", "add-flows", slices.Concat([]string{"delete"}, g.pipeline()[1:], []string{"priority=65535,dl_type=0x1234,actions=normal"}))
	var old []string
	for i, match := range []string{"dl_src={MAC},in_port={PORT}", "dl_dst={MAC},in_port={PORT}", "dl_src={MAC},dl_dst={MAC}", "in_port=3,dl_src={MAC}"} {
		actions := g.some(4, "mod_vlan_vid:{VID} mod_vlan_pcp:{SMALL} strip_vlan dec_ttl mod_nw_src:{IP4} mod_tp_dst:{L4} mod_nw_tos:8 group:9")
		old = append(old, fmt.Sprintf("priority=%d,%s,actions=%s,in_port,all", 65000+i, g.fill(match), strings.Join(append(actions, "mod_vlan_pcp:1"), ",")))
	}
	load("10", "add-flows", old)
	s.Vsctl("--", "--id=@p", "get", "Port", pick(g, "a", "b"), "--", "--id=@m", "create", "Mirror", "name=m", "select_src_port=@p", "output_vlan=77",
		"--", "set", "Bridge", "br0", "mirrors=@m")
	s.Appctl("fdb/add", "br0", pick(g, "a", "c"), "0", "02:00:00:00:00:77")
	s.Ofctl("-O", "OpenFlow10", "mod-port", "br0", pick(g, "a", "b"), pick(g, "no-flood", "no-flood", "no-forward"))
	s.Ofctl("set-frags", "br0", pick(g, "normal", "drop", "nx-match"))
}

func TestRestoredSwitchTreatsFramesAlike(t *testing.T) {
	t.Parallel()
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			g, from, to := &generator{Rand: rand.New(rand.NewPCG(seed, 1))}, startWired(t), startWired(t)
			g.configure(from)
			declare(to.Host, tool(from.Host, "export", 0))
			tool(to.Host, "apply switch.yaml", 0, "applied")
			compared := 0
			for port := range randomPorts {
				var frames [][]byte
				for _, dst := range []string{"\x77", "\x78"} { // static, and unknown
					frames = append(frames, append([]byte("\x02\x00\x00\x00\x00"+dst+"\x02plain\x12\x34"), make([]byte, 46)...))
				}
				for i := range 60 {
					frames = append(frames, g.packet(i))
				}
				want := from.treat(port, frames)
				if diff := cmp.Diff(want, to.treat(port, frames)); diff != "" {
					t.Fatalf("from port %s:\n%s", shuffledPorts[port], diff)
				}
				compared += len(want)
			}
			if compared < 20 {
				t.Errorf("only %d frames came out", compared)
			}
		})
	}
}
