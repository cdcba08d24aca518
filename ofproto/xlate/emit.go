package xlate

import (
	"math"
	"math/bits"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
)

// wire describes how the real packet, after the actions emitted so far, differs
// from the key, but for the writes.
type wire struct {
	tagsOwned  bool
	tags       tagStack  // if tagsOwned
	buriedTags []vlanTag // those behind them, innermost first; never appended to in place

	// rewritten means that NAT or a meter may have changed headers unknown to the key.
	rewritten bool
	// estranged means the same, but not for a meter that only drops.
	estranged bool
	// unparsed means that an MPLS pop uncovered headers that the key lacks.
	unparsed bool
	// hasConntrack means that the packet may carry conntrack metadata, and
	// staleConntrack that the pipeline has since cleared it.
	hasConntrack, staleConntrack bool
}

// writes reach the real packet only when something is about to look at it. There
// are none when a copy is made, so they need not be saved with the packet's state.
type writes struct {
	lowerBy    uint8 // of the TTL, ahead of the rest
	dirtyWords uint32
	pending    [flow.WordPriority + 1]pendingWrite
}

func (w *writes) discardWrites() {
	for w.lowerBy = 0; w.dirtyWords != 0; w.dirtyWords &= w.dirtyWords - 1 {
		w.pending[bits.TrailingZeros32(w.dirtyWords)] = pendingWrite{}
	}
}

// pendingWrite holds the written bits of a word, and what the packet has in those
// of them that are known.
type pendingWrite struct{ bits, known, old uint64 }

// settable marks the bits that a datapath.Set can store.
var settable = func() *[flow.NumWords]uint64 {
	var k flow.Key
	for w := range flow.WordPriority + 1 {
		k.Words()[w] = allBits
	}
	k.Words()[flow.WordInPort], k.Words()[flow.WordCT], k.DPHash = 0, 0, flow.U32{}
	return k.Words()
}()

// willWrite notes that bits of the key are about to be overwritten.
func (x *translation) willWrite(w flow.Word, bits uint64) {
	if w >= flow.WordTunID {
		x.overwrite(w, bits)
		return
	}
	if bits&settable[w] != 0 {
		p := &x.pending[w]
		fresh := bits &^ p.bits
		if !x.rewritten {
			p.known |= fresh & (x.fixed[w] | x.result.Mask.Words()[w])
		}
		p.bits, p.old = p.bits|fresh, p.old|x.key.Words()[w]&fresh
		x.dirtyWords |= 1 << w
	}
	x.fixed[w] |= bits
}

// flush brings the real packet in line with the key.
func (x *translation) flush() {
	x.flushTTL()
	for dirty := x.dirtyWords; dirty != 0; dirty &= dirty - 1 {
		w := flow.Word(bits.TrailingZeros32(dirty))
		p, value := &x.pending[w], x.key.Words()[w]
		if p.bits&(^p.known|(p.old^value)) != 0 {
			x.put(x.sets.action(datapath.Set{Word: w, Value: value & p.bits, Mask: p.bits}))
		}
	}
	// Tags come last, as a write that follows a push or a pop costs another parse.
	if x.discardWrites(); x.tagsOwned {
		x.flushTags()
	}
}

// recentSets spares an allocation for each write that an earlier translation made too.
type recentSets [256]datapath.Action

func (r *recentSets) action(set datapath.Set) datapath.Action {
	slot := &r[uint8(classifier.Mix(uint64(set.Word), set.Value))]
	if recent, ok := (*slot).(datapath.Set); !ok || recent != set {
		*slot = set
	}
	return *slot
}

// emit adds an action that acts on the packet as the key describes it.
func (x *translation) emit(action datapath.Action) {
	x.flush()
	x.put(action)
}

// put adds an action without flushing.
func (x *translation) put(action datapath.Action) {
	if x.emitted++; x.emitted > MaxActions {
		x.fail(datapath.DropTooManyActions)
		return
	}
	x.closeCopy()
	x.result.Actions = append(x.result.Actions, action)
}

// noOpenCopy is translation.openCopy when the last actions need no copy.
const noOpenCopy = math.MaxInt

// closeCopy puts the last actions on a copy if they need one, because more will follow.
func (x *translation) closeCopy() {
	if r := x.result; x.openCopy != noOpenCopy {
		clone := datapath.Clone{Actions: slices.Clone(unwrapTail(r.Actions[x.openCopy:]))}
		r.Actions, x.openCopy = append(r.Actions[:x.openCopy], clone), noOpenCopy
	}
}

// onCopy runs part of the pipeline on a copy of the packet and all its state.
// The forwarder makes a real copy only if the part changes the packet and
// something follows it.
func (x *translation) onCopy(part func()) {
	bridge, mirrored, rewrites := x.bridge, x.mirrored, x.rewrites
	begin := x.nested(func() {
		if part(); x.bridge == bridge && x.rewrites == rewrites {
			mirrored |= x.mirrored
		}
	})
	x.mirrored = mirrored // a mirror gets one copy of a frame, however many the pipeline makes
	if actions := x.result.Actions; slices.ContainsFunc(actions[begin:min(len(actions), x.openCopy)], affectsRest) {
		x.openCopy = begin
	}
}

// apart runs part of the pipeline as the whole of a list, and returns that.
func (x *translation) apart(part func()) []datapath.Action {
	begin := x.nested(part)
	actions := slices.Clone(unwrapTail(x.result.Actions[begin:]))
	x.result.Actions, x.openCopy = x.result.Actions[:begin], noOpenCopy
	return actions
}

// nested runs part of the pipeline, and then restores the state. It returns the
// place of the part's first action.
func (x *translation) nested(part func()) (begin int) {
	x.flush()
	x.closeCopy()
	begin = len(x.result.Actions)
	if x.copies >= MaxCopies {
		x.fail(datapath.DropTooDeep)
		return begin
	}
	x.copies++
	saved := x.packetState
	if x.inBucket = false; x.loose != nil {
		x.loose = new(*x.loose)
	}
	part()
	x.finishFreezing()
	x.packetState = saved
	x.discardWrites()
	x.copies--
	x.result.Actions = x.result.Actions[:begin+len(trim(x.result.Actions[begin:]))]
	return begin
}

// affectsRest reports whether later actions of the same list would notice the action.
func affectsRest(action datapath.Action) bool {
	switch action.(type) {
	case datapath.Output, datapath.Upcall, datapath.Recirculate, datapath.Search, datapath.Pick, datapath.Clone, datapath.CheckLength,
		datapath.TunnelPop, datapath.Hash, datapath.Capture, *datapath.SamplePacket:
		return false
	}
	return true
}

// trim drops the last actions, if they only change a packet that goes nowhere.
func trim(actions []datapath.Action) []datapath.Action {
	for len(actions) > 0 {
		switch actions[len(actions)-1].(type) {
		case datapath.Set, datapath.DecTTL, datapath.PushVLAN, datapath.PopVLAN, datapath.PushMPLS, datapath.PopMPLS,
			datapath.PushEthernet, datapath.PopEthernet, datapath.PushNSH, datapath.PopNSH, datapath.TunnelPush:
			actions = actions[:len(actions)-1]
		default:
			return actions
		}
	}
	return actions
}

// unwrapTail saves a final clone its copy.
func unwrapTail(actions []datapath.Action) []datapath.Action {
	if last := len(actions) - 1; last >= 0 {
		if clone, ok := actions[last].(datapath.Clone); ok {
			return append(actions[:last], clone.Actions...)
		}
	}
	return actions
}
