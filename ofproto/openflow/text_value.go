package openflow

import (
	"bytes"
	"math/bits"
	"net"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// flagNames gives the names of a notation's bits, from the lowest up.
var flagNames = map[flow.Notation][]string{
	flow.CTStateFlags:    {"new", "est", "rel", "rpl", "inv", "trk", "snat", "dnat"},
	flow.TCPFlagNames:    {"fin", "syn", "rst", "psh", "ack", "urg", "ece", "cwr", "ns", "[200]", "[400]", "[800]"},
	flow.TunnelFlagNames: {"oam"},
}

// The names of ip_frag's matches, with the value and mask of each.
var (
	fragmentNames   = []string{"no", "first", "later", "no", "yes", "not_later", "later"}
	fragmentMatches = [][2]uint8{{0, 3}, {1, 3}, {3, 3}, {0, 1}, {1, 1}, {0, 2}, {2, 2}}
)

func fieldNames() (names []string) {
	for id := flow.NoField + 1; id < flow.NumFields; id++ {
		if names = append(names, id.String()); id.Field().Alias != "" {
			names = append(names, id.Field().Alias)
		}
	}
	return names
}

func (p *parser) field(name string) flow.FieldID {
	id := flow.FieldByName(name)
	switch {
	case id == flow.NoField && p.err == nil:
		p.unknown("field", name, fieldNames())
	case id.IsTunMetadata():
		p.require(id.Size(p.TLV) > 0, "%s has no tunnel option; map one with add-tlv-map", name)
	}
	return id
}

// value parses VALUE or VALUE/MASK. Both are as wide as the field, and the mask is nil for an exact value.
func (p *parser) value(id flow.FieldID, text string) (value, mask []byte) {
	f, size := id.Field(), id.Size(p.TLV)
	if p.err != nil {
		return make([]byte, size), nil
	}
	switch names := flagNames[f.Notation]; {
	case f.Notation == flow.FragmentName:
		match := fragmentMatches[p.choice(text, fragmentNames)]
		return match[:1], match[1:]
	case names != nil && text != "" && (text[0] < '0' || text[0] > '9'):
		return p.flags(text, names, size)
	}
	text, maskText, masked := strings.Cut(text, "/")
	value = p.plainValue(f, size, text)
	if !masked {
		return value, nil
	}
	if length, err := strconv.Atoi(maskText); err == nil && (f.Notation == flow.IPv4Address || f.Notation == flow.IPv6Address) {
		mask = net.CIDRMask(length, 8*size)
		if mask == nil {
			p.fail("a prefix of %s has 0 to %d bits", f.Name, 8*size)
		}
	} else {
		mask = p.plainValue(f, size, maskText)
	}
	for i := range mask {
		value[i] &= mask[i]
	}
	return value, mask
}

func (p *parser) exactValue(id flow.FieldID, text string) []byte {
	value, mask := p.value(id, text)
	p.require(allOnes(mask), "%q cannot have a mask here", text)
	return value
}

func (p *parser) plainValue(f *flow.Field, size int, text string) []byte {
	switch f.Notation {
	case flow.EthernetAddress:
		return p.ethernetAddress(text, size)
	case flow.IPv4Address, flow.IPv6Address:
		b := p.address(text).AsSlice()
		if len(b) != size {
			p.fail("%s needs an address of %d bits, not %q", f.Name, 8*size, text)
		}
		return resize(b, size)
	case flow.PortNumber:
		return bigEndian(uint64(p.port(text)), size)
	case flow.PacketTypePair:
		args := p.arguments(strings.Trim(text, "()"), 2)
		return bigEndian(uint64(p.u16(args[0]))<<16|uint64(p.u16(args[1])), size)
	}
	return p.wideNumber(text, 8*size)
}

// ethernetAddress also takes bytes of one digit, as net.ParseMAC does not.
func (p *parser) ethernetAddress(text string, size int) []byte {
	mac, rest := make([]byte, size), text
	for i := range mac {
		part, after, more := strings.Cut(rest, ":")
		n, err := strconv.ParseUint(part, 16, 8)
		if err != nil || more != (i < size-1) {
			p.fail("%q is not an Ethernet address", text)
			break
		}
		mac[i], rest = byte(n), after
	}
	return mac
}

// flags parses a|b, which is exact, or +a-b.
func (p *parser) flags(text string, names []string, size int) (value, mask []byte) {
	var set, given uint64
	if text[0] != '+' && text[0] != '-' {
		for name := range strings.SplitSeq(text, "|") {
			set |= 1 << p.choice(name, names)
		}
		return bigEndian(set, size), nil
	}
	for text != "" && p.err == nil {
		end := 1 + strings.IndexAny(text[1:]+"+", "+-")
		flag := uint64(1) << p.choice(text[1:end], names)
		p.require(given&flag == 0, "the flag %s is given twice", text[1:end])
		if given |= flag; text[0] == '+' {
			set |= flag
		}
		text = text[end:]
	}
	return bigEndian(set, size), bigEndian(given, size)
}

// value writes a value as wide as the field, and its mask unless that is nil.
func (p *printer) value(id flow.FieldID, value, mask []byte) *printer {
	f := id.Field()
	if names := flagNames[f.Notation]; names != nil {
		return p.flags(names, value, mask)
	}
	if f.Notation == flow.FragmentName {
		return p.fragment(value[0], mask)
	}
	if mask == nil {
		return p.plainValue(f.Notation, value)
	}
	switch f.Notation {
	case flow.IPv4Address, flow.IPv6Address:
		if length, width := net.IPMask(mask).Size(); width != 0 {
			return p.plainValue(f.Notation, value).f("/%d", length)
		}
		fallthrough
	case flow.EthernetAddress:
		return p.plainValue(f.Notation, value).s("/").plainValue(f.Notation, mask)
	case flow.PortNumber:
		return p.wideHex(value).s("/").wideHex(mask)
	}
	return p.plainValue(f.Notation, value).s("/").wideHex(mask)
}

func (p *printer) plainValue(n flow.Notation, value []byte) *printer {
	switch n {
	case flow.Decimal:
		return p.f("%d", number(value))
	case flow.EthernetAddress:
		return p.s(net.HardwareAddr(value).String())
	case flow.IPv4Address, flow.IPv6Address:
		a, _ := netip.AddrFromSlice(value)
		return p.s(addressText(a))
	case flow.PortNumber:
		return p.port(Port16(uint16(number(value))))
	case flow.PacketTypePair:
		return p.f("(%d,", number(value[:2])).wideHex(value[2:]).s(")")
	}
	return p.wideHex(value)
}

func (p *printer) flags(names []string, value, mask []byte) *printer {
	set, given := number(value), number(mask)&(1<<len(names)-1)
	if mask == nil && len(names) == 1 { // tun_flags has bits that no match can name, so it is never exact
		given, mask = 1, value
	}
	exact := mask == nil || bits.OnesCount64(given) == len(names) && len(names) > 1
	if exact && set == 0 {
		return p.s("0")
	}
	var parts []string
	for i, name := range names {
		switch on := set>>i&1 != 0; {
		case exact && on:
			parts = append(parts, name)
		case exact || given>>i&1 == 0:
		case on:
			p.s("+").s(name)
		default:
			p.s("-").s(name)
		}
	}
	return p.s(strings.Join(parts, "|"))
}

func (p *printer) fragment(value uint8, mask []byte) *printer {
	match := [2]uint8{value, 3}
	if mask != nil && !bytes.Equal(mask, ones[:1]) {
		match[1] = mask[0]
	}
	if i := slices.Index(fragmentMatches, match); i >= 0 {
		return p.s(fragmentNames[i])
	}
	return p.s("<error>")
}
