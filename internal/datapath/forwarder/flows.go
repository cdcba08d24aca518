package forwarder

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// flows implements datapath.Flows. It keeps to one session until Poll finds that there is a newer one.
type flows struct {
	current  *atomic.Pointer[session]
	attached atomic.Pointer[session] // commands.session, for Wait
	commands
	programs  programs
	megaflows megaflows
	ids       ids
	activity  activity
	meters    map[datapath.MeterID]datapath.MeterConfig
	inbox     inbox
	upgrade   *upgrade // may be nil

	// Scratch.
	key   flow.Packet
	terms []uint64
}

type megaflow struct {
	program *program
	terms   *program // as the catalog has them
	serial  uint32
	removed bool
}

// megaflows holds them by block, so that a flood of new ones copies none and leaves no garbage.
type megaflows []*[datapath.BlockSize]megaflow

func (m megaflows) at(id datapath.FlowID) *megaflow { return &m[id.Block()][id%datapath.BlockSize] }

func (m megaflows) end() datapath.FlowID { return datapath.BlockID(len(m)).First() }

// extend makes room for the blocks below one.
func (m *megaflows) extend(end datapath.BlockID) {
	for len(*m) < int(end) {
		*m = append(*m, new([datapath.BlockSize]megaflow))
	}
}

func newFlows(current *atomic.Pointer[session]) *flows {
	f := &flows{current: current, meters: map[datapath.MeterID]datapath.MeterConfig{}}
	f.attach(current.Load())
	return f
}

func (f *flows) attach(s *session) {
	meters, again := f.meters, s.attachedTo == f
	if s.attachedTo = f; again { // its successor has failed
		meters = nil
		defer f.takeOver()
	}
	for id := range meters {
		s.memory.Ledger.Meters[id] = f.session.memory.MeterCounters(id)
	}
	f.commands, f.programs, f.inbox = newCommands(s, f.beforeFlush), newPrograms(&s.memory.Programs), inbox{}
	f.megaflows, f.ids, f.activity = nil, newIDs(), activity{}
	f.readCatalog()
	f.attached.Store(s)
	for id, config := range meters {
		f.sendMeter(id, config)
	}
	f.flush()
}

func (f *flows) Install(key *flow.Key, mask []flow.Term, actions []datapath.Action, replaced datapath.FlowID) (datapath.FlowID, error) {
	m := megaflow{serial: max(f.serial+1, 1)}
	var id datapath.FlowID
	var err error
	if m.program, err = f.programs.acquire(actions); err != nil {
		return 0, err
	}
	f.terms = datapath.AppendSharedTerms(f.terms[:0], key, mask)
	if m.terms, err = f.programs.intern(datapath.AsBytes(f.terms)); err == nil {
		id, err = f.newID(datapath.PortID(key.InPort.Get()))
	}
	if err != nil {
		f.releaseCode(&m)
		return 0, err
	}
	f.serial, *f.megaflows.at(id), f.megaflows.at(replaced).removed = m.serial, m, true
	entry := &f.session.memory.Catalog.Entries[id]
	entry.Serial, entry.Program, entry.Terms, entry.NumTerms = m.serial, m.program.ref, m.terms.ref, uint32(len(mask))
	entry.Sample = datapath.Sample(key.Words()[:])

	message, _ := datapath.Split[datapath.InstallMessage](f.reserve(datapath.KindInstall, datapath.InstallWords(len(mask))))
	message.Origin, message.ID, message.Serial = key.Words()[flow.WordInPort], id, f.serial
	message.Program, message.Terms, message.Replaced = m.program.ref, uint32(len(mask)), replaced
	terms := message.Match()
	for i, term := range mask {
		terms[i] = flow.Term{Word: term.Word, Mask: term.Mask, Value: key.Words()[term.Word] & term.Mask}
	}
	f.enter(id, replaced)
	// In a flood, IDs come in order.
	f.session.memory.Catalog.Entries[(id+2)%datapath.MaxFlows].Prefetch()
	f.writer.Prefetch()
	return id, nil
}

// newID returns a free ID for a megaflow of a port.
func (f *flows) newID(port datapath.PortID) (datapath.FlowID, error) {
	id, first := f.ids.take(port)
	if id == 0 {
		return 0, fmt.Errorf("the forwarder holds its limit of %d megaflows", datapath.MaxFlows-datapath.BlockSize)
	}
	if !first {
		return id, nil
	}
	memory, block := f.session.memory, id.Block()
	memory.Catalog.Ports[block].Store(uint32(port))
	if id < f.megaflows.end() {
		send(&f.commands, datapath.KindRecycle, datapath.RecycleMessage{Block: block})
		return id, nil
	}
	// One call for many pages costs less than their faults.
	const blocksAhead = 8
	if block%blocksAhead == 0 {
		memory.CommitEntries(block, blocksAhead)
	}
	memory.Catalog.Blocks.Store(uint64(block + 1))
	f.megaflows.extend(block + 1)
	return id, nil
}

func (f *flows) Remove(id datapath.FlowID) {
	if m := f.megaflows.at(id); !m.removed {
		m.removed = true
		send(&f.commands, datapath.KindRemove, datapath.RemoveMessage{ID: id})
		f.enter(0, id)
	}
}

func (f *flows) Release(id datapath.FlowID) {
	f.Remove(id)
	f.releaseCode(f.megaflows.at(id))
	f.ids.retire(id, f.writer.Position())
	f.ids.reclaim(f.reached)
}

func (f *flows) releaseCode(m *megaflow) {
	for _, p := range [...]*program{m.program, m.terms} {
		if p != nil {
			f.programs.release(p, f.writer.Position())
		}
	}
	*m = megaflow{}
}

func (f *flows) Serial(id datapath.FlowID) uint32 { return f.megaflows.at(id).serial }

func (f *flows) Counters(id datapath.FlowID) datapath.Counters { return f.CountersOf(id, f.Serial(id)) }

func (f *flows) CountersOf(id datapath.FlowID, serial uint32) (total datapath.Counters) {
	workers := f.session.memory.UsedWorkers()
	for i := range workers {
		total.Add(workers[i].Records.Counted(id, serial))
	}
	return total
}

func (f *flows) Sample(id datapath.FlowID) *datapath.Sample {
	return &f.session.memory.Catalog.Entries[id].Sample
}

func (f *flows) Actions(id datapath.FlowID) []datapath.Action {
	return f.megaflows.at(id).program.actions
}

func (f *flows) Does(id datapath.FlowID, actions []datapath.Action) bool {
	code, err := f.programs.compile(actions)
	p := f.megaflows.at(id).program
	same := err == nil && string(code) == p.code
	if same && p.actions == nil { // it was inherited
		p.actions = slices.Clone(actions)
	}
	return same
}

func (f *flows) Answer(ticket datapath.Ticket, id datapath.FlowID) {
	send(&f.commands, datapath.KindAnswer, datapath.AnswerMessage{Ticket: ticket, ID: id, Program: f.megaflows.at(id).program.ref})
}

func (f *flows) AnswerOnce(ticket datapath.Ticket, actions []datapath.Action) (waited bool) {
	p, err := f.programs.acquire(actions)
	if err != nil {
		if p, err = f.programs.acquire([]datapath.Action{datapath.Drop{Reason: datapath.DropTooManyActions}}); err != nil {
			f.session.kill("its room for actions is used up") // with no room even for that, the packet would block the queue for good
			return false
		}
	}
	worker, n := ticket.Split()
	if waited = f.session.memory.Workers[worker].Claims[n%datapath.ParkingSlots].Make(n, p.ref); waited {
		send(&f.commands, datapath.KindAnswer, datapath.AnswerMessage{Ticket: ticket, Program: p.ref})
	}
	f.programs.release(p, f.writer.Position())
	return waited
}

func (f *flows) Execute(key *flow.Key, frame []byte, actions []datapath.Action) error {
	if len(frame) < packet.EthernetLen || len(frame) > 0xffff {
		return fmt.Errorf("a frame of %d bytes cannot be sent; it must have %d to 65535", len(frame), packet.EthernetLen)
	}
	p, err := f.programs.acquire(actions)
	if err != nil {
		return err
	}
	f.key.Key, f.key.Residue = *key, flow.ResidueAll
	clear(f.key.TunOpts[key.TunOptsLen:])
	used := f.key.Used()
	datapath.PutPacket(f.reserve(datapath.KindExecute, datapath.PacketWords(used, frame)), uint64(p.ref), used, frame)
	f.programs.release(p, f.writer.Position())
	return nil
}

func (f *flows) Flush() {
	f.flush()
	if len(f.programs.retired)+len(f.ids.retired) > 0 {
		f.look()
		f.reclaim()
	}
}

func (f *flows) Sync() {
	f.sync()
	f.reclaim()
}

func (f *flows) reclaim() {
	f.programs.reclaim(f.reached)
	f.ids.reclaim(f.reached)
}
