package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// editTag runs a datapath.TagEdit op. It reports false if the buffer has no room.
func editTag(op *datapath.Op, b *packet.Buffer) bool {
	switch op.Code {
	case datapath.OpPushVLAN:
		tag := datapath.Operand[datapath.PushVLAN](op)
		return b.PushVLAN(tag.TPID, tag.TCI)
	case datapath.OpPopVLAN:
		b.PopVLAN()
	case datapath.OpSetTCI:
		tci := datapath.Operand[datapath.TCIOperand](op)
		b.SetTCI(tci.Value, tci.Mask)
	case datapath.OpSetQueue:
		setQueue(op, b)
	case datapath.OpPushMPLS:
		label := datapath.Operand[datapath.PushMPLSOperand](op)
		return b.PushMPLS(uint16(label.EthType), label.Entry)
	case datapath.OpPopMPLS:
		b.PopMPLS(datapath.Operand[datapath.PopMPLS](op).EthType)
	default:
		panic(unknownOp)
	}
	return true
}

func setQueue(op *datapath.Op, b *packet.Buffer) {
	b.Queue = uint16(datapath.Operand[datapath.SetQueue](op).Queue)
}

// editTags is editTag for a group. It returns the packets for which that worked.
func (p *Pipeline) editTags(op *datapath.Op, group []*flow.Packet, state *progress) []*flow.Packet {
	var failed uint64
	done := 0
	if op.Code == datapath.OpPushVLAN {
		done, state.tagged = prependVLANs(operandsOf[datapath.PushVLAN](op, state), group), true
	}
	own := operandsOf[struct{}](op, state)
	for i := done; i < len(group); i++ {
		if !editTag(datapath.OpOf(own.of(group[i])), group[i].Buf) {
			failed |= 1 << i
		}
	}
	return p.dropMarked(group, failed, datapath.DropNoHeadroom)
}

// prependVLANs spares a call for each packet, until one lacks the headroom. It returns their number.
func prependVLANs(tags operands[datapath.PushVLAN], group []*flow.Packet) int {
	for i, pkt := range group {
		if pkt.Buf.Headroom() < packet.VLANLen {
			return i
		}
		tag := tags.of(pkt)
		pkt.Buf.PrependVLAN(tag.TPID, tag.TCI)
	}
	return len(group)
}

// editEach returns the packets for which an edit of their frame worked, and drops the others.
func (p *Pipeline) editEach(group []*flow.Packet, edit func(*packet.Buffer) bool, reason datapath.DropReason) []*flow.Packet {
	var failed uint64
	for i, pkt := range group {
		if !edit(pkt.Buf) {
			failed |= 1 << i
		}
	}
	return p.dropMarked(group, failed, reason)
}
