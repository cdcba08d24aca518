package pipeline

import (
	"bytes"
	"math/rand/v2"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

type tunnelled struct {
	Wire, Inner [][]byte
	Keys        []flow.Key
	Port        datapath.PortCounters
}

// tunnelRandomFrames sends frames into tunnels, damages some, and takes them out again.
func tunnelRandomFrames(t *testing.T, rng *rand.Rand) (got tunnelled) {
	r, mask := newRig(t), &flow.Key{EthDst: flow.MAC{5: 0xff}}
	kind := []flow.TunnelType{flow.VXLAN, flow.VXLAN, flow.Geneve}[rng.IntN(3)]
	for station := range byte(4) {
		push := tunnelPush(t, kind, false)
		outer := push.Header[packet.EthernetLen:]
		outer[1], outer[6], outer[8], outer[19], outer[34] = byte(rng.Uint32()), 0x40, byte(rng.Uint32()), byte(rng.Uint32()), byte(rng.Uint32())
		push.Checksum = false
		actions := []datapath.Action{push, out}
		if rng.IntN(3) == 0 {
			actions = []datapath.Action{datapath.Conntrack{Request: conntrack.Request{Commit: true}}, push, datapath.Upcall{}, out}
		}
		r.install(keyOf(spec{dstMAC: station}.frame(t)), mask, actions...)
	}
	burst := make([][]byte, packet.MaxBurst)
	for i := range burst {
		s := spec{dstMAC: byte(rng.IntN(4)), src: byte(rng.Uint32()), ttl: 9, dstPort: uint16(rng.Uint32()), ipv6: rng.IntN(40) == 0, payload: make([]byte, rng.IntN(99))}
		s.proto = []layers.IPProtocol{layers.IPProtocolUDP, layers.IPProtocolTCP, layers.IPProtocolSCTP, layers.IPProtocolGRE}[rng.IntN(3)+rng.IntN(20)/19]
		burst[i] = s.frame(t)
	}
	r.receive(burst...)
	got.Wire = r.sent[outPort]

	r.clear()
	r.installAll(inPort, 0, datapath.TunnelPop{Type: kind})
	for _, wire := range got.Wire {
		frame := append(bytes.Clone(wire), make([]byte, rng.IntN(3))...)
		if rng.IntN(2) == 0 {
			frame[rng.IntN(50)] ^= 1 << rng.IntN(8)
		} else if ip := (*packet.IPv4)(frame[packet.EthernetLen:]); rng.IntN(2) == 0 {
			ip[6], *ip.Checksum() = byte(rng.IntN(4))<<5, packet.Checksum{}
			ip.SetTotalLen(ip.TotalLen() - rng.IntN(2)*rng.IntN(ip.TotalLen()))
			ip.Checksum().Set(ip.Sum())
		}
		r.receive(frame)
	}
	for n := r.parked.oldest; n < r.parked.next; n++ {
		got.Keys, got.Inner = append(got.Keys, r.parked.slot(n).Key), append(got.Inner, r.parked.slot(n).Buf.Bytes())
	}
	got.Port = r.shared.Ports[inPort]
	return got
}

func TestTheKernelsPushAndPopAsGoDoes(t *testing.T) {
	hasKernel := useKernel
	defer func() { useKernel = hasKernel }()
	for seed := range uint64(20) {
		useKernel = false
		want := tunnelRandomFrames(t, rand.New(rand.NewPCG(seed, 0)))
		useKernel = hasKernel
		if diff := cmp.Diff(want, tunnelRandomFrames(t, rand.New(rand.NewPCG(seed, 0))), cmp.Comparer(bytes.Equal)); diff != "" || len(want.Keys) < 16 {
			t.Fatalf("seed %d: %d frames came out (-Go +kernels):\n%s", seed, len(want.Keys), diff)
		}
	}
}
