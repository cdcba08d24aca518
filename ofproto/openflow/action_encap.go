package openflow

import (
	"fmt"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Packet types: a namespace, and a type within it.
const (
	PacketEthernet      uint32 = 0
	PacketNextProto     uint32 = 0xfffe  // for Decap: whatever the removed header says
	PacketEthType       uint32 = 1 << 16 // plus an Ethernet type
	PacketMPLS                 = PacketEthType | packet.EthMPLS
	PacketMPLSMulticast        = PacketEthType | packet.EthMPLSMulticast
	PacketNSH                  = PacketEthType | packet.EthNSH
)

// Encap puts a new outermost header on the packet: PacketEthernet, PacketMPLS, PacketMPLSMulticast or PacketNSH.
type Encap struct {
	PacketType uint32 `journal:"1"`
	// These are for NSH. The type is zero if it was not given, and the TLVs are as a header of type 2 has them.
	MetadataType uint8  `journal:"2"`
	Metadata     string `journal:"3"`
}

// Decap removes the outermost header. PacketType is the type of what is left.
type Decap struct {
	PacketType uint32 `journal:"1"`
}

var (
	// Peers know these from 1.3 on, and could read nothing of an earlier dump that held one.
	opEncap, opDecap = nxScalar(46, 4).from(V13), nxScalar(47, 4).from(V13)
	encapNames       = []string{"ethernet", "mpls", "mpls_mc", "nsh"}
	encapTypes       = []uint32{PacketEthernet, PacketMPLS, PacketMPLSMulticast, PacketNSH}
)

func init() {
	defineAction(opEncap.v11, atLeast(16), func(d *decoder) Action {
		d.skip(2)
		a := &Encap{PacketType: d.u32()}
		a.decodeProperties(d)
		return a
	})
	defineWord("encap", func(p *parser, arg string) Action {
		name, properties, rest := p.cutPair(arg)
		p.require(rest == "", "encap takes one header")
		a := &Encap{PacketType: encapTypes[p.choice(name, encapNames)]}
		a.parseProperties(p, properties)
		return a
	})
	opDecap.define(func(_ *decoder, n uint64) Action { return &Decap{uint32(n)} })
	defineWord("decap", func(p *parser, arg string) Action {
		a := &Decap{PacketNextProto}
		p.options(arg, options{"packet_type": func(v string) {
			var namespace, kind uint16
			p.options(v, options{"ns": &namespace, "type": &kind})
			a.PacketType = uint32(namespace)<<16 | uint32(kind)
		}})
		return a
	})
}

func (a *Encap) name() string {
	if i := slices.Index(encapTypes, a.PacketType); i >= 0 {
		return encapNames[i]
	}
	return fmt.Sprintf("%#x", a.PacketType)
}

func (a *Encap) encode(e *encoder) {
	if code := opEncap.code(e.version); code != (opcode{}) {
		start := e.open(code)
		a.encodeProperties(e.pad(2).u32(a.PacketType))
		e.closePadded(start)
	}
}

func (a *Encap) format(p *printer) {
	a.formatProperties(p.f("encap(%s", a.name()))
	p.s(")")
}

func (a *Encap) check(c *checker) {
	c.require(slices.Contains(encapTypes, a.PacketType), ErrBadHeaderType)
	a.checkProperties(c)
	becomes(c.key(), a.PacketType)
}

func (a *Decap) encode(e *encoder) { opDecap.encode(e, uint64(a.PacketType)) }

func (a *Decap) format(p *printer) {
	if p.s("decap("); a.PacketType != PacketNextProto {
		p.f("packet_type(ns=%d,type=", a.PacketType>>16).hex(uint64(uint16(a.PacketType))).s(")")
	}
	p.s(")")
}

func (a *Decap) check(c *checker) {
	c.require(a.PacketType == PacketEthernet || a.PacketType == PacketNextProto || a.PacketType&^0xffff == PacketEthType, ErrBadHeaderType)
	becomes(c.key(), a.PacketType)
}

func becomes(k *flow.Key, packetType uint32) {
	if packetType&^0xffff == PacketEthType {
		k.EthType.Set(uint16(packetType))
		k.IPProto = 0
	}
}
