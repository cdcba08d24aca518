package pmd

import (
	"errors"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Send takes frames for a port, and counts each as sent or as dropped.
func (w *worker) Send(port datapath.PortID, frames []*packet.Buffer, survey packet.Survey) {
	l := w.links[port].Load()
	switch {
	case l == nil || !l.up || l.shape.TxQueues == 0:
		w.drop(port, frames, datapath.DropNoPort)
		return
	case l.polled != w.polls():
		w.handOff(l, frames)
		return
	}
	if survey.Fits(l.shape.MTU+packet.EthernetLen) && int(survey.Shortest) >= l.shape.MinFrame {
		w.transmit(l, frames, survey.Bytes)
		return
	}
	w.staging.link = l
	for _, b := range frames {
		w.adapt(l, b)
	}
	w.staging.flush()
}

// adapt stages a frame in the form that the device can send, or drops it.
func (w *worker) adapt(l *link, b *packet.Buffer) {
	switch {
	case b.SegmentLen() > l.shape.MTU+b.LinkHeaderLen():
		w.adaptOversize(l, b)
	case b.Len() < l.shape.MinFrame && !b.Pad():
		w.dropOne(l.id, b, datapath.DropNoTxBuffer)
	case b.IsLargeSegment() && (!l.shape.AnySegments && (!l.shape.Segments || !b.Plain()) || l.slowQueues.Has(b)):
		w.staging.queue = b.Queue
		cut := (*packet.Buffer).Cut
		if l.shape.Trains && !l.slowQueues.Has(b) && b.MakesTrains() {
			cut = (*packet.Buffer).CutToTrains
		}
		if err := cut(b, w.staging.alloc, w.staging.addPiece); errors.Is(err, packet.ErrNoBuffer) {
			w.memory.CountDrops(w.shared, l.id, datapath.DropNoTxBuffer, b)
		} else if err != nil {
			w.memory.CountDrops(w.shared, l.id, datapath.DropBadOffload, b)
		}
		w.single[0] = b
		w.Free(w.single[:])
	case !b.Offloaded() || b.IsLargeSegment() || l.shape.Checksums && b.Plain() || b.FinishChecksum():
		w.staging.add(b)
	default:
		w.dropOne(l.id, b, datapath.DropBadOffload)
	}
}

// staging gathers adapted frames into bursts. Its functions are made once, as
// making them allocates.
type staging struct {
	link   *link
	frames []*packet.Buffer
	alloc  func(int) *packet.Buffer
	add    func(*packet.Buffer)
	flush  func()
	// addPiece is add for a piece of a large segment, which had that queue.
	addPiece func(*packet.Buffer)
	queue    uint16
}

func (s *staging) bind(w *worker) {
	s.frames = make([]*packet.Buffer, 0, packet.MaxBurst)
	s.alloc = func(length int) *packet.Buffer { return w.Alloc(length) }
	s.flush = func() {
		w.transmit(s.link, s.frames, measure(s.frames).Bytes)
		s.frames = s.frames[:0]
	}
	s.addPiece = func(b *packet.Buffer) {
		b.Queue = s.queue
		s.add(b)
	}
	s.add = func(b *packet.Buffer) {
		if s.frames = append(s.frames, b); len(s.frames) == cap(s.frames) {
			s.flush()
		}
	}
}

// transmit gives the device frames that it can send, whose lengths sum to bytes.
func (w *worker) transmit(l *link, frames []*packet.Buffer, bytes uint64) {
	if l.egress != nil {
		frames = w.police(l.egress, l, frames, datapath.DropEgressPolicer)
		bytes = measure(frames).Bytes
	}
	if l.queues != nil {
		w.enqueue(l, frames, bytes)
	} else {
		w.deliver(l, w.lane, frames, bytes)
	}
}

// deliver is transmit for frames that have passed the port's limits. A PMD sends them on the transmit queue of a lane.
func (w *worker) deliver(l *link, lane int, frames []*packet.Buffer, bytes uint64) {
	if len(frames) == 0 {
		return
	}
	if w.memory.Capturing() { // now, as the device may free them
		w.shared.Capture(w.memory.Shared, datapath.Place(l.id), datapath.Leaves, 0, frames...)
	}
	var sent int
	switch {
	case !l.polled || w.lanes == 1:
		sent = l.Send(w.Thread, 0, frames)
	case lane > 0 && w.lanes <= l.shape.TxQueues: // no other PMD has this queue; any may send a shaper's frames on the first
		sent = l.Send(w.Thread, lane, frames)
	default:
		queue := int(uint32(lane) % uint32(l.shape.TxQueues))
		l.txLocks[queue].Lock()
		sent = l.Send(w.Thread, queue, frames)
		l.txLocks[queue].Unlock()
	}
	if refused := frames[sent:]; len(refused) > 0 {
		bytes -= measure(refused).Bytes
		w.dropRefused(l, refused)
	}
	w.shared.Ports[l.id].Tx.Add(datapath.Counters{Packets: uint64(sent), Bytes: bytes})
}
