package xlate

import (
	"math"
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

const ttlBits = uint64(0xff) << flow.TTLShift

// evadesRules reports whether the TTL is ample, and none that a rule of a table asks for. Routers ask only
// for those that run out, and for the highest. It then matches on the few bits that prove this.
func (x *translation) evadesRules(t *table.Table) bool {
	arrived, prefix := x.key.IPTTL+x.lowered, 0
	if x.fixed[flow.WordIP]&ttlBits != 0 || arrived < flow.AmpleTTL {
		return false
	}
	for _, ttl := range t.TTLs() {
		if sent := int(ttl) + int(x.lowered); sent >= flow.AmpleTTL && sent <= math.MaxUint8 {
			prefix = max(prefix, bits.LeadingZeros8(uint8(sent)^arrived)+1)
		}
	}
	if prefix > 8 {
		return false
	}
	x.result.Mask.IPFrag |= flow.TTLLow
	x.ttlProof |= ^uint8(math.MaxUint8 >> prefix)
	return true
}

// decTTL is decrement for IP. Senders choose many TTLs, so where it can it leaves the
// subtraction to the forwarder, and matches only on a bit that says whether the packet survives.
func (x *translation) decTTL(controllers []uint16) bool {
	arrived := x.key.IPTTL + x.lowered
	var proof uint8
	switch {
	case (x.fixed[flow.WordIP]|x.result.Mask.Words()[flow.WordIP])&ttlBits != 0:
	case x.lowered == 0:
		proof = flow.TTLSpent
	case x.lowered < flow.AmpleTTL-1 && arrived >= flow.AmpleTTL:
		proof = flow.TTLLow
	}
	if proof == 0 {
		return x.decrement(&x.key.IPTTL, controllers)
	}
	if x.result.Mask.IPFrag |= proof; arrived <= 1 {
		x.expire(controllers)
		return false
	}
	x.key.IPTTL--
	x.lowered++
	x.lowerBy++
	return true
}

func (x *translation) flushTTL() {
	if x.lowerBy != 0 {
		x.put(datapath.DecTTL{By: x.lowerBy})
		x.lowerBy = 0
	}
}

// completeTTL makes a result that reads some bits of a lowered TTL read all of the one that arrived.
func (x *translation) completeTTL() {
	mask := &x.result.Mask
	if mask.IPTTL != 0 && mask.IPFrag&flow.TTLSpent != 0 {
		mask.IPTTL = 0xff
	}
	mask.IPTTL |= x.ttlProof
}

// decrement lowers a TTL, or if it has run out tells controllers and reports false.
func (x *translation) decrement(ttl *uint8, controllers []uint16) bool {
	if left := read(x, ttl); left > 1 {
		write(x, ttl, left-1)
		return true
	}
	x.expire(controllers)
	return false
}

func (x *translation) expire(controllers []uint16) {
	x.note("the TTL has run out")
	for _, id := range controllers {
		x.controller(&openflow.Controller{MaxLen: openflow.WholePacket, ID: id, Reason: openflow.ReasonInvalidTTL})
	}
}
