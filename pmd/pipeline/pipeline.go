// Package pipeline is what a worker does with a burst: parse, look up in emc and
// dpcls, run the actions, and hand the frames to their ports.
//
// A Pipeline belongs to one worker thread. It takes no locks, allocates nothing
// on the Go heap and makes no blocking call. It changes only between bursts, by
// the commands of the control process, which every worker applies alike.
package pipeline

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/dpcls"
	"github.com/dpdkswitchd/dpdkswitchd/emc"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spread"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// MaxRecirculations is how many times a packet may be looked up again.
const MaxRecirculations = 15

// IO is the worker's side of a pipeline.
type IO interface {
	// Alloc returns a buffer for a frame of that length, or nil.
	Alloc(length int) *packet.Buffer
	// AllocAll fills into with buffers that each have room for a frame of that
	// length, if it can do that faster than Alloc; else it takes none and reports false.
	AllocAll(into []*packet.Buffer, length int) bool
	Free(buffers []*packet.Buffer)
	// Send takes the frames, and counts each as sent or as dropped.
	Send(port datapath.PortID, frames []*packet.Buffer, survey packet.Survey)
}

// Pipeline is one worker's tables and scratch space.
type Pipeline struct {
	// VLANs is how many tags are parsed.
	VLANs      int
	DisableEMC bool
	// Applied, unless nil, is called after commands, before control learns that they were carried out.
	Applied func()

	io     IO
	memory *datapath.Memory
	shared *datapath.WorkerShared
	number int
	now    int64

	arena    offheap.Arena
	table    *dpcls.Table[cache]
	caches   emc.Memory
	holdings *holdings
	searcher *resident.Searcher
	serial   uint32 // of the newest megaflow

	commands datapath.Reader
	misses   *datapath.FairWriter
	upcalls  *datapath.FairWriter
	sentUp   bool

	packets  []flow.Packet // a stack: the burst, then copies
	used     int
	burst    [packet.MaxBurst]*flow.Packet
	group    [packet.MaxBurst]*flow.Packet // the burst, to be reordered and filtered in place
	copies   [packet.MaxBurst]*packet.Buffer
	depth    int // see searchDepth
	kin      kinship
	outputs  outputs
	parked   parking
	pieces   pieces
	tracking tracking
	links    linking
	sampler  sampler
	hasher   spread.Hasher
}

// stackSize allows copies of whole bursts, nested deeper than real pipelines do.
const stackSize = packet.MaxBurst * 128

// New returns the pipeline of the worker with that number. It reads commands
// from that worker's CommandTail on.
func New(memory *datapath.Memory, connections *conntrack.Table, number int, io IO) *Pipeline {
	shared := &memory.Workers[number]
	p := &Pipeline{
		VLANs: 1, io: io, memory: memory, shared: shared, number: number,
		holdings: newHoldings(&shared.Records),
		searcher: resident.NewSearcher(memory.Residents, number),
		commands: datapath.NewReader(memory.Commands[:], &memory.CommandHead, &shared.CommandTail),
		misses:   new(datapath.FairWriter),
		upcalls:  new(datapath.FairWriter),
		packets:  offheap.Make[flow.Packet](stackSize),
		used:     packet.MaxBurst,
		outputs:  newOutputs(),
		parked:   newParking(shared.OldestParked.Load()),
	}
	p.misses.Init(shared.Misses[:], &shared.MissHead, &shared.MissTail)
	p.links.frames = new(datapath.FairWriter)
	p.links.frames.Init(shared.LinkFrames[:], &shared.LinkHead, &shared.LinkTail)
	p.upcalls.Init(shared.Upcalls[:], &shared.UpcallHead, &shared.UpcallTail)
	shared.Records.Slots[0].Live = 1 // so that the value zero, a miss, never passes for a live megaflow
	p.table = dpcls.New[cache](&p.arena)
	p.caches = emc.Memory{Arena: &p.arena, Budget: emc.DefaultBudget, Records: unsafe.Pointer(&shared.Records.Slots)}
	p.pieces.bind(p)
	p.sampler.init(&shared.Samples)
	p.tracking = tracking{table: connections, worker: connections.NewWorker()}
	for i := range p.burst {
		p.burst[i] = &p.packets[i]
	}
	return p
}

// Spawn returns the pipeline for a new worker, with the settings of this one. It
// goes on with the commands from where this one is, and serves no port yet.
func (p *Pipeline) Spawn(number int, io IO) *Pipeline {
	p.memory.Workers[number].CommandTail.Store(p.shared.CommandTail.Load())
	child := New(p.memory, p.tracking.table, number, io)
	child.serial, child.VLANs, child.DisableEMC = p.serial, p.VLANs, p.DisableEMC
	return child
}

// GrowBy has a supplier make the system calls and take the page faults by which the tables grow.
func (p *Pipeline) GrowBy(supplier *offheap.Supplier) {
	p.arena.Stock = supplier.NewStock(offheap.Bytes(&p.shared.Records.Slots))
	p.table.FaultIn()
	offheap.FaultIn(offheap.Bytes(p.holdings))
	offheap.FaultIn(offheap.Bytes(&p.shared.Records.RecordIndex))
	offheap.FaultIn(p.memory.Commands[:])
	p.arena.Ready() // orders the first chunk
}

// Close drops the parked packets and frees the tables.
func (p *Pipeline) Close() {
	p.abandonParked()
	p.clear()
	p.tracking.worker.Close()
	p.table.Close()
	p.arena.Close()
	p.holdings.close()
	p.searcher.Close()
	offheap.Free(p.packets)
	p.outputs.close()
	offheap.Free(p.parked.slots)
}

// SetTime tells the pipeline the monotonic time, in nanoseconds.
func (p *Pipeline) SetTime(now int64) { p.now = now }

func portOf(pkt *flow.Packet) datapath.PortID { return datapath.PortID(pkt.InPort.Get()) }

// count counts a drop on the port where the packet came in.
func (p *Pipeline) count(pkt *flow.Packet, reason datapath.DropReason) {
	p.memory.CountDrops(p.shared, portOf(pkt), reason, pkt.Buf)
}

func (p *Pipeline) capture(at *datapath.Capture, group []*flow.Packet) {
	for _, pkt := range group {
		p.shared.Capture(p.memory.Shared, at.Place, at.Event, 0, pkt.Buf)
	}
}

// drop counts and frees packets.
func (p *Pipeline) drop(reason datapath.DropReason, group ...*flow.Packet) {
	for _, pkt := range group {
		p.count(pkt, reason)
		p.free(pkt.Buf)
	}
}
