package pipeline

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

var (
	out   = datapath.Output{Port: outPort}
	other = datapath.Output{Port: otherPort}
	udp   = spec{proto: layers.IPProtocolUDP, ttl: 64, src: 1, dst: 2, dstPort: 53}
)

// setsBetween returns the actions that turn the fields of one frame into those of another.
func setsBetween(from, to []byte) (actions []datapath.Action) {
	a, b := keyOf(from).Words(), keyOf(to).Words()
	for word := range flow.WordPriority {
		var mask uint64
		for shift := 0; shift < 64; shift += 8 {
			if (a[word]^b[word])>>shift&0xff != 0 {
				mask |= 0xff << shift
			}
		}
		if mask != 0 {
			actions = append(actions, datapath.Set{Word: word, Value: b[word], Mask: mask})
		}
	}
	return actions
}

func (r *rig) expect(port datapath.PortID, want ...[]byte) {
	r.t.Helper()
	if got := r.sent[port]; !slices.EqualFunc(got, want, bytes.Equal) {
		r.t.Fatalf("port %d sent\n%x, want\n%x", port, got, want)
	}
	delete(r.sent, port)
}

func TestRewritesGiveTheFrameThatAnEncoderWould(t *testing.T) {
	r, rng := newRig(t), rand.New(rand.NewPCG(1, 0))
	maybe := func(field *uint8) {
		if rng.IntN(3) == 0 {
			*field = uint8(rng.Uint32())
		}
	}
	for range 3000 {
		from := spec{
			ipv6: rng.IntN(2) == 0, vlan: uint16(rng.IntN(2)), ttl: uint8(rng.Uint32()), dstPort: uint16(rng.Uint32()),
			proto: []layers.IPProtocol{layers.IPProtocolTCP, layers.IPProtocolUDP, layers.IPProtocolSCTP, 253}[rng.IntN(4)],
		}
		to := from
		for _, field := range []*uint8{&to.dstMAC, &to.src, &to.dst, &to.tos, &to.ttl} {
			maybe(field)
		}
		if rng.IntN(2) == 0 {
			to.dstPort, to.vlan = uint16(rng.Uint32()), from.vlan*uint16(1+rng.IntN(4000))
		}
		r.installAll(inPort, 0, append(setsBetween(from.frame(t), to.frame(t)), out)...)
		r.receive(from.frame(t))
		r.expect(outPort, to.frame(t))
	}
}

func TestCopiesAreIndependent(t *testing.T) {
	r, tagged, routed := newRig(t), udp, udp
	tagged.vlan, routed.ttl = 5, 63
	r.installAll(inPort, 0,
		datapath.Clone{Actions: []datapath.Action{datapath.PushVLAN{TPID: packet.EthVLAN, TCI: 5}, other, datapath.PopVLAN{}, other}},
		out, datapath.Recirculate{ID: 1}, datapath.Output{Port: otherPort, MaxLen: 20})
	r.installAll(inPort, 1, append(setsBetween(udp.frame(t), routed.frame(t)), out)...)
	r.receive(udp.frame(t))
	r.expect(outPort, udp.frame(t), routed.frame(t))
	r.expect(otherPort, tagged.frame(t), udp.frame(t), udp.frame(t)[:20])
}

// A list that a program's header can describe must do what the interpreter makes of it.
func TestShortCutsAgreeWithTheInterpreter(t *testing.T) {
	r, rng := newRig(t), rand.New(rand.NewPCG(2, 0))
	for range 2000 {
		menu := []datapath.Action{
			datapath.Set{Word: flow.WordEthDst, Value: rng.Uint64(), Mask: rng.Uint64()},
			datapath.Set{Word: flow.WordEthType, Value: rng.Uint64(), Mask: uint64(rng.Uint32())},
			datapath.Set{Word: flow.WordIP, Value: rng.Uint64N(3) << 16, Mask: 0xff << 16},
			datapath.Set{Word: flow.WordMPLS, Value: rng.Uint64(), Mask: 0xfffeffff},
			datapath.PushVLAN{TPID: packet.EthVLAN, TCI: uint16(rng.Uint32())}, datapath.PopVLAN{},
			datapath.PushMPLS{EthType: packet.EthMPLS, Entry: 0x140}, datapath.PopMPLS{EthType: packet.EthIPv4},
			datapath.Set{Word: flow.WordEthType, Value: rng.Uint64(), Mask: rng.Uint64() << 48},
		}
		var short, long []datapath.Action
		for range rng.IntN(4) {
			action := menu[rng.IntN(len(menu))]
			short, long = append(short, action), append(long, action, datapath.ConntrackClear{})
		}
		s := udp
		s.ipv6, s.vlan = rng.IntN(2) == 0, uint16(rng.IntN(2))
		r.installAll(inPort, 0, append(long, other)...)
		r.receive(s.frame(t))
		group := []*flow.Packet{r.burst[0]}
		b := r.Alloc(len(s.frame(t)))
		copy(b.Bytes(), s.frame(t))
		flow.Admit(group, []*packet.Buffer{b}, 0, 1)
		r.execute(group, []datapath.ProgramRef{r.programs[r.installAll(inPort, 0, append(short, out)...)]})
		r.flush()
		r.expect(outPort, r.sent[otherPort]...)
		clear(r.sent)
	}
}

func TestPushedTagsHideNoHeaderFromAWrite(t *testing.T) {
	before, after := udp, udp
	before.vlan, after.vlan, after.ttl, after.dstPort = 5, 5, 9, 80
	writes := setsBetween(before.frame(t), after.frame(t))
	for pushes := range 4 {
		r, want := newRig(t), packet.NewBuffer(after.frame(t))
		var actions []datapath.Action
		for range pushes {
			actions = append(actions, datapath.PushVLAN{TPID: packet.EthQinQ, TCI: 7})
			want.PushVLAN(packet.EthQinQ, 7)
		}
		r.installAll(inPort, 0, slices.Concat(actions, []datapath.Action{datapath.Hash{}}, writes, []datapath.Action{datapath.Recirculate{ID: 1}})...)
		r.receive(before.frame(t))
		if _, key, _ := r.nextMiss(); key.EthType != keyOf(want.Bytes()).EthType || key.InnerTPID != (flow.U16{}) {
			t.Errorf("after %d pushes, the next lookup saw the type %x, and the inner tag %x", pushes, key.EthType, key.InnerTPID)
		}
		r.installAll(inPort, 1, out)
		r.receive(before.frame(t))
		r.expect(outPort, want.Bytes(), want.Bytes())
	}
}

func TestMPLSComesAndGoes(t *testing.T) {
	r, frame := newRig(t), udp.frame(t)
	r.installAll(inPort, 0, datapath.PushMPLS{EthType: packet.EthMPLS, Entry: 0x5140}, other, datapath.PopMPLS{EthType: packet.EthIPv4}, out)
	r.receive(frame)
	r.expect(otherPort, slices.Concat(frame[:12], []byte{0x88, 0x47, 0, 0, 0x51, 0x40}, frame[14:]))
	r.expect(outPort, frame)
}

func TestCheckLengthSplitsABurst(t *testing.T) {
	r, long := newRig(t), udp
	long.payload = []byte{1}
	r.installAll(inPort, 0, datapath.CheckLength{Length: uint32(len(udp.frame(t))), Larger: []datapath.Action{other}, NotLarger: []datapath.Action{out}})
	r.receive(udp.frame(t), long.frame(t), udp.frame(t))
	r.expect(outPort, udp.frame(t), udp.frame(t))
	r.expect(otherPort, long.frame(t))
}

func TestEveryDropIsCountedOnce(t *testing.T) {
	for reason, actions := range map[datapath.DropReason][]datapath.Action{
		datapath.DropByRule:             {datapath.Clone{}, datapath.PopVLAN{}},
		datapath.DropTooDeep:            {datapath.Drop{Reason: datapath.DropTooDeep}, out},
		datapath.DropRecirculationLimit: {datapath.Recirculate{ID: 0}},
		datapath.DropBadTunnelHeader:    {datapath.TunnelPop{Type: flow.VXLAN}},
	} {
		r := newRig(t)
		r.installAll(inPort, 0, actions...)
		r.receive(udp.frame(t), []byte{1, 2, 3}, udp.frame(t))
		var want [datapath.NumDropReasons]uint64
		want[reason], want[datapath.DropRunt] = 2, 1
		if got := r.shared.Ports[inPort].Drops; got != want || len(r.sent) > 0 {
			t.Errorf("%v: drops %v, want %v; sent %x", reason, got, want, r.sent)
		}
	}
}

func TestMeterAppliesTheHighestBandExceeded(t *testing.T) {
	r, af11, af13 := newRig(t), udp, udp
	af11.tos, af13.tos = 10<<2, 14<<2
	command(r, datapath.KindMeter, datapath.MeterMessage{Serial: 1, ID: 7, PerPacket: true, NumBands: 2,
		Bands: [datapath.MaxMeterBands]datapath.MeterBand{{Rate: 20, Burst: 3}, {Rate: 10, Burst: 1, Remark: 5}}})
	r.installAll(inPort, 0, datapath.Meter{ID: 7}, out)
	r.receive(slices.Repeat([][]byte{af11.frame(t)}, 5)...)
	r.expect(outPort, af11.frame(t), af13.frame(t), af13.frame(t))
	meter := &r.memory.Meters[7]
	if in, dropped := meter.In.Load().Packets, meter.Bands[0].Applied.Load().Packets; in != 5 || dropped != 2 || r.drops(datapath.DropMeter) != 2 {
		t.Errorf("%d in, %d by the drop band, %d drops; want 5, 2, 2", in, dropped, r.drops(datapath.DropMeter))
	}
}

func tunnelPush(t testing.TB, kind flow.TunnelType, ipv6 bool) datapath.TunnelPush {
	outer, ipEnd := udp, packet.EthernetLen+packet.IPv4Len
	if outer.ipv6 = ipv6; ipv6 {
		ipEnd = packet.EthernetLen + packet.IPv6Len
	}
	header := map[flow.TunnelType]string{
		flow.VXLAN:  "\x00\x00\x12\xb5\x00\x00\x00\x00" + "\x08\x00\x00\x00\x00\x00\x09\x00",
		flow.Geneve: "\x00\x00\x17\xc1\x00\x00\x00\x00" + "\x02\x00\x65\x58\x00\x00\x09\x00" + "\x01\x02\x80\x01\xaa\xbb\xcc\xdd",
		flow.GRE:    "\xa0\x00\x65\x58\x00\x00\x00\x00\x00\x00\x00\x09",
	}[kind]
	if kind == flow.GRE {
		outer.proto = layers.IPProtocolGRE
	}
	return datapath.TunnelPush{Type: kind, Checksum: true, Header: append(outer.frame(t)[:ipEnd], header...)}
}

func TestTunnelsCarryTheFrameAndItsMetadata(t *testing.T) {
	for _, kind := range []flow.TunnelType{flow.VXLAN, flow.Geneve, flow.GRE} {
		for _, ipv6 := range []bool{false, true} {
			r := newRig(t)
			r.installAll(inPort, 0, tunnelPush(t, kind, ipv6), out)
			r.receive(udp.frame(t))
			wire := r.sent[outPort][0]
			decoded := gopacket.NewPacket(wire, layers.LayerTypeEthernet, gopacket.Default)
			if l4, ok := decoded.Layers()[2].(*layers.UDP); ok {
				_ = l4.SetNetworkLayerForChecksum(decoded.NetworkLayer()) // a failure shows below
			}
			for _, layer := range decoded.Layers()[1:3] {
				if summed, ok := layer.(gopacket.LayerWithChecksum); ok {
					if err, result := summed.VerifyChecksum(); err != nil || !result.Valid {
						t.Errorf("type %d: checksum of %v: %+v, %v", kind, layer.LayerType(), result, err)
					}
				}
			}

			r.installAll(inPort, 0, datapath.TunnelPop{Type: kind})
			damaged := slices.Clone(wire)
			damaged[len(damaged)-1]++
			r.receive(damaged, append(slices.Clone(wire), 0, 0))
			ticket, key, _ := r.nextMiss()
			if key.TunID.Get() != 9 || key.TunType != kind || key.L4Dst.Get() != 53 || kind == flow.Geneve && key.TunOpts[7] != 0xdd || r.drops(datapath.DropBadTunnelHeader) != 1 {
				t.Errorf("type %d: %d drops, key %+v", kind, r.drops(datapath.DropBadTunnelHeader), key)
			}
			id := r.installAll(datapath.TunnelPort, 0, other)
			command(r, datapath.KindAnswer, datapath.AnswerMessage{Ticket: ticket, ID: id, Program: r.programs[id]})
			r.expect(otherPort, udp.frame(t))
		}
	}
}

func TestALargeSegmentIsCutBeforeATunnel(t *testing.T) {
	r, tcp := newRig(t), spec{proto: layers.IPProtocolTCP, payload: make([]byte, 9968)}
	r.installAll(inPort, 0, tunnelPush(t, flow.VXLAN, false), out)
	b := r.Alloc(len(tcp.frame(t)))
	if copy(b.Bytes(), tcp.frame(t)); !b.AcceptOffload(100) {
		t.Fatal("the segment was refused")
	}
	r.Receive(inPort, []*packet.Buffer{b})
	if sent := r.sent[outPort]; len(sent) != 100 || len(sent[99]) != 50+54+100 {
		t.Errorf("sent %d frames, the last of %d bytes", len(sent), len(sent[len(sent)-1]))
	}
}

func TestASegmentWithNoBuffersForItsPiecesCountsAsSuch(t *testing.T) {
	r, frame := newRig(t), spec{proto: layers.IPProtocolTCP, payload: make([]byte, 1000)}.frame(t)
	r.installAll(inPort, 0, tunnelPush(t, flow.VXLAN, false), out)
	b := r.Alloc(len(frame))
	copy(b.Bytes(), frame)
	b.AcceptOffload(100)
	r.pieces.alloc = func(int) *packet.Buffer { return nil }
	r.Receive(inPort, []*packet.Buffer{b})
	if drops := r.shared.Ports[inPort].Drops; drops[datapath.DropNoBuffer] != 1 || drops[datapath.DropBadOffload] != 0 {
		t.Errorf("the drops are %v", drops)
	}
}

// FuzzActions runs every kind of edit on any frame, between two sound ones that must not notice.
func FuzzActions(f *testing.F) {
	for _, s := range []spec{udp, {ipv6: true, proto: layers.IPProtocolSCTP, vlan: 3}, {proto: layers.IPProtocolICMPv4}} {
		for frame := s.frame(f); len(frame) > 0; frame = frame[:len(frame)-1] {
			f.Add(frame)
		}
	}
	r := newRig(f)
	var edits []datapath.Action
	for word := range flow.WordPriority + 1 {
		edits = append(edits, datapath.Set{Word: word, Value: 0x0102030405060700, Mask: map[bool]uint64{false: ^uint64(0xff), true: 0xffff}[word == flow.WordEthType]})
	}
	for _, kind := range []flow.TunnelType{flow.VXLAN, flow.Geneve, flow.GRE} {
		edits = append(edits, datapath.Clone{Actions: []datapath.Action{datapath.TunnelPop{Type: kind}}})
	}
	edits = append(edits, datapath.Hash{}, datapath.PopVLAN{}, datapath.PopMPLS{}, datapath.PushMPLS{EthType: packet.EthMPLS}, tunnelPush(f, flow.Geneve, true), out)
	r.installAll(inPort, 0, edits...)
	r.installAll(datapath.TunnelPort, 0)
	r.receive(udp.frame(f))
	want := r.sent[outPort][0]
	f.Fuzz(func(t *testing.T, frame []byte) {
		clear(r.sent)
		r.receive(udp.frame(t), frame[:min(len(frame), 9000)], udp.frame(t))
		if sent := r.sent[outPort]; !bytes.Equal(sent[0], want) || !bytes.Equal(sent[len(sent)-1], want) || len(sent) < 2 {
			t.Fatalf("its neighbours became %x", sent)
		}
	})
}
