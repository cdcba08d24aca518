package openflow

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// OpenFlow 1.0 can say what no later version can: change a tag or else push one,
// skip an action that does not suit the packet, keep floods from a port. But it has no
// bundles, and cannot show the rest of a switch. This file is the extension by which a
// client saves and restores all of that over one later connection.

// vendorOwn is a locally administered OUI, so no other experimenter has it.
const vendorOwn = 0x00026473

// Keep10 asks the switch to report what came by OpenFlow 1.0 as it came, and to take 1.0's port settings.
type Keep10 struct{}

var (
	kindKeep10 = kind{message: typeVendor, vendor: vendorOwn}
	// opAs10 holds one action in the encoding of 1.0. A flow that has one is checked by the rules of 1.0.
	opAs10 = opcode{vendor: vendorOwn, kind: 1}
)

func init() {
	defineMessage(kindKeep10, since(V13), func(r *request) Message {
		r.skip(4)
		r.codec.Keep10 = r.err == nil
		return &SetFlowModTableID{r.codec.FlowModTableID} // restates a setting, as only the codec is concerned
	})
	defineAction(opAs10, atLeast(24), func(d *decoder) Action {
		d.require(d.version > V10, ErrBadActionVendor)
		d.zero(6, ErrMustBeZero)
		version := d.version
		d.version, d.contextual, d.has10 = V10, true, true
		a := d.action()
		d.version = version
		d.require(!d.more() && belongsTo10(a), ErrBadArgument)
		return a
	})
}

func (*Keep10) encode(e *encoder) { e.start(kindKeep10).finish() }

// belongsTo10 reports whether later versions change an action, or are stricter with it.
func belongsTo10(a Action) bool {
	switch a := a.(type) {
	case *SetVLANVID:
		return a.PushIfNeeded
	case *SetVLANPCP:
		return a.PushIfNeeded
	case *SetField:
		return a.Form >= formSetter && a.Field.Field().Needs != flow.NeedsNothing && setters[a.Form-formSetter].v10 != opcode{}
	case *PopVLAN, *DecTTL, *PopMPLS, *DecMPLSTTL, *Enqueue:
		return true
	}
	return false
}

func (e *encoder) as10(a Action) {
	start, version := e.open(opAs10), e.version
	e.pad(6).version = V10
	a.encode(e)
	e.version = version
	e.closePadded(start)
}

// portVersion is the version whose port settings a connection has.
func (c *Codec) portVersion() Version {
	if c.Keep10 {
		return V10
	}
	return c.Version
}

// Needs10 reports whether a later version would refuse the flow, or give it another meaning.
// Like any check, it completes the actions, which therefore must not be shared.
func (fm *FlowMod) Needs10(tlv *flow.TLVMap) bool {
	refuses := func(strict bool) bool {
		c := checker{match: &fm.Match, tlv: tlv, table: fm.Table, strict: strict}
		c.list(fm.Actions, inFlow)
		return c.err != nil
	}
	if refuses(true) {
		return !refuses(false)
	}
	return mayPushTag(fm.Actions)
}

// Needs10 reports whether a later version would give the group another meaning.
func (g *GroupDesc) Needs10() bool {
	return slices.ContainsFunc(g.Buckets, func(b Bucket) bool {
		return mayPushTag(b.Actions) || slices.ContainsFunc(b.Actions, func(a Action) bool {
			_, enqueues := a.(*Enqueue)
			return enqueues
		})
	})
}

func mayPushTag(list []Action) (may bool) {
	for a := range Walk(list) {
		switch a := a.(type) {
		case *SetVLANVID:
			may = may || a.PushIfNeeded && !a.Tagged
		case *SetVLANPCP:
			may = may || a.PushIfNeeded && !a.Tagged
		}
	}
	return may
}
