package xlate

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// gotoTable continues in a table, and on a miss does what the table is set to do.
func (x *translation) gotoTable(id uint8) {
	for ; x.mayLookUp(); id++ {
		t := &x.bridge.Set.Tables[id]
		if rule := x.lookUp(t, byGoto); rule != nil {
			x.enter(rule)
			return
		}
		if x.freezing != nil || !x.missed(t) {
			return
		}
	}
}

// missed does what a table is set to do on a miss, and reports whether that is to go on in the next.
func (x *translation) missed(t *table.Table) (goesOn bool) {
	x.depend(x.bridge.tag(tagMiss, uint32(t.ID)))
	if goesOn = t.Miss == openflow.MissContinue && int(t.ID) < table.NumTables-1; !goesOn {
		x.miss(t)
	}
	return goesOn
}

func (x *translation) miss(t *table.Table) {
	reason := openflow.ReasonNoMatch
	switch t.Miss {
	case openflow.MissDrop:
		return
	case openflow.MissDefault, openflow.MissContinue:
		x.depend(x.bridge.tag(tagMissToController, 0))
		if !x.bridge.missToController {
			return
		}
		reason = openflow.ReasonImplicitMiss
	}
	if port := x.port(x.inPort()); port != nil && port.Config&openflow.PortNoPacketIn != 0 {
		return
	}
	outer := x.position
	x.position = position{table: t.ID}
	x.controller(&openflow.Controller{MaxLen: openflow.WholePacket, Reason: reason})
	x.position = outer
}

func (x *translation) resubmit(a *openflow.Resubmit) {
	if !x.mayLookUp() {
		return
	}
	id, inPort := a.Table, x.key.InPort
	if id == openflow.TableAll {
		id = x.table
	}
	if a.WithCTOrig && !x.has(flow.NeedsCT) {
		x.note("the packet has no connection, so there is no original tuple to look up")
		return
	}
	if a.InPort != openflow.PortInPort {
		x.key.InPort.Set(uint32(a.InPort))
	}
	way := byResubmit
	if a.WithCTOrig {
		way = withOriginalTuple
		x.swapOriginalTuple()
	}
	rule := x.lookUp(&x.bridge.Set.Tables[id], way)
	if a.WithCTOrig {
		x.swapOriginalTuple()
	}
	x.key.InPort = inPort
	if rule != nil {
		x.enter(rule)
	}
}

// mayLookUp charges a lookup, and reports whether the packet gets it.
func (x *translation) mayLookUp() bool {
	if x.lookups++; x.lookups > MaxLookups {
		x.fail(datapath.DropTooDeep)
	}
	if x.bridge.Fragments == openflow.FragDrop && x.isFragment() && !x.failed {
		x.note("the bridge drops fragments")
		x.put(datapath.Drop{Reason: datapath.DropFragment})
		x.exited, x.actionSet = true, nil
		return false
	}
	return !x.failed
}

// lookUp searches a table, and notes what the result depends on. At a resident
// table it may freeze the pipeline instead.
func (x *translation) lookUp(t *table.Table, way entry) *table.Rule {
	words := x.key.Words()
	// Unless told otherwise, no fragment has ports, so that a datagram's all go one way.
	byFragment, l4 := x.bridge.Fragments != openflow.FragNXMatch, words[flow.WordL4]
	var hidden uint64
	if byFragment && x.key.IPFrag&flow.FragAny != 0 {
		hidden = portBits
	}
	words[flow.WordL4] &^= hidden
	rule := t.Lookup(&x.key, x.version(), &x.footprint)
	if x.footprint.Word(flow.WordIP)&ttlBits != 0 && x.evadesRules(t) {
		x.footprint.Remove(flow.WordIP, ttlBits)
	}
	if x.bridge.residents[t.ID] != 0 && x.cut(t, way) {
		words[flow.WordL4] = l4
		return nil
	}
	if byFragment && x.footprint.Word(flow.WordL4)&portBits != 0 {
		x.isFragment()
	}
	r := x.result
	begin := len(r.terms)
	for w, bits := range x.footprint.All() {
		r.terms = append(r.terms, flow.Term{Word: w, Mask: bits, Value: words[w] & bits})
		if w == flow.WordL4 {
			bits &^= hidden
		}
		x.readWord(w, bits)
	}
	words[flow.WordL4] = l4
	r.Lookups = append(r.Lookups, Lookup{Visit{Table: t, Rule: rule, sizing: x.sizing}, r.terms[begin:], x.footprint.Floor, x.resistsCut(way)})
	if x.missedAt = -1; rule == nil {
		x.missedAt = x.steps
	}
	if x.traceLookup(t, rule); x.member != nil {
		x.lookUpAsOtherMembers(t, rule)
	}
	return rule
}

// enter runs a rule's actions.
func (x *translation) enter(rule *table.Rule) {
	// A chain of ever later tables ends by itself, so it counts as no depth.
	if rule.Table() <= x.table && x.lookups > 1 {
		if !x.descend() {
			return
		}
		defer x.ascend()
	}
	settings := rule.At(x.version())
	x.runRule(position{rule: rule, cookie: settings.Cookie, table: rule.Table()}, rule.IsTableMiss(), settings.Actions)
}

func (x *translation) runRule(at position, tableMiss bool, actions *table.Actions) {
	outer := x.position
	x.position, x.reason = at, outer.reason
	if tableMiss {
		x.setReason(openflow.ReasonExplicitMiss)
	} else if x.reason != openflow.ReasonActionSet {
		x.setReason(openflow.ReasonAction)
	}
	x.traceNesting(1)
	x.run(actions.List)
	x.traceNesting(-1)
	x.position = outer
}

// setReason says why outputs to the controller happen from here on. A packet-out stays one.
func (x *translation) setReason(reason openflow.PacketInReason) {
	if x.reason != openflow.ReasonPacketOut {
		x.reason = reason
	}
}
