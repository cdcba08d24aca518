package resident

import (
	"math/bits"
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// One packet of one search in sampleEvery goes into the table's sketch.
const sampleEvery = 16

// sketch tells whether a table's traffic repeats. It has a bit for each hash of a flow.
type sketch struct {
	samples, packets atomic.Uint64
	flows            [1 << 10]atomic.Uint64
}

func (k *sketch) add(pkt *flow.Packet, burst int) {
	words := pkt.Words()
	hash := mix(mix(0, words[flow.WordL4]&portBits), words[flow.WordInPort])
	for _, w := range [...]flow.Word{flow.WordEthDst, flow.WordEthType, flow.WordIPv4, flow.WordIPv6Src, flow.WordIPv6Src + 1, flow.WordIPv6Dst, flow.WordIPv6Dst + 1} {
		hash = mix(hash, words[w])
	}
	if word, bit := &k.flows[hash/64%uint64(len(k.flows))], uint64(1)<<(hash%64); word.Load()&bit == 0 {
		word.Or(bit)
	}
	k.samples.Add(1)
	k.packets.Add(uint64(burst))
}

// Traffic describes a sample of the packets that searched a table.
type Traffic struct {
	Samples int
	// Flows counts those that differ. It falls behind as it nears 65,536.
	Flows int
	// Burst is the mean number of packets in a search, and Packets estimates their total.
	Burst, Packets int
}

// TakeTraffic describes the traffic since the last call.
func (t *Table) TakeTraffic() Traffic {
	k := at[sketch](t.heap.Shared, t.sketch.offset())
	samples, packets := int(k.samples.Swap(0)), int(k.packets.Swap(0))
	traffic := Traffic{Samples: samples, Burst: packets / max(samples, 1), Packets: packets * sampleEvery}
	for i := range k.flows {
		traffic.Flows += bits.OnesCount64(k.flows[i].Swap(0))
	}
	return traffic
}
