package xlate

import (
	"cmp"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

func (x *translation) pushNSH(a *openflow.Encap) {
	payload := uint16(packet.EthBridging)
	if x.bare {
		payload = x.read16(&x.key.EthType)
	} else {
		x.wrapFrame()
	}
	next := slices.Index(packet.NSHPayloads[:], payload)
	if next <= 0 {
		x.fail(datapath.DropPacketType)
		return
	}
	kind, metadata := cmp.Or(a.MetadataType, packet.NSHType1), a.Metadata
	if kind == packet.NSHType1 {
		metadata = string(make([]byte, packet.NSHType1Len-packet.NSHLen))
	}
	header := packet.NewNSH(kind, uint8(next), len(metadata))
	x.emit(datapath.PushNSH{Header: string(header[:]) + metadata})
	x.replacePayload(packet.EthNSH)
	header.SetLen(0)
	*x.key.NSH() = header
}

func (x *translation) popNSH() {
	next := x.readUint(flow.FieldNSHNext.Whole(nil))
	if next == 0 || next >= uint64(len(packet.NSHPayloads)) {
		x.fail(datapath.DropPacketType)
		return
	}
	x.emit(datapath.PopNSH{})
	x.replacePayload(packet.NSHPayloads[next])
	if x.unparsed = true; packet.NSHPayloads[next] == packet.EthBridging {
		x.unwrapFrame()
	}
}

// decNSHTTL reports whether the packet may go on.
func (x *translation) decNSHTTL() bool {
	if !x.has(flow.NeedsNSH) {
		return true
	}
	ttl := flow.FieldNSHTTL.Whole(nil)
	if left := x.readUint(ttl); left > 1 {
		x.writeUint(ttl, left-1)
		return true
	}
	x.expire([]uint16{0})
	return false
}
