package megaflow

import (
	"fmt"
	"math/rand/v2"
	"strconv"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// nullFlows keeps only samples, so that the benchmarks measure translation and the cache alone.
type nullFlows struct {
	datapath.Flows
	samples []datapath.Sample
	free    []datapath.FlowID
}

func (r *rig) useNullFlows() {
	r.flows = &nullFlows{Flows: r.list, samples: make([]datapath.Sample, 1)}
}

func (f *nullFlows) Install(key *flow.Key, _ []flow.Term, _ []datapath.Action, _ datapath.FlowID) (id datapath.FlowID, _ error) {
	if len(f.free) == 0 {
		f.free, f.samples = append(f.free, datapath.FlowID(len(f.samples))), grow.Append(f.samples, datapath.Sample{})
	}
	id, f.free = f.free[len(f.free)-1], f.free[:len(f.free)-1]
	f.samples[id] = datapath.Sample(key.Words()[:])
	return id, nil
}

func (f *nullFlows) Sample(id datapath.FlowID) *datapath.Sample { return &f.samples[id] }
func (f *nullFlows) Release(id datapath.FlowID)                 { f.free = append(f.free, id) }
func (*nullFlows) Does(datapath.FlowID, []datapath.Action) bool { return false }
func (*nullFlows) Counters(datapath.FlowID) datapath.Counters   { return datapath.Counters{} }
func (*nullFlows) Answer(datapath.Ticket, datapath.FlowID)      {}
func (*nullFlows) Remove(datapath.FlowID)                       {}

func address(a *flow.IPv4) *flow.U32 { return (*flow.U32)(a) }

// router returns a rig with /24 routes, and an address in each.
func router(b *testing.B, routes int) (*rig, []uint32) {
	r := newRig(b)
	r.useNullFlows()
	m := r.parse("priority=24,ip,nw_dst=0.0.0.0/24,actions=dec_ttl,mod_dl_src:02:00:00:00:00:01,mod_dl_dst:02:00:00:00:00:02,output:2")
	addresses := make([]uint32, routes)
	for i := range addresses {
		addresses[i] = uint32(i) * 2654435761 << 9
		address(&m.Match.Key.IPv4Dst).Set(addresses[i])
		r.must(r.flowMod(m))
	}
	return r, addresses
}

func (r *rig) warm(addresses []uint32) {
	key := r.key("udp,nw_ttl=64")
	for _, a := range addresses {
		address(&key.IPv4Dst).Set(a)
		r.Miss(0, key, 60, r.now)
	}
}

func BenchmarkColdStart(b *testing.B) {
	for _, flows := range []int{1000, 65536} {
		b.Run(strconv.Itoa(flows), func(b *testing.B) {
			r, addresses := router(b, flows)
			for b.Loop() {
				r.warm(addresses)
				b.StopTimer()
				r.Purge(r.now)
				b.StartTimer()
			}
			b.ReportMetric(float64(b.N*flows)/b.Elapsed().Seconds(), "misses/s")
		})
	}
}

// teach sends a packet from each of so many stations to the one before.
func (r *rig) teach(stations int) {
	key := r.key("dl_src=02:00:00:00:00:00")
	for i := range uint32(stations) {
		key.EthDst = key.EthSrc
		(*flow.U32)(key.EthSrc[2:]).Set((i + 1) * 2654435761)
		r.Miss(0, key, 60, r.now)
	}
	r.Sync(r.now)
}

// BenchmarkLearn times a learn action, whose cost must not grow with what was learnt before.
func BenchmarkLearn(b *testing.B) {
	for _, stations := range []int{8000, 80_000, 1_000_000} {
		b.Run(strconv.Itoa(stations), func(b *testing.B) {
			for b.Loop() {
				r := newRig(b, "actions=learn(table=1,eth_dst=eth_src,output:in_port),resubmit(,1)")
				r.SetLimits(Limits{MaxFlows: stations})
				r.useNullFlows()
				r.teach(stations)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*stations), "ns/flow")
		})
	}
}

// BenchmarkFlowMod times one flow mod, and its revalidation, under a warm cache.
func BenchmarkFlowMod(b *testing.B) {
	for _, megaflows := range []int{20_000, 200_000} {
		r, addresses := router(b, megaflows)
		r.warm(addresses)
		for _, related := range []bool{false, true} {
			b.Run(fmt.Sprintf("megaflows=%d/related=%t", megaflows, related), func(b *testing.B) {
				m := r.parse("priority=25,ip,nw_dst=0.0.0.0/24,actions=output:3")
				for b.Loop() {
					if m.Command == openflow.FlowAdd {
						network := addresses[rand.IntN(megaflows)]
						if !related {
							network |= 1 << 8
						}
						address(&m.Match.Key.IPv4Dst).Set(network)
					}
					r.must(r.flowMod(m))
					r.Sync(r.now)
					m.Command ^= openflow.FlowAdd ^ openflow.FlowDeleteStrict
				}
			})
		}
	}
}
