package xlate

import (
	"fmt"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// Trace is the story of a translation.
type Trace struct {
	Steps []TraceStep
	// First is the packet's key as it entered a bridge, if it did; Final is its key at the end.
	First *flow.Key
	Final flow.Key

	nesting int
}

// TraceStep is a lookup, an action, a remark, or with none of them the entry into a bridge.
type TraceStep struct {
	Nesting int
	Bridge  *Bridge
	Visit   Visit
	Action  openflow.Action
	Note    string
}

// Trace is Translate, with the story of how the result came about.
func (dp *Datapath) Trace(key *flow.Key, now time.Time) (*Result, *Trace) {
	x := dp.begin(key, now, new(Trace))
	x.arrive()
	return x.endTrace()
}

// Trace translates a packet, given as the pipeline sees it, as if it had arrived
// on its input port, which need not exist.
func (b *Bridge) Trace(key *flow.Key, now time.Time) (*Result, *Trace) {
	x := b.dp.beginOwn(b, key, now, new(Trace))
	port := x.port(x.inPort())
	if port == nil {
		port = &Port{Number: openflow.Port(key.InPort.Get()), bridge: b}
	}
	x.receive(port)
	return x.endTrace()
}

func (x *translation) endTrace() (*Result, *Trace) {
	x.trace.Final = x.key
	return x.end(), x.trace
}

func (x *translation) traceStep(s TraceStep) {
	if x.trace != nil {
		s.Nesting, s.Bridge = x.trace.nesting, x.bridge
		x.trace.Steps = append(x.trace.Steps, s)
	}
}

func (x *translation) traceBridge() {
	if x.trace != nil && x.trace.First == nil {
		x.trace.First = new(x.key)
	}
	x.traceStep(TraceStep{})
}

func (x *translation) traceLookup(t *table.Table, rule *table.Rule) {
	x.traceStep(TraceStep{Visit: Visit{Table: t, Rule: rule}})
	if x.trace != nil && x.bridge.residents[t.ID] != 0 {
		x.note("table %d is resident: the forwarder searches it, so its megaflows match less than this trace says", t.ID)
	}
}

func (x *translation) traceAction(action openflow.Action) {
	if x.trace != nil && action != fromFirstTable[0] {
		x.traceStep(TraceStep{Action: action})
	}
}

func (x *translation) traceNesting(change int) {
	if x.trace != nil {
		x.trace.nesting += change
	}
}

// note explains a turn of the translation to whoever traces it.
func (x *translation) note(format string, args ...any) {
	if x.trace != nil {
		x.traceStep(TraceStep{Note: fmt.Sprintf(format, args...)})
	}
}
