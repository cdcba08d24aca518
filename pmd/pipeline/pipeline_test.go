package pipeline

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Control answers at random moments while packets keep coming. Several
// connections share each megaflow, and each packet needs two in turn.
func TestColdStartLosesAndReordersNothing(t *testing.T) {
	for seed := range uint64(60) {
		rng, r := rand.New(rand.NewPCG(seed, 0)), newRig(t)
		installed := map[[2]uint32]datapath.FlowID{}
		megaflowFor := func(key *flow.Key) datapath.FlowID {
			mask, action := &flow.Key{IPv4Dst: flow.IPv4{3: 0xff}}, datapath.Action(datapath.Recirculate{ID: 1})
			name := [2]uint32{0, uint32(key.IPv4Dst[3])}
			if key.RecircID.Get() == 1 {
				mask, action, name = &flow.Key{IPv4Src: flow.IPv4{3: 0xff}}, out, [2]uint32{1, uint32(key.IPv4Src[3])}
			}
			if installed[name] == 0 {
				installed[name] = r.install(key, mask, action)
			}
			return installed[name]
		}
		answer := func() bool {
			ticket, key, ok := r.nextMiss()
			if !ok {
				return false
			}
			id := megaflowFor(&key)
			command(r, datapath.KindAnswer, datapath.AnswerMessage{Ticket: ticket, ID: id, Program: r.programs[id]})
			return true
		}
		count := uint32(0)
		for range 60 {
			burst := make([][]byte, 1+rng.IntN(8))
			for i := range burst {
				s := udp
				count++
				s.src, s.dst, s.payload = byte(rng.IntN(6)), byte(rng.IntN(6)), binary.BigEndian.AppendUint32(nil, count)
				burst[i] = s.frame(t)
			}
			r.receive(burst...)
			for range rng.IntN(4) {
				answer()
			}
		}
		for answer() {
			continue
		}

		newest := map[uint64]uint32{}
		for _, frame := range r.sent[outPort] {
			connection, n := keyOf(frame).Words()[flow.WordIPv4], binary.BigEndian.Uint32(frame[len(frame)-4:])
			if n < newest[connection] {
				t.Fatalf("seed %d: packet %d left after packet %d", seed, n, newest[connection])
			}
			newest[connection] = n
		}
		var counted datapath.Counters
		for _, id := range installed {
			counted.Add(r.counted(id))
		}
		if len(r.sent[outPort]) != int(count) || counted.Packets != 2*uint64(count) {
			t.Fatalf("seed %d: of %d packets %d were sent, and megaflows counted %d lookups", seed, count, len(r.sent[outPort]), counted.Packets)
		}
	}
}

func TestAFullMissQueueCostsOnlyNewFlows(t *testing.T) {
	r, unknown := newRig(t), udp
	unknown.dst = 9
	r.install(keyOf(udp.frame(t)), &flow.Key{IPv4Dst: flow.IPv4{3: 0xff}}, out)
	known, stranger := udp.frame(t), unknown.frame(t)
	for range MaxParked + 10 {
		r.receive(stranger, known)
	}
	if sent, lost := len(r.sent[outPort]), r.drops(datapath.DropMissQueueFull); sent != MaxParked+10 || lost != 10 || r.Parked() != MaxParked {
		t.Errorf("%d sent, %d lost, %d parked", sent, lost, r.Parked())
	}
}

func TestPortsThatFloodTheSlowPathLeaveRoomForAnother(t *testing.T) {
	const quietPort = 100
	for _, cached := range []bool{false, true} { // so that the packets miss, or go up
		r, frame := newRig(t), udp.frame(t)
		r.sent = nil
		receive := func(port datapath.PortID, count int) {
			if cached {
				r.installAll(port, 0, datapath.Upcall{})
			}
			for range count {
				b := r.Alloc(len(frame))
				copy(b.Bytes(), frame)
				r.Receive(port, []*packet.Buffer{b})
			}
		}
		lost := func(port datapath.PortID) uint64 {
			rx, _ := r.shared.Ports[port].Dropped()
			return rx
		}
		for port := datapath.PortID(1); port <= 2; port++ {
			if receive(port, 30_000); lost(port) == 0 {
				t.Fatalf("cached %t: the flood of port %d lost nothing", cached, port)
			}
		}
		if receive(quietPort, 100); lost(quietPort) != 0 {
			t.Errorf("cached %t: the quiet port lost %d of 100 packets", cached, lost(quietPort))
		}
	}
}

func TestTheCacheForgetsAReplacedOrRemovedMegaflow(t *testing.T) {
	r, frame, mask := newRig(t), udp.frame(t), &flow.Key{IPProto: 0xff}
	r.install(&flow.Key{InPort: keyOf(frame).InPort}, mask, out) // keeps the classifier and its cache alive
	r.install(keyOf(frame), mask, out)
	r.receive(frame)
	r.receive(frame)
	id := r.install(keyOf(frame), mask, other)
	r.receive(frame)
	r.receive(frame)
	command(r, datapath.KindRemove, datapath.RemoveMessage{ID: id})
	r.receive(frame)
	r.expect(outPort, frame, frame)
	r.expect(otherPort, frame, frame)
	if c := r.shared.Counters; c.EMCHits != 2 || c.DpclsHits != 2 || c.ColdVisits != 2 || c.Misses != 1 {
		t.Errorf("counters %+v, want 2 hits in each table, 2 cold visits and 1 miss", c)
	}
}

func TestBurstsOfOneVLANGoUnparsedOnlyWhileThatIsRight(t *testing.T) {
	r, rng := newRig(t), rand.New(rand.NewPCG(1, 0))
	const marked = 1 << 32 // in the key's word, as if an earlier packet had left it
	of := func(vlan uint16, dstPort uint16) []byte {
		s := udp
		s.vlan, s.dstPort = vlan, dstPort
		return s.frame(t)
	}
	mask := &flow.Key{VLANTCI: flow.U16{0x1f, 0xff}}
	r.install(keyOf(of(0, 1)), mask, datapath.PushVLAN{TPID: packet.EthVLAN, TCI: 7}, out)
	r.install(keyOf(of(1, 1)), mask, datapath.Set{Word: flow.WordPktMark, Value: marked, Mask: marked}, other)
	r.install(keyOf(of(2, 1)), mask, datapath.Recirculate{ID: 1})
	second := keyOf(of(2, 1))
	second.RecircID.Set(1)
	secondMask := &flow.Key{L4Dst: flow.U16{0xff, 0xff}}
	secondMask.Words()[flow.WordPktMark] = marked
	r.install(second, secondMask, datapath.PopVLAN{}, out)

	for range 300 {
		var burst, wantOut, wantOther [][]byte
		for vlan, count := uint16(rng.IntN(3)), 1+rng.IntN(8); len(burst) < count; {
			switch burst = append(burst, of(vlan, 1)); vlan {
			case 0:
				wantOut = append(wantOut, of(7, 1))
			case 1:
				wantOther = append(wantOther, of(1, 1))
			case 2:
				wantOut = append(wantOut, of(0, 1))
			}
			if vlan != 1 && rng.IntN(10) == 0 {
				vlan = 1
			}
		}
		clear(r.sent)
		r.receive(burst...)
		r.expect(outPort, wantOut...)
		r.expect(otherPort, wantOther...)
	}
}

func TestForwardingAllocatesNothing(t *testing.T) {
	r, frames := newRig(t), make([][]byte, packet.MaxBurst)
	r.sent = nil
	for i := range frames {
		s := udp
		s.dst, s.ipv6 = byte(i), i%8 == 7
		frames[i] = s.frame(t)
	}
	routed := udp
	routed.ttl, routed.dstMAC = 3, 3
	mask := &flow.Key{EthType: flow.U16{0xff, 0xff}, IPv4Dst: flow.IPv4{3: 0xff}}
	for i, actions := range [][]datapath.Action{
		{out}, nil, append(setsBetween(udp.frame(t), routed.frame(t)), out),
		{datapath.Hash{}, datapath.Meter{ID: 1}, datapath.Upcall{}, datapath.Recirculate{ID: 1}, datapath.Output{Port: otherPort, MaxLen: 30}},
		{datapath.CheckLength{Larger: []datapath.Action{tunnelPush(t, flow.VXLAN, false), datapath.TunnelPop{Type: flow.VXLAN}}}},
	} {
		r.install(keyOf(frames[i]), mask, actions...)
	}
	r.installAll(inPort, 1, out)
	id, burst := r.installAll(datapath.TunnelPort, 0, out), make([]*packet.Buffer, packet.MaxBurst)
	terms := flow.AppendTerms(nil, keyOf(frames[9]), &flow.Key{IPTTL: 0xff, IPv4Dst: flow.IPv4{3: 0xff}})
	if allocations := testing.AllocsPerRun(50, func() {
		for i, frame := range frames {
			burst[i] = r.Alloc(len(frame))
			copy(burst[i].Bytes(), frame)
		}
		r.Receive(inPort, burst)
		command(r, datapath.KindInstall, datapath.InstallMessage{Origin: flow.Origin(inPort, 0), ID: 999, Serial: r.serial + 1, Program: r.programs[id], Terms: 2}, terms...)
		for ticket, _, ok := r.nextMiss(); ok; ticket, _, ok = r.nextMiss() {
			command(r, datapath.KindAnswer, datapath.AnswerMessage{Ticket: ticket, Program: r.programs[id]})
		}
		command(r, datapath.KindRemove, datapath.RemoveMessage{ID: 999})
	}); allocations != 0 {
		t.Errorf("%v allocations for each burst", allocations)
	}
}

// BenchmarkRouting includes copying each frame into a buffer, as a driver would.
func BenchmarkRouting(b *testing.B) {
	for _, flows := range []int{1 << 10, 1 << 16} {
		b.Run(fmt.Sprint(flows, " flows"), func(b *testing.B) {
			r, rng, routed := newRig(b), rand.New(rand.NewPCG(1, 0)), udp
			r.sent, routed.ttl, routed.dstMAC = nil, 63, 9
			frames, burst := make([][]byte, flows), make([]*packet.Buffer, packet.MaxBurst)
			for i := range frames {
				frames[i] = udp.frame(b)
				binary.BigEndian.PutUint32(frames[i][30:], uint32(rng.IntN(flows/8))<<16|uint32(i))
				mask := &flow.Key{EthType: flow.U16{0xff, 0xff}, IPTTL: 0xff, IPv4Dst: flow.IPv4{0xff, 0xff, 0xff << (frames[i][31] % 8)}}
				r.install(keyOf(frames[i]), mask, append(setsBetween(udp.frame(b), routed.frame(b)), datapath.Output{Port: datapath.PortID(outPort + rng.IntN(2))})...)
			}
			for at := 0; b.Loop(); at = (at + packet.MaxBurst) % flows {
				for i, frame := range frames[at : at+packet.MaxBurst] {
					burst[i] = r.Alloc(len(frame))
					copy(burst[i].Bytes(), frame)
				}
				r.Receive(inPort, burst)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*packet.MaxBurst), "ns/packet")
		})
	}
}
