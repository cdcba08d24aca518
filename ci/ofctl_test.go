package ci

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/corpus"
)

// twins is our switch and a stock one, set up alike.
type twins struct {
	t           *testing.T
	ours, stock *harness.Switch
}

func startTwins(t *testing.T, ports int) twins {
	tw := twins{t, harness.Start(t), harness.StartOVS(t)}
	for _, s := range tw.both() {
		s.AddBridge("br0", "datapath_type=dummy", "other_config:hwaddr=02:00:00:00:00:ff")
		for n := 1; n <= ports; n++ {
			s.AddPort("br0", fmt.Sprint("p", n), n, "type=dummy")
		}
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
		s.Ofctl("-O", "OpenFlow"+version, "--no-names", command, "br0", s.Path("input"))
	}
}

var ofctlNoise = regexp.MustCompile(`duration[=:] ?[0-9.]+s|(idle|hard)_age=\d+, |\(xid=0x\w+\)|\d{4}-\S+Z\|\d+|/tmp\S+/|/0x1fff\b`)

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
		slices.Sort(outputs[i])
	}
	for i, who := range []string{"ours", "stock"} {
		for _, line := range outputs[i] {
			if !slices.Contains(outputs[1-i], line) {
				tw.t.Errorf("1.%s %s: only %s: %s", version[1:], strings.Join(args, " "), who, line)
			}
		}
	}
	if !tw.t.Failed() && !cmp.Equal(outputs[0], outputs[1]) {
		tw.t.Errorf("1.%s %s:\n%s", version[1:], args, cmp.Diff(outputs[1], outputs[0]))
	}
}

func TestFlowsDumpAsOnOVS(t *testing.T) {
	t.Parallel()
	tw := startTwins(t, 0)
	tw.load("13", "add-groups", []string{"group_id=1,type=all", "group_id=2,type=all"})
	tw.same("13", "add-meter", "br0", "meter=1,kbps,band=type=drop,rate=100")
	tw.same("13", "add-tlv-map", "br0", "{class=1,type=2,len=4}->tun_metadata0,{class=3,type=4,len=12}->tun_metadata1")
	for _, added := range corpus.Versions {
		t.Log("added in", added)
		tw.load(added, "add-flows", corpus.Flows(added))
		for _, dumped := range corpus.Versions {
			tw.same(dumped, "dump-flows", "br0")
		}
		tw.same("10", "-F", "OpenFlow10", "dump-flows", "br0", "arp")
		tw.same("10", "-F", "OpenFlow10", "dump-flows", "br0", "dl_vlan=5")
		tw.same(added, "diff-flows", "br0", "input")
		tw.same(added, "dump-aggregate", "br0", "out_port=1")
		tw.same(added, "del-flows", "br0")
	}
}

func TestGroupsAndMetersDumpAsOnOVS(t *testing.T) {
	t.Parallel()
	tw := startTwins(t, 0)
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

func TestExplore(t *testing.T) {
	tw := startTwins(t, 1)
	for _, v := range corpus.Versions {
		for _, c := range []string{"show br0", "dump-ports br0 1", "dump-ports-desc br0 1", "dump-desc br0", "dump-tables br0", "dump-table-desc br0", "dump-group-features br0", "meter-features br0", "queue-stats br0", "queue-get-config br0 1", "get-frags br0", "dump-tlv-map br0", "mod-port br0 1 no-packet-in", "ct-flush br0 zone=3 ct_nw_src=1.1.1.1,ct_nw_proto=6,ct_tp_src=4", "ct-flush-zone br0 3", "probe br0", "dump-ipfix-bridge br0", "mod-table br0 1 drop", "mod-table br0 1 evict", "mod-table br0 1 vacancy:10,20", "packet-out br0 in_port=controller,packet=ffffffffffff0000000000010800,actions=1", "dump-table-features br0"} {
			var o [2]string
			for i, s := range tw.both() {
				out, err := s.TryOfctl(append([]string{"-O", "OpenFlow" + v}, strings.Fields(c)...)...)
				o[i] = fmt.Sprintf("== %s %s\n%.1500s\n%v\n", v, c, ofctlNoise.ReplaceAllString(out, ""), err)
				f, _ := os.OpenFile(fmt.Sprint("/tmp/codec-out", i), os.O_APPEND|os.O_CREATE|os.O_WRONLY, 0o600)
				f.WriteString(o[i])
				f.Close()
			}
		}
	}
}
