package forwarder

import (
	"sync/atomic"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/pipeline"
)

// rig is the handle on real pipelines, which work only when a test says so. Their ports send nothing on.
type rig struct {
	*flows
	t       testing.TB
	current atomic.Pointer[session]
	memory  *datapath.Memory
	workers []*pipeline.Pipeline
	now     int64
	sent    []datapath.PortID
	kept    []*packet.Buffer // from the collector, which does not see the pipelines' memory
}

func newRig(t testing.TB, workers int) *rig {
	memory, err := datapath.NewMemory()
	if err != nil {
		t.Fatal(err)
	}
	r, connections := &rig{t: t, memory: memory}, conntrack.New()
	for number := range workers {
		r.workers = append(r.workers, pipeline.New(memory, connections, number, r))
		memory.Workers[number].Running.Store(1)
	}
	memory.WorkersUsed.Store(uint64(workers))
	t.Cleanup(func() {
		for _, w := range r.workers {
			w.Close()
		}
		connections.Close()
		memory.Close()
	})
	r.current.Store(&session{memory: memory})
	r.startControl()
	return r
}

// startControl forgets all that the handle knew or had yet to flush, as a crash would.
func (r *rig) startControl() {
	r.catchUp()
	r.flows = newFlows(&r.current)
}

func (r *rig) step(w *pipeline.Pipeline) {
	r.now += 1e9
	w.SetTime(r.now)
	w.ApplyCommands()
}

func (r *rig) catchUp() {
	for _, w := range r.workers {
		for w.CommandsWait() {
			r.step(w)
		}
	}
}

func (r *rig) settle() {
	r.Flush()
	r.catchUp()
	r.Sync()
}

func (r *rig) Alloc(length int) *packet.Buffer {
	r.kept = append(r.kept, packet.NewBuffer(make([]byte, length)))
	return r.kept[len(r.kept)-1]
}

func (*rig) AllocAll([]*packet.Buffer, int) bool { return false }
func (*rig) Free([]*packet.Buffer)               {}

func (r *rig) Send(port datapath.PortID, frames []*packet.Buffer, _ packet.Survey) {
	for range frames {
		r.sent = append(r.sent, port)
	}
}

// station is what a megaflow of these tests matches.
type station struct {
	port   datapath.PortID
	number uint32
}

func (s station) frame() []byte {
	frame := make([]byte, 60)
	(*flow.U32)(frame[2:]).Set(s.number)
	return frame
}

// stationMask has a word beyond the sample, too.
var stationMask = flow.AppendTerms(nil, new(flow.Key), &flow.Key{EthDst: flow.MAC{2: 0xff, 0xff, 0xff, 0xff}, CTLabel: [16]byte{0xff}})

func (r *rig) install(s station, to datapath.PortID, replaced datapath.FlowID) datapath.FlowID {
	var key flow.Key
	key.Extract(s.frame(), 1)
	key.InPort.Set(uint32(s.port))
	id, err := r.Install(&key, stationMask, []datapath.Action{datapath.Output{Port: to}}, replaced)
	if err != nil {
		r.t.Fatal(err)
	}
	return id
}

// receive returns the ports on which frames left.
func (r *rig) receive(worker int, s station) []datapath.PortID {
	b := r.Alloc(len(s.frame()))
	copy(b.Bytes(), s.frame())
	r.sent = nil
	r.workers[worker].Receive(s.port, []*packet.Buffer{b})
	return r.sent
}

func (r *rig) poll(worker int, ports ...datapath.PortID) {
	var set pipeline.PortSet
	for _, port := range ports {
		set.Add(port)
	}
	r.workers[worker].ServeOnly(&set)
}

// held counts the megaflows that a worker has indexed.
func (r *rig) held(worker int) (count int) {
	records := &r.memory.Workers[worker].Records
	for slot := range int(records.Pages.Load()) * datapath.BlockSize {
		if records.Slots[datapath.BlockSize+slot].Live != 0 {
			count++
		}
	}
	return count
}
