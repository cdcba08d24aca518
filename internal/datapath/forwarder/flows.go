package forwarder

import (
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
)

// flows implements datapath.Flows. It keeps to one session until Poll finds that there is a newer one.
type flows struct {
	current  *atomic.Pointer[session]
	attached atomic.Pointer[session] // commands.session, for Wait
	commands
	programs  programs
	megaflows []megaflow // by FlowID
	freeIDs   []datapath.FlowID
	meters    map[datapath.MeterID]datapath.MeterConfig
	inbox     inbox
	inherited []uint64 // see takeOver

	key flow.Packet
}

type megaflow struct {
	program *program
	serial  uint32
	removed bool
}

func newFlows(current *atomic.Pointer[session]) *flows {
	f := &flows{current: current, meters: map[datapath.MeterID]datapath.MeterConfig{}}
	f.attach(current.Load())
	return f
}

func (f *flows) attach(s *session) {
	for id := range f.meters {
		s.memory.Ledger.Meters[id] = f.meterCounters(id)
	}
	f.commands, f.programs, f.inbox = newCommands(s, f.beforeFlush), newPrograms(&s.memory.Programs), inbox{}
	f.megaflows, f.freeIDs = make([]megaflow, 1), nil
	f.attached.Store(s)
	f.reserve(datapath.KindProceed, 0) // an earlier control process may have died during a pause
	for id, config := range f.meters {
		f.sendMeter(id, config)
	}
	f.flush()
}

func (f *flows) Install(key *flow.Key, mask []flow.Term, actions []datapath.Action, replaced datapath.FlowID) (datapath.FlowID, error) {
	if len(f.freeIDs) == 0 && len(f.megaflows) == datapath.MaxFlows {
		return 0, fmt.Errorf("the forwarder holds its limit of %d megaflows", datapath.MaxFlows-1)
	}
	p, err := f.programs.acquire(actions)
	if err != nil {
		return 0, err
	}
	id := f.newID()
	f.serial = max(f.serial+1, 1)
	f.megaflows[id], f.megaflows[replaced].removed = megaflow{program: p, serial: f.serial}, true
	f.session.memory.Samples[id] = datapath.Sample(key.Words()[:])

	message, _ := datapath.Split[datapath.InstallMessage](f.reserve(datapath.KindInstall, datapath.InstallWords(len(mask))))
	message.Origin, message.ID, message.Serial = key.Words()[flow.WordInPort], id, f.serial
	message.Program, message.Terms, message.Replaced = p.ref, uint32(len(mask)), replaced
	terms := message.Match()
	for i, term := range mask {
		terms[i] = flow.Term{Word: term.Word, Mask: term.Mask, Value: key.Words()[term.Word] & term.Mask}
	}
	return id, nil
}

func (f *flows) newID() (id datapath.FlowID) {
	if last := len(f.freeIDs) - 1; last >= 0 {
		id, f.freeIDs = f.freeIDs[last], f.freeIDs[:last]
		return id
	}
	// One call for many pages costs less than their faults.
	const samplesAhead = 1024
	if id = datapath.FlowID(len(f.megaflows)); id%samplesAhead == 0 {
		f.session.memory.CommitSamples(id, samplesAhead)
	}
	f.megaflows = grow.Append(f.megaflows, megaflow{})
	return id
}

func (f *flows) Remove(id datapath.FlowID) {
	if m := &f.megaflows[id]; !m.removed {
		m.removed = true
		send(&f.commands, datapath.KindRemove, datapath.RemoveMessage{ID: id})
	}
}

func (f *flows) Release(id datapath.FlowID) {
	f.Remove(id)
	f.programs.release(f.megaflows[id].program, f.writer.Position())
	f.megaflows[id], f.freeIDs = megaflow{}, append(f.freeIDs, id)
}

func (f *flows) Serial(id datapath.FlowID) uint32 { return f.megaflows[id].serial }

func (f *flows) Counters(id datapath.FlowID) datapath.Counters { return f.CountersOf(id, f.Serial(id)) }

func (f *flows) CountersOf(id datapath.FlowID, serial uint32) (total datapath.Counters) {
	workers := f.session.memory.UsedWorkers()
	for i := range workers {
		if record := &workers[i].Flows[id%datapath.MaxFlows]; record.Serial.Load() == serial {
			total.Add(record.Counters)
		}
	}
	return total
}

func (f *flows) Sample(id datapath.FlowID) *datapath.Sample { return &f.session.memory.Samples[id] }

func (f *flows) Actions(id datapath.FlowID) []datapath.Action { return f.megaflows[id].program.actions }

func (f *flows) Does(id datapath.FlowID, actions []datapath.Action) bool {
	code, err := f.programs.compile(actions)
	p := f.megaflows[id].program
	same := err == nil && string(code) == p.code
	if same && p.actions == nil { // it was inherited
		p.actions = slices.Clone(actions)
	}
	return same
}

func (f *flows) Answer(ticket datapath.Ticket, id datapath.FlowID) {
	send(&f.commands, datapath.KindAnswer, datapath.AnswerMessage{Ticket: ticket, ID: id, Program: f.megaflows[id].program.ref})
}

func (f *flows) AnswerOnce(ticket datapath.Ticket, actions []datapath.Action) {
	p, err := f.programs.acquire(actions)
	if err != nil {
		if p, err = f.programs.acquire([]datapath.Action{datapath.Drop{Reason: datapath.DropTooManyActions}}); err != nil {
			f.session.kill() // with no room even for that, the packet would block the queue for good
			return
		}
	}
	send(&f.commands, datapath.KindAnswer, datapath.AnswerMessage{Ticket: ticket, Program: p.ref})
	f.programs.release(p, f.writer.Position())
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
	if len(f.programs.retired) > 0 {
		f.look()
		f.programs.reclaim(f.reached)
	}
}

func (f *flows) Sync() {
	f.sync()
	f.programs.reclaim(f.reached)
}
