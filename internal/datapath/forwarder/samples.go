package forwarder

import "github.com/dpdkswitchd/dpdkswitchd/internal/datapath"

// Samples reads what SamplePacket actions take. There must be only one, for one goroutine at a time.
type Samples struct {
	forwarder *Forwarder
	session   *session
	readers   []datapath.Reader // by worker
	counted   uint64            // of the session's lost samples
}

// Samples returns the reader of samples.
func (f *Forwarder) Samples() *Samples { return &Samples{forwarder: f} }

// Read has workers pick one packet in rate from now on, or none for zero. It hands visit
// the samples that wait, each valid during the call, and returns how many others were
// lost since the last Read. It does not block.
func (s *Samples) Read(rate uint32, visit func(*datapath.SampleMessage, []byte)) (lost uint64) {
	if current := s.forwarder.current.Load(); current != s.session {
		*s = Samples{forwarder: s.forwarder, session: current}
	}
	memory := s.session.memory
	if memory.SampleRate.Load() != uint64(rate) { // or each Read would take the line from every worker
		memory.SampleRate.Store(uint64(rate))
	}
	for i := range memory.UsedWorkers() {
		ring := &memory.Workers[i].Samples
		if i == len(s.readers) {
			s.readers = append(s.readers, datapath.NewReader(ring.Words[:], &ring.Head, &ring.Tail))
		}
		// The ring is not refilled before Done, so a flood cannot keep this loop going.
		for s.readers[i].Ready() {
			_, message := s.readers[i].Next()
			header, rest := datapath.Split[datapath.SampleMessage](message)
			visit(header, datapath.AsBytes(rest)[:header.Copied])
		}
		s.readers[i].Done()
		lost += ring.Lost.Load()
	}
	lost, s.counted = lost-s.counted, lost
	return lost
}
