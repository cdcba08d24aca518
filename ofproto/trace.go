package ofproto

import (
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/probe"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// trace serves ofproto/trace. Given a frame, or told to make one, it also lets
// the pipeline count it and learn from it. It never sends the frame.
func (s *Switch) trace(args []string) (string, error) {
	b, err := s.bridgeNamed(args[0])
	if err != nil {
		return "", err
	}
	syntax := openflow.Syntax{TLV: b.tlv, PortByName: b.portByName}
	match, err := syntax.ParseMatch(args[1])
	if err != nil {
		return "", fmt.Errorf("the flow to trace: %w", err)
	}
	key := &match.Key
	if !match.Has(flow.FieldInPort) {
		key.InPort.Set(uint32(openflow.PortAny))
	}
	var frame []byte
	if len(args) == 3 {
		if frame, err = traceFrame(key, args[2]); err != nil {
			return "", err
		}
		key.Extract(frame, s.vlans)
	}
	result, trace := b.pipeline.Trace(key, s.now())

	var text strings.Builder
	fmt.Fprintf(&text, "Flow: %s\n", describeKey(syntax, key))
	for _, step := range trace.Steps {
		writeTraceStep(&text, step)
	}
	final := describeKey(syntax, &trace.Final)
	if final == describeKey(syntax, key) {
		final = "unchanged"
	}
	megaflow := flow.Match{Key: *key, Mask: result.Mask}
	megaflow.Mask.EthType.Set(0xffff)
	megaflow.Mask.InPort.Set(0xffffffff)
	for w, bits := range megaflow.Mask.Words() {
		megaflow.Key.Words()[w] &= bits
	}
	fmt.Fprintf(&text, "\nFinal flow: %s\nMegaflow: recirc_id=0,%s\nDatapath actions: %s\n",
		final, syntax.FormatMatch(&megaflow), probe.Formatter{}.Actions(key, result.Actions))
	if result.Withheld {
		text.WriteString("This flow is handled by the userspace slow path because it:\n  - Uses action(s) not supported by datapath.\n")
	}
	if frame != nil {
		s.cache.Account(result, len(frame), s.now())
	}
	return text.String(), nil
}

func traceFrame(key *flow.Key, arg string) ([]byte, error) {
	if arg == "--generate" || arg == "-generate" {
		return key.Frame(0), nil
	}
	frame, err := hex.DecodeString(arg)
	if err != nil {
		return nil, fmt.Errorf("%.40q is neither --generate nor a frame in hexadecimal", arg)
	}
	return frame, nil
}

func (b *Bridge) portByName(name string) (openflow.Port, bool) {
	for number := range b.ports {
		if b.pipeline.Port(number).Name == name {
			return number, true
		}
	}
	return 0, false
}

// describeKey writes a packet's headers, and the pipeline fields that are not zero.
func describeKey(syntax openflow.Syntax, key *flow.Key) string {
	var m flow.Match
	m.SetMetadata(key, syntax.TLV)
	var buffer [flow.MaxFieldBytes]byte
	for id := flow.NoField + 1; id < flow.NumFields; id++ {
		if f := id.Field(); f.Traits&(flow.Pipeline|flow.View) == 0 && f.Needs.Holds(key, nil) {
			id.Read(key, nil, buffer[:f.Bytes])
			m.Set(id, nil, buffer[:f.Bytes], nil)
		}
	}
	return syntax.FormatMatch(&m)
}

func writeTraceStep(text *strings.Builder, step xlate.TraceStep) {
	indent := strings.Repeat("    ", step.Nesting)
	switch t, rule := step.Visit.Table, step.Visit.Rule; {
	case step.Note != "":
		fmt.Fprintf(text, "%s -> %s\n", indent, step.Note)
	case t == nil:
		title := fmt.Sprintf("bridge(%q)", step.Bridge.Name)
		fmt.Fprintf(text, "\n%s%s\n%[1]s%[3]s\n", indent, title, strings.Repeat("-", len(title)))
	case rule == nil:
		fmt.Fprintf(text, "%s%2d. No match.\n", indent, t.ID)
	default:
		var m flow.Match
		rule.Match(&m.Key, &m.Mask)
		syntax := openflow.Syntax{TLV: step.Bridge.TLV}
		head := strings.TrimPrefix(fmt.Sprintf("%s, priority %d", syntax.FormatMatch(&m), rule.Priority()), ", ")
		if rule.Cookie != 0 {
			head += fmt.Sprintf(", cookie %#x", rule.Cookie)
		}
		fmt.Fprintf(text, "%s%2d. %s\n%[1]s    %[4]s\n", indent, t.ID, head, syntax.FormatActions(rule.Actions.List))
	}
}
