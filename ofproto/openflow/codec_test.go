package openflow

import (
	"bytes"
	"encoding/hex"
	"errors"
	"flag"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/corpus"
)

// message builds a message from its kind and the hexadecimal digits of its body.
func message(c *Codec, k kind, body string) []byte {
	e := c.encoder(nil, 1)
	e.start(k).bytes(must(hex.DecodeString(strings.ReplaceAll(body, " ", "")))).finish()
	return e.b
}

func header(c *Codec, k kind) []byte { return message(c, k, "") }

// flowMod13 is the fixed part of a flow mod that adds to table 1.
const flowMod13 = "0000000000000000 0000000000000000 01 00 0000 0000 8000 ffffffff ffffffff ffffffff 0000 0000"

func TestBadMessagesGetTheirErrors(t *testing.T) {
	const anything, ip = flowMod13 + "0001 0004 00000000", "80000a02 0800"
	for name, test := range map[string]struct {
		kind kind
		body string
		want Error
	}{
		"unknown type":           {standard(99), "", ErrBadType},
		"a reply":                {standard(21), "", ErrBadType},
		"of a later version":     {kindBundleControl, "00000001 0000 0000", ErrBadType},
		"unknown multipart":      {multipart(99), "", ErrBadMultipart},
		"unknown vendor":         {kind{typeVendor, 0, 7, 0}, "", ErrBadVendor},
		"unknown extension":      {nxt(999), "", ErrBadSubtype},
		"surplus body":           {kindBarrierRequest, "00", ErrBadLen},
		"short body":             {kindFlowMod, "0000", ErrBadLen},
		"match type":             {kindFlowMod, flowMod13 + "0007 0004 00000000", ErrBadMatchType},
		"match past the end":     {kindFlowMod, flowMod13 + "0001 0040 00000000", ErrBadMatchLen},
		"field length":           {kindFlowMod, flowMod13 + "0001 0009 80000a01 08 00000000000000", ErrBadMatchLen},
		"PBB":                    {kindFlowMod, flowMod13 + "0001 000b 80004a03 000001 0000000000", ErrBadField},
		"prerequisite":           {kindFlowMod, flowMod13 + "0001 000a 80001a02 0050 000000000000", ErrBadPrereq},
		"duplicate field":        {kindFlowMod, flowMod13 + "0001 0010" + ip + ip, ErrDuplicateField},
		"mask on eth_type":       {kindFlowMod, flowMod13 + "0001 000c 80000b04 0800 ff00 00000000", ErrBadMask},
		"value outside its mask": {kindFlowMod, flowMod13 + "0001 0010 00010108 00000003 00000001", ErrBadWildcards},
		"value too great":        {kindFlowMod, flowMod13 + "0001 000f" + ip + "80001001 40 00", ErrBadValue},
		"unmapped option":        {kindFlowMod, flowMod13 + "0001 000c 00015a04 00000001 00000000", ErrUnmappedTLVField},
		"unknown instruction":    {kindFlowMod, anything + "0009 0008 00000000", ErrUnknownInstruction},
		"instruction length":     {kindFlowMod, anything + "0001 0010 02000000 0000000000000000", ErrBadInstructionLen},
		"instruction twice":      {kindFlowMod, anything + "0005 0008 00000000 0005 0008 00000000", ErrDuplicateInstruction},
		"goto backwards":         {kindFlowMod, anything + "0001 0008 01000000", ErrBadGotoTable},
		"copy_ttl_in":            {kindFlowMod, anything + "0004 0010 00000000 000c 0008 00000000", ErrBadActionType},
		"unassigned":             {kindFlowMod, anything + "0004 0018 00000000 ffff 0010 00002320 00fe 000000000000", ErrBadActionVendorType},
		"action length":          {kindFlowMod, anything + "0004 0010 00000000 0000 0008 00000001", ErrBadActionLen},
		"output to any":          {kindFlowMod, anything + "0004 0018 00000000 0000 0010 ffffffff 0000000000000000", ErrBadOutPort},
		"dec_ttl without IP":     {kindFlowMod, anything + "0004 0010 00000000 0018 0008 00000000", ErrMatchInconsistent},
		"set eth_type":           {kindFlowMod, anything + "0004 0018 00000000 0019 0010" + ip + "000000000000", ErrBadSetArgument},
		"masked set_field":       {kindFlowMod, anything + "0004 0018 00000000 0019 0010 00010108 00000001 00000001", ErrBadSetMask},
		"group type":             {kindGroupMod, "0000 0900 00000001", ErrBadGroupType},
		"empty indirect group":   {kindGroupMod, "0000 0200 00000001", ErrInvalidGroup},
		"bucket length":          {kindGroupMod, "0000 0000 00000001 0004 0000", ErrBadBucket},
		"band type":              {kindMeterMod, "0000 0001 00000001 0009 0010 00000001 0000000000000000", ErrBadBand},
		"buffered packet":        {kindPacketOut, "00000005 00000001 0000 000000000000", ErrBufferUnknown},
		"packet from flood":      {kindPacketOut, "ffffffff fffffffb 0000 000000000000", ErrBadPort},
		"role":                   {standard(24), "00000009 00000000 0000000000000000", ErrBadRole},
		"bundled echo":           {kindBundleAddONF, "00000001 0000 0000 04020008 00000001", ErrBundleMessageUnsupported},
		"bundled xid":            {kindBundleAddONF, "00000001 0000 0000 040e0008 00000002", ErrBundleMessageBadXID},
	} {
		c := newCodec(V13)
		if _, err := c.Decode(message(c, test.kind, test.body)); !errors.Is(err, test.want) {
			t.Errorf("%s: got %v, want %v", name, err, test.want)
		}
	}
}

func TestBadTextNamesItsCause(t *testing.T) {
	for text, want := range map[string]string{
		"tp_dst=80,actions=drop":               "as in tcp",
		"ip,nw_dts=1.2.3.4,actions=drop":       `the nearest is "nw_dst"`,
		"actions=outptu:1":                     `the nearest is "output"`,
		"ip":                                   "actions=",
		"ip,nw_dst=1.2.3.4/33,actions=drop":    "0 to 32 bits",
		"actions=drop,output:1":                "beside other actions",
		"actions=clone(output:1":               "do not pair up",
		"actions=load:16->reg0[0..3]":          "at most 4 bits",
		"actions=move:reg0->eth_src":           "32 bits but the destination 48",
		"actions=set_field:1.1.1.1->ip_src":    "OFPBAC_MATCH_INCONSISTENT: set_field",
		"ip,actions=set_field:1->ct_mark":      "OFPBAC_BAD_SET_ARGUMENT",
		"ip,actions=ct(nat(src=1.1.1.1))":      "OFPBAC_BAD_ARGUMENT",
		"ip,actions=ct(commit,exec(output:1))": "OFPBAC_BAD_ARGUMENT",
		"actions=conjunction(1,1/2),output:1":  "NXBAC_BAD_CONJUNCTION",
		"actions=goto_table:2,output:1":        "OFPBAC_UNSUPPORTED_ORDER",
		"actions=write_actions(exit)":          "OFPBAC_BAD_TYPE",
		"actions=learn(ip_src=1.1.1.1)":        "OFPBAC_MATCH_INCONSISTENT",
		"tun_metadata7=1,actions=drop":         "add-tlv-map",
		"actions=" + nested(MaxNesting+1):      "nest more than",
	} {
		if _, err := testSyntax.ParseFlow(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.50s: got %v, want %q", text, err, want)
		}
	}
}

func nested(depth int) string { return strings.Repeat("clone(", depth) + strings.Repeat(")", depth) }

func TestNestingIsLimitedOnTheWire(t *testing.T) {
	c, fm := newCodec(V13), must(testSyntax.ParseFlow("actions="+nested(MaxNesting-1)))
	must(c.Decode(c.Append(nil, 1, fm)))
	fm.Actions = []Action{&Clone{fm.Actions}}
	if _, err := c.Decode(c.Append(nil, 1, fm)); !errors.Is(err, ErrTooManyActions) {
		t.Errorf("got %v, want %v", err, ErrTooManyActions)
	}
}

func TestNegotiate(t *testing.T) {
	for _, test := range []struct {
		ours  Versions
		hello string
		want  Version
		fails bool
	}{
		{AllVersions, "0400000800000001", V13, false},
		{AllVersions, "ff00000800000001", V15, false},
		{1<<V10 | 1<<V14, "0400000800000001", V10, false},
		{AllVersions &^ (1 << V15), "06000010000000010001000800000044", V11, false},
		{1 << V13, "0100000800000001", V10, true},
		{AllVersions, "0402000800000001", V13, true},
	} {
		if got, err := Negotiate(test.ours, must(hex.DecodeString(test.hello))); got != test.want || (err != nil) != test.fails {
			t.Errorf("%v with %s: got %v, %v", test.ours, test.hello, got, err)
		}
	}
}

// Flows that share their bytes of actions must not share what those record of the match.
func TestSharedActionsKeepTheirOwnContext(t *testing.T) {
	c := newCodec(V10)
	var lists [][]Action
	for _, match := range []string{"tcp", "udp"} {
		lists = append(lists, must(c.Decode(c.Append(nil, 1, must(testSyntax.ParseFlow(match+",actions=mod_tp_dst:1"))))).(*FlowMod).Actions)
	}
	if bytes.Equal(AppendActionsKey(nil, lists[0]), AppendActionsKey(nil, lists[1])) {
		t.Error("mod_tp_dst has one key for TCP and UDP, though 1.3 reports them differently")
	}
}

func TestActionsKeyTellsFormsApart(t *testing.T) {
	seen := map[string]string{}
	for _, text := range []string{
		"set_field:1->reg0", "load:1->reg0[]", "set_tunnel:1", "set_tunnel64:1", "set_field:1->tun_id", "mod_vlan_vid:1",
		"push_vlan:0x8100,set_vlan_vid:1", "enqueue:1:2", "set_queue:2,output:1,pop_queue", "dec_ttl", "dec_ttl(0)", "drop",
	} {
		key := string(AppendActionsKey(nil, must(testSyntax.ParseActions(text))))
		if other, ok := seen[key]; ok {
			t.Errorf("%s has the key of %s", text, other)
		}
		seen[key] = text
	}
}

func TestActionSetOrder(t *testing.T) {
	for written, want := range map[string]string{
		"output:1,load:0x1->reg0[],dec_ttl,output:2,load:0x2->reg0[],pop_vlan": "pop_vlan,dec_ttl,load:0x1->NXM_NX_REG0[],load:0x2->NXM_NX_REG0[],output:2",
		"resubmit(,1),output:1,group:1":                                        "group:1",
		"dec_ttl":                                                              "drop",
	} {
		if got := testSyntax.FormatActions(ActionSet(must(testSyntax.ParseActions(written)))); got != want {
			t.Errorf("%s runs as %s, want %s", written, got, want)
		}
	}
}

func TestLongRepliesAreSplit(t *testing.T) {
	const flows, buckets = 3000, 5000
	eachVersion(t, func(t *testing.T, c *Codec, _ string) {
		fm := must(testSyntax.ParseFlow("ip,nw_dst=10.0.0.0/8,actions=output:1"))
		w := c.FlowStatsReply(nil, header(c, multipart(1)))
		var wire []byte
		for range flows {
			w.AddFlow(&FlowStats{Match: &fm.Match, Actions: fm.Actions})
			w.Flush(func(parts []byte) { wire = append(wire, parts...) })
		}
		w.AddFlow(&FlowStats{Match: &fm.Match, Actions: slices.Repeat(fm.Actions, 9000)})
		wire = append(wire, w.Finish()...)
		request := multipart(7)
		if c.Version == V10 {
			request = nxst(8)
		}
		group := GroupDesc{Buckets: make([]Bucket, buckets)}
		for i := range group.Buckets {
			group.Buckets[i] = Bucket{ID: uint32(i), WatchPort: PortAny, WatchGroup: GroupAny, Actions: []Action{&Output{Port: 2}}}
		}
		printed := ofctl(t, c.AppendReply(wire, header(c, request), &GroupDescReply{[]GroupDesc{group}}), "ofp-parse")
		for text, want := range map[string]int{"output:1": flows, "note:": 1, "output:2": buckets, "reply": strings.Count(printed, "flags=[more]") + 2} {
			if got := strings.Count(printed, text); got != want {
				t.Errorf("%q appears %d times, want %d", text, got, want)
			}
		}
	})
}

func TestWriteMetadataBeforeGotoIsReadableIn10(t *testing.T) {
	c := newCodec(V10)
	fm := must(c.Decode(c.Append(nil, 1, must(testSyntax.ParseFlow("actions=write_metadata:0x5/0xf,goto_table:1"))))).(*FlowMod)
	if got, want := testSyntax.FormatActions(fm.Actions), "load:0x5->OXM_OF_METADATA[0..3],resubmit(,1)"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestResumeReturnsThePacketIn(t *testing.T) {
	c := newCodec(V15)
	c.PacketInFormat = PacketInNXT2
	in := &PacketIn{Packet: []byte("packet"), Table: 3, Cookie: 4, Reason: ReasonAction, Userdata: []byte{5}, Continuation: []byte("state")}
	in.Metadata = *must(testSyntax.ParseMatch("in_port=1,reg3=2,tun_metadata1=7,ip,ct_state=est|trk,ct_nw_src=1.2.3.4"))
	wire := c.Append(nil, 1, in)
	copy(wire[4:], header(c, nxt(28))[4:])
	got := must(c.Decode(wire)).(*Resume)
	if got.Metadata != in.Metadata || string(got.Packet) != "packet" || string(got.Continuation) != "state" || got.Cookie != 4 {
		t.Errorf("got %s, %q, %q", testSyntax.FormatMatch(&got.Metadata), got.Packet, got.Continuation)
	}
}

// survives checks that what was accepted can be sent in every version, and in its own comes back the same.
func survives(t *testing.T, m Message, own Version) {
	for v := V10; v <= V15; v++ {
		newCodec(v).Append(nil, 1, m)
	}
	c := newCodec(own)
	wire := c.Append(nil, 1, m)
	if wire == nil {
		return
	}
	again, err := c.Decode(wire)
	if err != nil {
		t.Fatalf("%x does not decode: %v", wire, err)
	}
	if fm, ok := again.(*FlowMod); ok {
		AppendActionsKey(nil, fm.Actions)
		testSyntax.FormatFlow(&FlowStats{Match: &fm.Match, Actions: fm.Actions})
	}
	if second := c.Append(nil, 1, again); !bytes.Equal(second, wire) {
		t.Fatalf("%x comes back as\n%x", wire, second)
	}
}

func seedMessages() (seeds [][]byte) {
	for _, v := range []Version{V10, V11, V13, V15} {
		c, name := newCodec(v), corpus.Versions[v-V10]
		for _, line := range corpus.Flows(name) {
			seeds = append(seeds, c.Append(nil, 1, must(testSyntax.ParseFlow(line))))
		}
		for _, line := range corpus.Groups(name) {
			seeds = append(seeds, c.Append(nil, 1, must(testSyntax.ParseGroup(line))))
		}
	}
	for k, form := range messageForms {
		seeds = append(seeds, message(newCodec(form.versions.Highest()), k, strings.Repeat("00", 24)))
	}
	return seeds
}

func checkDecode(t *testing.T, wire []byte) {
	if len(wire) < HeaderLen || len(wire) > MaxMessageLen || !AllVersions.Has(Version(wire[0])) {
		return
	}
	wire = slices.Clone(wire)
	wire[2], wire[3] = byte(len(wire)>>8), byte(len(wire))
	c := newCodec(Version(wire[0]))
	_, _, _ = c.DecodeReply(wire) // which must only not panic
	m, err := c.Decode(wire)
	if _, ok := errors.AsType[Error](err); err != nil && !ok {
		t.Fatalf("%v is no OpenFlow error", err)
	}
	switch m.(type) {
	case *FlowMod, *GroupMod, *MeterMod:
		if wire[1] != typeVendor || c.Version == V10 { // later versions cannot say all that NXT_FLOW_MOD can
			survives(t, m, c.Version)
		}
	}
}

func checkParse(t *testing.T, text string) {
	if fm, err := testSyntax.ParseFlow(text); err == nil {
		for v := V10; v <= V15; v++ {
			newCodec(v).Append(nil, 1, fm)
		}
		printed := testSyntax.FormatFlow(&FlowStats{Table: fm.Table, Match: &fm.Match, Actions: fm.Actions})
		if again, err := testSyntax.ParseFlow(printed); err != nil || again.Match != fm.Match {
			t.Fatalf("%q prints as %q, which does not read back: %v", text, printed, err)
		}
	}
	if m, err := testSyntax.ParseGroup(text); err == nil {
		newCodec(V15).Append(nil, 1, m)
		must(testSyntax.ParseGroup(testSyntax.FormatGroup(&m.GroupDesc)))
	}
	if m, err := testSyntax.ParseMeter(text); err == nil {
		survives(t, m, V13)
	}
}

var seedTexts = slices.Concat(corpus.Flows("15"), corpus.Groups("15"), corpus.Meters)

func FuzzDecode(f *testing.F) {
	for _, seed := range seedMessages() {
		f.Add(seed)
	}
	f.Fuzz(checkDecode)
}

func FuzzParse(f *testing.F) {
	for _, seed := range seedTexts {
		f.Add(seed)
	}
	f.Fuzz(checkParse)
}

var mutations = flag.Int("mutations", 20_000, "how many damaged messages TestDamagedInput tries")

func TestDamagedInput(t *testing.T) {
	rng, messages := rand.New(rand.NewPCG(1, 0)), seedMessages()
	slices.SortFunc(messages, bytes.Compare)
	for i := range *mutations {
		wire := slices.Clone(messages[rng.IntN(len(messages))])
		for range 1 + rng.IntN(3) {
			wire[rng.IntN(len(wire))] = []byte{0, 1, 0xff, byte(rng.IntN(64)), byte(rng.Uint32())}[rng.IntN(5)]
		}
		checkDecode(t, wire[:len(wire)-8*rng.IntN(2)*rng.IntN(len(wire)/8)])
		if a, b := seedTexts[rng.IntN(len(seedTexts))], seedTexts[rng.IntN(len(seedTexts))]; i%20 == 0 {
			at, from := rng.IntN(len(a)), rng.IntN(len(b))
			checkParse(t, a[:at]+b[from:min(from+rng.IntN(12), len(b))]+a[min(at+rng.IntN(6), len(a)):])
		}
	}
}

const (
	route   = "priority=1,ip,nw_dst=10.1.2.0/24,actions=output:11"
	logical = "table=40,priority=2002,ct_state=+new-est+trk,tcp,reg0=0x80/0x80,reg15=3,metadata=7,nw_src=10.0.0.0/24,tp_dst=80," +
		"actions=set_field:0x2/0x2->reg8,move:reg15->reg1,ct(commit,zone=reg13[0..15],nat(src),exec(set_field:0/1->ct_mark)),resubmit(,41)"
)

func decodeLoop(text string, v Version) func() {
	c := newCodec(v)
	wire := c.Append(nil, 1, must(testSyntax.ParseFlow(text)))
	return func() { must(c.Decode(wire)) }
}

func dumpLoop(text string, v Version) func() {
	c, fm := newCodec(v), must(testSyntax.ParseFlow(text))
	w, stats := c.FlowStatsReply(make([]byte, 0, 1024), header(c, multipart(1))), &FlowStats{Match: &fm.Match, Actions: fm.Actions}
	start := len(w.e.b)
	return func() {
		w.AddFlow(stats)
		w.e.b = w.e.b[:start]
	}
}

func TestFlowModsAndDumpsAllocateNothing(t *testing.T) {
	for _, text := range []string{route, logical} {
		if n := testing.AllocsPerRun(100, decodeLoop(text, V13)) + testing.AllocsPerRun(100, dumpLoop(text, V15)); n != 0 {
			t.Errorf("%s: %v allocations", text, n)
		}
	}
}

func BenchmarkFlow(b *testing.B) {
	for name, step := range map[string]func(){
		"decode/route": decodeLoop(route, V13), "decode/logical": decodeLoop(logical, V15),
		"dump/route": dumpLoop(route, V13), "dump/logical": dumpLoop(logical, V15),
		"parse/route": func() { must(testSyntax.ParseFlow(route)) }, "parse/logical": func() { must(testSyntax.ParseFlow(logical)) },
	} {
		b.Run(name, func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				step()
			}
		})
	}
}
