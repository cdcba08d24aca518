package xlate

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// stableMix adds a word to a hash that every switch computes alike, so that
// switches with the same flows choose the same paths, also after a restart.
func stableMix(hash, word uint64) uint64 {
	h := hash*0x9e3779b97f4a7c15 + word + 1
	h = (h ^ h>>30) * 0xbf58476d1ce4e5b9
	h = (h ^ h>>27) * 0x94d049bb133111eb
	return h ^ h>>31
}

func hashBytes(hash uint64, data []byte) uint64 {
	for _, b := range data {
		hash = stableMix(hash, uint64(b))
	}
	return hash
}

// hashFields hashes one of the standard sets of fields.
func (x *translation) hashFields(fields openflow.HashFields, basis uint64) uint64 {
	k := &x.key
	mac := func(member *flow.MAC) uint64 {
		address := read(x, member)
		return hashBytes(basis, address[:])
	}
	source := func() uint64 { return x.hashAddress(basis, &k.IPv4Src, &k.IPv6Src) }
	destination := func() uint64 { return x.hashAddress(basis, &k.IPv4Dst, &k.IPv6Dst) }
	switch fields {
	case openflow.HashEthSrc:
		return mac(&k.EthSrc)
	case openflow.HashIPSrc:
		return source()
	case openflow.HashIPDst:
		return destination()
	}
	// A sum is the same in both directions.
	hash := source() + destination()
	if fields == openflow.HashSymmetricL4 {
		hash = stableMix(hash, mac(&k.EthSrc)+mac(&k.EthDst))
		hash = stableMix(hash, uint64(x.read16(&k.EthType))<<16|uint64(x.readBits16(&k.VLANTCI, vidMask)))
	}
	if fields == openflow.HashSymmetricL3 || !x.has(flow.NeedsIP) {
		return stableMix(hash, 0)
	}
	hash = stableMix(hash, uint64(read(x, &k.IPProto)))
	if x.has(flow.NeedsPorts) && (fields == openflow.HashSymmetricL3L4UDP || !x.has(flow.NeedsUDP)) && !x.isFragment() {
		hash = stableMix(hash, stableMix(0, uint64(x.read16(&k.L4Src)))+stableMix(0, uint64(x.read16(&k.L4Dst))))
	}
	return hash
}

func (x *translation) hashAddress(basis uint64, ipv4 *flow.IPv4, ipv6 *flow.IPv6) uint64 {
	switch {
	case x.has(flow.NeedsIPv4):
		address := read(x, ipv4)
		return hashBytes(basis, address[:])
	case x.has(flow.NeedsIPv6):
		address := read(x, ipv6)
		return hashBytes(basis, address[:])
	}
	return basis
}

// hashSelection hashes the fields that a select group lists.
func (x *translation) hashSelection(s *openflow.Selection) uint64 {
	if len(s.Fields) == 0 {
		return x.hashFields(openflow.HashSymmetricL4, s.Param)
	}
	hash := s.Param
	var buffer [flow.MaxFieldBytes]byte
	for _, f := range s.Fields {
		if !x.hasField(f.Field) || x.hides(f.Field) {
			continue
		}
		f.Field.CoverMasked(&x.reads, x.bridge.TLV, f.Mask)
		x.absorb(fieldSpans[f.Field], (*translation).readWord)
		value := buffer[:len(f.Mask)]
		f.Field.Read(&x.key, x.bridge.TLV, value)
		for i, mask := range f.Mask {
			value[i] &= mask
		}
		hash = hashBytes(hash, value)
	}
	return hash
}

func (x *translation) bundle(a *openflow.Bundle) {
	members := a.Members
	if a.Algorithm == openflow.BundleHRW {
		hash := x.hashFields(a.Fields, uint64(a.Basis))
		members = slices.SortedFunc(slices.Values(members), func(p, q openflow.Port) int {
			return cmp.Compare(stableMix(hash, uint64(q)), stableMix(hash, uint64(p)))
		})
	}
	chosen := openflow.PortNone
	if i := slices.IndexFunc(members, x.isPortLive); i >= 0 {
		chosen = members[i]
	}
	if a.Dst.Field != flow.NoField {
		x.writeUint(a.Dst, uint64(uint16(chosen)))
	} else if chosen != openflow.PortNone {
		x.outputTo(chosen, 0)
	}
}

func (x *translation) multipath(a *openflow.Multipath) {
	x.writeUint(a.Dst, chooseLink(a, x.hashFields(a.Fields, uint64(a.Basis))))
}

// chooseLink implements the algorithms of RFC 2992, and the iterative hash.
func chooseLink(a *openflow.Multipath, hash uint64) (link uint64) {
	const maxHRWLinks = 64
	links, modulus := uint64(a.MaxLink)+1, uint64(a.Arg)
	switch {
	case a.Algorithm == openflow.MultipathModuloN:
		return hash % links
	case a.Algorithm == openflow.MultipathHashThreshold:
		link, _ = bits.Mul64(hash, links)
		return link
	case a.Algorithm == openflow.MultipathHRW && links <= maxHRWLinks:
		for i := range links {
			if stableMix(hash, i) > stableMix(hash, link) {
				link = i
			}
		}
		return link
	case a.Algorithm == openflow.MultipathHRW || modulus < links || modulus > 16*links:
		modulus = 1 << bits.Len16(a.MaxLink)
	}
	for i := uint64(0); ; i++ {
		if link = stableMix(hash, i) % modulus; link < links {
			return link
		}
	}
}
