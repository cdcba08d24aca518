package conntrack

import (
	"encoding/binary"
	"math/bits"
	"sync/atomic"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/packet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/prefetch"
)

// A burst goes in stages: hash each packet and fetch its bucket; pick the likely
// connection from the bucket and fetch that; then compare and act. The first two
// only guess. A packet whose guess fails, or that needs more than the third
// does, goes by a visit, which finds its cache lines waiting.

const ipv6Type = packet.EthIPv6>>8 | packet.EthIPv6&0xff<<8 // as the machine loads it

func isIPv6(p *flow.Packet) bool { return binary.LittleEndian.Uint16(p.EthType[:]) == ipv6Type }

// prefetch leaves the offset of each packet's likely connection in w.offsets.
func (w *Worker) prefetch(zone uint16, packets []*flow.Packet) {
	t := w.table
	hashes, offsets := w.hashes[:len(packets)], w.offsets[:len(packets)]
	pages, connections := unsafe.Pointer(&t.index.pages[0]), unsafe.Pointer(&t.connections[0])

	t.secret.hashPackets(zone, packets, hashes)
	t.index.locate(hashes, offsets)
	prefetch.Lines(pages, offsets)
	guess(pages, hashes, offsets)
	prefetch.Lines(connections, offsets)
	if packets[0].IPProto == packet.ProtoTCP || packets[len(packets)-1].IPProto == packet.ProtoTCP {
		prefetch.Lines(unsafe.Pointer(&t.streams[0]), offsets)
	}
	if isIPv6(packets[0]) || isIPv6(packets[len(packets)-1]) {
		prefetch.Lines(unsafe.Pointer(&t.addresses6[0]), offsets)
	}
}

// lineSize is the size of an element of each of the table's parallel arrays,
// so that one offset serves for all.
const lineSize = 64

var _ = [...][lineSize]byte{[unsafe.Sizeof(connection{})]byte{}, [unsafe.Sizeof(stream{})]byte{}, [unsafe.Sizeof(addresses6{})]byte{}}

func (s *secret) hashPackets(zone uint16, packets []*flow.Packet, hashes []uint32) {
	hashes = hashes[:len(packets)]
	for i, p := range packets {
		addrs, of := p.Words()[flow.WordIPv4], classOf(zone, p.IPProto, false)
		if isIPv6(p) {
			addrs, of = s.digest(&p.IPv6Src)>>32|s.digest(&p.IPv6Dst)>>32<<32, of^classIPv4^classIPv6
		}
		hashes[i] = s.hash(addrs, uint32(p.Words()[flow.WordL4]), of)
	}
}

// locate stores the offset of each hash's bucket.
func (x *index) locate(hashes []uint32, offsets []uintptr) {
	directory, mask := (*[1 << maxDepth]uint32)(x.directory), x.mask.Load()&(1<<maxDepth-1)
	offsets = offsets[:len(hashes)]
	for i, hash := range hashes {
		offsets[i] = (uintptr(directory[hash>>bucketBits&mask])*bucketsPerPage + uintptr(hash%bucketsPerPage)) * unsafe.Sizeof(bucket{})
	}
}

// guess replaces the offset of each bucket by that of the first connection with
// the same hash, or of slot zero, which matches no packet.
func guess(pages unsafe.Pointer, hashes []uint32, offsets []uintptr) {
	offsets = offsets[:len(hashes)]
	for i, hash := range hashes {
		at := offsets[i]
		offsets[i] = 0
	probe:
		for range bucketsPerPage {
			b := (*bucket)(unsafe.Add(pages, at))
			tags := atomic.LoadUint64(&b.tags)
			for matches := matching(tags, tagOf(hash)); matches != 0; matches &= matches - 1 {
				if e := b.entries[firstMatch(matches)]; e.hash() == hash {
					offsets[i] = uintptr(e.slot()) * lineSize
					break probe
				}
			}
			if tags < oneOverflow {
				break
			}
			const pageSize = unsafe.Sizeof(page{})
			at = at&^(pageSize-1) | (at+unsafe.Sizeof(bucket{}))%pageSize
		}
	}
}

// stateWord builds flow.WordCT.
func stateWord(state uint8, zone uint16, mark uint32) uint64 {
	return bits.ReverseBytes64(uint64(state)<<48 | uint64(zone)<<32 | uint64(mark))
}

// plainHeaders is an IPv4 header without options, and what TCP and UDP have in common.
type plainHeaders [packet.IPv4Len + packet.UDPLen]byte

// trackSettled handles plain TCP and UDP packets of settled IPv4 connections from
// index i on, and returns the index of the first packet that is anything else.
func (w *Worker) trackSettled(packets []*flow.Packet, i int) int {
	t, v := w.table, &w.visit
	for ; i < len(packets); i++ {
		p, offset := packets[i], w.offsets[i%MaxBurst]
		c := (*connection)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(t.connections)), offset))
		words, b := p.Words(), p.Buf
		addrs, ports := words[flow.WordIPv4], uint32(words[flow.WordL4])
		d := original
		if addrs != c.addrs[original] {
			d = reply
		}
		if c.addrs[d&1] != addrs || c.ports[d&1] != ports || c.class() != classOf(v.request.Zone, p.IPProto, false) ||
			c.status&(statusSettled|related) != statusSettled || b.Layers.L4-b.Layers.L3 != packet.IPv4Len ||
			p.IPFrag|p.CTState[1]&translated != 0 {
			return i
		}
		if c.seen != v.now && t.remaining(c, v.request.Zone, v.now) < 0 {
			return i
		}
		h := (*plainHeaders)(unsafe.Add(b.Data(), b.Layers.L3))
		length := int(binary.BigEndian.Uint16(h[2:])) - packet.IPv4Len // the parser has checked it
		segment := (*[1 << 16]byte)(unsafe.Pointer(&h[packet.IPv4Len]))[:uint16(length)]
		checksum := (*packet.Checksum)(h[packet.IPv4Len+6:])
		if p.IPProto == packet.ProtoTCP {
			checksum = (*packet.Checksum)(segment[tcpChecksumAt:])
		} else if p.IPProto != packet.ProtoUDP || int(binary.BigEndian.Uint16(h[packet.IPv4Len+4:])) != length {
			return i
		}
		summed := p.IPProto == packet.ProtoTCP || *checksum != packet.Checksum{}
		if !verified(b, &p.Key) {
			ip, carry := bits.Add64(binary.LittleEndian.Uint64(h[:]), addrs, 0)
			ip, carry = bits.Add64(ip, uint64(binary.LittleEndian.Uint32(h[8:])), carry)
			pseudo := packet.Sum(addrs).Add(uint64(p.IPProto)<<8 + uint64(bits.ReverseBytes16(uint16(length))))
			if !packet.Sum(ip+carry).Valid() || summed && !pseudo.AddBytes(segment).Valid() {
				return i
			}
		}
		if p.IPProto == packet.ProtoTCP {
			s := (*stream)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(t.streams)), offset))
			if tcp := tcpSegment(segment); tcp.control() != tcpACK || !tcp.headerFits() || !s.carry(tcp, d, t.checkSequence.Load()) {
				return i
			}
		}

		turn := c.guard.turns.Load()
		state, mark, label := c.status.state(d), c.mark, c.label
		if !c.guard.stable(turn) {
			return i
		}
		if c.seen != v.now {
			c.seen = v.now
		}
		if v.request.NAT.Mode == NoNAT {
			state &^= translated
		}
		p.Residue |= flow.ResidueMetadata
		words[flow.WordCT] = stateWord(state, v.request.Zone, mark)
		words[flow.WordCTLabel], words[flow.WordCTLabel+1] = label[0], label[1]
		words[flow.WordCTTuple], words[flow.WordCTTuple+1] = uint64(p.IPProto)|uint64(c.ports[original])<<32, c.addrs[original]
		if state&translated == 0 {
			continue
		}

		newAddrs, newPorts := bits.RotateLeft64(c.addrs[d.other()&1], 32), bits.RotateLeft32(c.ports[d.other()&1], 16)
		change := packet.Sum(^addrs).Add(newAddrs)
		(*packet.Checksum)(h[10:]).Update(change)
		binary.LittleEndian.PutUint64(h[12:], newAddrs)
		binary.LittleEndian.PutUint32(h[packet.IPv4Len:], newPorts)
		words[flow.WordIPv4], words[flow.WordL4] = newAddrs, words[flow.WordL4]>>32<<32|uint64(newPorts)
		if summed {
			checksum.Update(change.Add(uint64(^ports) + uint64(newPorts)))
			if *checksum == (packet.Checksum{}) && p.IPProto == packet.ProtoUDP {
				*checksum = packet.Checksum{0xff, 0xff}
			}
		}
	}
	return i
}
