package datapath

// FairShare reports whether a port that has so much in a queue may add to it. A
// port alone can fill four fifths of the queue, and however many flood it, they
// leave room for one that does not.
func FairShare(held, free uint64) bool { return held < 4*free }

// FairWriter is a Writer whose ring all ports share. A port that floods it loses only its own messages.
type FairWriter struct {
	writer  Writer
	tail    *Position
	settled uint64 // the messages before this place are no longer in held
	held    [MaxPorts]uint32
}

// Init continues a ring where its last writer stopped.
func (w *FairWriter) Init(words []uint64, head, tail *Position) {
	*w = FairWriter{writer: NewWriter(words, head), tail: tail, settled: head.Load()}
}

// Reserve is Writer.Reserve for a message that a port has caused.
func (w *FairWriter) Reserve(kind Kind, port PortID, n int) []uint64 {
	port %= MaxPorts
	words, tail := w.writer.words, w.tail.Load()
	for w.settled < tail {
		h := header(words[w.settled&uint64(len(words)-1)])
		if w.settled += h.size(); h.kind() != kindPadding {
			w.held[h.port()] -= uint32(h.size())
		}
	}
	if !FairShare(uint64(w.held[port]), uint64(len(words))-(w.writer.next-tail)) {
		return nil
	}
	message := w.writer.reserve(kind, port, n, tail)
	if message != nil {
		w.held[port] += uint32(n + 1)
	}
	return message
}

// Publish is Writer.Publish.
func (w *FairWriter) Publish() bool { return w.writer.Publish() }
