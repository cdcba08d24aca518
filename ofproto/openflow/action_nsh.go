package openflow

import (
	"encoding/binary"
	"iter"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// DecNSHTTL decrements the TTL of a network service header.
type DecNSHTTL struct{}

var opDecNSHTTL = nxScalar(48, 0).from(V13)

func init() { opDecNSHTTL.defineBare("dec_nsh_ttl", &DecNSHTTL{}) }

func (*DecNSHTTL) encode(e *encoder) { opDecNSHTTL.encode(e, 0) }
func (*DecNSHTTL) format(p *printer) { p.s("dec_nsh_ttl") }
func (*DecNSHTTL) check(c *checker)  { c.expects(flow.NeedsNSH) }

// The properties of encap(nsh): a class, and a type within it.
const (
	propertyNSH                        = 4
	propertyMetadata, propertyNSHTLV   = 1, 2
	nshPropertyHeaderLen, nshTLVHeader = 4, 4
	maxNSHValue                        = 127
)

func (a *Encap) addTLV(class uint16, kind uint8, value []byte) {
	tlv := append(binary.BigEndian.AppendUint16(nil, class), kind, uint8(len(value)))
	a.Metadata += string(append(append(tlv, value...), zeros[:-len(value)&3]...))
}

// tlvs yields each TLV of the metadata, without its padding.
func (a *Encap) tlvs() iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := []byte(a.Metadata); len(rest) > 0; {
			length := nshTLVHeader + int(rest[nshTLVHeader-1])
			if !yield(rest[:length]) {
				return
			}
			rest = rest[(length+3)&^3:]
		}
	}
}

func (a *Encap) decodeProperties(d *decoder) {
	for d.more() && d.err == nil {
		class, kind, length := d.u16(), d.u8(), int(d.u8())
		d.require(a.PacketType == PacketNSH && class == propertyNSH && length > nshPropertyHeaderLen, ErrBadArgument)
		if d.err != nil {
			return
		}
		switch body := d.take(length + padding(length) - nshPropertyHeaderLen); {
		case d.err != nil:
		case kind == propertyMetadata && body[0] != 0:
			a.MetadataType = body[0]
		case kind == propertyNSHTLV && body[3] <= maxNSHValue && nshTLVHeader+int(body[3]) <= len(body):
			a.addTLV(binary.BigEndian.Uint16(body), body[2], body[nshTLVHeader:][:body[3]])
		default:
			d.fail(ErrBadArgument)
		}
	}
}

func (a *Encap) encodeProperties(e *encoder) {
	if a.MetadataType != 0 {
		e.u16(propertyNSH).u8(propertyMetadata).u8(nshPropertyHeaderLen + 1).u8(a.MetadataType).pad(3)
	}
	for tlv := range a.tlvs() {
		length := nshPropertyHeaderLen + len(tlv)
		e.u16(propertyNSH).u8(propertyNSHTLV).u8(uint8(length + padding(length))).bytes(tlv).pad(padding(length))
	}
}

func (a *Encap) parseProperties(p *parser, text string) {
	for key, value := range p.pairs(text) {
		switch key {
		case "md_type":
			a.MetadataType = p.u8(value)
			p.require(a.MetadataType != 0, "md_type is 1 or 2")
		case "tlv":
			parts := p.arguments(value, 3)
			if data := p.hexBytes(strings.TrimPrefix(parts[2], "0x")); len(data) <= maxNSHValue {
				a.addTLV(p.u16(parts[0]), p.u8(parts[1]), data)
			} else {
				p.fail("a tlv holds at most %d bytes", maxNSHValue)
			}
		default:
			p.unknown("option", key, []string{"md_type", "tlv"})
		}
	}
}

func (a *Encap) formatProperties(p *printer) {
	separator := "("
	if a.MetadataType != 0 {
		p.f("(md_type=%d", a.MetadataType)
		separator = ","
	}
	for tlv := range a.tlvs() {
		p.f("%stlv(0x%x,%d,0x%x)", separator, tlv[:2], tlv[2], tlv[nshTLVHeader:])
		separator = ","
	}
	if separator == "," {
		p.s(")")
	}
}

func (a *Encap) checkProperties(c *checker) {
	c.require(a.MetadataType <= packet.NSHType2 && len(a.Metadata) <= packet.MaxNSHLen-packet.NSHLen, ErrBadArgument)
	c.require(a.PacketType == PacketNSH || a.MetadataType == 0 && a.Metadata == "", ErrBadArgument)
}
