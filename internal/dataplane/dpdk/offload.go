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

func isChain(b *packet.Buffer) bool {
	return *(*uint16)(unsafe.Add(unsafe.Pointer(b), C.AT_NB_SEGS)) != 1
}

// Adopt turns what a driver delivered into what package packet promises: one
// run of bytes, with unfinished work recorded as a packet.Offload. It frees the
// frames for which that is impossible, and returns how many remain, in order.
func (t *Thread) Adopt(frames []*packet.Buffer) int {
	for first, b := range frames {
		if !needsAdoption(b) {
			continue
		}
		kept := first
		for i := first; i < len(frames); i++ {
			if t.adopt(frames[i : i+1]) {
				frames[kept] = frames[i]
				kept++
			}
		}
		return kept
	}
	return len(frames)
}

func needsAdoption(b *packet.Buffer) bool {
	return b.Flags&(txFlags|rxLarge) != 0 || b.Flags&rxUnfinished == rxUnfinished || isChain(b)
}

func (t *Thread) adopt(one []*packet.Buffer) bool {
	if isChain(one[0]) {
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

// RequestOffload asks the output device to finish a frame.
func RequestOffload(b *packet.Buffer, r packet.Request) {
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
		if !r.IPv6 {
			flags |= C.RTE_MBUF_F_TX_IP_CKSUM
			*(*packet.IPv4)(b.Bytes()[r.L3:]).Checksum() = packet.Checksum{}
		}
	}
	b.Flags = b.Flags&^txFlags | flags
	b.TxOffload = uint64(r.L3)<<C.RTE_MBUF_L2_LEN_OFS | uint64(r.L4-r.L3)<<C.RTE_MBUF_L3_LEN_OFS |
		uint64(r.Payload-r.L4)<<C.RTE_MBUF_L4_LEN_OFS | uint64(r.SegmentSize)<<C.RTE_MBUF_TSO_SEGSZ_OFS
}
