package conntrack

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Bypass is one direction of an established TCP connection, whose plain segments go round
// the tracker. Whoever forwards them holds them to its Bounds, and tells it of their Progress.
type Bypass struct {
	tuple     tuple
	slot      slot
	direction direction
	// What the segments' way depends on.
	status status
	mark   uint32
	label  [2]uint64
}

// Progress is what the segments of a Bypass have shown last.
type Progress struct {
	End, Ack uint32 // End is behind the last byte that was sent
	Window   uint16 // as it stands in the header
}

// Bounds say where the next segments' numbers lie: at most a slack before or behind a number.
// A blind guess meets them no more easily than it does the tracker's windows.
type Bounds struct{ Seq, SeqSlack, Ack, AckSlack uint32 }

// Peek sets the conntrack fields of a parsed TCP packet's key as Track would, and changes nothing else.
// It reports false unless tracking such packets would only move the connection's windows and time on.
func (w *Worker) Peek(r *Request, p *flow.Packet) (b Bypass, ok bool) {
	w.enter()
	defer w.leave()
	v := &w.visit
	v.request, v.key, v.buffer, v.screened, v.now = r, &p.Key, p.Buf, false, tick(w.table.now.Load())
	if r.Helper != 0 || p.Buf.Layers.L3 == 0 || p.IsFragment() || !v.read(p.Buf.Bytes()[p.Buf.Layers.L3:], p.EthType.Get() == packet.EthIPv6) ||
		!v.class.isTCP() || tcpSegment(v.segment).control() != tcpACK {
		return b, false
	}
	s, d := v.findLive(&v.tuple, v.now)
	c := &v.connections[s]
	b = Bypass{v.tuple, s, d, c.loadStatus(), c.mark, c.label}
	if s == 0 || !b.status.allowsShortCut(d) || b.status&translated != 0 || !c.bears(r) || r.Force && d == reply {
		return b, false
	}
	v.report(b.status.state(d), c, s)
	p.Residue |= flow.ResidueMetadata
	return b, true
}

// Follow records a Bypass's progress, unless that is nil. It reports false if the connection has ended or changed.
func (w *Worker) Follow(b *Bypass, progress *Progress) (bounds Bounds, holds bool) {
	w.enter()
	defer w.leave()
	t, now := w.table, tick(w.table.now.Load())
	s, d := t.findLive(&b.tuple, now)
	if s != b.slot || d != b.direction {
		return bounds, false
	}
	c, senders := &t.connections[s], &t.streams[s].senders
	from, to := &senders[d&1], &senders[d.other()&1]
	if progress != nil {
		from.record(progress.End, progress.Ack, uint32(progress.Window)<<(from.scale&15))
		t.touch(s, now)
	}
	bounds = Bounds{Seq: from.end, SeqSlack: to.maxWindow / 2, Ack: to.end, AckSlack: max(from.maxWindow, ackSlack)}
	return bounds, c.loadStatus() == b.status && c.mark == b.mark && c.label == b.label
}
