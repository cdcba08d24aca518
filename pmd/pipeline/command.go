package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// commandSlice bounds the commands between two bursts.
const commandSlice = 64

// CommandsWait reports whether control has sent commands that are not applied yet.
func (p *Pipeline) CommandsWait() bool { return p.commands.Ready() }

// ApplyCommands carries out a bounded number of the control process's commands.
func (p *Pipeline) ApplyCommands() {
	if p.now < p.parked.restUntil {
		return
	}
	if p.applySlice(); p.paused {
		p.servePause()
	}
}

func (p *Pipeline) applySlice() {
	for n := 0; n < commandSlice && p.commands.Ready(); n++ {
		p.apply(p.commands.Next())
	}
	if p.Applied != nil {
		p.Applied(p.paused)
	}
	p.flush()
	p.shared.OldestParked.Store(p.parked.oldest)
	p.commands.Done()
	if !p.commands.Ready() {
		p.memory.SyncBell.Ring()
	}
}

func (p *Pipeline) apply(kind datapath.Kind, message []uint64) {
	switch kind {
	case datapath.KindInstall:
		install, _ := datapath.Split[datapath.InstallMessage](message)
		p.install(install)
	case datapath.KindRemove:
		remove, _ := datapath.Split[datapath.RemoveMessage](message)
		p.remove(remove.ID)
	case datapath.KindAnswer:
		answer, _ := datapath.Split[datapath.AnswerMessage](message)
		p.answer(answer)
	case datapath.KindGreet:
		p.greet()
	case datapath.KindResend:
		p.resend()
	case datapath.KindExecute:
		if p.number == datapath.KernelWorker {
			p.executeMessage(message)
		}
	case datapath.KindPause, datapath.KindProceed:
		p.paused = kind == datapath.KindPause
	case datapath.KindMeter:
		meter, _ := datapath.Split[datapath.MeterMessage](message)
		p.setMeter(meter)
	default:
		panic("the command ring holds an unknown message")
	}
}

func (p *Pipeline) install(message *datapath.InstallMessage) {
	p.serial, p.highestID = message.Serial, max(p.highestID, message.ID)
	if p.discardShelved(message.Replaced); !p.shelve(message) {
		p.insert(message, message.Match())
	}
}

func (p *Pipeline) insert(message *datapath.InstallMessage, terms []flow.Term) {
	megaflow, replaced := p.table.Insert(message.Origin, terms, valueOf(message.ID, message.Serial))
	if replaced != 0 {
		p.record(replaced).Live, p.megaflows[datapath.FlowID(replaced)] = 0, nil
	}
	p.megaflows[message.ID] = megaflow
	record := &p.shared.Flows[message.ID]
	if record.Serial.Load() != message.Serial {
		record.Counters = datapath.Counters{}
		record.Serial.Store(message.Serial)
	}
	record.Live, record.Program = message.Serial, message.Program
}

func (p *Pipeline) remove(id datapath.FlowID) {
	p.discardShelved(id)
	if megaflow := p.megaflows[id]; megaflow != nil {
		p.shared.Flows[id].Live, p.megaflows[id] = 0, nil
		p.table.Remove(megaflow, func(c *cache) { c.Close(&p.caches) })
	}
}

func (p *Pipeline) clear() {
	for id := range p.highestID + 1 {
		p.remove(id)
	}
	p.highestID = 0
}

func (p *Pipeline) executeMessage(message []uint64) {
	group := []*flow.Packet{p.burst[0]}
	pkt := group[0]
	program, frame := datapath.GetPacket(message, &pkt.Key)
	pkt.Residue = flow.ResidueAll
	p.shared.Counters.Injected++
	if pkt.Buf = p.io.Alloc(len(frame)); pkt.Buf == nil {
		p.shared.Ports[pkt.InPort.Get()%datapath.MaxPorts].Drops[datapath.DropNoBuffer]++ // there is no buffer to capture
		return
	}
	copy(pkt.Buf.Bytes(), frame)
	flow.Parse(group, p.VLANs)
	p.execute(group, []datapath.ProgramRef{datapath.ProgramRef(program)})
}

// Spawn returns the pipeline for a new worker, with the megaflows and settings
// of this one. It goes on with the commands from where this one is.
func (p *Pipeline) Spawn(number int, io IO) *Pipeline {
	p.memory.Workers[number].CommandTail.Store(p.shared.CommandTail.Load())
	child := New(p.memory, p.tracking.table, number, io)
	p.Megaflows(0, datapath.MaxFlows, child.insert)
	child.serial, child.highestID, child.VLANs, child.DisableEMC = p.serial, p.highestID, p.VLANs, p.DisableEMC
	return child
}
