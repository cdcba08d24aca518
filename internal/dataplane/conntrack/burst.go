package conntrack

import (
	"encoding/binary"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// A burst goes in stages: hash each packet and fetch its bucket; pick the likely
// connection from the bucket and fetch that; then, in settled.go, verify the
// checksums, compare and act. The first two only guess. A packet whose guess fails,
// or that is not plain, goes by a visit, which finds its cache lines waiting.

const ipv6Type = packet.EthIPv6>>8 | packet.EthIPv6&0xff<<8 // as the machine loads it

func isIPv6(p *flow.Packet) bool { return binary.LittleEndian.Uint16(p.EthType[:]) == ipv6Type }

// prefetch leaves the offset of each packet's likely connection in the short cut.
func (w *Worker) prefetch(packets []*flow.Packet) {
	t := w.table
	hashes, offsets := w.hashes[:len(packets)], w.shortcut.guesses[:len(packets)]
	level, connections := t.index.level(t.index.oldest.Load()), unsafe.Pointer(&t.connections[0])

	level.locate(hashes, offsets)
	prefetch.Lines(unsafe.Pointer(&level[0]), offsets)
	level.guess(hashes, offsets)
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

var _ = [...][lineSize]byte{[unsafe.Sizeof(connection{})]byte{}, [unsafe.Sizeof(stream{})]byte{}, [unsafe.Sizeof(addresses6{})]byte{}, [unsafe.Sizeof(bucket{})]byte{}}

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

// hashEach is hashPackets with a zone for each packet.
func (s *secret) hashEach(requests []*Request, packets []*flow.Packet, hashes []uint32) {
	requests, hashes = requests[:len(packets)], hashes[:len(packets)]
	for i, p := range packets {
		if isIPv6(p) {
			s.hashPackets(requests[i].Zone, packets[i:i+1], hashes[i:])
		} else {
			hashes[i] = s.hash(p.Words()[flow.WordIPv4], uint32(p.Words()[flow.WordL4]), classOf(requests[i].Zone, p.IPProto, false))
		}
	}
}

// locate stores the offset of each hash's bucket.
func (l level) locate(hashes []uint32, offsets []uintptr) {
	offsets = offsets[:len(hashes)]
	for i, hash := range hashes {
		offsets[i] = l.offsetOf(hash)
	}
}

// guess replaces the offset of each bucket by that of the first connection with
// the same hash, or of slot zero, which matches no packet.
func (l level) guess(hashes []uint32, offsets []uintptr) {
	buckets, wrap := unsafe.Pointer(unsafe.SliceData(l)), uintptr(len(l))*lineSize-1
	offsets = offsets[:len(hashes)]
	for i, hash := range hashes {
		at := offsets[i]
		offsets[i] = 0
	probe:
		for range maxProbes {
			b := (*bucket)(unsafe.Add(buckets, at))
			tags := b.tags.Load()
			for matches := matching(tags, tagOf(hash)); matches != 0; matches &= matches - 1 {
				if e := entry(b.entries[firstMatch(matches)].Load()); e.hash() == hash {
					offsets[i] = uintptr(e.slot()) * lineSize
					break probe
				}
			}
			if tags < oneOverflow {
				break
			}
			at = (at + lineSize) & wrap
		}
	}
}
