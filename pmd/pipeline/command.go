package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// commandSlice bounds the commands between two bursts.
const commandSlice = 64

// CommandsWait reports whether ApplyCommands has anything to do.
func (p *Pipeline) CommandsWait() bool { return p.commands.Ready() || !p.Warm() || p.NewsWaits() }

// ApplyCommands carries out a bounded number of the control process's commands, and
// takes up or gives up a bounded number of the megaflows whose ports came or went.
func (p *Pipeline) ApplyCommands() {
	if p.now < p.parked.restUntil {
		return
	}
	for n := 0; n < commandSlice && p.commands.Ready() && p.hasRoom(); n++ {
		p.apply(p.commands.Next())
	}
	if !p.Warm() {
		p.warm()
	}
	p.followNews()
	if p.Applied != nil {
		p.Applied()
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
	case datapath.KindRecycle:
		recycle, _ := datapath.Split[datapath.RecycleMessage](message)
		p.recycle(recycle.Block)
	case datapath.KindAnswer:
		answer, _ := datapath.Split[datapath.AnswerMessage](message)
		p.answer(answer)
	case datapath.KindFence:
	case datapath.KindGreet:
		p.greet()
	case datapath.KindExecute:
		if p.number == datapath.KernelWorker {
			p.executeMessage(message)
		}
	case datapath.KindMeter:
		meter, _ := datapath.Split[datapath.MeterMessage](message)
		p.setMeter(meter)
	default:
		panic("the command ring holds an unknown message")
	}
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
	p.resume(group, []datapath.ProgramRef{datapath.ProgramRef(program)})
}
