package commands

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// flowsPerHold is how many flows a dump reads in one hold of the lock.
const flowsPerHold = 64

type listedFlow struct {
	Cookie                  uint64 `json:",omitzero"`
	Table                   uint8
	Priority                uint16
	Seconds, Packets, Bytes uint64
	Match                   text
	Actions                 string
}

// text is a string whose memory is reused.
type text []byte

func (t text) AppendText(b []byte) ([]byte, error) { return append(b, t...), nil }

func (f *listedFlow) AppendLine(b []byte) []byte {
	number := func(name string, value uint64, base int, end string) {
		b = append(strconv.AppendUint(append(b, name...), value, base), end...)
	}
	if f.Cookie != 0 {
		number("cookie=0x", f.Cookie, 16, ", ")
	}
	if f.Table != 0 {
		number("table_id=", uint64(f.Table), 10, ", ")
	}
	number("duration=", f.Seconds, 10, "s, ")
	number("n_packets=", f.Packets, 10, ", ")
	number("n_bytes=", f.Bytes, 10, ", ")
	if number("priority=", uint64(f.Priority), 10, ","); len(f.Match) > 0 {
		b = append(append(b, f.Match...), ',')
	}
	return append(append(b, "actions="...), f.Actions...)
}

func (f *listedFlow) set(syntax openflow.Syntax, stats *openflow.FlowStats, actions string) {
	*f = listedFlow{
		stats.Cookie, stats.Table, stats.Priority, uint64(stats.Duration / time.Second), stats.Packets, stats.Bytes,
		syntax.AppendMatch(f.Match[:0], stats.Match), actions,
	}
}

// listFlows keeps only two pointers for each flow, and writes the text as the client reads it, without the lock.
func (s *set) listFlows(args []string) (fmt.Stringer, error) {
	b, err := s.BridgeNamed(args[0])
	if err != nil {
		return nil, err
	}
	flows, syntax := b.ListFlows(openflow.AllFlows()), openflow.Syntax{TLV: b.Pipeline.TLV}
	return unixctl.Stream(func(yield func(*listedFlow) bool) {
		var stats [flowsPerHold]openflow.FlowStats
		for i := range stats {
			stats[i].Match = new(flow.Match)
		}
		var listed listedFlow
		texts := actionTexts{}
		for some := range slices.Chunk(flows, flowsPerHold) {
			s.Lock()
			for i, f := range some {
				f.Rule.Describe(&stats[i], s.Now())
			}
			s.Unlock()
			for i, f := range some {
				if listed.set(syntax, &stats[i], texts.of(syntax, f.Actions)); !yield(&listed) {
					return
				}
			}
		}
	}), nil
}

// actionTexts remembers some of the lists that flows share.
type actionTexts map[*table.Actions]string

func (t actionTexts) of(syntax openflow.Syntax, actions *table.Actions) string {
	const most = 1024
	if t[actions] == "" {
		if len(t) == most {
			clear(t)
		}
		t[actions] = syntax.FormatActions(actions.List)
	}
	return t[actions]
}

// describeFlow returns a rule's line of a dump.
func (s *set) describeFlow(syntax openflow.Syntax, r *table.Rule) string {
	var listed listedFlow
	stats := openflow.FlowStats{Match: new(flow.Match)}
	r.Describe(&stats, s.Now())
	listed.set(syntax, &stats, syntax.FormatActions(stats.Actions))
	return string(listed.AppendLine(nil))
}
