package ci

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/corpus"
)

// twins is our switch and a stock one, set up alike.
type twins struct {
	t           *testing.T
	ours, stock *harness.Switch
}

func startTwins(t *testing.T) twins {
	tw := twins{t, harness.Start(t), harness.StartOVS(t)}
	for _, s := range tw.both() {
		s.AddBridge("br0", "datapath_type=dummy", "other_config:hwaddr=02:00:00:00:00:ff")
	}
	return tw
}

func (tw twins) both() []*harness.Switch { return []*harness.Switch{tw.ours, tw.stock} }

// load runs an ovs-ofctl command that reads a file of lines.
func (tw twins) load(version, command string, lines []string) {
	tw.t.Helper()
	for _, s := range tw.both() {
		if err := os.WriteFile(s.Path("input"), []byte(strings.Join(lines, "\n")+"\n"), 0o600); err != nil {
			tw.t.Fatal(err)
		}
		if _, err := s.TryOfctl("-O", "OpenFlow"+version, "--no-names", command, "br0", s.Path("input")); err != nil {
			tw.t.Fatalf("%v\nfrom:\n%s", err, strings.Join(lines, "\n"))
		}
	}
}

// OpenFlow has ref_count include the groups that use a group, which the stock switch leaves out.
var ofctlNoise = regexp.MustCompile(`ref_count=\d+|duration[=:] ?[0-9.]+s|(idle|hard)_age=\d+, |\(xid=0x\w+\)|\d{4}-\S+Z\|\d+|/tmp\S+/|/0x1fff\b`)

// same checks that a command prints the same lines, in any order, for both switches.
func (tw twins) same(version string, args ...string) {
	tw.t.Helper()
	var outputs [2][]string
	for i, s := range tw.both() {
		out, err := s.TryOfctl(append([]string{"-O", "OpenFlow" + version, "--no-names"}, args...)...)
		outputs[i] = strings.Split(ofctlNoise.ReplaceAllString(fmt.Sprintln(out, "\n", err), ""), "\n")
		for j, line := range outputs[i] {
			outputs[i][j] = strings.TrimSpace(line)
		}
	}
	for i, who := range []string{"ours", "stock"} {
		for _, line := range outputs[i] {
			if !slices.Contains(outputs[1-i], line) {
				tw.t.Errorf("1.%s %s: only %s: %s", version[1:], strings.Join(args, " "), who, line)
			}
		}
	}
	if len(outputs[0]) != len(outputs[1]) {
		tw.t.Errorf("1.%s %s: %d lines, and %d from the stock switch", version[1:], args, len(outputs[0]), len(outputs[1]))
	}
}

func TestFlowsDumpAsOnOVS(t *testing.T) {
	t.Parallel()
	tw := startTwins(t)
	tw.load("13", "add-groups", []string{"group_id=1,type=all", "group_id=2,type=all"})
	tw.same("13", "add-meter", "br0", "meter=1,kbps,band=type=drop,rate=100")
	tw.same("13", "add-tlv-map", "br0", "{class=1,type=2,len=4}->tun_metadata0,{class=3,type=4,len=12}->tun_metadata1")
	for _, added := range corpus.Versions {
		t.Log("added in", added)
		tw.load(added, "add-flows", corpus.Flows(added))
		tw.same(added, "diff-flows", "br0", "input")
		for _, dumped := range slices.Backward(corpus.Versions) {
			if dumped == "12" { // in which the stock switch sends encap, and ovs-ofctl cannot read it
				tw.same(dumped, "del-flows", "br0", "table=50")
			}
			tw.same(dumped, "dump-flows", "br0")
		}
		tw.same("10", "-F", "OpenFlow10", "dump-flows", "br0", "arp")
		tw.same("10", "-F", "OpenFlow10", "dump-flows", "br0", "dl_vlan=5")
		tw.same(added, "dump-aggregate", "br0", "out_port=2")
		tw.same(added, "del-flows", "br0")
	}
}

func TestGroupsAndMetersDumpAsOnOVS(t *testing.T) {
	t.Parallel()
	tw := startTwins(t)
	for _, added := range corpus.Versions {
		tw.load(added, "add-groups", corpus.Groups(added))
		for _, dumped := range corpus.Versions {
			tw.same(dumped, "dump-groups", "br0")
		}
		tw.same(added, "insert-buckets", "br0", "group_id=1,command_bucket_id=first,bucket=bucket_id:9,actions=output:9")
		tw.same(added, "remove-buckets", "br0", "group_id=1,command_bucket_id=last")
		tw.same(added, "dump-groups", "br0", "1")
		tw.same(added, "dump-group-stats", "br0")
		tw.same(added, "del-groups", "br0")
	}
	for _, version := range corpus.Versions[3:] {
		for _, meter := range corpus.Meters {
			tw.same(version, "add-meter", "br0", meter)
		}
		tw.same(version, "dump-meters", "br0")
		tw.same(version, "meter-stats", "br0")
		tw.same(version, "del-meters", "br0")
	}
}

func TestRepliesReadAsOnOVS(t *testing.T) {
	t.Parallel()
	tw := startTwins(t)
	for _, version := range corpus.Versions {
		for _, command := range []string{
			"mod-port br0 LOCAL no-packet-in", "show br0", "dump-group-features br0", "queue-get-config br0 7",
			"mod-table br0 1 drop", "mod-table br0 2 vacancy:10,20", "dump-table-desc br0", "set-frags br0 nx-match",
			"add-tlv-map br0 {class=1,type=2,len=4}->tun_metadata3", "dump-tlv-map br0", "dump-ipfix-bridge br0",
			"ct-flush br0 zone=3 ct_nw_src=1.1.1.1,ct_nw_proto=6,ct_tp_src=4", "add-flow br0 tun_metadata9=1,actions=drop",
		} {
			tw.same(version, strings.Fields(command)...)
		}
	}
}
