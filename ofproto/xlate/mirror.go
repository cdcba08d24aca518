package xlate

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// isolated reports whether the packet would pass between two protected ports.
func (x *translation) isolated(out *Port) bool {
	if !x.bridge.Normal.Protects() {
		return false
	}
	protected := func(p *normal.Port) bool { return p != nil && p.Protected }
	return protected(x.switchPort(out.Number)) && protected(x.switchPort(x.inPort()))
}

func (x *translation) isMirrorOutput(port *Port) bool {
	if len(x.bridge.Normal.Mirrors()) == 0 {
		return false
	}
	p := x.switchPort(port.Number)
	return p != nil && p.Reserved
}

// mirrorAnew lets mirrors copy the packet again if an action is about to make another frame of it.
func (x *translation) mirrorAnew(action openflow.Action) {
	if len(x.bridge.Normal.Mirrors()) > 0 && x.rewritesFrame(action) {
		x.mirrored = 0
		x.rewrites++
	}
}

func (x *translation) rewritesFrame(action openflow.Action) bool {
	inFrame := func(id flow.FieldID) bool {
		return fieldSpans[id].begin.Stage() != flow.StageMetadata && x.hasField(id)
	}
	switch a := action.(type) {
	case *openflow.SetField:
		return inFrame(a.Field)
	case *openflow.Move:
		return inFrame(a.Dst.Field)
	case *openflow.StackPop:
		return inFrame(a.Dst.Field)
	case *openflow.CT:
		return slices.ContainsFunc(a.Actions, x.rewritesFrame)
	case *openflow.NAT, *openflow.DecTTL, *openflow.SetVLANVID, *openflow.SetVLANPCP, *openflow.PushVLAN, *openflow.PopVLAN,
		*openflow.PushMPLS, *openflow.PopMPLS, *openflow.DecMPLSTTL, *openflow.DecNSHTTL, *openflow.Encap, *openflow.Decap:
		return true
	}
	return false
}

// mirrorAt copies the packet to the mirrors that watch an interface.
func (x *translation) mirrorAt(port *Port, arriving bool) {
	if len(x.bridge.Normal.Mirrors()) == 0 {
		return
	}
	if p := x.switchPort(port.Number); p != nil {
		x.mirror(p, arriving)
	}
}

func (x *translation) mirror(p *normal.Port, arriving bool) {
	for _, m := range x.bridge.Normal.Mirrors() {
		if x.mirrored&m.Output != 0 || p.Reserved || !m.Selects(p, arriving) {
			continue
		}
		f, admitted := x.classify(p)
		if !admitted { // it crosses the port all the same, as LACP does on a trunk
			f.Membership = normal.Membership{VLAN: x.readBits16(&x.key.VLANTCI, vidMask), TPID: packet.EthVLAN}
		}
		if !m.VLANs.Has(f.VLAN) || !x.passes(m.Filter) {
			continue
		}
		x.note("copied to a mirror")
		x.effect((*counter)(&m.Copied))
		// A copy is not itself mirrored.
		done := x.mirrored | m.Output
		x.mirrored = normal.AllMirrors
		f.in, f.maxLen = nil, m.SnapLen
		x.sendToMirror(m, f)
		x.mirrored = done
	}
}

// passes reads no further than the first term that the packet fails.
func (x *translation) passes(filter []flow.Term) bool {
	return !slices.ContainsFunc(filter, func(t flow.Term) bool {
		if t.Word == flow.WordL4 && t.Mask&portBits != 0 && x.hidesPorts() {
			t.Mask &^= portBits
		}
		x.readWord(t.Word, t.Mask)
		return x.key.Words()[t.Word]&t.Mask != t.Value
	})
}

func (x *translation) sendToMirror(m *normal.Mirror, f switched) {
	x.depend(x.bridge.Normal.FloodTag())
	if m.OutputPort != "" {
		if out := x.bridge.Normal.Named(m.OutputPort); out != nil {
			x.switchTo(out, f)
		}
	} else if f.VLAN != m.OutputVLAN && !normal.IsReserved(read(x, &x.key.EthDst)) {
		f.VLAN = m.OutputVLAN
		x.floodVLAN(f, func(*normal.Port) bool { return true })
	}
}
