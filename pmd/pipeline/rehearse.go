package pipeline

import (
	"bytes"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Rehearsal is a pipeline with memory of its own, no megaflows and no ports. It
// implements datapath.Rehearsal and, unlike a worker, allocates freely.
type Rehearsal struct {
	pipeline *Pipeline
	replica  *conntrack.Replica
	upcalls  datapath.Reader
	fates    []datapath.Fate
	buffers  []*packet.Buffer // kept from the collector, which does not see the pipeline's memory
	asked    bool
	err      error
}

// NewRehearsal returns a rehearsal that gets its connections from lend. Made-up
// frames are not held to a connection's TCP sequence numbers.
func NewRehearsal(vlans int, madeUp bool, lend func(datapath.LoanRequest) ([]byte, error)) (*Rehearsal, error) {
	memory, err := datapath.NewMemory()
	if err != nil {
		return nil, err
	}
	shared := &memory.Workers[0]
	r := &Rehearsal{replica: conntrack.NewReplica(), upcalls: datapath.NewReader(shared.Upcalls[:], &shared.UpcallHead, &shared.UpcallTail)}
	r.replica.SkipSequenceCheck = madeUp
	r.pipeline = New(memory, r.replica.Table, 0, stage{r})
	r.pipeline.VLANs = vlans
	r.pipeline.tracking.borrow = func(zone uint16, pkt *flow.Packet) {
		r.asked = true
		lent, err := lend(datapath.LoanRequest{Zone: zone, IPv6: pkt.EthType.Get() == packet.EthIPv6, Packet: l3(pkt)})
		if err == nil {
			err = r.replica.Borrow(zone, lent)
		}
		if err != nil {
			r.err = err
		}
	}
	return r, nil
}

// stage is the IO of a rehearsal.
type stage struct{ *Rehearsal }

func (s stage) Alloc(length int) *packet.Buffer {
	b := packet.NewBuffer(make([]byte, length))
	s.buffers = append(s.buffers, b)
	return b
}

func (stage) AllocAll([]*packet.Buffer, int) bool { return false }
func (stage) Free([]*packet.Buffer)               {}

func (s stage) Send(port datapath.PortID, frames []*packet.Buffer, _ packet.Survey) {
	for _, b := range frames {
		s.fates = append(s.fates, datapath.Fate{Outcome: datapath.Sent, Port: port, Frame: b.Bytes()})
	}
}

// Run implements datapath.Rehearsal.
func (r *Rehearsal) Run(key *flow.Key, frame []byte, depth int, actions []datapath.Action) ([]datapath.Fate, error) {
	const program = noProgram + 8
	code, err := new(datapath.Compiler).Compile(actions)
	if err != nil {
		return nil, err
	}
	p, words := r.pipeline, key.Words()[:flow.DatapathWords]
	copy(p.memory.Programs[program:], code)
	message := make([]uint64, datapath.PacketWords(words, frame))
	datapath.PutPacket(message, uint64(program), words, frame)
	r.fates, p.depth = nil, depth
	p.executeMessage(message)
	p.flush()
	r.collect(key)
	return r.fates, r.err
}

// collect turns the traces that a run has left into fates, and clears them.
func (r *Rehearsal) collect(key *flow.Key) {
	p := r.pipeline
	for ; r.upcalls.Ready(); r.upcalls.Done() {
		_, message := r.upcalls.Next()
		fate := datapath.Fate{Outcome: datapath.SentUp, Key: new(flow.Key)}
		fate.Cookie, fate.Frame = datapath.GetPacket(message, fate.Key)
		fate.Frame = bytes.Clone(fate.Frame)
		r.fates = append(r.fates, fate)
	}
	for _, port := range []uint32{key.InPort.Get() % datapath.MaxPorts, uint32(datapath.TunnelPort)} {
		for reason, count := range p.shared.Ports[port].Drops {
			if count > 0 {
				r.fates = append(r.fates, datapath.Fate{Outcome: datapath.Dropped, Reason: datapath.DropReason(reason)})
			}
		}
		p.shared.Ports[port] = datapath.PortCounters{}
	}
	// With no megaflows, whatever is looked up again is parked.
	for used := p.used; p.parked.count > 0; p.used = used {
		pkt, _ := p.unpark(p.parked.slot(p.parked.oldest))
		fate := datapath.Fate{Outcome: datapath.LookedUpAgain, Key: new(flow.Key), Frame: pkt.Buf.Bytes()}
		datapath.GetKey(pkt.Used(), fate.Key)
		r.fates = append(r.fates, fate)
	}
	p.shared.MissTail.Store(p.shared.MissHead.Load())
}

// Tracking implements datapath.Rehearsal.
func (r *Rehearsal) Tracking() (asked, found bool) { return r.asked, r.replica.Borrowed() }

// Close frees the rehearsal's memory.
func (r *Rehearsal) Close() {
	r.pipeline.Close()
	r.replica.Close()
	r.pipeline.memory.Close()
}
