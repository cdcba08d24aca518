package pipeline

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// progress is what a list of ops knows about its packets.
type progress struct {
	parsed bool // the keys agree with the frames
	tagged bool // a VLAN tag was pushed, so the frames may have more than a lookup parses
	// accounted is set once the packets were sent somewhere or counted as
	// dropped, or if they are copies whose originals will be.
	accounted bool
	// bytes is the sum of the frames' lengths, or zero if that is not known.
	bytes uint64
	// leader is the program whose ops run, if the packets have several of its shape. Each then names its own.
	leader datapath.ProgramRef
}

// unparsed is the state of frames that were made from those of a group.
func (s *progress) unparsed() progress {
	return progress{tagged: s.tagged, accounted: s.accounted, leader: s.leader}
}

const unknownOp = "a compiled program holds an op that the pipeline does not know"

func (s *progress) measure(group []*flow.Packet) datapath.Counters {
	if s.bytes == 0 {
		var bytes uint64
		for _, pkt := range group {
			bytes += uint64(pkt.Buf.Len())
		}
		s.bytes = bytes
	}
	return datapath.Counters{Packets: uint64(len(group)), Bytes: s.bytes}
}

// run applies ops to a group, an op at a time, and takes the packets. It reports
// whether it sent them anywhere or counted them as dropped.
func (p *Pipeline) run(op *datapath.Op, group []*flow.Packet, state progress) (delivered bool) {
	for ; len(group) > 0 && op.Code != datapath.OpEnd; op = op.Next() {
		if state.tagged && op.Code.Is(datapath.ReadsThroughTags) {
			// A pushed tag must not hide a header from an op. But only keys that keep to the limit will do for others.
			flow.Parse(group, flow.AllVLANs)
			state.tagged = slices.ContainsFunc(group, hasInnerTag)
			state.parsed = !state.tagged
		} else if !state.parsed && !op.Code.Is(datapath.Blind) {
			flow.Parse(group, p.VLANs)
			state.parsed = true
		}
		if op.Code == datapath.OpTunnelPop && slices.ContainsFunc(group, holdsManyTunnelHeaders) && !p.joinTrains(group) {
			return p.runOnPieces(op, group, state) || delivered
		}
		known := state
		state.bytes = 0 // any op may drop or resize packets
		switch op.Code {
		case datapath.OpRewrite:
			rewrite(group, operandsOf[datapath.Rewrite](op, &state))
		case datapath.OpSet:
			set(group, operandsOf[datapath.SetOperand](op, &state))
		case datapath.OpPushEthernet:
			group, state.parsed = p.editEach(group, (*packet.Buffer).PushEthernet, datapath.DropNoHeadroom), false
		case datapath.OpPopEthernet:
			group, state.parsed = p.editEach(group, (*packet.Buffer).PopEthernet, datapath.DropRunt), false
		case datapath.OpPushNSH:
			if hasLargeSegment(group) {
				return p.runOnPieces(op, group, state) || delivered
			}
			group, state.parsed = p.pushNSH(datapath.Operand[datapath.NSHOperand](op), group), false
		case datapath.OpPopNSH:
			group, state.parsed = p.editEach(group, (*packet.Buffer).PopNSH, datapath.DropRunt), false
		case datapath.OpHash, datapath.OpSymmetricHash:
			setHash(group, *datapath.Operand[uint32](op), op.Code == datapath.OpSymmetricHash)
		case datapath.OpChoose:
			choose(group, operandsOf[datapath.ChooseOperand](op, &state))
		case datapath.OpRecipe:
			p.pick(datapath.Operand[datapath.RecipeOperand](op), operandsOf[datapath.PickOperand](op.Next(), &state), group, known.bytes)
			return true
		case datapath.OpMeter:
			group = p.meter(datapath.Operand[datapath.Meter](op).ID, group, known.measure(group))
		case datapath.OpConntrack:
			kept, sameBytes := p.track(op, group, state)
			if sameBytes {
				state.bytes = known.bytes
			}
			group, delivered = group[:kept], delivered || kept < len(group)
		case datapath.OpConntrackClear:
			for _, pkt := range group {
				pkt.ClearConntrack()
			}
		case datapath.OpTunnelPush:
			templates := operandsOf[datapath.TunnelTemplate](op, &state)
			pushed := pushCommon(templates, group)
			if rest := group[pushed:]; hasLargeSegment(rest) && !staysWhole(datapath.Operand[datapath.TunnelTemplate](op), rest) {
				delivered = pushed > 0 && p.run(op.Next(), p.pushTunnel(templates, group[:pushed], pushed), state.unparsed()) || delivered
				return p.runOnPieces(op, rest, state) || delivered
			}
			group, state.parsed = p.pushTunnel(templates, group, pushed), false
		case datapath.OpTunnelReassemble:
			kept := p.reassembleTunnels(op, group, state)
			group, delivered = group[:kept], delivered || kept < len(group)
		case datapath.OpUpcall:
			p.upcall(datapath.Operand[datapath.Upcall](op).Cookie, group)
			delivered, state.accounted = true, true
		case datapath.OpSpill:
			spill(group, operandsOf[datapath.SpillOperand](op, &state))
		case datapath.OpMove:
			for _, pkt := range group {
				datapath.Operand[datapath.MoveOperand](op).Apply(&pkt.Key)
			}
		case datapath.OpCapture:
			p.capture(datapath.Operand[datapath.Capture](op), group)
		case datapath.OpSample:
			p.sample(operandsOf[datapath.SamplePacket](op, &state), group)
		case datapath.OpDrop:
			for _, pkt := range group {
				p.memory.CountBlamed(p.shared, portOf(pkt), *datapath.Operand[datapath.Drop](op), pkt.Buf)
				p.free(pkt.Buf)
			}
			return true
		default:
			switch {
			case op.Code.Is(datapath.TagEdit):
				group = p.editTags(op, group, &state)
				state.parsed = false
			case op.Next().Code == datapath.OpEnd:
				return p.consume(op, group, known) || delivered
			case p.consumeCopies(op, group, state):
				delivered, state.accounted = true, true
			}
		}
	}
	if !state.accounted {
		p.drop(datapath.DropByRule, group...)
		return true
	}
	for _, pkt := range group {
		p.free(pkt.Buf)
	}
	return delivered
}

func hasInnerTag(pkt *flow.Packet) bool { return pkt.InnerTPID != flow.U16{} }

// consume runs an op that takes its packets. Its result is that of run.
func (p *Pipeline) consume(op *datapath.Op, group []*flow.Packet, state progress) bool {
	switch op.Code {
	case datapath.OpOutput:
		p.output(operandsOf[datapath.Output](op, &state), group)
	case datapath.OpOutputTruncated:
		p.outputTruncated(datapath.Operand[datapath.Output](op), group)
	case datapath.OpRecirculate:
		p.recirculateEach(group, operandsOf[datapath.Recirculate](op, &state), state.bytes)
	case datapath.OpSearch:
		p.searchResident(datapath.Operand[datapath.Search](op), operandsOf[datapath.Search](op, &state), group)
	case datapath.OpTunnelPop:
		p.recirculate(p.popTunnel(datapath.Operand[datapath.TunnelPop](op).Type, group), uint32(datapath.TunnelPort), 0)
	case datapath.OpClone:
		return p.run(datapath.Operand[datapath.Op](op), group, state)
	case datapath.OpCheckLength:
		return p.checkLength(datapath.Operand[datapath.CheckLengthOperand](op), group, state)
	default:
		panic(unknownOp)
	}
	return true
}

func (p *Pipeline) output(to operands[datapath.Output], group []*flow.Packet) {
	if !to.alike() {
		for _, pkt := range group {
			p.queueWithRoom(to.of(pkt).Port).Add(pkt.Buf)
		}
		return
	}
	for len(group) > 0 {
		q := p.queueWithRoom(to.first.Port)
		room := q.Extend(min(packet.MaxBurst-q.Len(), len(group)))
		for i := range room {
			packet.Store(&room[i], group[i].Buf)
		}
		group = group[len(room):]
	}
}

func (p *Pipeline) checkLength(check *datapath.CheckLengthOperand, group []*flow.Packet, state progress) (delivered bool) {
	var larger burstSet
	state.bytes = 0
	for i, pkt := range group {
		if uint64(pkt.Buf.Len()) > check.Length && uint64(pkt.UnpaddedLen()) > check.Length {
			larger |= 1 << i
		}
	}
	others := allOf(len(group)) &^ larger
	if larger != 0 {
		var room [packet.MaxBurst]*flow.Packet
		copy(room[:], group)
		delivered = p.consume(&check.Larger, keep(room[:len(group)], larger), state)
	}
	return others != 0 && p.consume(check.Larger.Next(), keep(group, others), state) || delivered
}
