package pipeline

import (
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/dpcls"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Receive takes a burst of frames that came in on a port, and may overwrite the
// slice. Each is sent, dropped or parked by the time it returns.
func (p *Pipeline) Receive(port datapath.PortID, frames []*packet.Buffer) {
	counters := &p.shared.Counters
	counters.Packets += uint64(len(frames))
	counters.Bursts++
	counters.BurstSizes[bits.Len(uint(len(frames)-1))]++

	if rate := p.memory.SampleRate.Load(); rate == 0 {
		p.receive(port, frames)
	} else {
		p.receivePicking(rate, port, frames)
	}
	if len(frames) < packet.MaxBurst {
		p.flush()
	} else {
		p.sendAll() // another burst is likely, whose search will count for this one's
	}
}

func (p *Pipeline) receive(port datapath.PortID, frames []*packet.Buffer) {
	classifier := p.table.Classifier(originOf(port))
	if classifier != nil && classifier.State.sifts && !p.DisableEMC {
		frames = p.sift(classifier, port, frames)
	}
	if len(frames) > 0 {
		p.receiveAny(classifier, port, frames)
	}
}

func originOf(port datapath.PortID) uint64 { return flow.Origin(uint32(port), 0) }

// receiveAny takes frames of any kind, and reads no more of them than the port's megaflows do.
func (p *Pipeline) receiveAny(classifier *dpcls.Classifier[cache], port datapath.PortID, frames []*packet.Buffer) {
	if classifier != nil && (classifier.State.blind || classifier.Constant() != 0) && p.receiveUnparsed(classifier, port, frames) {
		return
	}
	group := p.freshGroup(len(frames))
	others, bytes := flow.Admit(group, frames, originOf(port), p.VLANs)
	p.shared.Ports[port].Rx.Add(datapath.Counters{Packets: uint64(len(frames)), Bytes: bytes})
	var runts uint64
	for set := burstSet(others); set != 0; set = set.rest() {
		if i := set.first(); frames[i].Len() < packet.EthernetLen {
			runts, bytes = runts|1<<i, 0
		}
	}
	p.forward(classifier, p.dropMarked(group, runts, datapath.DropRunt), progress{parsed: true, bytes: bytes})
	if classifier != nil && others != 0 {
		classifier.State.sifts = false
	}
}

// receiveUnparsed takes the frames, and reports true, if they all have one megaflow that begins without keys.
func (p *Pipeline) receiveUnparsed(classifier *dpcls.Classifier[cache], port datapath.PortID, frames []*packet.Buffer) bool {
	survey := packet.SurveyOf(frames)
	received := datapath.Counters{Packets: uint64(len(frames)), Bytes: survey.Bytes}
	if survey.Shortest < packet.EthernetLen {
		return false
	}
	if value, to := p.wire(classifier); value != 0 {
		p.shared.Ports[port].Rx.Add(received)
		p.countHits(value, received)
		p.io.Send(to, frames, survey)
		return true
	}
	value := p.linkValue(classifier, frames, survey, port)
	if !p.isLive(value) {
		return false
	}
	p.shared.Ports[port].Rx.Add(received)
	group := p.freshGroup(len(frames))
	flow.AdmitUnparsed(group, frames, originOf(port))
	p.executeAll(value, group, progress{bytes: survey.Bytes})
	return true
}

// freshGroup returns that many packets. Those of the call before must have been taken.
func (p *Pipeline) freshGroup(count int) []*flow.Packet {
	return p.group[:copy(p.group[:count], p.burst[:])]
}

// admit returns a fresh group for frames that came in on a port, parsed.
func (p *Pipeline) admit(port datapath.PortID, frames []*packet.Buffer) []*flow.Packet {
	group := p.freshGroup(len(frames))
	flow.Admit(group, frames, originOf(port), p.VLANs)
	return group
}

// wire returns the megaflow of a port whose frames all go, unread and unchanged,
// to one other port, and that port; or zero.
func (p *Pipeline) wire(classifier *dpcls.Classifier[cache]) (value uint64, to datapath.PortID) {
	if p.parked.count > 0 || classifier.Constant() == 0 {
		return 0, 0
	}
	value = classifier.Constant()
	program := p.memory.Program(p.record(value).Program)
	if port, ok := program.Exit.Port(); ok && program.Edits == 0 && !p.sampler.picked {
		return value, port
	}
	return 0, 0
}
