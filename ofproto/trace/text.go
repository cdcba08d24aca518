package trace

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/probe"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

func (t *tracer) verdict() string {
	text := "Verdict: " + strings.Join(t.ends, "\n         ") + "\n"
	for _, note := range t.remarks {
		text += "Note: " + note + "\n"
	}
	return text
}

// remark begins each line of prose in a trace. go-openvswitch takes any other line for an action.
const remark = " -> "

func asRemarks(text string) string {
	return remark + strings.ReplaceAll(strings.TrimSuffix(text, "\n"), "\n", "\n"+remark) + "\n"
}

var trapEnds = map[xlate.Trap]string{
	xlate.TrapSnoop:    "read by multicast snooping",
	xlate.TrapNeighbor: "read by the tunnels' neighbour cache", xlate.TrapHold: "held until the tunnel's next hop answers",
}

// describeEnd takes the frame as the last lookup saw it.
func (t *tracer) describeEnd(fate *datapath.Fate, trace *xlate.Trace) string {
	switch fate.Outcome {
	case datapath.Sent:
		return t.describeOutput(fate)
	case datapath.SentUp:
		if _, taken := datapath.LinkOf(fate.Cookie); taken {
			return "taken by a protocol of the port's link"
		}
		if trap, _, _ := xlate.SplitCookie(fate.Cookie); trap != xlate.NoTrap {
			return trapEnds[trap]
		}
		return "sent to the controller" + t.changes(fate.Frame)
	}
	text := fmt.Sprintf("dropped (%v): %s", fate.Reason, fate.Reason.Meaning())
	// The last lookup, and what was said after it, tell where and why.
	var where string
	var notes []string
	for _, step := range trace.Steps {
		if step.Visit.Table != nil {
			where, notes = DescribeLookup(step), nil
		} else if step.Note != "" && !strings.HasPrefix(step.Note, "dropped") {
			notes = append(notes, logging.Printable(step.Note))
		}
	}
	for _, line := range slices.Insert(notes, 0, where) {
		if line != "" {
			text += "\n           " + line
		}
	}
	return text
}

func (t *tracer) describeOutput(fate *datapath.Fate) string {
	if endpoint, ok := t.s.Pipeline.Sockets.At(fate.Port); ok {
		return fmt.Sprintf("given to the kernel by the socket %v%s", endpoint, t.changes(fate.Frame))
	}
	device := t.s.Pipeline.Device(fate.Port)
	p := t.s.BySerial[device.Serial]
	place := fmt.Sprintf("%s (port %s of %s)", logging.Printable(device.Name), bridge.NumberLabel(p.Config.Number), logging.Printable(p.Bridge.Name))
	buffer := packet.NewBuffer(fate.Frame)
	switch mtu := p.Config.Status.MTU; {
	case !p.HasCarrier():
		return fmt.Sprintf("dropped (%v) at %s, which is down", datapath.DropNoPort, place)
	case mtu > 0 && buffer.Len() > mtu+buffer.LinkHeaderLen():
		return fmt.Sprintf("dropped (%v) at %s, whose MTU is %d", datapath.DropOverMTU, place, mtu)
	}
	return "sent to " + place + t.changes(fate.Frame)
}

// changes names the header fields in which a frame differs from the one that arrived.
func (t *tracer) changes(frame []byte) string {
	before := strings.Split(DescribeFrame(t.frame), ",")
	changed := slices.DeleteFunc(strings.Split(DescribeFrame(frame), ","), func(term string) bool { return slices.Contains(before, term) })
	if len(changed) == 0 {
		return ""
	}
	return " with " + strings.Join(changed, ",")
}

// DescribeFrame writes a frame's headers in the syntax of a match.
func DescribeFrame(frame []byte) string {
	var key flow.Key
	key.Extract(frame, flow.MaxVLANs)
	return describeFields(openflow.Syntax{}, &key, new(flow.Match))
}

// describeKey writes a packet's headers, and the pipeline fields that are not zero.
func (t *tracer) describeKey(syntax openflow.Syntax, key flow.Key) string {
	if t.flagless { // a note names the flags that were assumed; go-openvswitch cannot read their names here
		key.TCPFlags.Set(0)
	}
	var m flow.Match
	m.SetMetadata(&key, syntax.TLV)
	return describeFields(syntax, &key, &m)
}

// describeFields adds a packet's headers to a match, and writes it.
func describeFields(syntax openflow.Syntax, key *flow.Key, m *flow.Match) string {
	var buffer [flow.MaxFieldBytes]byte
	for id := flow.NoField + 1; id < flow.NumFields; id++ {
		if f := id.Field(); f.Traits&(flow.Pipeline|flow.View) == 0 && f.Needs.Holds(key, nil) {
			id.Read(key, nil, buffer[:f.Bytes])
			m.Set(id, nil, buffer[:f.Bytes], nil)
		}
	}
	return syntax.FormatMatch(m)
}

// tellResumption heads a later lookup of the forwarder's key.
func (t *tracer) tellResumption(key *flow.Key) {
	title := remark + "taken out of a tunnel"
	if id := key.RecircID.Get(); id != 0 {
		title = fmt.Sprintf("recirc(%#x)\n%slooked up again", id, remark)
	}
	if key.CTState != (flow.U16{}) {
		var state flow.Match
		state.Set(flow.FieldCTState, nil, append([]byte{0, 0}, key.CTState[:]...), nil)
		title += " with " + openflow.Syntax{}.FormatMatch(&state)
	}
	fmt.Fprintf(&t.story, "\n%s\n%s\n%[1]s\n", strings.Repeat("=", 79), title)
}

func (t *tracer) tell(key *flow.Key, result *xlate.Result, trace *xlate.Trace) {
	var syntax openflow.Syntax
	if len(trace.Steps) > 0 && trace.Steps[0].Bridge != nil {
		syntax.TLV = trace.Steps[0].Bridge.TLV
	}
	first := key
	if t.passes > 1 && trace.First != nil {
		first = trace.First
		fmt.Fprintf(&t.story, "\nFlow: %s\n", t.describeKey(syntax, *first))
	}
	for _, step := range trace.Steps {
		writeTraceStep(&t.story, step)
	}
	if result.Withheld {
		t.story.WriteString(remark + "no megaflow is made, as dpif/set-dp-features has turned off an action that it needs\n")
	}
	final := t.describeKey(syntax, trace.Final)
	if final == t.describeKey(syntax, *first) {
		final = "unchanged"
	}
	megaflow := flow.Match{Key: *key, Mask: result.Mask}
	clear(megaflow.Mask.Words()[flow.WordTunOpts:flow.WordMetadata]) // raw options have no names
	megaflow.Key.InPort, megaflow.Mask.TunOptsLen = first.InPort, 0
	megaflow.Mask.EthType.Set(0xffff)
	megaflow.Mask.InPort.Set(0xffffffff)
	for w, bits := range megaflow.Mask.Words() {
		megaflow.Key.Words()[w] &= bits
	}
	id := "0"
	if n := result.Key.RecircID.Get(); n != 0 {
		id = fmt.Sprintf("%#x", n)
	}
	fmt.Fprintf(&t.story, "\nFinal flow: %s\nMegaflow: recirc_id=%s,%s\nDatapath actions: %s\n",
		final, id, syntax.FormatMatch(&megaflow), probe.Formatter{}.Actions(key, result.Actions))
}

// DescribeLookup names a step's bridge, table and rule.
func DescribeLookup(step xlate.TraceStep) string {
	return fmt.Sprintf("bridge %s, table %d: %s", logging.Printable(step.Bridge.Name), step.Visit.Table.ID, describeVisit(step))
}

// describeVisit writes the rule that a lookup found, without its actions.
func describeVisit(step xlate.TraceStep) string {
	rule := step.Visit.Rule
	if rule == nil {
		return "No match."
	}
	var m flow.Match
	rule.Match(&m.Key, &m.Mask)
	text := strings.TrimPrefix(fmt.Sprintf("%s, priority %d", openflow.Syntax{TLV: step.Bridge.TLV}.FormatMatch(&m), rule.Priority()), ", ")
	if rule.Cookie != 0 {
		text += fmt.Sprintf(", cookie %#x", rule.Cookie)
	}
	return text
}

func writeTraceStep(text *strings.Builder, step xlate.TraceStep) {
	indent := strings.Repeat("    ", step.Nesting)
	switch {
	case step.Note != "":
		fmt.Fprintf(text, "%s%s%s\n", indent, remark, logging.Printable(step.Note))
	case step.Action != nil:
		fmt.Fprintf(text, "%s%s\n", cmp.Or(indent, "    "), openflow.Syntax{TLV: step.Bridge.TLV}.FormatActions([]openflow.Action{step.Action}))
	case step.Visit.Table == nil:
		title := fmt.Sprintf("bridge(%q)", step.Bridge.Name)
		fmt.Fprintf(text, "\n%s%s\n%[1]s%[3]s\n", indent, title, strings.Repeat("-", len(title)))
	default:
		fmt.Fprintf(text, "%s%2d. %s\n", indent, step.Visit.Table.ID, describeVisit(step))
		if rule := step.Visit.Rule; rule != nil && len(rule.Actions.List) == 0 {
			fmt.Fprintf(text, "%s    drop\n", indent)
		}
	}
}
