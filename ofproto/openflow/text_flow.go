package openflow

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// words maps the name of each action to what parses its argument.
var words = map[string]func(p *parser, arg string) Action{}

func defineWord(name string, parse func(p *parser, arg string) Action) { words[name] = parse }

func (p *parser) actions(text string) (list []Action) {
	p.depth++
	p.require(p.depth <= MaxNesting, "actions nest more than %d deep", MaxNesting)
	drop := false
	for key, arg := range p.pairs(text) {
		name := strings.ToLower(key)
		if parse, ok := words[name]; ok {
			list = append(list, parse(p, arg))
			if p.err != nil && p.depth == 1 {
				p.err = fmt.Errorf("%s: %w", name, p.err)
			}
		} else if name == "drop" && arg == "" {
			drop = true
		} else if port, ok := p.lookupPort(key); ok && arg == "" {
			list = append(list, &Output{Port: port})
		} else {
			p.unknown("action", key, slices.Concat(slices.Sorted(maps.Keys(words)), p.Suggestions, []string{"drop", "normal", "flood", "all", "local", "in_port"}))
		}
	}
	p.require(!drop || len(list) == 0, "drop cannot stand beside other actions")
	if p.depth--; p.err != nil {
		return nil
	}
	return list
}

// check applies the rules of 1.0, the most lenient, to parsed actions.
func (p *parser) check(list []Action, m *flow.Match, table uint8, within container) {
	c := checker{match: m, tlv: p.TLV, table: table, err: p.err}
	c.list(list, within)
	p.err = c.err
}

func (p *printer) actions(list []Action) *printer {
	if len(list) == 0 {
		return p.s("drop")
	}
	for _, a := range list {
		a.format(p.comma())
	}
	return p
}

// ParseActions parses and checks actions and instructions for packets of any kind.
func (s Syntax) ParseActions(text string) ([]Action, error) {
	p := &parser{Syntax: s}
	list := p.actions(text)
	p.check(list, nil, TableAll, inFlow)
	return list, p.err
}

// FormatActions writes actions and instructions; none is "drop".
func (s Syntax) FormatActions(list []Action) string {
	p := &printer{Syntax: s}
	return string(p.actions(list).b)
}

// flowOptions are the keys that may stand among a flow's fields. A map of them would cost more than the rest of its parsing.
type flowOptions struct {
	of    *FlowMod
	given [len(flowOptionNames)]string
	seen  uint16
}

var flowOptionNames = [...]string{
	"table", "priority", "cookie", "idle_timeout", "hard_timeout", "importance",
	"send_flow_rem", "check_overlap", "reset_counts", "no_packet_counts", "no_byte_counts",
	"duration", "n_packets", "n_bytes", "idle_age", "hard_age", // which a dump has, and which mean nothing here
}

const firstFlowFlag, firstFlowStatistic = 6, 11

var flowFlagNames = flowOptionNames[firstFlowFlag:firstFlowStatistic]

// take reports whether the key is one of them.
func (o *flowOptions) take(p *parser, key, value string) bool {
	if o == nil {
		return false
	}
	fm, i := o.of, slices.Index(flowOptionNames[:], key)
	switch {
	case i < 0:
		return false
	case p.Wary && o.seen>>i&1 != 0:
		p.refuseSecond(key, o.given[i], value)
	case i < firstFlowFlag:
		p.assign([firstFlowFlag]any{&fm.Table, &fm.Priority, &fm.NewCookie, &fm.IdleTimeout, &fm.HardTimeout, &fm.Importance}[i], key, value)
	case i < firstFlowStatistic:
		fm.Flags |= 1 << (i - firstFlowFlag)
	}
	o.given[i], o.seen = value, o.seen|1<<i
	return true
}

// ParseFlow parses and checks a flow as add-flow takes it, or as dump-flows prints it.
func (s Syntax) ParseFlow(text string) (*FlowMod, error) {
	p := &parser{Syntax: s}
	fm := &FlowMod{Priority: DefaultPriority, BufferID: NoBuffer}
	fm.OutPort, fm.OutGroup = PortAny, GroupAny
	parts := p.sections(text, "actions", "action")
	p.match(&fm.Match, parts[0], &flowOptions{of: fm})
	p.require(len(parts) == 2, "a flow needs one actions=; write actions=drop for none")
	p.require(fm.Table != TableAll, "tables are numbered from 0 to %d", MaxTable)
	fm.Actions = p.actions(parts[len(parts)-1])
	p.check(fm.Actions, &fm.Match, fm.Table, inFlow)
	return fm, p.err
}

// FormatFlow writes a flow as dump-flows --no-stats does, without the leading space.
func (s Syntax) FormatFlow(f *FlowStats) string {
	p := &printer{Syntax: s}
	for _, part := range []struct {
		layout string
		value  uint64
	}{
		{"cookie=%#x, ", f.Cookie}, {"table=%d, ", uint64(f.Table)},
		{"idle_timeout=%d, ", uint64(f.IdleTimeout)}, {"hard_timeout=%d, ", uint64(f.HardTimeout)},
	} {
		if part.value != 0 {
			p.f(part.layout, part.value)
		}
	}
	for i, name := range flowFlagNames {
		if f.Flags>>i&1 != 0 {
			p.s(name).s(" ")
		}
	}
	p.option(f.Importance != 0, "importance=%d, ", f.Importance).option(f.Priority != DefaultPriority, "priority=%d", f.Priority).match(f.Match)
	if len(p.b) > 0 && p.b[len(p.b)-1] != ' ' {
		p.s(" ")
	}
	return string(p.s("actions=").actions(f.Actions).b)
}
