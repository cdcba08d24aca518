package xlate

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// At a resident table, a translation is cut: it ends in a search by the forwarder, so
// that what the table reads enters no mask. The packet then recirculates with the class
// of its rule, and another translation goes on with that class's actions.
//
// A cut must change nothing that a packet or a controller can see. It is never needed,
// so wherever it could, the table is looked up here like any other.

// cutScope says where a translation may be cut.
type cutScope uint8

const (
	noCuts cutScope = iota
	outsideCopies
	allCuts
)

// cutting is a translation's record of its cuts.
type cutting struct {
	scope cutScope
	// doneAt is the work that was done when the first cut was complete, or zero. Any
	// more would have to follow the rest of the pipeline, which may end it with exit.
	doneAt  int
	spoiled bool
}

func (x *translation) work() int {
	return x.emitted + len(x.result.Lookups) + len(x.result.Effects) + len(x.result.Changes)
}

// cutsHold reports whether the cuts of a finished translation can stay.
func (x *translation) cutsHold() bool {
	return x.cuts.doneAt == 0 || !x.cuts.spoiled && x.cuts.doneAt == x.work()
}

// entry is a way into a table.
type entry uint8

const (
	byGoto entry = iota
	byResubmit
	withOriginalTuple
)

// fewValues marks the bits that take so few values in real traffic that they are better matched than searched.
var fewValues = (&flow.Key{EthType: flow.U16{0xff, 0xff}, IPProto: 0xff, IPFrag: 0xff, CTState: flow.U16{0xff, 0xff}}).Words()

// cut freezes the pipeline for a search of a resident table, or reports false. The table has just been looked up.
func (x *translation) cut(t *table.Table, way entry) bool {
	if x.resistsCut(way) || !x.mayCut() || !x.footprintNarrows() {
		return false
	}
	extra, ok := x.parsesAsKey()
	if !ok {
		return false
	}
	// This keeps the megaflow apart from those of the packets that these bits settle.
	for w, bits := range x.footprint.All() {
		x.readWord(w, bits&fewValues[w])
	}
	id, address := t.ID, x.bridge.residents[t.ID]
	x.depend(x.bridge.tag(tagResident, uint32(id)))
	search := datapath.Search{
		Query: resident.Query{Table: address, EthType: x.read16(&x.key.EthType), HidesPorts: x.bridge.Fragments != openflow.FragNXMatch},
		Operands: [...]resident.Operand{
			{Word: uint64(flow.WordInPort), Value: flow.Origin(x.key.InPort.Get(), 0)},
			{Word: uint64(flow.WordConjID), Value: x.key.Words()[flow.WordConjID]},
		},
		Extra: int64(extra),
	}
	x.freeze(func(frames []frame) { x.search(search, frames) })
	name := uint32(id)<<8 | uint32(way)
	x.postpone(frame{
		position: position{table: id, reason: openflow.ReasonAction},
		step: step{
			id: x.bridge.tag(tagResident, name|1<<16), name: 1<<40 | uint64(name), searched: true,
			run: func(x *translation) { x.afterSearch(way) },
		},
	})
	return true
}

// resistsCut reports the obstacles to a cut that do not depend on what is resident, and that take no reading.
func (x *translation) resistsCut(way entry) bool {
	return way == withOriginalTuple || x.inActionSet || x.diverged()
}

// diverged reports whether the packet may have other headers than the key.
func (x *translation) diverged() bool {
	newPayload := x.fixed[flow.WordMPLS] == allBits
	return x.estranged || newPayload || x.sizing.most != 0
}

func (x *translation) mayCut() bool {
	switch {
	case x.cuts.scope == noCuts, x.cuts.scope == outsideCopies && x.copies > 0:
		return false
	case x.past != 0, x.searches == datapath.MaxSearches:
		return false
	case x.inBucket: // what a bucket adds to the action set outlasts it
		x.depend(x.bridge.tag(tagWritesActions, 0))
		return !x.bridge.Set.WritesActions()
	}
	return true
}

// footprintNarrows reports whether the last lookup read bits that would multiply the megaflows.
func (x *translation) footprintNarrows() bool {
	for w, bits := range x.footprint.All() {
		if bits&x.arrived(w)&^x.result.Mask.Words()[w]&^fewValues[w] != 0 || x.unreadLent(w, bits) {
			return true
		}
	}
	return false
}

// parsesAsKey reports whether the forwarder would make x.key of the packet as it is
// now. If so, extra is what its length lacks of the one that counts.
func (x *translation) parsesAsKey() (extra int16, ok bool) {
	if x.diverged() {
		return 0, false
	}
	if !x.tagsOwned {
		return x.sizing.extra, true
	}
	tags, arrived := tagsOf(&x.key), tagsOf(x.result.Key).depth()
	if len(x.buriedTags) > 0 || tags.depth() > max(1, arrived) || tags[0].tci != x.key.VLANTCI.Get() || packet.IsVLAN(x.read16(&x.key.EthType)) {
		return 0, false
	}
	return x.sizing.extra + int16(arrived-tags.depth())*packet.VLANLen, true
}

// search ends a translation that was cut.
func (x *translation) search(search datapath.Search, frames []frame) {
	x.settleCookies(frames[1:])
	search.Next = x.readyCut(frames, int16(search.Extra))
	given := &search.Query.Given
	given.Add(flow.WordInPort, flow.WordInPort+1)
	for w := flow.WordTunID; w < wholeKey.end; w++ {
		if !x.spilled.has(w) {
			given.Add(w, w+1)
		}
	}
	if !x.tracked {
		given.Add(flow.WordCT, flow.WordCT+1)
		given.Add(flow.WordCTLabel, flow.WordTunID)
	}
	x.endCut(search)
}

// readyCut readies the packet for a cut, and returns the recirculation ID that goes on with frames. Extra is from parsesAsKey.
func (x *translation) readyCut(frames []frame, extra int16) uint32 {
	for _, f := range frames {
		// Such an action needs its rule, which a frame does not keep.
		x.cuts.spoiled = x.cuts.spoiled || hasAction[*openflow.FinTimeout](f.actions)
	}
	x.flushConntrack()
	x.spill()
	x.searches, x.extra = x.searches+1, extra
	id := x.save(frames, nil).id
	x.extra = 0
	x.noteGoesOn()
	return id
}

func (x *translation) endCut(action datapath.Action) {
	x.emit(action)
	if x.result.Searches = true; x.cuts.doneAt == 0 {
		x.cuts.doneAt = x.work()
	}
}

func hasAction[T openflow.Action](actions []openflow.Action) bool {
	for action := range openflow.Walk(actions) {
		if _, is := action.(T); is {
			return true
		}
	}
	return false
}

// afterSearch goes on with what the forwarder has found in the present table.
func (x *translation) afterSearch(way entry) {
	id := x.readLeaf(resident.ClassMask).Class()
	if id == NoRule {
		if x.missedAt = x.steps; way == byGoto && x.missed(&x.bridge.Set.Tables[x.table]) {
			x.gotoTable(x.table + 1)
		}
		return
	}
	x.depend(ClassTag(id))
	class := x.dp.Residents.Class(id)
	if class == nil {
		x.note("the packet's rule has long been gone")
		x.result.Uncacheable, x.exited, x.actionSet = true, true, nil
		return
	}
	at := position{table: x.table, found: true}
	if class.NeedsRule {
		at.rule = x.foundRule()
	}
	x.runRule(at, class.TableMiss, class.Actions)
}

func (x *translation) readLeaf(bits resident.Leaf) resident.Leaf {
	x.result.Mask.Words()[flow.WordLeaf] |= uint64(bits)
	return resident.Leaf(x.result.Key.Words()[flow.WordLeaf]) & bits
}

// foundRule returns the rule that the last search found, or nil. It gives each rule megaflows of its own.
func (x *translation) foundRule() *table.Rule {
	slot := x.readLeaf(resident.SlotMask).Slot()
	x.depend(SlotTag(slot))
	rule := x.dp.Residents.Rule(slot)
	if rule != nil {
		visit := Visit{Table: &x.bridge.Set.Tables[rule.Table()], Rule: rule, Uncounted: true}
		x.result.Lookups = append(x.result.Lookups, Lookup{Visit: visit, Terms: rule.AppendTerms(nil), Floor: rule.Priority()})
	}
	return rule
}

// cookieAt returns the cookie of the rule that some actions come from.
func (x *translation) cookieAt(at *position) uint64 {
	if !at.found {
		return at.cookie
	}
	rule := x.foundRule()
	if rule == nil {
		return openflow.NoCookie
	}
	if settings := rule.At(x.version()); settings != nil {
		return settings.Cookie
	}
	return rule.Cookie
}

// settleCookies readies frames for a packet that will no longer tell what its last search
// found. Those that cannot tell a controller lose their cookies, so that more states are equal.
func (x *translation) settleCookies(frames []frame) {
	for i := range frames {
		f := &frames[i]
		if slices.ContainsFunc(f.actions, mayShowCookie) {
			f.cookie, f.found = x.cookieAt(&f.position), false
		} else {
			f.cookie, f.found = 0, false
		}
	}
}

func mayShowCookie(action openflow.Action) bool {
	switch a := action.(type) {
	case *openflow.Output:
		return a.Port == openflow.PortController || a.Port == openflow.PortInPort
	case *openflow.Clone:
		return slices.ContainsFunc(a.Actions, mayShowCookie)
	case *openflow.SetField, *openflow.Move, *openflow.StackPush, *openflow.StackPop, *openflow.WriteMetadata,
		*openflow.SetVLANVID, *openflow.SetVLANPCP, *openflow.PushVLAN, *openflow.PopVLAN, *openflow.SetQueue,
		*openflow.GotoTable, *openflow.Resubmit, *openflow.WriteActions, *openflow.ClearActions,
		*openflow.CT, *openflow.CTClear, *openflow.Meter, *openflow.Note, *openflow.Exit, *openflow.Multipath, *openflow.Bundle:
		return false
	}
	return true
}
