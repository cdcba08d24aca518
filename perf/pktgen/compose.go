package pktgen

import (
	"encoding/binary"
	"math"
	"math/bits"
	"math/rand/v2"
	"net/netip"
	"slices"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

var be = binary.BigEndian

// low returns the last 32 bits of an address, in which flows differ.
func low(address netip.Addr) uint32 {
	b := address.As16()
	return be.Uint32(b[12:])
}

func plus(address netip.Addr, n uint32) netip.Addr {
	b := address.AsSlice()
	be.PutUint32(b[len(b)-4:], low(address)+n)
	sum, _ := netip.AddrFromSlice(b)
	return sum
}

// hostBits masks those of an address's last 32 bits that a prefix leaves open.
func hostBits(p netip.Prefix) uint32 {
	return math.MaxUint32 >> max(p.Bits()-p.Addr().BitLen()+32, 0)
}

// layer is an IP header and the transport header after it, by their offsets.
type layer struct {
	ip, l4 int
	proto  uint8
}

func (l layer) is6() bool { return l.l4-l.ip == packet.IPv6Len }

func (l layer) addresses(frame []byte) []byte {
	if l.is6() {
		return frame[l.ip+8 : l.l4]
	}
	return frame[l.ip+12 : l.l4]
}

// composer makes the frames of a Traffic.
type composer struct {
	template     []byte    // the headers
	inner, outer layer     // outer is zero without a tunnel
	plain        bool      // forward UDP over IPv4 and nothing else, which is written in whole words
	start        [2]uint64 // of a plain frame: the Ethernet header, and the first two bytes of IP
	reverse      bool

	source, network, spread uint32 // the low bits of the first source, and of the destinations
	stride, sourceSpread    uint32 // from one flow's source to the next, and the bits that may differ
	portMask, portBits      uint32

	// Flows are taken from a cycle: of all of them, or of draws made beforehand.
	draws             []uint32
	turn, turns, step uint32
	lengths           []int
	lengthTurn        int
}

const (
	vxlanPort, vxlanLen = 4789, 8
	ttl                 = 64
)

func (t Traffic) composer() *composer {
	const highPorts = 0x80008000
	network := t.Destinations.Masked().Addr()
	c := &composer{
		reverse: t.Reverse, source: low(t.FirstSource), network: low(network), portMask: math.MaxUint32, portBits: highPorts,
		spread: hostBits(t.Destinations), stride: 1, sourceSpread: math.MaxUint32,
		plain: network.Is4() && !t.TCP && !t.Reverse && t.VLAN == 0 && t.VNI == 0,
	}
	if t.Sources.IsValid() {
		c.stride, c.sourceSpread = 0x9e3779b1, hostBits(t.Sources) // it is odd, so every source has its turn
	}
	if t.DstPort != 0 {
		c.portMask, c.portBits = 0xffff0000, highPorts&0xffff0000|uint32(t.DstPort)
	}
	proto, src, dst, vlan := uint8(packet.ProtoUDP), t.SrcMAC, t.DstMAC, t.VLAN
	if t.TCP {
		proto = packet.ProtoTCP
	}
	if t.VNI != 0 {
		c.outer = c.appendHeaders(src, dst, vlan, t.OuterSrc, t.OuterDst, packet.ProtoUDP)
		be.PutUint16(c.template[c.outer.l4+2:], vxlanPort)
		const hasVNI = 0x08 << 56
		c.template = be.AppendUint64(c.template, hasVNI|uint64(t.VNI)<<8)
		if src, dst, vlan = nearMAC, farMAC, 0; t.Reverse {
			src, dst = dst, src
		}
	}
	c.inner = c.appendHeaders(src, dst, vlan, t.FirstSource, network, proto)
	c.start = [2]uint64{binary.LittleEndian.Uint64(c.template), binary.LittleEndian.Uint64(c.template[8:])}
	return c
}

func (c *composer) appendHeaders(srcMAC, dstMAC MAC, vlan uint16, src, dst netip.Addr, proto uint8) (l layer) {
	if c.reverse {
		src, dst = dst, src
	}
	b := slices.Concat(c.template, dstMAC[:], srcMAC[:])
	if vlan != 0 {
		b = be.AppendUint32(b, packet.EthVLAN<<16|uint32(vlan))
	}
	if l.ip, l.proto = len(b)+2, proto; src.Is6() {
		b = append(be.AppendUint16(b, packet.EthIPv6), 0x60, 0, 0, 0, 0, 0, proto, ttl)
	} else {
		b = append(be.AppendUint16(b, packet.EthIPv4), 0x45, 0, 0, 0, 0, 0, 0, 0, ttl, proto, 0, 0)
	}
	b = slices.Concat(b, src.AsSlice(), dst.AsSlice())
	if l.l4 = len(b); proto == packet.ProtoTCP {
		const fiveWords, ack = 0x50, 0x10
		b = append(b, 0, 0, 0, 0, 0, 0, 0, 1, 0, 0, 0, 1, fiveWords, ack, 0xff, 0xff, 0, 0, 0, 0)
	} else {
		b = append(b, make([]byte, packet.UDPLen)...)
	}
	c.template = b
	return l
}

func (c *composer) setSizes(sizes []int) {
	c.lengths, c.lengthTurn = c.lengths[:0], 0
	for _, size := range sizes {
		c.lengths = append(c.lengths, size-crcLen)
	}
}

// setFlows gives the composer every step-th turn, from the first on.
func (c *composer) setFlows(flows int, draws []uint32, first, step int) {
	if c.draws = draws; draws != nil {
		flows = len(draws)
	}
	c.turns, c.turn, c.step = uint32(flows), uint32(first%flows), uint32(step%flows)
}

// draws inverts the continuous form of Zipf's law. The library's Zipf takes no exponent up to 1.
func (t Traffic) draws() []uint32 {
	if t.Skew == 0 {
		return nil
	}
	rng, end := rand.New(rand.NewPCG(1, 1)), float64(t.Flows+1)
	draws := make([]uint32, min(max(4*t.Flows, 1<<16), 1<<24))
	for i := range draws {
		rank := math.Pow(end, rng.Float64())
		if power := 1 - t.Skew; math.Abs(power) > 1e-6 {
			rank = math.Pow((math.Pow(end, power)-1)*rng.Float64()+1, 1/power)
		}
		draws[i] = uint32(min(max(int(rank), 1), t.Flows) - 1)
	}
	return draws
}

func (c *composer) nextFlow() uint32 {
	flow := c.turn
	if c.turn += c.step; c.turn >= c.turns {
		c.turn -= c.turns
	}
	if c.draws != nil {
		return c.draws[flow]
	}
	return flow
}

func (c *composer) nextLength() int {
	length := c.lengths[c.lengthTurn]
	if c.lengthTurn++; c.lengthTurn == len(c.lengths) {
		c.lengthTurn = 0
	}
	return length
}

// ends returns the low bits of a flow's addresses, and its ports.
func (c *composer) ends(flow uint32) (src, dst, ports uint32) {
	const golden = 0x9e3779b97f4a7c15
	scatter := uint64(flow+1) * golden
	return c.source + flow*c.stride&c.sourceSpread, c.network | uint32(scatter>>32)&c.spread, uint32(scatter>>8)&c.portMask | c.portBits
}

// writePlain is write for a plain frame. That has no UDP checksum, so its payload need be neither written nor read.
func (c *composer) writePlain(frame []byte, flow uint32) {
	const ttlAndProto = ttl<<8 | packet.ProtoUDP
	src32, dst32, ports32 := c.ends(flow)
	src, dst, ports := uint64(src32), uint64(dst32), uint64(ports32)
	total := uint64(len(frame) - packet.EthernetLen)
	checksum := uint64(^packet.Sum(0x4500 + total + ttlAndProto + src + dst).Fold())
	words := (*[6]uint64)(unsafe.Pointer((*[48]byte)(frame)))
	words[0], words[1] = c.start[0], c.start[1]
	words[2] = bits.ReverseBytes64(total<<48 | ttlAndProto)
	words[3] = bits.ReverseBytes64(checksum<<48 | src<<16 | dst>>16)
	words[4] = bits.ReverseBytes64(dst<<48 | ports<<16 | (total - packet.IPv4Len))
	words[5] = 0
}

// write makes a frame of a flow.
func (c *composer) write(frame []byte, flow uint32, m mark) {
	src, dst, ports := c.ends(flow)
	if clear(frame[copy(frame, c.template):]); m.trial != 0 {
		stampOf(frame).set(m, flow)
	}
	entropy := uint16(ports>>16) | 0xc000
	if c.reverse {
		src, dst, ports = dst, src, bits.RotateLeft32(ports, 16)
	}
	addresses := c.inner.addresses(frame)
	be.PutUint32(addresses[len(addresses)/2-4:], src)
	be.PutUint32(addresses[len(addresses)-4:], dst)
	be.PutUint32(frame[c.inner.l4:], ports)
	if c.finish(frame, c.inner); c.outer.l4 != 0 {
		be.PutUint16(frame[c.outer.l4:], entropy)
		c.finish(frame, c.outer)
	}
}

// finish writes the lengths and checksums. Only zeros lie between the headers and the stamp, so those are not read.
func (c *composer) finish(frame []byte, l layer) {
	length := len(frame) - l.l4
	if l.is6() {
		be.PutUint16(frame[l.ip+4:], uint16(length))
	} else {
		be.PutUint16(frame[l.ip+2:], uint16(len(frame)-l.ip))
		(*packet.Checksum)(frame[l.ip+10:]).Set(packet.Sum(0).AddBytes(frame[l.ip:l.l4]))
	}
	sum := func() packet.Sum {
		tail := max(len(frame)-len(stamp{}), len(c.template)) &^ 1
		return packet.PseudoHeader(l.addresses(frame), l.proto, length).AddBytes(frame[l.l4:len(c.template)]).AddBytes(frame[tail:])
	}
	if l.proto == packet.ProtoTCP {
		(*packet.Checksum)(frame[l.l4+16:]).Set(sum())
	} else if be.PutUint16(frame[l.l4+4:], uint16(length)); l.is6() {
		(*packet.Checksum)(frame[l.l4+6:]).SetUDP(sum())
	}
}

// mark is what tells a frame from all others. Trial zero leaves it unstamped.
type mark struct {
	trial, lane uint16
	serial      uint32
	sent        int64
}

// stamp ends each frame, where the headers that a switch pushes and pops do not move it.
type stamp [MinSize - crcLen - packet.EthernetLen - packet.IPv4Len - packet.UDPLen]byte

func stampOf(frame []byte) *stamp { return (*stamp)(frame[len(frame)-len(stamp{}):]) }

func (s *stamp) set(m mark, flow uint32) {
	binary.LittleEndian.PutUint16(s[:], m.trial)
	binary.LittleEndian.PutUint64(s[2:], uint64(flow)|uint64(m.serial)<<32)
	binary.LittleEndian.PutUint64(s[10:], uint64(m.sent)<<16|uint64(m.lane))
}

func (s *stamp) trial() uint16  { return binary.LittleEndian.Uint16(s[:]) }
func (s *stamp) flow() uint32   { return binary.LittleEndian.Uint32(s[2:]) }
func (s *stamp) serial() uint32 { return binary.LittleEndian.Uint32(s[6:]) }
func (s *stamp) lane() uint16   { return binary.LittleEndian.Uint16(s[10:]) }

// age works while the frame is younger than the 78 hours that 48 bits hold.
func (s *stamp) age(now int64) uint64 {
	return uint64(max((now<<16-int64(binary.LittleEndian.Uint64(s[10:])&^0xffff))>>16, 0))
}
