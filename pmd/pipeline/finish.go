package pipeline

import (
	"errors"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// The ops here need frames as they would be on a wire, so they finish partial
// checksums and cut large segments first.

// pieces is a stack of the frames that large segments were cut into. Its
// functions are made once, as making them allocates.
type pieces struct {
	frames []*packet.Buffer
	alloc  func(int) *packet.Buffer
	emit   func(*packet.Buffer)
}

// maxPieces is enough for the largest segment at the smallest size that TCP uses.
const maxPieces = 2048

func (c *pieces) bind(p *Pipeline) {
	c.frames = make([]*packet.Buffer, 0, maxPieces)
	c.emit = func(b *packet.Buffer) { c.frames = append(c.frames, b) }
	c.alloc = func(length int) *packet.Buffer {
		if len(c.frames) == cap(c.frames) {
			return nil
		}
		return p.io.Alloc(length)
	}
}

// cut pushes the pieces of a large segment, which stays the caller's, and
// returns them. The caller takes them, and then calls release.
func (p *Pipeline) cut(pkt *flow.Packet) []*packet.Buffer {
	start := len(p.pieces.frames)
	if err := pkt.Buf.Cut(p.pieces.alloc, p.pieces.emit); errors.Is(err, packet.ErrNoBuffer) {
		p.count(pkt, datapath.DropNoBuffer)
	} else if err != nil {
		p.count(pkt, datapath.DropBadOffload)
	}
	return p.pieces.frames[start:]
}

func (c *pieces) release(frames []*packet.Buffer) { c.frames = c.frames[:len(c.frames)-len(frames)] }

func hasLargeSegment(group []*flow.Packet) bool {
	for _, pkt := range group {
		if pkt.Buf.Offloaded() && pkt.Buf.IsLargeSegment() {
			return true
		}
	}
	return false
}

// runOnPieces is run for a group with large segments, each of which is replaced by its pieces.
func (p *Pipeline) runOnPieces(op *datapath.Op, group []*flow.Packet, state progress) (delivered bool) {
	var room [packet.MaxBurst]*flow.Packet
	for i, pkt := range group {
		if !pkt.Buf.IsLargeSegment() {
			delivered = p.run(op, group[i:i+1], state) || delivered
			continue
		}
		frames := p.cut(pkt)
		for rest := frames; len(rest) > 0; rest = rest[min(len(rest), packet.MaxBurst):] {
			twins, used := room[:0], p.used
			for _, b := range rest[:min(len(rest), packet.MaxBurst)] {
				if twin := p.twin(pkt, b); twin != nil {
					twins = append(twins, twin)
				}
			}
			delivered = p.run(op, twins, state.unparsed()) || delivered
			p.used = used
		}
		p.pieces.release(frames)
		p.free(pkt.Buf)
	}
	return delivered
}

// finish completes the checksum of a frame that is no large segment. If it
// cannot, it counts a drop; the caller still has the buffer.
func (p *Pipeline) finish(pkt *flow.Packet) bool {
	if pkt.Buf.Offloaded() && !pkt.Buf.FinishChecksum() {
		p.count(pkt, datapath.DropBadOffload)
		return false
	}
	return true
}

func (p *Pipeline) outputTruncated(to *datapath.Output, group []*flow.Packet) {
	send := func(b *packet.Buffer) {
		b.SetLen(min(b.Len(), max(int(to.MaxLen), packet.EthernetLen)))
		p.queueWithRoom(to.Port).Add(b)
	}
	for _, pkt := range group {
		switch {
		case pkt.Buf.IsLargeSegment():
			frames := p.cut(pkt)
			for _, b := range frames {
				b.Queue = pkt.Buf.Queue
				send(b)
			}
			p.pieces.release(frames)
			p.free(pkt.Buf)
		case p.finish(pkt):
			send(pkt.Buf)
		default:
			p.free(pkt.Buf)
		}
	}
}

// upcall sends copies of the packets to control.
func (p *Pipeline) upcall(cookie uint64, group []*flow.Packet) {
	if id, ok := datapath.LinkOf(cookie); ok {
		p.toLink(id, group)
		return
	}
	send := func(pkt *flow.Packet, frame []byte) {
		message := p.upcalls.Reserve(datapath.KindUpcall, portOf(pkt), datapath.PacketWords(pkt.Used(), frame))
		if message == nil {
			p.count(pkt, datapath.DropUpcallQueueFull)
			return
		}
		datapath.PutPacket(message, cookie, pkt.Used(), frame)
		p.shared.Counters.Upcalls++
		p.sentUp = true
	}
	for _, pkt := range group {
		if pkt.Buf.IsLargeSegment() {
			frames := p.cut(pkt)
			for _, b := range frames {
				send(pkt, b.Bytes())
				p.free(b)
			}
			p.pieces.release(frames)
		} else if p.finish(pkt) {
			send(pkt, pkt.Buf.Bytes())
		}
	}
}
