package xlate

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spread"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// The functions here write x.recipe, whose offsets are those of x.key. They read only what decides its steps.

func hashBytes(hash uint64, data []byte) uint64 {
	for _, b := range data {
		hash = spread.Mix(hash, uint64(b))
	}
	return hash
}

func (x *translation) hashStep(op spread.Op, offset int, value uint64) {
	x.recipe = append(x.recipe, spread.Step{Op: op, Offset: uint32(offset), Value: value})
}

// hashMember pushes the hash of a member of x.key.
func hashMember[T any](x *translation, basis uint64, member *T) {
	x.hashStep(spread.Push, 0, basis)
	for at, end := flow.Extent(&x.key, member); at < end; at++ {
		x.hashStep(spread.MixByte, int(at), 0xff)
	}
}

func (x *translation) hashAddress(basis uint64, ipv4 *flow.IPv4, ipv6 *flow.IPv6) {
	switch {
	case x.has(flow.NeedsIPv4):
		hashMember(x, basis, ipv4)
	case x.has(flow.NeedsIPv6):
		hashMember(x, basis, ipv6)
	default:
		x.hashStep(spread.Push, 0, basis)
	}
}

func (x *translation) hashPort(port *flow.U16) {
	at, _ := flow.Extent(&x.key, port)
	x.hashStep(spread.Push, 0, 0)
	x.hashStep(spread.MixPort, int(at), 0)
}

func (x *translation) mixSum() {
	x.hashStep(spread.Add, 0, 0)
	x.hashStep(spread.MixTop, 0, 0)
}

// hashFields hashes one of the standard sets of fields.
func (x *translation) hashFields(fields openflow.HashFields, basis uint64) {
	k := &x.key
	switch x.recipe = x.recipe[:0]; fields {
	case openflow.HashEthSrc:
		hashMember(x, basis, &k.EthSrc)
		return
	case openflow.HashIPSrc:
		x.hashAddress(basis, &k.IPv4Src, &k.IPv6Src)
		return
	case openflow.HashIPDst:
		x.hashAddress(basis, &k.IPv4Dst, &k.IPv6Dst)
		return
	}
	x.hashAddress(basis, &k.IPv4Src, &k.IPv6Src)
	x.hashAddress(basis, &k.IPv4Dst, &k.IPv6Dst)
	if x.hashStep(spread.Add, 0, 0); fields == openflow.HashSymmetricL4 {
		hashMember(x, basis, &k.EthSrc)
		hashMember(x, basis, &k.EthDst)
		x.mixSum()
		x.hashStep(spread.MixValue, 0, uint64(x.read16(&k.EthType))<<16|uint64(x.readBits16(&k.VLANTCI, vidMask)))
	}
	if fields == openflow.HashSymmetricL3 || !x.has(flow.NeedsIP) {
		x.hashStep(spread.MixValue, 0, 0)
		return
	}
	x.hashStep(spread.MixValue, 0, uint64(read(x, &k.IPProto)))
	if x.has(flow.NeedsPorts) && (fields == openflow.HashSymmetricL3L4UDP || !x.has(flow.NeedsUDP)) && !x.isFragment() {
		x.hashPort(&k.L4Src)
		x.hashPort(&k.L4Dst)
		x.mixSum()
	}
}

// hashSelection hashes the fields that a select group lists.
func (x *translation) hashSelection(s *openflow.Selection) {
	if len(s.Fields) == 0 {
		x.hashFields(openflow.HashSymmetricL4, s.Param)
		return
	}
	x.recipe = x.recipe[:0]
	x.hashStep(spread.Push, 0, s.Param)
	var buffer [flow.MaxFieldBytes]byte
	for _, f := range s.Fields {
		if !x.hasField(f.Field) || x.hides(f.Field) {
			continue
		}
		if at, plain := plainBytes(flow.Subfield{Field: f.Field, Bits: uint16(8 * len(f.Mask))}); plain {
			for i, mask := range f.Mask {
				x.hashStep(spread.MixByte, at+i, uint64(mask))
			}
			continue
		}
		f.Field.CoverMasked(&x.reads, x.bridge.TLV, f.Mask)
		x.absorb(fieldSpans[f.Field], (*translation).readWord)
		f.Field.Read(&x.key, x.bridge.TLV, buffer[:len(f.Mask)])
		for i, mask := range f.Mask {
			x.hashStep(spread.MixValue, 0, uint64(buffer[i]&mask))
		}
	}
}
