package megaflow

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/testkit/flowtest"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bond"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

var anyVLAN = normal.PortConfig{VLANConfig: normal.VLANConfig{Allowed: normal.VLANsOrAll()}}

func newLearningRig(t testing.TB) *rig {
	r := newRig(t, "actions=normal")
	for n := range uint16(flowtest.Ports) {
		r.bridge.Normal.SetPort(fmt.Sprint(n+1), anyVLAN, []uint16{n + 1}, nil)
	}
	return r
}

func stationKey(port, src, dst int) *flow.Key {
	mac := func(n int) flow.MAC { return flow.MAC{2, 0, 0, byte(n >> 16), byte(n >> 8), byte(n)} }
	key := &flow.Key{EthSrc: mac(src), EthDst: mac(dst)}
	key.InPort.Set(uint32(10 + port))
	return key
}

func TestLearningRevisitsOnlyTheStationsOwnMegaflows(t *testing.T) {
	r := newLearningRig(t)
	for n := range 200 {
		r.lookUp(stationKey(1, n, 1000+n), 60)
	}
	before := r.Stats().Revalidated
	r.lookUp(stationKey(2, 1007, 7), 60)
	if visited := r.Stats().Revalidated - before; visited > 2 {
		t.Errorf("learning one station revisited %d megaflows", visited)
	}
	r.expect("in_port=1,dl_src=02:00:00:00:00:07,dl_dst=02:00:00:00:03:ef", 2)
}

func oneOf[T any](rng *rand.Rand, choices ...T) T { return choices[rng.IntN(len(choices))] }

func (r *rig) randomSwitchEdit(rng *rand.Rand, b *bond.Bond) {
	sw, number := r.bridge.Normal, uint16(1+rng.IntN(flowtest.Ports))
	name, protected := fmt.Sprint(number), sw.Protects()
	config := normal.PortConfig{Protected: rng.IntN(6) == 0, VLANConfig: normal.VLANConfig{
		Mode: normal.VLANMode(rng.IntN(5)), Tag: oneOf[uint16](rng, 0, 5), PriorityTags: normal.PriorityTags(rng.IntN(3)),
		Allowed: oneOf(rng, normal.VLANsOrAll(), normal.VLANs(0, 6)), ServiceTPID: packet.EthQinQ,
	}}
	switch rng.IntN(12) {
	case 0, 1, 2:
		if number > 2 || len(sw.Bonds()) == 0 {
			sw.SetPort(name, config, []uint16{number}, nil)
		}
	case 3:
		sw.RemovePort(oneOf(rng, name, "bond"))
	case 4:
		b.Configure(bond.Config{Mode: bond.Mode(rng.IntN(3))}, []bond.Member{{Number: 1}, {Number: 2}})
		sw.SetPort("bond", config, []uint16{1, 2}, b)
	case 5:
		for _, m := range b.Members() {
			m.Usable = rng.IntN(4) > 0
		}
		b.Run(oneOf(rng, lacp.Off, lacp.Negotiated), r.now)
	case 6:
		sw.Configure(normal.Config{MACTableSize: oneOf(rng, 3, 0), FloodVLANs: normal.VLANs(oneOf[uint16](rng, 5, 7))})
	case 7:
		mirror := normal.MirrorConfig{All: true, VLANs: normal.VLANsOrAll(), OutputPort: oneOf(rng, name, ""), OutputVLAN: 6}
		if changed, _ := sw.SetMirrors(oneOf(rng, nil, nil, []normal.MirrorConfig{mirror})); changed {
			r.bridge.Changed()
		}
	case 8:
		port := r.bridge.Port(openflow.Port(number))
		port.Config = oneOf(rng, 0, 0, openflow.PortNoFlood, openflow.PortNoForward)
		r.bridge.SetPort(port)
	default:
		r.pass(oneOf(rng, time.Second, time.Second, time.Minute))
		sw.Expire(r.now)
	}
	if sw.Protects() != protected {
		r.bridge.Changed()
	}
	r.Sync(r.now)
}

func TestCachedNormalAgreesWithUncached(t *testing.T) {
	for seed := range uint64(30) {
		rng, r := rand.New(rand.NewPCG(seed, 0)), newLearningRig(t)
		b := bond.New("", r.pipeline.Invalidate)
		for step := range 50 {
			r.randomSwitchEdit(rng, b)
			for range 20 {
				src := rng.IntN(5)
				key := stationKey(1+(src+rng.IntN(8)/7)%flowtest.Ports, src, rng.IntN(5))
				key.EthDst, key.L4Src[1] = oneOf(rng, key.EthDst, key.EthDst, packet.Broadcast), uint8(rng.IntN(2))
				if tci := oneOf[uint16](rng, 0, 0, 0x1005, 0x1006, 0x3006, 0x3000); tci != 0 {
					key.VLANTCI.Set(tci)
					key.VLANTPID.Set(packet.EthVLAN)
				}
				uncached := walk(*key, 60, func(k *flow.Key) []datapath.Action { return slices.Clone(r.pipeline.Translate(k, r.now).Actions) })
				cached := walk(*key, 60, func(k *flow.Key) []datapath.Action { return r.lookUp(k, 60) })
				if !slices.Equal(cached, uncached) {
					t.Fatalf("seed %d, step %d:\ncached   %v\nuncached %v", seed, step, cached, uncached)
				}
			}
		}
	}
}

// BenchmarkMACMove moves one station while so many others have megaflows.
func BenchmarkMACMove(b *testing.B) {
	for _, stations := range []int{1000, 200_000} {
		b.Run(fmt.Sprint(stations), func(b *testing.B) {
			r := newLearningRig(b)
			r.useNullFlows()
			r.bridge.Normal.Configure(normal.Config{MACTableSize: stations})
			for n := range stations {
				r.Miss(0, stationKey(1, n, (n+1)%stations), 60, r.now)
			}
			for n := 0; b.Loop(); n++ {
				r.now = r.now.Add(2 * time.Second) // so that it is not flapping
				r.Miss(0, stationKey(2+n%2, 7, 8), 60, r.now)
				r.Sync(r.now)
			}
		})
	}
}

func TestASliceOfRevalidationHasFewLargeFloods(t *testing.T) {
	const ports, stations = 800, 100
	r := newLearningRig(t)
	for n := flowtest.Ports + 1; n <= ports; n++ {
		r.bridge.SetPort(&xlate.Port{Number: openflow.Port(n), Device: datapath.PortID(10 + n), Live: true})
		r.bridge.Normal.SetPort(fmt.Sprint(n), anyVLAN, []uint16{uint16(n)}, nil)
	}
	for n := range stations {
		r.lookUp(stationKey(1, n, 1000+n), 60)
	}
	r.Sync(r.now)
	before := r.Stats().Revalidated
	r.bridge.RemovePort(ports)
	if more, done := r.Revalidate(r.now), r.Stats().Revalidated-before; !more || done == 0 || done*ports > 2*defaultSlice*partsPerWork {
		t.Errorf("one slice translated %d floods to %d ports", done, ports)
	}
	if r.Sync(r.now); r.Stats().Revalidated-before < stations {
		t.Errorf("only %d of %d floods were translated again", r.Stats().Revalidated-before, stations)
	}
}
