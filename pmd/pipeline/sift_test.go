package pipeline

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/google/go-cmp/cmp"
	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/emc"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const thirdPort = otherPort + 1

func randomActions(rng *rand.Rand) []datapath.Action {
	ttl := datapath.Set{Word: flow.WordIP, Value: (1 + rng.Uint64N(255)) << 16, Mask: 0xff << 16}
	mac := datapath.Set{Word: flow.WordEthDst, Value: rng.Uint64(), Mask: rng.Uint64()}
	ownPort := datapath.Output{Port: thirdPort + datapath.PortID(rng.IntN(1<<12))}
	menu := [][]datapath.Action{
		nil, {datapath.Drop{Reason: datapath.DropByRule}}, {out}, {other}, {ttl, mac, out}, {mac, ttl, other},
		{mac, datapath.PushVLAN{TPID: packet.EthVLAN, TCI: 5}, out}, {ttl, datapath.PopVLAN{}, other},
		// Only packets of one program keep their order in the interpreter.
		{datapath.Set{Word: flow.WordL4, Value: 0x0101, Mask: 0xffff}, ownPort},
		// These store whole words of the key, so they undo the first two writes unless the key has them too.
		{mac, ttl, datapath.Set{Word: flow.WordIP, Value: 0x2800, Mask: 0xfc00}, datapath.Set{Word: flow.WordEthDst, Value: 1, Mask: 1}, ownPort},
	}
	return menu[rng.IntN(len(menu))]
}

// The twin gets one frame at a time, has no exact-match cache, and interprets every program.
func TestMixedBurstsGoAsTheirFramesWouldAlone(t *testing.T) {
	masks := []*flow.Key{
		{EthType: flow.U16{0xff, 0xff}, IPv4Dst: flow.IPv4{3: 0xff}},
		{EthDst: flow.MAC{5: 0xff}, IPTOS: 0xfc, IPTTL: 0xff},
		{IPProto: 0xff, IPv4Src: flow.IPv4{3: 0x0f}, L4Dst: flow.U16{0xff, 0xff}, VLANTCI: flow.U16{0x10}},
	}
	for seed := range uint64(12) {
		rng, mask := rand.New(rand.NewPCG(seed, 0)), masks[seed%3]
		fast, twin := newRig(t), newRig(t)
		twin.DisableEMC = true
		installed := map[flow.Key]bool{}
		install := func(frame []byte) {
			key := keyOf(frame)
			for word, bits := range mask.Words() {
				key.Words()[word] &= bits
			}
			if key.InPort.Set(inPort); !installed[*key] {
				actions := randomActions(rng)
				installed[*key] = true
				fast.install(key, mask, actions...)
				twin.install(key, mask, append([]datapath.Action{datapath.ConntrackClear{}}, actions...)...)
			}
		}
		suited := 0
		for serial := range uint32(200) {
			burst := make([][]byte, 1+rng.IntN(packet.MaxBurst))
			for i := range burst {
				s := udp
				s.src, s.dst, s.dstMAC, s.tos, s.dstPort = byte(rng.IntN(4)), byte(rng.IntN(16)), byte(rng.IntN(8)), byte(rng.IntN(8)), uint16(rng.IntN(2))
				s.proto = []layers.IPProtocol{layers.IPProtocolUDP, layers.IPProtocolTCP}[rng.IntN(2)]
				s.payload = binary.BigEndian.AppendUint32(make([]byte, rng.IntN(9)), serial*packet.MaxBurst+uint32(i))
				if rng.IntN(100) == 0 {
					s.ipv6, s.vlan, s.ttl = rng.IntN(2) == 0, uint16(rng.IntN(2)), byte(rng.IntN(256))
				}
				burst[i] = s.frame(t)
				install(burst[i])
			}
			if rng.IntN(20) == 0 {
				burst[rng.IntN(len(burst))] = []byte("runt")
			}
			fast.receive(burst...)
			for _, frame := range burst {
				twin.receive(frame)
			}
			if fast.table.Classifier(originOf(inPort)).State.sifts {
				suited++
			}
		}
		if suited < 10 {
			t.Errorf("seed %d: only %d bursts suited sifting", seed, suited)
		}
		if diff := cmp.Diff(twin.sent, fast.sent, cmp.Comparer(bytes.Equal)); diff != "" {
			t.Fatalf("seed %d: frames (-alone +in bursts):\n%s", seed, diff)
		}
		if got, want := fast.shared.Ports[inPort], twin.shared.Ports[inPort]; got != want {
			t.Errorf("seed %d: the port counted %v, want %v", seed, got, want)
		}
		for id := range fast.programs {
			if got, want := fast.counted(id), twin.counted(id); got != want {
				t.Errorf("seed %d: megaflow %d counted %v, want %v", seed, id, got, want)
			}
		}
	}
}

func TestAFrameWithNoRoomForItsTagIsDroppedAlone(t *testing.T) {
	r := newRig(t)
	program := r.programs[r.installAll(inPort, 0, datapath.PushVLAN{TPID: packet.EthVLAN, TCI: 5}, out)]
	frame, tagged := udp.frame(t), udp
	tagged.vlan = 5
	frames := []*packet.Buffer{r.Alloc(len(frame)), r.Alloc(len(frame))}
	frames[0].Init(make([]byte, packet.Headroom+1))
	frames[0].Prepend(packet.Headroom)
	copy(frames[1].Bytes(), frame)
	r.runHeaders(inPort, frames, []datapath.ProgramRef{program, program})
	r.flush()
	if r.expect(outPort, tagged.frame(t)); r.drops(datapath.DropNoHeadroom) != 1 {
		t.Errorf("%d drops for want of headroom, want 1", r.drops(datapath.DropNoHeadroom))
	}
}

func TestGroupsThatOverfillAQueueLoseNothing(t *testing.T) {
	r, frame := newRig(t), udp.frame(t)
	const each = packet.MaxBurst - 1
	for _, actions := range [][]datapath.Action{{out}, {out}, nil, nil} {
		frames := make([]*packet.Buffer, each)
		for i := range frames {
			frames[i] = r.Alloc(len(frame))
			copy(frames[i].Bytes(), frame)
		}
		program := r.top
		code, err := new(datapath.Compiler).Compile(actions)
		if err != nil {
			t.Fatal(err)
		}
		copy(r.memory.Programs[program:], code)
		r.runHeaders(inPort, frames, slices.Repeat([]datapath.ProgramRef{program}, each))
	}
	r.flush()
	if sent, dropped := len(r.sent[outPort]), r.drops(datapath.DropByRule); sent != 2*each || dropped != 2*each {
		t.Errorf("%d frames were sent and %d dropped, want %d of each", sent, dropped, 2*each)
	}
}

func TestRecordsAreWhereTheCachePrefetchesThem(t *testing.T) {
	if size := unsafe.Sizeof(datapath.FlowRecord{}); size != emc.RecordSize {
		t.Errorf("a record has %d bytes, but emc reckons with %d", size, emc.RecordSize)
	}
}
