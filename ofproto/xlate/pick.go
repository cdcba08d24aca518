package xlate

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spread"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// An action that hashes fields needs a megaflow for each connection, which is fastest while
// they are few. If its table is resident, the translation is cut instead: the forwarder
// picks the same link that the translation would, and there is a megaflow for each link.

// lenderFor returns the offset at which the forwarder's key has the bytes that a step reads, unless the megaflow is better off with them.
func (x *translation) lenderFor(s spread.Step) (offset int, ok bool) {
	for i, mask := range s.Reads() {
		l := x.lenderOf(int(s.Offset) + i)
		if i == 0 {
			offset = l.offset()
		}
		if ok = mask != 0 && l != 0 && l.offset() == offset+i && x.lenderOf(l.offset()) != 0; !ok {
			break
		}
	}
	return offset, ok
}

// hashNarrows reports whether the recipe reads bits that would multiply the megaflows.
func (x *translation) hashNarrows() bool {
	return slices.ContainsFunc(x.recipe, func(s spread.Step) bool { _, ok := x.lenderFor(s); return ok })
}

// settle reads what a step does.
func (x *translation) settle(s spread.Step) spread.Step {
	for i, mask := range s.Reads() {
		w, byteBits := byteAt(int(s.Offset) + i)
		x.readWord(w, byteBits/0xff*uint64(mask))
	}
	return s.Settled(&x.key)
}

// hashHere follows a recipe that leavesPick has turned down.
func (x *translation) hashHere() uint64 {
	for i, s := range x.recipe {
		x.recipe[i] = x.settle(s)
	}
	hash := x.hasher.Hash(x.recipe, make([]*flow.Packet, 1))[0]
	if x.narrows && !x.diverged() {
		x.result.Hashings = append(x.result.Hashings, Hashing{&x.bridge.Set.Tables[x.table], hash})
	}
	return hash
}

// leavesPick reports whether the recipe is to be left to the forwarder.
func (x *translation) leavesPick() bool {
	if x.narrows = x.hashNarrows(); !x.narrows {
		return false
	}
	if x.depend(x.bridge.tag(tagResident, uint32(x.table))); x.bridge.residents[x.table] == 0 || !x.mayCut() {
		return false
	}
	_, ok := x.parsesAsKey()
	return ok
}

// pick freezes the pipeline until the forwarder has chosen a link. It then goes on with a frame, whose step may call picked.
func (x *translation) pick(rule spread.Rule, names []uint32, next frame) {
	pick := datapath.Pick{Table: x.bridge.residents[x.table], Recipe: slices.Clone(x.recipe), Rule: rule, Names: names}
	for i, s := range pick.Recipe {
		if offset, ok := x.lenderFor(s); ok {
			pick.Recipe[i].Offset = uint32(offset)
		} else {
			pick.Recipe[i] = x.settle(s)
		}
	}
	extra, _ := x.parsesAsKey()
	inActionSet := x.inActionSet
	if run := next.step.run; inActionSet {
		next.step.name |= 1 << 42
		next.step.run = func(x *translation) {
			x.inActionSet = true
			run(x)
			x.actionSet = nil // it runs only once
		}
	}
	x.freeze(func(frames []frame) {
		x.cuts.spoiled = x.cuts.spoiled || inActionSet && len(frames) > 1 // those would not know that they are in it
		pick.Next = x.readyCut(frames, extra)
		x.endCut(pick)
	})
	x.postpone(next)
}

func (x *translation) picked() uint16 { return uint16(x.hashBits(datapath.PickedBits)) }

// afterPick returns the frame that completes an action.
func (x *translation) afterPick(action openflow.Action, run func(*translation)) frame {
	at := position{table: x.table, reason: x.reason}
	return frame{position: at, actions: []openflow.Action{action}, step: step{id: x.bridge.tag(tagResident, 1<<17), name: 1 << 41, onlyChooses: true, run: run}}
}

func (x *translation) bundle(a *openflow.Bundle) {
	members := a.Members
	if a.Algorithm == openflow.BundleHRW {
		if x.hashFields(a.Fields, uint64(a.Basis)); x.leavesPick() && x.pickMember(a) {
			return
		}
		hash := x.hashHere()
		members = slices.SortedFunc(slices.Values(members), func(p, q openflow.Port) int {
			return cmp.Compare(spread.Mix(hash, uint64(q)), spread.Mix(hash, uint64(p)))
		})
	}
	x.takeFirstLive(a, members)
}

// pickMember reports false if no member is live.
func (x *translation) pickMember(a *openflow.Bundle) bool {
	var live []uint32
	x.offRecord = true
	for _, member := range a.Members {
		if x.isPortLive(member) {
			live = append(live, uint32(member))
		}
	}
	if x.offRecord = false; live == nil {
		return false
	}
	x.pick(spread.Rule{Method: spread.HighestWeight, Links: uint32(len(live))}, live, x.afterPick(a, func(x *translation) {
		// If it has died since it was chosen, the next stands in.
		at := max(0, slices.Index(a.Members, openflow.Port16(x.picked())))
		x.takeFirstLive(a, slices.Concat(a.Members[at:], a.Members[:at]))
	}))
	return true
}

func (x *translation) takeFirstLive(a *openflow.Bundle, members []openflow.Port) {
	chosen := openflow.PortNone
	if i := slices.IndexFunc(members, x.isPortLive); i >= 0 {
		chosen = members[i]
	}
	if a.Dst.Field != flow.NoField {
		x.writeUint(a.Dst, uint64(uint16(chosen)))
	} else if chosen != openflow.PortNone {
		x.outputTo(chosen, 0)
	}
}

func (x *translation) multipath(a *openflow.Multipath) {
	if x.hashFields(a.Fields, uint64(a.Basis)); x.leavesPick() {
		x.pick(ruleOf(a), nil, x.afterPick(a, func(x *translation) { x.writeUint(a.Dst, uint64(x.picked())) }))
	} else {
		x.writeUint(a.Dst, uint64(ruleOf(a).Choose(x.hashHere(), nil)))
	}
}

func ruleOf(a *openflow.Multipath) spread.Rule {
	const maxHRWLinks = 64
	rule := spread.Rule{Method: spread.Iterative, Links: uint32(a.MaxLink) + 1, Modulus: a.Arg}
	switch {
	case a.Algorithm == openflow.MultipathModuloN:
		rule.Method = spread.Modulo
	case a.Algorithm == openflow.MultipathHashThreshold:
		rule.Method = spread.Threshold
	case a.Algorithm == openflow.MultipathHRW && rule.Links <= maxHRWLinks:
		rule.Method = spread.HighestWeight
	case a.Algorithm == openflow.MultipathHRW || a.Arg < rule.Links || a.Arg > 16*rule.Links:
		rule.Modulus = 1 << bits.Len16(a.MaxLink)
	}
	return rule
}
