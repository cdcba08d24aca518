package xlate

import (
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
)

// isolated reports whether the packet would pass between two protected ports.
func (x *translation) isolated(out *Port) bool {
	if !x.bridge.Normal.Protects() {
		return false
	}
	protected := func(p *normal.Port) bool { return p != nil && p.Protected }
	return protected(x.switchPort(out.Number)) && protected(x.switchPort(x.inPort()))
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
		if !admitted || !m.VLANs.Has(f.VLAN) {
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
