package pmd

import (
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const (
	handoffWords = 1 << 19
	kindFrame    = 1
)

// handoff carries frames, by copy, to the kind of worker that can send them. So a
// PMD makes no system call for a kernel port, and never waits for a lock that the
// kernel-port worker holds while it is descheduled. All PMDs share one ring each
// way, which keeps a flow in order when its queue moves between them.
type handoff struct {
	head, tail datapath.Position
	writing    sync.Locker
	writer     datapath.Writer
	_          [64]byte
	reader     datapath.Reader
}

type handedFrame struct {
	port   datapath.PortID
	length uint32
	marks  packet.Marks
	queue  uint16
}

// newHandoff takes the lock that suits its writers: PMDs spin, but a kernel-port worker may lose its core.
func newHandoff(writing sync.Locker) *handoff {
	h, words := &handoff{writing: writing}, offheap.Make[uint64](handoffWords)
	h.writer, h.reader = datapath.NewWriter(words, &h.head), datapath.NewReader(words, &h.head, &h.tail)
	return h
}

func (w *worker) handOff(l *link, frames []*packet.Buffer) {
	h := w.toKernel
	if l.polled {
		h = w.toPMDs
	}
	h.writing.Lock()
	tail := h.tail.Load()
	for _, b := range frames {
		message := h.writer.Reserve(kindFrame, datapath.WordsOf[handedFrame](1)+datapath.WordsOf[byte](b.Len()), tail)
		if message == nil {
			w.memory.CountDrops(w.shared, l.id, datapath.DropTxQueueFull, b)
			continue
		}
		header, rest := datapath.Split[handedFrame](message)
		*header = handedFrame{l.id, uint32(b.Len()), b.Marks(), b.Queue}
		copy(datapath.AsBytes(rest), b.Bytes())
	}
	h.writer.Publish()
	h.writing.Unlock()
	w.Free(frames)
	if !l.polled {
		w.memory.KernelBell.Ring()
	}
}

// takeOver sends a burst of what other workers handed off, and reports whether there was any.
func (w *worker) takeOver(h *handoff) bool {
	if !h.reader.Ready() {
		return false
	}
	frames, port := w.received[:0], datapath.NoPort
	for n := 0; n < packet.MaxBurst && h.reader.Ready(); n++ {
		_, message := h.reader.Next()
		header, rest := datapath.Split[handedFrame](message)
		if header.port != port && len(frames) > 0 {
			w.Send(port, frames, packet.SurveyOf(frames))
			frames = frames[:0]
		}
		port = header.port
		b := w.Alloc(int(header.length))
		if b == nil {
			w.shared.Ports[port].Drops[datapath.DropNoTxBuffer]++
			continue
		}
		copy(b.Bytes(), datapath.AsBytes(rest))
		b.SetMarks(header.marks)
		b.Queue = header.queue
		frames = append(frames, b)
	}
	h.reader.Done()
	if len(frames) > 0 {
		w.Send(port, frames, packet.SurveyOf(frames))
	}
	return true
}
