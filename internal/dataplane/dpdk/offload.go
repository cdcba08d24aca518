package dpdk

// #include "shim.h"
import "C"

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const (
	txFlags      = C.RTE_MBUF_F_TX_OFFLOAD_MASK
	rxUnfinished = C.RTE_MBUF_F_RX_L4_CKSUM_NONE // the only value with both bits of its field set
	rxLarge      = C.RTE_MBUF_F_RX_LRO
)

func chainLen(b *packet.Buffer) uint16 {
	return *(*uint16)(unsafe.Add(unsafe.Pointer(b), C.AT_NB_SEGS))
}

// Adopt turns what a driver delivered into what package packet promises: one
// run of bytes, with unfinished work recorded as a packet.Offload. It frees the
// frames for which that is impossible, and returns how many remain, in order.
func (t *Thread) Adopt(frames []*packet.Buffer) int {
	flags, lengths := uint64(0), uint16(1)
	for _, b := range frames {
		flags, lengths = flags|b.Flags, lengths|chainLen(b)
	}
	if flags&(txFlags|rxLarge) == 0 && flags&rxUnfinished != rxUnfinished && lengths == 1 {
		return len(frames)
	}
	kept := 0
	for i := range frames {
		if t.adopt(frames[i : i+1]) {
			frames[kept] = frames[i]
			kept++
		}
	}
	return kept
}

func (t *Thread) adopt(one []*packet.Buffer) bool {
	if chainLen(one[0]) != 1 {
		if t.call(t.linearize, one, 0, 0); one[0] == nil {
			return false
		}
	}
	b, segmentSize := one[0], 0
	if b.Flags&(rxLarge|C.RTE_MBUF_F_TX_TCP_SEG) != 0 {
		segmentSize = int(uint16(b.TxOffload >> C.RTE_MBUF_TSO_SEGSZ_OFS))
	}
	// Drivers that pass mbufs on, such as net_vhost, leave requests in transmit flags.
	unfinished := segmentSize != 0 || b.Flags&rxUnfinished == rxUnfinished || b.Flags&C.RTE_MBUF_F_TX_L4_MASK != 0
	b.Flags &^= txFlags | rxLarge | rxUnfinished
	if unfinished && !b.AcceptOffload(segmentSize) && segmentSize != 0 {
		t.Free(one)
		return false
	}
	return true
}

// IsExternal reports whether a frame was too long for its pool, and has memory of its own.
func IsExternal(b *packet.Buffer) bool { return b.Flags&C.RTE_MBUF_F_EXTERNAL != 0 }

// Chain returns an external frame as a NIC takes it, in at most that many buffers, or nil: a copy of
// its headers, and then short pieces that share its payload. The frame itself stays the caller's.
func (t *Thread) Chain(b *packet.Buffer, headersLen, most int) *packet.Buffer {
	pair := [2]*packet.Buffer{b}
	t.call(t.chain, pair[:], uintptr(headersLen), uintptr(most))
	return pair[1]
}

// Outgoing is a frame as a driver sees it.
type Outgoing struct {
	Pieces     [][]byte
	Request    packet.Request // with no Proto if it asks for nothing
	IPChecksum bool
	Outer      Outer
}

// Outer is what a driver is told of the tunnel around a large segment.
type Outer struct {
	Needs  Tunnels // zero for no tunnel
	L3, L4 int
}

// Inspect describes a frame that is ready for a driver.
func Inspect(b *packet.Buffer) (o Outgoing) {
	field := func(offset, bits int) int { return int(b.TxOffload >> offset & (1<<bits - 1)) }
	if proto, asks := map[uint64]uint8{C.RTE_MBUF_F_TX_TCP_CKSUM: packet.ProtoTCP, C.RTE_MBUF_F_TX_UDP_CKSUM: packet.ProtoUDP}[b.Flags&C.RTE_MBUF_F_TX_L4_MASK]; asks {
		r := packet.Request{Proto: proto, IPv6: b.Flags&C.RTE_MBUF_F_TX_IPV6 != 0, L3: field(C.RTE_MBUF_L2_LEN_OFS, C.RTE_MBUF_L2_LEN_BITS)}
		if kind := b.Flags & C.RTE_MBUF_F_TX_TUNNEL_MASK; kind != 0 {
			o.Outer.L3 = field(C.RTE_MBUF_OUTL2_LEN_OFS, C.RTE_MBUF_OUTL2_LEN_BITS)
			o.Outer.L4 = o.Outer.L3 + field(C.RTE_MBUF_OUTL3_LEN_OFS, C.RTE_MBUF_OUTL3_LEN_BITS)
			r.L3 += o.Outer.L4
			for _, n := range tunnelFlags {
				if kind == n.flag || b.Flags&n.flag&^C.RTE_MBUF_F_TX_TUNNEL_MASK != 0 {
					o.Outer.Needs |= n.need
				}
			}
		}
		r.L4 = r.L3 + field(C.RTE_MBUF_L3_LEN_OFS, C.RTE_MBUF_L3_LEN_BITS)
		if r.Payload = r.L4 + field(C.RTE_MBUF_L4_LEN_OFS, C.RTE_MBUF_L4_LEN_BITS); b.Flags&C.RTE_MBUF_F_TX_TCP_SEG != 0 {
			r.SegmentSize = field(C.RTE_MBUF_TSO_SEGSZ_OFS, C.RTE_MBUF_TSO_SEGSZ_BITS)
		}
		o.Request, o.IPChecksum = r, b.Flags&C.RTE_MBUF_F_TX_IP_CKSUM != 0
	}
	for ; b != nil; b = *(**packet.Buffer)(unsafe.Add(unsafe.Pointer(b), C.AT_NEXT)) {
		o.Pieces = append(o.Pieces, unsafe.Slice((*byte)(b.Data()), *(*uint16)(unsafe.Add(unsafe.Pointer(b), C.AT_DATA_LEN))))
	}
	return o
}

// WithdrawOffload undoes RequestOffload.
func WithdrawOffload(b *packet.Buffer, r packet.Request) {
	if b.Flags&C.RTE_MBUF_F_TX_IP_CKSUM != 0 {
		(*packet.IPv4)(b.Bytes()[r.L3:]).Checksum().Set(packet.Sum(0).AddBytes(b.Bytes()[r.L3:r.L4]))
	}
	b.Flags &^= txFlags
}

// RequestOffload asks the output device to finish a frame. One that cannot do the IP
// checksum of a whole frame is not asked for that of a large segment's pieces either.
func RequestOffload(b *packet.Buffer, r packet.Request, ipChecksums bool) {
	flags := uint64(C.RTE_MBUF_F_TX_UDP_CKSUM)
	if r.Proto == packet.ProtoTCP {
		flags = C.RTE_MBUF_F_TX_TCP_CKSUM
	}
	if r.IPv6 {
		flags |= C.RTE_MBUF_F_TX_IPV6
	} else {
		flags |= C.RTE_MBUF_F_TX_IPV4
	}
	if r.SegmentSize != 0 {
		flags |= C.RTE_MBUF_F_TX_TCP_SEG
		if !r.IPv6 && ipChecksums {
			flags |= C.RTE_MBUF_F_TX_IP_CKSUM
			*(*packet.IPv4)(b.Bytes()[r.L3:]).Checksum() = packet.Checksum{}
		}
	}
	b.Flags = b.Flags&^txFlags | flags
	b.TxOffload = lengthsOf(r, 0)
}

func lengthsOf(r packet.Request, l2 int) uint64 {
	return uint64(r.L3-l2)<<C.RTE_MBUF_L2_LEN_OFS | uint64(r.L4-r.L3)<<C.RTE_MBUF_L3_LEN_OFS |
		uint64(r.Payload-r.L4)<<C.RTE_MBUF_L4_LEN_OFS | uint64(r.SegmentSize)<<C.RTE_MBUF_TSO_SEGSZ_OFS
}

var tunnelFlags = [...]struct {
	need Tunnels
	flag uint64
}{
	{VXLAN, C.RTE_MBUF_F_TX_TUNNEL_VXLAN}, {Geneve, C.RTE_MBUF_F_TX_TUNNEL_GENEVE}, {GRE, C.RTE_MBUF_F_TX_TUNNEL_GRE},
	{OuterIPChecksums, C.RTE_MBUF_F_TX_OUTER_IP_CKSUM}, {OuterUDPChecksums, C.RTE_MBUF_F_TX_OUTER_UDP_CKSUM},
}

// OuterOf describes the tunnel around a large segment. It reports false if no driver could be told of it.
func OuterOf(frame []byte, r packet.Request, t packet.Tunnel) (o Outer, ok bool) {
	if o = (Outer{VXLAN, t.L3, t.L4}); t.GRE {
		o.Needs = GRE
	} else if t.Geneve {
		o.Needs = Geneve
	}
	if frame[t.L3]>>4 == 4 {
		o.Needs |= OuterIPChecksums
	}
	checksum := t.HasChecksum(frame)
	if checksum {
		o.Needs |= OuterUDPChecksums
	}
	return o, r.L3-t.L4 < 1<<C.RTE_MBUF_L2_LEN_BITS && (!t.GRE || !checksum)
}

// RequestTunnelOffload is RequestOffload for a large segment in a tunnel. It cannot be withdrawn, so it is for a Chain.
func RequestTunnelOffload(b *packet.Buffer, r packet.Request, o Outer) {
	RequestOffload(b, r, true)
	for _, n := range &tunnelFlags {
		if o.Needs&n.need != 0 {
			b.Flags |= n.flag
		}
	}
	if o.Needs&OuterIPChecksums != 0 {
		b.Flags |= C.RTE_MBUF_F_TX_OUTER_IPV4
		*(*packet.IPv4)(b.Bytes()[o.L3:]).Checksum() = packet.Checksum{}
	} else {
		b.Flags |= C.RTE_MBUF_F_TX_OUTER_IPV6
	}
	// The inner link header counts from the end of the outer IP header.
	b.TxOffload = lengthsOf(r, o.L4) | uint64(o.L3)<<C.RTE_MBUF_OUTL2_LEN_OFS | uint64(o.L4-o.L3)<<C.RTE_MBUF_OUTL3_LEN_OFS
}
