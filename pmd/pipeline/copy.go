package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// consumeCopies is consume for packets that later ops still need.
func (p *Pipeline) consumeCopies(op *datapath.Op, group []*flow.Packet, state progress) bool {
	buffers := p.copyBuffers(group)
	// A plain output, as in a flood or a mirror, needs no keys.
	if op.Code == datapath.OpOutput {
		to := operandsOf[datapath.Output](op, &state)
		q := p.queueWithRoom(to.of(group[0]).Port)
		for i, b := range buffers {
			if q.Len() == packet.MaxBurst || !to.alike() {
				q = p.queueWithRoom(to.of(group[i]).Port)
			}
			if b != nil {
				q.Add(b)
			}
		}
		return true
	}
	var room [packet.MaxBurst]*flow.Packet
	copies, used := room[:0], p.used
	for i, b := range buffers {
		if b == nil {
			continue
		}
		if twin := p.twin(group[i], b); twin != nil {
			copies = append(copies, twin)
		}
	}
	state.accounted = true
	delivered := len(copies) == 0 || p.consume(op, copies, state)
	p.used = used
	return delivered
}

// copyBuffers returns a copy of each packet's buffer, or nil for one that it had
// to count as dropped. The slice is valid until the next call.
func (p *Pipeline) copyBuffers(group []*flow.Packet) []*packet.Buffer {
	buffers, longest := p.copies[:len(group)], 0
	for _, pkt := range group {
		longest = max(longest, pkt.Buf.Len())
	}
	allocated := p.io.AllocAll(buffers, longest)
	for i, pkt := range group {
		b := pkt.Buf
		if !allocated {
			if buffers[i] = p.io.Alloc(b.Len()); buffers[i] == nil {
				p.count(pkt, datapath.DropNoBuffer)
				continue
			}
		}
		twin := buffers[i]
		twin.SetLen(b.Len())
		copy(twin.Bytes(), b.Bytes())
		if twin.Layers, twin.Queue = b.Layers, b.Queue; b.Marked() {
			twin.SetMarks(b.Marks())
		}
	}
	return buffers
}

// twin returns a packet from the stack with the key of pkt and the buffer b. If
// the stack is spent, it drops b and returns nil.
func (p *Pipeline) twin(pkt *flow.Packet, b *packet.Buffer) *flow.Packet {
	if p.used == len(p.packets) {
		p.count(pkt, datapath.DropNoBuffer)
		p.free(b)
		return nil
	}
	twin := &p.packets[p.used]
	p.used++
	twin.Buf, twin.Program = b, pkt.Program
	twin.CopyKey(pkt)
	return twin
}
