package conntrack

import (
	"encoding/binary"
	"math/bits"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// A burst goes in stages: hash each packet, fetch its bucket and verify its checksums; pick the
// likely connection from the bucket and fetch that; then, in settled.go, compare and act.
// A packet whose guess fails, or that is not plain, goes by a visit, which finds its cache lines waiting.

const ipv6Type = packet.EthIPv6>>8 | packet.EthIPv6&0xff<<8 // as the machine loads it

func isIPv6(p *flow.Packet) bool { return binary.LittleEndian.Uint16(p.EthType[:]) == ipv6Type }

// begin does for a burst what depends only on its zones: one for all packets, or one for each.
// It leaves the offset of each packet's likely connection in the short cut.
func (w *Worker) begin(packets []*flow.Packet, zones []uint16) {
	t := w.table
	w.enter()
	w.visit.now = tick(t.now.Load())
	w.shortcut.now = w.visit.now
	w.level, w.commits = t.index.oldest.Load(), false
	level, others := t.index.level(w.level), uint64(1)<<len(packets)-1
	hashes, offsets, step := w.hashes[:len(packets)], w.shortcut.guesses[:len(packets)], min(len(zones)-1, 1)
	if useKernel {
		others = screenKernel(&t.secret, level, packets, &zones[0], 2*uintptr(step), &hashes[0])
	}
	if w.suspect = 0; others != 0 {
		buckets := offsets[:0]
		for set := others; set != 0; set &= set - 1 {
			i := bits.TrailingZeros64(set)
			hashes[i] = t.secret.hashPacket(zones[i*step], packets[i])
			buckets = append(buckets, level.offsetOf(hashes[i]))
		}
		prefetch.Lines(unsafe.Pointer(&level[0]), buckets)
		for set := others; set != 0; set &= set - 1 {
			if !screen(packets[bits.TrailingZeros64(set)]) {
				w.suspect |= set & -set
			}
		}
	}
	if useKernel {
		guessKernel(level, hashes, &offsets[0], &t.connections[0])
	} else {
		level.guess(hashes, offsets)
		prefetch.Lines(unsafe.Pointer(&t.connections[0]), offsets)
	}
	copy(w.shortcut.offsets[:], offsets)
	for set := w.suspect; set != 0; set &= set - 1 {
		w.shortcut.offsets[bits.TrailingZeros64(set)] = 0
	}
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

func (s *secret) hashPacket(zone uint16, p *flow.Packet) uint32 {
	addrs := p.Words()[flow.WordIPv4]
	if isIPv6(p) {
		addrs = s.brief6(&p.IPv6Src, &p.IPv6Dst)
	}
	return s.hash(addrs, uint32(p.Words()[flow.WordL4]), classOf(zone, p.IPProto, isIPv6(p)))
}

// guess stores the offset of the first connection with each hash, or of slot zero, which matches no packet.
func (l level) guess(hashes []uint32, offsets []uintptr) {
	buckets, wrap := unsafe.Pointer(unsafe.SliceData(l)), uintptr(len(l))*lineSize-1
	offsets = offsets[:len(hashes)]
	for i, hash := range hashes {
		at := l.offsetOf(hash)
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
