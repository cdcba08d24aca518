package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// editTag runs an op on the front of a frame, which needs no parse. It reports
// false if the buffer has no room, or if too little would be left of the frame.
func editTag(op *datapath.Op, b *packet.Buffer) bool {
	switch op.Code {
	case datapath.OpPushVLAN:
		tag := datapath.Operand[datapath.PushVLAN](op)
		return b.PushVLAN(tag.TPID, tag.TCI)
	case datapath.OpPopVLAN:
		b.PopVLAN()
	case datapath.OpSet:
		b.SetTCI(datapath.Operand[datapath.SetOperand](op).TCI())
	case datapath.OpPushMPLS:
		label := datapath.Operand[datapath.PushMPLSOperand](op)
		return b.PushMPLS(uint16(label.EthType), label.Entry)
	case datapath.OpPushEthernet:
		return b.PushEthernet()
	case datapath.OpPopEthernet:
		return b.PopEthernet()
	default:
		b.PopMPLS(datapath.Operand[datapath.PopMPLS](op).EthType)
	}
	return true
}

// editTags is editTag for a group. It returns the packets for which that worked.
func (p *Pipeline) editTags(op *datapath.Op, group []*flow.Packet) []*flow.Packet {
	var failed uint64
	reason, done := datapath.DropNoHeadroom, 0
	switch op.Code {
	case datapath.OpPushVLAN:
		done = prependVLANs(*datapath.Operand[datapath.PushVLAN](op), group)
	case datapath.OpPopEthernet:
		reason = datapath.DropRunt
	}
	for i := done; i < len(group); i++ {
		if !editTag(op, group[i].Buf) {
			failed |= 1 << i
		}
	}
	return p.dropMarked(group, failed, reason)
}

// prependVLANs spares a call for each packet, until one lacks the headroom. It returns their number.
func prependVLANs(tag datapath.PushVLAN, group []*flow.Packet) int {
	for i, pkt := range group {
		if pkt.Buf.Headroom() < packet.VLANLen {
			return i
		}
		pkt.Buf.PrependVLAN(tag.TPID, tag.TCI)
	}
	return len(group)
}
