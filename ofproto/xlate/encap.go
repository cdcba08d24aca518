package xlate

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Between a decap and an encap, a packet is bare: it has no Ethernet header. The
// forwarder knows only frames, so there the packet keeps one, with zero addresses,
// which encap(ethernet) then declares to be real.

func (x *translation) encap(a *openflow.Encap) {
	switch packetType := a.PacketType; {
	case packetType == openflow.PacketEthernet && x.bare:
		x.bare = false
	case packetType == openflow.PacketEthernet:
		x.fail(datapath.DropPacketType)
	case packetType == openflow.PacketNSH:
		x.pushNSH(a)
	default:
		if !x.bare {
			x.wrapFrame()
		}
		x.pushMPLS(uint16(packetType))
	}
}

// wrapFrame makes the whole frame the payload of a bare packet.
func (x *translation) wrapFrame() {
	if x.has(flow.NeedsMPLS) { // the frame's own labels are not part of the new stack
		x.flush()
		x.replacePayload(packet.EthBridging)
	}
	x.uses(WithheldEncap)
	x.emit(datapath.PushEthernet{})
	ethType := read(x, &x.key.EthType)
	x.fixWords(flow.WordEthDst, flow.WordEthType+1)
	x.fixWords(flow.WordVLANTPID, flow.WordVLANTPID+1)
	x.key.EthType, x.tags, x.bare = ethType, tagStack{}, true
}

// unwrapFrame undoes wrapFrame.
func (x *translation) unwrapFrame() {
	x.uses(WithheldEncap)
	x.emit(datapath.PopEthernet{})
	x.bare = false
	x.freeze(x.recirculate) // the key has none of the frame's headers
}

func (x *translation) decap(inner uint32) {
	switch {
	case !x.bare && !x.has(flow.NeedsVLAN):
		write(x, &x.key.EthDst, flow.MAC{})
		write(x, &x.key.EthSrc, flow.MAC{})
		x.bare = true
	case x.bare && x.has(flow.NeedsNSH):
		x.popNSH()
	case !x.bare || !x.has(flow.NeedsMPLS) || inner == openflow.PacketNextProto:
		x.fail(datapath.DropPacketType)
	case inner == openflow.PacketEthernet:
		x.popMPLS(packet.EthBridging)
		x.unwrapFrame()
	default:
		x.popMPLS(uint16(inner))
	}
}

// suitsBare reports whether an action makes sense without an Ethernet header.
// Every port and every flow table is for frames.
func suitsBare(action openflow.Action) bool {
	switch action.(type) {
	case *openflow.Encap, *openflow.Decap, *openflow.SetField, *openflow.Move, *openflow.StackPush, *openflow.StackPop,
		*openflow.DecTTL, *openflow.PushMPLS, *openflow.PopMPLS, *openflow.DecMPLSTTL, *openflow.SetQueue, *openflow.PopQueue,
		*openflow.DecNSHTTL, *openflow.CTClear, *openflow.Note, *openflow.Exit:
		return true
	}
	return false
}
