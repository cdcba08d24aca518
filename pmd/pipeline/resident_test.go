package pipeline

import (
	"math/rand/v2"
	"reflect"
	"testing"

	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

const hosts, classes = 40, 6

func (r *rig) must(err error) {
	if err != nil {
		r.t.Fatal(err)
	}
}

// hostTable gives 10.0.0.N the slot N+1 and the class N%classes+1.
func (r *rig) hostTable(store *resident.Store) *resident.Table {
	var rules []resident.Rule
	for n := range hosts {
		match := flow.AppendTerms(nil, &flow.Key{IPv4Dst: flow.IPv4{10, 0, 0, byte(n)}}, &flow.Key{IPv4Dst: flow.IPv4{255, 255, 255, 255}})
		rules = append(rules, resident.Rule{Match: match, Leaf: resident.NewLeaf(1, resident.Class(n%classes+1), resident.Slot(n+1))})
	}
	r.memory.Residents.PrepareSlots(hosts+1, 1)
	table, err := resident.NewTable(store, rules, hosts, 0)
	r.must(err)
	for i := range rules {
		r.must(table.Add(&rules[i]))
	}
	r.must(table.Commit())
	r.must(table.Move())
	return table
}

func searchOf(table *resident.Table, next uint32) datapath.Search {
	return datapath.Search{Query: resident.Query{Table: table.Address(), EthType: packet.EthIPv4}, Next: next}
}

// installClass gives the packets of a class and a TOS an output of their own, and a next hop.
func (r *rig) installClass(class, tos, hop byte) datapath.FlowID {
	key, mask := flow.Key{IPTOS: tos}, flow.Key{IPTOS: 0xff}
	key.Words()[flow.WordInPort] = flow.Origin(inPort, 1)
	key.Words()[flow.WordLeaf], mask.Words()[flow.WordLeaf] = uint64(resident.NewLeaf(0, resident.Class(class), 0)&resident.ClassMask), uint64(resident.ClassMask)
	actions := []datapath.Action{
		datapath.Set{Word: flow.WordEthDst, Value: uint64(hop) << 40, Mask: 0xff << 40}, datapath.Output{Port: datapath.PortID(outPort + class)},
	}
	if hop%3 == 0 { // which takes the interpreter
		actions = []datapath.Action{datapath.Clone{Actions: actions}}
	}
	return r.install(&key, &mask, actions...)
}

func TestBurstsBehindASearchFollowTheirClasses(t *testing.T) {
	for seed := range uint64(4) {
		r, rng := newRig(t), rand.New(rand.NewPCG(seed, 0))
		r.installAll(inPort, 0, searchOf(r.hostTable(resident.NewStore(r.memory.Residents)), 1))
		type route struct {
			id  datapath.FlowID
			hop byte
		}
		routes, counts := map[[2]byte]route{}, [hosts]uint64{}
		var tos byte
		for step := range 300 {
			if rng.IntN(20) == 0 {
				tos ^= 4
			}
			var frames [][]byte
			want := map[datapath.PortID][][]byte{}
			for range 1 + rng.IntN(packet.MaxBurst) {
				s := spec{proto: layers.IPProtocolUDP, dst: byte(rng.IntN(hosts)), tos: tos ^ 4*byte(rng.IntN(500)/499)}
				at := [2]byte{s.dst%classes + 1, s.tos}
				if old := routes[at]; old.id == 0 || len(frames) == 0 && rng.IntN(10) == 0 {
					if old.id != 0 {
						command(r, datapath.KindRemove, datapath.RemoveMessage{ID: old.id})
					}
					hop := byte(rng.IntN(256))
					routes[at] = route{r.installClass(at[0], at[1], hop), hop}
				}
				frames, s.dstMAC = append(frames, s.frame(t)), routes[at].hop
				port := datapath.PortID(outPort + at[0])
				want[port] = append(want[port], s.frame(t))
				counts[s.dst]++
			}
			clear(r.sent)
			if r.receive(frames...); !sameFrames(r.sent, want) {
				t.Fatalf("seed %d, step %d: sent\n%x\nwant\n%x", seed, step, r.sent, want)
			}
		}
		r.flush()
		for n, want := range counts {
			if got := r.memory.Residents.Tallies(nil, 1).Total(resident.Slot(n + 1)).Packets; got != want {
				t.Errorf("seed %d: host %d counted %d packets, want %d", seed, n, got, want)
			}
		}
	}
}

// sameFrames disregards their order.
func sameFrames(got, want map[datapath.PortID][][]byte) bool {
	count := func(sent map[datapath.PortID][][]byte) map[string]int {
		counts := map[string]int{}
		for port, frames := range sent {
			for _, frame := range frames {
				counts[string(rune(port))+string(frame)]++
			}
		}
		return counts
	}
	return reflect.DeepEqual(count(got), count(want))
}

// A table whose traffic goes unseen returns to megaflows.
func TestEachOfSeveralTablesInARowSeesItsTraffic(t *testing.T) {
	for _, count := range []uint32{2, 4, 8} {
		r := newRig(t)
		store := resident.NewStore(r.memory.Residents)
		var tables []*resident.Table
		for id := range count {
			tables = append(tables, r.hostTable(store))
			r.installAll(inPort, id, searchOf(tables[id], id+1))
		}
		r.installAll(inPort, count)
		const packets = 2000
		for range packets {
			r.receive(spec{proto: layers.IPProtocolUDP}.frame(t))
		}
		for i, table := range tables {
			if got := table.TakeTraffic().Packets; got < packets*3/4 || got > packets*5/4 {
				t.Errorf("table %d of %d saw %d packets, want about %d", i, count, got, packets)
			}
		}
	}
}
