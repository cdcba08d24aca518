package pipeline

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// randomProgram takes its ops from shape and their operands from own.
func randomProgram(t testing.TB, shape, own *rand.Rand, recircIDs uint32) (actions []datapath.Action) {
	output := func() datapath.Action { return datapath.Output{Port: outPort + datapath.PortID(own.IntN(3))} }
	tunnel := func() datapath.Action {
		push := tunnelPush(t, []flow.TunnelType{flow.VXLAN, flow.Geneve, flow.GRE}[shape.IntN(3)], shape.IntN(2) == 0)
		push.Header[0], push.Header[29], push.Header[len(push.Header)-2] = byte(own.Uint32()), byte(own.Uint32()), byte(own.Uint32())
		push.Header[20] |= 0x40 // with no ID in an outer IPv4 header, the frames can be compared
		return push
	}
	for range 1 + shape.IntN(5) {
		actions = append(actions, []func() datapath.Action{
			output,
			func() datapath.Action { return datapath.Output{Port: outPort, MaxLen: 40 + own.Uint32N(2)} },
			func() datapath.Action { return datapath.DecTTL{By: 1 + uint8(own.IntN(3))} },
			func() datapath.Action {
				return datapath.Set{Word: flow.WordEthDst, Value: own.Uint64(), Mask: own.Uint64()}
			},
			func() datapath.Action { return datapath.Set{Word: flow.WordIP, Value: own.Uint64(), Mask: 0xfc00} },
			func() datapath.Action {
				return datapath.Set{Word: []flow.Word{flow.WordIPv4, flow.WordL4}[own.IntN(2)], Value: own.Uint64(), Mask: 0xffff}
			},
			func() datapath.Action {
				return datapath.Set{Word: flow.WordEthType, Value: own.Uint64(), Mask: 0xff << 56}
			},
			func() datapath.Action { return datapath.PushVLAN{TPID: packet.EthVLAN, TCI: uint16(own.IntN(100))} },
			func() datapath.Action { return datapath.PopVLAN{} },
			func() datapath.Action {
				return datapath.Conntrack{Request: conntrack.Request{Zone: uint16(own.IntN(100))}}
			},
			func() datapath.Action { return datapath.Clone{Actions: []datapath.Action{tunnel(), output()}} },
			func() datapath.Action {
				return datapath.CheckLength{Length: 62 + own.Uint32N(2), Larger: []datapath.Action{output()}, NotLarger: []datapath.Action{output()}}
			},
		}[shape.IntN(12)]())
	}
	if recircIDs > 0 && shape.IntN(2) == 0 {
		return append(actions, datapath.Recirculate{ID: 1 + own.Uint32N(recircIDs)})
	}
	return append(actions, output())
}

// The twin gets one frame at a time, so its groups never mix programs.
func TestEachPacketOfAGroupGetsItsOwnOperands(t *testing.T) {
	const destinations, recircIDs = 24, 6
	for seed := range uint64(150) {
		rng, mixed, twin := rand.New(rand.NewPCG(seed, 0)), newRig(t), newRig(t)
		shape := func() *rand.Rand { return rand.New(rand.NewPCG(seed, 1+rng.Uint64N(3))) }
		var frames [][]byte
		for dst := range byte(destinations) {
			s := udp
			s.dst, s.payload = dst, make([]byte, 18+rng.IntN(6))
			frames = append(frames, s.frame(t))
			actions := randomProgram(t, shape(), rng, recircIDs)
			for _, r := range []*rig{mixed, twin} {
				r.install(keyOf(frames[dst]), &flow.Key{IPv4Dst: flow.IPv4{3: 0xff}}, actions...)
			}
		}
		for id := range uint32(recircIDs) {
			actions := randomProgram(t, shape(), rng, 0)
			mixed.installAll(inPort, 1+id, actions...)
			twin.installAll(inPort, 1+id, actions...)
		}
		for range 6 {
			burst := make([][]byte, 1+rng.IntN(packet.MaxBurst))
			for i := range burst {
				burst[i] = frames[rng.IntN(destinations)]
				twin.receive(burst[i])
			}
			mixed.receive(burst...)
		}
		for _, r := range []*rig{mixed, twin} {
			for _, sent := range r.sent {
				slices.SortFunc(sent, bytes.Compare)
			}
		}
		if diff := cmp.Diff(twin.sent, mixed.sent, cmp.Comparer(bytes.Equal)); diff != "" || len(mixed.sent) == 0 {
			t.Fatalf("seed %d: frames (-alone +in bursts):\n%s", seed, diff)
		}
	}
}

func TestASiftedPacketIsLookedUpAgainWithItsTTLLoweredOnce(t *testing.T) {
	r, burst := newRig(t), make([][]byte, 8)
	for i := range burst {
		s, actions := udp, []datapath.Action{datapath.DecTTL{By: 1}, out}
		if s.dst, s.payload = byte(i), make([]byte, 20); i == len(burst)-1 {
			actions[1] = datapath.Recirculate{ID: 1}
		}
		burst[i] = s.frame(t)
		r.install(keyOf(burst[i]), &flow.Key{IPv4Dst: flow.IPv4{3: 0xff}}, actions...)
	}
	for round := range 4 {
		r.receive(burst...)
		if _, key, _ := r.nextMiss(); key.IPTTL != udp.ttl-1 {
			t.Errorf("round %d: the TTL is %d, want %d", round, key.IPTTL, udp.ttl-1)
		}
	}
}

// BenchmarkOwnActions has bursts whose packets share no program.
func BenchmarkOwnActions(b *testing.B) {
	const programs = 4096
	for name, actions := range map[string]func(r *rig, n int) []datapath.Action{
		"address": func(_ *rig, n int) []datapath.Action {
			return []datapath.Action{datapath.Set{Word: flow.WordIPv4, Value: uint64(n), Mask: 0xffffffff}, out}
		},
		"tunnel": func(_ *rig, n int) []datapath.Action {
			push := tunnelPush(b, flow.VXLAN, false)
			push.Checksum, push.Header[20] = false, 0x40
			binary.BigEndian.PutUint16(push.Header[len(push.Header)-3:], uint16(n))
			return []datapath.Action{push, out}
		},
		"zone": func(r *rig, n int) []datapath.Action {
			zone := uint16(1 + n%200)
			key := flow.Key{CTState: flow.U16{1: flow.CTTracked}}
			key.Words()[flow.WordInPort] = flow.Origin(inPort, uint32(zone))
			r.install(&key, &flow.Key{CTState: key.CTState}, out)
			return []datapath.Action{datapath.Conntrack{Request: conntrack.Request{Zone: zone, Commit: true}}, datapath.Recirculate{ID: uint32(zone)}}
		},
	} {
		b.Run(name, func(b *testing.B) {
			r, frames, burst := newRig(b), make([][]byte, programs), make([]*packet.Buffer, packet.MaxBurst)
			r.sent = nil
			for n := range frames {
				s := udp
				s.src, s.dst = byte(n>>8), byte(n)
				frames[n] = s.frame(b)
				r.install(keyOf(frames[n]), &flow.Key{IPv4Src: flow.IPv4{3: 0xff}, IPv4Dst: flow.IPv4{3: 0xff}}, actions(r, n)...)
			}
			for at := 0; b.Loop(); at = (at + packet.MaxBurst) % programs {
				for i, frame := range frames[at : at+packet.MaxBurst] {
					if burst[i] = r.Alloc(len(frame)); burst[i].Headroom() < packet.Headroom {
						burst[i].Pull(packet.Headroom - burst[i].Headroom())
						burst[i].SetLen(len(frame))
					}
					copy(burst[i].Bytes(), frame)
				}
				r.Receive(inPort, burst)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*packet.MaxBurst), "ns/packet")
		})
	}
}
