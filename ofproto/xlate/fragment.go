package xlate

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Only the first fragment of a datagram has its ports. Unless the bridge is told
// otherwise, neither lookups nor actions see them, so that all fragments go one way.
// An action may still copy them to the ports of the same packet, as a swap does.

func (x *translation) isFragment() bool { return x.readBits(&x.key.IPFrag, flow.FragAny) != 0 }

// portBits marks the ports in flow.WordL4.
var portBits = (&flow.Key{L4Src: flow.U16{0xff, 0xff}, L4Dst: flow.U16{0xff, 0xff}}).Words()[flow.WordL4]

// isPort marks the fields that lie in portBits, which ICMP's type and code do too.
var isPort = func() (is [flow.NumFields]bool) {
	for id := range flow.NumFields {
		if !id.IsTunMetadata() {
			var covered flow.Key
			id.CoverMasked(&covered, nil, nil)
			is[id] = covered.Words()[flow.WordL4]&portBits != 0
		}
	}
	return is
}()

func (x *translation) hidesPorts() bool {
	return x.bridge.Fragments != openflow.FragNXMatch && x.isFragment()
}

// hides reports whether a field is one that the pipeline must not see.
func (x *translation) hides(id flow.FieldID) bool { return isPort[id] && x.hidesPorts() }

// reading notes that the bits marked in x.reads are used, and calls use with hidden ports zero in x.key.
func (x *translation) reading(use func()) {
	marked, l4 := &x.reads.Words()[flow.WordL4], &x.key.Words()[flow.WordL4]
	ports, kept := *marked&portBits, *l4
	*marked &^= portBits
	x.absorb(wholeKey, (*translation).readWord)
	if ports != 0 && x.hidesPorts() {
		*l4 &^= portBits
	} else {
		x.readWord(flow.WordL4, ports)
	}
	use()
	*l4 = kept
}
