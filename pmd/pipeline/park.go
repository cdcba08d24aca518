package pipeline

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// MaxParked is how many packets of one port can wait on one worker for the slow
// path. That is its datapath.FairShare of the room that all ports have together.
const (
	MaxParked   = numSlots / 2
	parkingRoom = MaxParked + MaxParked/4
	numSlots    = datapath.ParkingSlots
)

// parking holds packets in the order in which they missed. Each normally leaves
// when its answer comes. But the answer to one packet brings a megaflow that
// later packets of other connections may match too, and a newcomer must not pass
// them. So when a packet hits a megaflow that is newer than the last sweep, a
// sweep first releases every parked packet that now has a megaflow.
type parking struct {
	slots        []slot
	oldest, next uint64 // the numbers of tickets
	count        int
	byPort       [datapath.MaxPorts]uint16
	// The serial of the newest megaflow at the last sweep, for each depth of
	// recirculation. A sweep keeps to one depth: a packet further along its way
	// must not be passed by one that is released behind it.
	swept [maxDepth + 1]uint32
	// Sweeps are followed by a pause in commands, which bounds their share of the time.
	restUntil int64
}

type slot struct {
	claim       *datapath.Claim
	depth       int
	since       int64
	flow.Packet // with no buffer if the slot is free
}

// sweepRest is the pause, in nanoseconds, for each packet that a sweep left behind.
const sweepRest = 100

func newParking(first uint64) parking {
	return parking{slots: offheap.Make[slot](numSlots), oldest: first, next: first}
}

func (k *parking) slot(n uint64) *slot { return &k.slots[n%numSlots] }

// forgetSweepsSince makes a megaflow of that serial call for a sweep, as if it were new.
func (k *parking) forgetSweepsSince(serial uint32) {
	for depth, swept := range k.swept {
		if int32(serial-swept) <= 0 {
			k.swept[depth] = serial - 1
		}
	}
}

// Parked returns the number of packets that wait for the slow path.
func (p *Pipeline) Parked() int { return p.parked.count }

// park takes packets that have no megaflow, and reports them to control.
func (p *Pipeline) park(group ...*flow.Packet) {
	k := &p.parked
	p.shared.Counters.Misses += uint64(len(group))
	for _, pkt := range group {
		if p.links.news != nil && p.standIn(pkt) {
			continue
		}
		port := portOf(pkt) % datapath.MaxPorts
		if p.Serve(port); !datapath.FairShare(uint64(k.byPort[port]), parkingRoom-(k.next-k.oldest)) || !p.reportMiss(k.next, pkt) {
			p.drop(datapath.DropMissQueueFull, pkt)
			continue
		}
		s := k.slot(k.next)
		s.claim, s.depth, s.since, s.Buf = &p.shared.Claims[k.next%numSlots], p.depth, p.now, pkt.Buf
		s.CopyKey(pkt)
		k.next++
		k.count++
		k.byPort[port]++
	}
}

func (p *Pipeline) reportMiss(n uint64, pkt *flow.Packet) bool {
	key := pkt.Used()
	message := p.misses.Reserve(datapath.KindMiss, portOf(pkt), datapath.WordsOf[datapath.MissMessage](1)+len(key))
	if message == nil {
		return false
	}
	miss, rest := datapath.Split[datapath.MissMessage](message)
	*miss = datapath.MissMessage{Ticket: datapath.NewTicket(p.number, n), Length: uint32(pkt.Buf.Len())}
	copy(rest, key)
	p.shared.Claims[n%numSlots].Open(n)
	p.sentUp = true
	return true
}

// unpark frees a slot, and returns its packet from the stack, or nil. If control
// has counted the packet, it must go by the program that is returned too.
func (p *Pipeline) unpark(s *slot) (pkt *flow.Packet, claimed datapath.ProgramRef) {
	k := &p.parked
	pkt, claimed = p.twin(&s.Packet, s.Buf), s.claim.Close()
	s.Buf = nil
	p.countWait(time.Duration(p.now - s.since))
	k.count--
	k.byPort[portOf(&s.Packet)%datapath.MaxPorts]--
	for k.oldest != k.next && k.slot(k.oldest).Buf == nil {
		k.oldest++
	}
	return pkt, claimed
}

func (p *Pipeline) countWait(wait time.Duration) {
	counters, class := &p.shared.Counters, 0
	for class < len(counters.MissWaits)-1 && wait > datapath.MissWaitBound(class) {
		class++
	}
	counters.MissWaits[class]++
	counters.MissWaitNanos += uint64(wait)
}

func (p *Pipeline) answer(message *datapath.AnswerMessage) {
	k := &p.parked
	worker, n := message.Ticket.Split()
	s := k.slot(n)
	if worker != p.number || n < k.oldest || n >= k.next || s.Buf == nil {
		return
	}
	used := p.used
	p.depth = s.depth
	pkt, _ := p.unpark(s)
	if message.ID != 0 {
		p.takeUp(message.ID)
		p.shared.Records.Count(p.shared.Records.SlotOf(message.ID), 1, uint64(pkt.Buf.Len()))
	}
	p.resume([]*flow.Packet{pkt}, []datapath.ProgramRef{p.memory.Choose(message.Program, p.links.news)})
	p.depth, p.used = 0, used
}

// releaseEarlier sweeps if any of the megaflows that packets just hit calls for it.
func (p *Pipeline) releaseEarlier(values ...uint64) {
	swept := p.parked.swept[p.depth]
	if swept == p.serial {
		return
	}
	if p.parked.count == 0 {
		p.parked.swept[p.depth] = p.serial
		return
	}
	for _, value := range values {
		if value != 0 && int32(serialOf(value)-swept) > 0 {
			p.sweep()
			return
		}
	}
}

// sweepAll releases every parked packet that has a megaflow, those furthest along first.
func (p *Pipeline) sweepAll() {
	var waits [maxDepth + 1]bool
	for k, n := &p.parked, p.parked.oldest; n < k.next; n++ {
		waits[k.slot(n).depth] = true
	}
	for p.depth = maxDepth; p.depth >= 0 && p.parked.count > 0; p.depth-- {
		if waits[p.depth] {
			p.sweep()
		}
	}
	p.depth = 0
}

func (p *Pipeline) sweep() {
	k := &p.parked
	k.swept[p.depth] = p.serial
	var slots [packet.MaxBurst]*slot
	batch := slots[:0]
	for n, end := k.oldest, k.next; n < end; n++ {
		// Releases may park packets anew, in slots whose numbers this loop has yet to reach.
		if n = max(n, k.oldest); n >= end {
			break
		}
		s := k.slot(n)
		if s.Buf == nil || s.depth != p.depth {
			continue
		}
		if len(batch) == packet.MaxBurst || len(batch) > 0 && batch[0].Words()[flow.WordInPort] != s.Words()[flow.WordInPort] {
			p.releaseMatching(batch)
			batch = batch[:0]
		}
		batch = append(batch, s)
	}
	if len(batch) > 0 {
		p.releaseMatching(batch)
	}
	k.restUntil = p.now + int64(k.count)*sweepRest
	p.shared.OldestParked.Store(k.oldest)
}

// releaseMatching releases those of some parked packets of one origin that have a megaflow.
func (p *Pipeline) releaseMatching(slots []*slot) {
	classifier := p.table.Classifier(slots[0].Words()[flow.WordInPort])
	if classifier == nil {
		return
	}
	var packets [packet.MaxBurst]*flow.Packet
	var values [packet.MaxBurst]uint64
	var programs [packet.MaxBurst]datapath.ProgramRef
	for i, s := range slots {
		packets[i] = &s.Packet
	}
	classifier.Lookup(packets[:len(slots)], values[:])
	matched, used := 0, p.used
	for i, s := range slots {
		if values[i] == 0 {
			continue
		}
		pkt, claimed := p.unpark(s)
		if pkt == nil {
			continue
		}
		if packets[matched] = pkt; claimed == noProgram {
			credit(&p.shared.Records, []*packet.Buffer{pkt.Buf}, values[i:], programs[matched:])
		} else {
			programs[matched] = p.memory.Choose(claimed, p.links.news)
		}
		matched++
	}
	p.resume(packets[:matched], programs[:matched])
	p.used = used
}

// greet starts the misses again for a new control process, which has yet to read
// any. Left in place, unread ones would be answered ahead of older ones.
func (p *Pipeline) greet() {
	p.misses.Publish()
	p.shared.MissTail.Store(p.shared.MissHead.Load())
	p.resend()
}

// resend reports every parked packet again, for a control process that has not heard of it.
func (p *Pipeline) resend() {
	k := &p.parked
	for n, end := k.oldest, k.next; n < end; n++ {
		if s := k.slot(n); s.Buf != nil && !p.reportMiss(n, &s.Packet) {
			p.abandon(s)
		}
	}
}

func (p *Pipeline) abandon(s *slot) {
	used := p.used
	pkt, _ := p.unpark(s)
	p.drop(datapath.DropMissQueueFull, pkt)
	p.used = used
}

func (p *Pipeline) abandonParked() {
	k := &p.parked
	for k.count > 0 {
		p.abandon(k.slot(k.oldest))
	}
	p.shared.OldestParked.Store(k.oldest)
	p.flush()
}
