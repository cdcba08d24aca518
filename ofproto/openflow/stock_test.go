package openflow

import (
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/corpus"
)

var testSyntax = func() Syntax {
	mod := TLVTableMod{TLVs: []flow.TLV{{Class: 1, Type: 2, Len: 4}, {Class: 3, Type: 4, Len: 12, Index: 1}}}
	tlv, err := mod.Apply(nil)
	if err != nil {
		panic(err)
	}
	return Syntax{TLV: tlv}
}()

func newCodec(v Version) *Codec {
	return &Codec{Version: v, TLV: testSyntax.TLV, NXM: true, FlowModTableID: true}
}

func eachVersion(t *testing.T, test func(t *testing.T, c *Codec, name string)) {
	for i, name := range corpus.Versions {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, newCodec(V10+Version(i)), name)
		})
	}
}

// ofctl runs the stock ovs-ofctl with a file as its last argument.
func ofctl(t *testing.T, input []byte, args ...string) string {
	t.Helper()
	if _, err := exec.LookPath("ovs-ofctl"); err != nil {
		t.Skip("this test needs ovs-ofctl")
	}
	if input != nil {
		args = append(args, filepath.Join(t.TempDir(), "input"))
		if err := os.WriteFile(args[len(args)-1], input, 0o600); err != nil {
			t.Fatal(err)
		}
	}
	out, err := exec.Command("ovs-ofctl", args...).CombinedOutput()
	if err != nil {
		t.Fatalf("ovs-ofctl %v: %v\n%s", args, err, out)
	}
	return string(out)
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// printedFlow picks the match and the actions from a flow mod as ovs-ofctl prints it.
var printedFlow = regexp.MustCompile(`priority=\d+,?(\S*) .*actions=(.*)`)

func TestFlowTextAgreesWithOfctl(t *testing.T) {
	eachVersion(t, func(t *testing.T, c *Codec, name string) {
		lines := corpus.Flows(name)
		var wire []byte
		var read []*FlowMod
		for _, line := range lines {
			fm, err := testSyntax.ParseFlow(line)
			if err != nil {
				t.Fatalf("%s: %v", line, err)
			}
			message := c.Append(nil, 1, fm)
			m, err := c.Decode(message)
			if err != nil {
				t.Fatalf("%s: %v", line, err)
			}
			decoded := *m.(*FlowMod)
			wire, read = append(wire, message...), append(read, &decoded)
		}
		ours := printedFlow.FindAllStringSubmatch(ofctl(t, wire, "ofp-parse"), -1)
		stock := printedFlow.FindAllStringSubmatch(ofctl(t, []byte(strings.Join(lines, "\n")), "-O", "OpenFlow"+name, "parse-flows"), -1)
		if len(ours) != len(lines) || len(stock) != len(lines) {
			t.Fatalf("ovs-ofctl printed %d of our flows and %d of its own, of %d", len(ours), len(stock), len(lines))
		}
		for i, fm := range read {
			if ours[i][1] != stock[i][1] || ours[i][2] != stock[i][2] {
				t.Errorf("%s\nwe send     %s\nofctl sends %s", lines[i], ours[i][0], stock[i][0])
			}
			match, actions := testSyntax.FormatMatch(&fm.Match), testSyntax.FormatActions(fm.Actions)
			if match != ours[i][1] || actions != ours[i][2] {
				t.Errorf("we print     %s %s\nofctl prints %s %s", match, actions, ours[i][1], ours[i][2])
			}
			text := testSyntax.FormatFlow(&FlowStats{Table: fm.Table, Priority: fm.Priority, Match: &fm.Match, Flags: fm.Flags, Actions: fm.Actions})
			again, err := testSyntax.ParseFlow(text)
			if err != nil || again.Match != fm.Match || testSyntax.FormatActions(again.Actions) != actions {
				t.Errorf("%s does not read back: %v", text, err)
			}
		}
	})
}

func TestGroupAndMeterTextAgreesWithOfctl(t *testing.T) {
	c := newCodec(V15)
	for _, line := range corpus.Groups("15") {
		wire := c.Append(nil, 1, must(testSyntax.ParseGroup(line)))
		text := testSyntax.FormatGroup(&must(c.Decode(wire)).(*GroupMod).GroupDesc)
		for _, printed := range []string{ofctl(t, wire, "ofp-parse"), ofctl(t, nil, "-O", "OpenFlow15", "parse-group", line)} {
			if !strings.Contains(printed, " ADD "+text+"\n") {
				t.Errorf("we print %s\nofctl prints %s", text, printed)
			}
		}
		must(testSyntax.ParseGroup(text))
	}
	for _, line := range append(corpus.Meters, "meter=controller kbps bands=type=dscp_remark rate=5 prec_level=1") {
		wire := c.Append(nil, 1, must(testSyntax.ParseMeter(line)))
		text := testSyntax.FormatMeter(&must(c.Decode(wire)).(*MeterMod).MeterConfig)
		if printed := strings.Join(strings.Fields(ofctl(t, wire, "ofp-parse")), " "); !strings.HasSuffix(printed, " ADD "+text) {
			t.Errorf("we print %s\nofctl prints %s", text, printed)
		}
		must(testSyntax.ParseMeter(text))
	}
}

func TestOfctlReadsOurMessages(t *testing.T) {
	match := must(testSyntax.ParseMatch("tcp,in_port=3,tp_dst=80"))
	stats := FlowStats{Priority: 7, Match: match, Cookie: 0x42, Duration: 1500 * time.Millisecond, Packets: 8, Bytes: 9, Actions: []Action{&Output{Port: 1}}}
	in := &PacketIn{Packet: make([]byte, 14), Reason: ReasonInvalidTTL, Userdata: []byte{1, 2}, Continuation: []byte{3}}
	in.Metadata = *must(testSyntax.ParseMatch("reg1=5,in_port=3"))
	port := PortDesc{Port: 3, Name: "a-name-that-is-too-long", Config: PortDown, Current: Feature10GFull | FeatureCopper}
	counters := &PortStatsReply{[]PortStats{{Port: 3, RxPackets: 4, Collisions: 5, Custom: []NamedCounter{{"rx_q0", 6}}}}}
	eachVersion(t, func(t *testing.T, c *Codec, _ string) {
		format := func(f PacketInFormat) *Codec { return &Codec{Version: c.Version, PacketInFormat: f} }
		updates := c.FlowUpdates(nil, 0)
		updates.AddUpdate(&FlowUpdate{FlowStats: stats, Event: FlowEventRemoved, Reason: RemovedHardTimeout})
		updates.AddUpdate(&FlowUpdate{Event: FlowEventAbbreviated, XID: 0x77})
		var wire []byte
		var want []string
		for _, test := range []struct {
			since   Version
			message []byte
			want    string
		}{
			{V10, c.Append(nil, 0, &Hello{1<<V10 | 1<<V13}), "version bitmap: 0x01, 0x04"},
			{V10, c.Append(nil, 0, in), `PACKET_IN.*total_len=14 .*in_port=3 \(via invalid_ttl\) data_len=14`},
			{V10, format(PacketInNXT).Append(nil, 0, in), `NXT_PACKET_IN .*total_len=14 reg1=0x5,in_port=3 \(via invalid_ttl\)`},
			{V10, format(PacketInNXT2).Append(nil, 0, in), `NXT_PACKET_IN2.*total_len=14 reg1=0x5,in_port=3 .*\n userdata=01.02`},
			{V10, c.Append(nil, 0, &FlowRemoved{stats, RemovedHardTimeout}), `priority=7,tcp,in_port=3,tp_dst=80 reason=hard .*cookie:0x42 duration1.500s idle0 pkts8 bytes9`},
			{V10, c.Append(nil, 0, &PortStatus{PortModified, port}), `(?s)MOD: 3\(a-name-that-is-\).*PORT_DOWN.*10GB-FD COPPER`},
			{V10, updates.Finish(), `event=DELETED reason=hard table=0 cookie=0x42 tcp,in_port=3,tp_dst=80 actions=output:1\n event=ABBREV xid=0x77`},
			{V10, c.Append(nil, 0, &FlowMonitorPaused{}), "PAUSED"},
			{V10, c.Append(nil, 0, &FlowMonitorResumed{}), "RESUMED"},
			{V10, c.Append(nil, 0, &RequestForward{1, &GroupMod{GroupDesc: GroupDesc{ID: 5}, CommandBucket: BucketAll}}), `reason=group_mod\n ADD group_id=5`},
			{V10, c.AppendReply(nil, header(c, multipart(4)), counters), `(?s)port  3: rx pkts=4.*coll=5`},
			{V14, c.AppendReply(nil, header(c, multipart(4)), counters), `rx_q0=6`},
			{V13, c.Append(nil, 0, &RoleStatus{RoleSecondary, RolePrimaryRequest, 9}), "role=secondary generation_id=9 reason=primary_request"},
			{V13, c.AppendReply(nil, header(c, standard(26)), &GetAsyncReply{DefaultAsync(c.Version)}), `primary:\n +PACKET_IN: no_match action`},
			{V14, c.Append(nil, 0, &TableStatus{TableVacancyUp, TableDesc{Table: 2, VacancyEvents: true, VacancyUp: 80}}), `(?s)VACANCY_UP.*table 2:.*vacancy_up=80%`},
		} {
			if c.Version >= test.since {
				wire, want = append(wire, test.message...), append(want, test.want)
			}
		}
		printed := ofctl(t, wire, "ofp-parse")
		for _, pattern := range want {
			if !regexp.MustCompile(pattern).MatchString(printed) || strings.Contains(printed, "***") {
				t.Fatalf("want %s and no error in:\n%s", pattern, printed)
			}
		}
	})
}

func TestOfctlNamesOurErrors(t *testing.T) {
	eachVersion(t, func(t *testing.T, c *Codec, _ string) {
		var wire []byte
		for i := range errorRows {
			wire = c.AppendError(wire, c.Append(nil, uint32(i), &BarrierRequest{}), Error(i))
		}
		printed := regexp.MustCompile(`OFPT_ERROR.*: (\w+)`).FindAllStringSubmatch(ofctl(t, wire, "ofp-parse"), -1)
		if len(printed) != len(errorRows) {
			t.Fatalf("ovs-ofctl names %d errors of %d", len(printed), len(errorRows))
		}
		for i, row := range errorRows {
			// An old version may lack an error, or give two errors one code.
			same := func(other Error) bool {
				return other.Error() == printed[i][1] && other.code(c.Version) == Error(i).code(c.Version)
			}
			found := false
			for j := range errorRows {
				found = found || same(Error(j))
			}
			if !found {
				t.Errorf("%s reads as %s", row.name, printed[i][1])
			}
		}
	})
}
