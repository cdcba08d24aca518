package datapath

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/pcapfilter"
)

// Limits of captures.
const (
	MaxCaptures      = 4
	MaxCapturePlaces = 64
	MaxFilterLen     = 4096
	captureWords     = 1 << 19
)

// Place is where a frame is captured: a PortID, or from FirstVirtualPlace on a
// number that a Capture action gives.
type Place uint32

// FirstVirtualPlace lies beyond every PortID.
const FirstVirtualPlace Place = 1 << 31

// Event is what happens to a frame at a place. As a set, it selects events.
type Event uint32

// The events.
const (
	Arrives Event = 1 << iota
	Leaves
	IsDropped
)

// Capture shows the packet to the captures that watch a patch or tunnel port.
type Capture struct {
	Place Place
	Event Event
}

func (a Capture) compile(c *compiler) { emit(c, OpCapture, a) }

// CaptureConfig says what one capture wants. Control writes it only while the
// capture is off; a worker that is still reading it can at worst copy a wrong
// frame, under a Serial that is no longer wanted.
type CaptureConfig struct {
	Serial    uint32
	Events    Event
	SnapLen   uint32
	NumPlaces uint32 // zero watches every PortID
	FilterLen uint32
	_         uint32
	Places    [MaxCapturePlaces]Place
	Filter    [MaxFilterLen]pcapfilter.Instruction
}

// CaptureRing carries the frames of one capture from one worker.
type CaptureRing struct {
	Head, Tail Position
	Lost       Position // frames that did not fit
	Words      [captureWords]uint64
}

// CaptureMessage is followed by the first bytes of a frame.
type CaptureMessage struct {
	Time           int64 // Unix nanoseconds
	Serial         uint32
	Place          Place
	Length, Copied uint32
	Event          Event
	Drop
}

// Captures is the part of Shared that control writes to capture frames.
type Captures struct {
	Active  atomic.Uint64 // a bit for each capture that is on
	_       [cacheLine - 8]byte
	Configs [MaxCaptures]CaptureConfig
}

// Capturing reports whether any capture is on. It is all that a burst pays otherwise.
func (s *Shared) Capturing() bool { return s.Captures.Active.Load() != 0 }

// CountDrops counts frames that a worker drops on a port, and shows them to captures. The worker still has them.
func (s *Shared) CountDrops(w *WorkerShared, port PortID, reason DropReason, frames ...*packet.Buffer) {
	s.CountBlamed(w, port, Drop{Reason: reason}, frames...)
}

// CountBlamed is CountDrops for an action, which may name a culprit.
func (s *Shared) CountBlamed(w *WorkerShared, port PortID, drop Drop, frames ...*packet.Buffer) {
	if w.Ports[port%MaxPorts].Drops[drop.Reason] += uint64(len(frames)); s.Capturing() {
		w.capture(s, CaptureMessage{Place: Place(port), Event: IsDropped, Drop: drop}, frames)
	}
}

// Capture copies frames for the captures that want them. It never waits: a frame
// that does not fit is counted as lost. Only the worker itself may call it.
func (w *WorkerShared) Capture(s *Shared, place Place, event Event, reason DropReason, frames ...*packet.Buffer) {
	w.capture(s, CaptureMessage{Place: place, Event: event, Drop: Drop{Reason: reason}}, frames)
}

func (w *WorkerShared) capture(s *Shared, header CaptureMessage, frames []*packet.Buffer) {
	active := s.Captures.Active.Load()
	for slot := range s.Captures.Configs {
		if c := &s.Captures.Configs[slot]; active>>slot&1 != 0 && c.watches(header.Place, header.Event) {
			header.Serial = c.Serial
			w.Captures[slot].put(c, header, frames)
		}
	}
}

func (c *CaptureConfig) watches(place Place, event Event) bool {
	places := c.Places[:min(c.NumPlaces, MaxCapturePlaces)]
	return c.Events&event != 0 && (len(places) == 0 && place < FirstVirtualPlace || slices.Contains(places, place))
}

func (r *CaptureRing) put(c *CaptureConfig, header CaptureMessage, frames []*packet.Buffer) {
	writer, tail, filter := NewWriter(r.Words[:], &r.Head), r.Tail.Load(), c.Filter[:min(c.FilterLen, MaxFilterLen)]
	lost := uint64(0)
	for _, b := range frames {
		if !pcapfilter.Matches(filter, b.Bytes()) {
			continue
		}
		header.Length, header.Copied = uint32(b.Len()), min(uint32(b.Len()), c.SnapLen)
		message := writer.Reserve(KindCapture, WordsOf[CaptureMessage](1)+WordsOf[byte](int(header.Copied)), tail)
		if message == nil {
			lost++
			continue
		}
		if header.Time == 0 {
			header.Time = time.Now().UnixNano()
		}
		slot, rest := Split[CaptureMessage](message)
		*slot = header
		copy(AsBytes(rest), b.Bytes()[:header.Copied])
	}
	if writer.Publish(); lost != 0 {
		r.Lost.Add(lost)
	}
}
