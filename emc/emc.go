// Package emc remembers which megaflow a packet's key last matched.
//
// A cache serves one classifier, and its key is only the bits that some megaflow
// of that classifier looks at. Two packets that agree on those bits match the
// same megaflows, so a hit is as exact as one on the whole key, while it hashes
// two or three words and covers many connections.
//
// A miss is always safe, so any entry may be dropped at any time. The cache does
// not know when a megaflow goes: the caller checks that a value is still alive.
//
// Each Cache belongs to one worker and takes no locks. It holds no Go pointers.
package emc

import (
	"encoding/binary"
	"math/bits"
	"math/rand/v2"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const (
	// An entry is a value and then the masked words, in 4, 8, 16 or 32 words.
	narrowWords = 3
	maxWords    = 31
	// An entry lies within this many places of where its hash points.
	window = 8
	// Places begin cache lines, so that one line settles nearly every lookup.
	cacheLine = 64

	keyOffset = unsafe.Offsetof(flow.Packet{}.Key)
)

// Cache maps masked keys to values other than zero. Its zero value caches nothing.
type Cache struct {
	entries []uint64
	places  uintptr // the byte offsets that an entry can have, as a mask
	stride  uintptr // bytes in an entry
	words   int     // in a key, padded with empty masks to at least narrowWords
	used    int     // the words that are no padding
	secret  [2]uint64
	probes  [maxWords]probe
	common  commonMask // the probes' bits in the first words of a key
	rare    int        // the first probe that has others
	sieve   flow.Sieve // makes the rows of a narrow cache
	leaves  leafTable
	sizing
}

// commonMask covers the words of a key that most masks keep to.
type commonMask [8]uint64

// probe reads eight bytes of a key, wherever they begin.
type probe struct {
	offset uintptr // in a flow.Packet
	mask   uint64
}

func (p probe) read(pkt *flow.Packet) uint64 {
	return binary.NativeEndian.Uint64((*[8]byte)(unsafe.Add(unsafe.Pointer(pkt), p.offset))[:]) & p.mask
}

// A row is a packet's entry-to-be, with its place instead of a value. The rows
// of a burst lie in Memory, a stride apart. Only its first words belong to a row.
type row = [maxWords + 1]uint64

func rowAt(base unsafe.Pointer, offset uintptr) *row { return (*row)(unsafe.Add(base, offset)) }

// SetMask makes the cache tell packets apart by the bits of mask. If those are
// not the bits that it had, the cache is emptied.
func (c *Cache) SetMask(memory *Memory, mask *flow.Key) {
	var probes [maxWords]probe
	words, bytes := 0, mask.Bytes()
	for at := 0; at < len(bytes); at++ {
		if bytes[at] == 0 {
			continue
		}
		if words == maxWords {
			c.Close(memory)
			return
		}
		at = min(at, len(bytes)-8)
		probes[words] = probe{keyOffset + uintptr(at), binary.NativeEndian.Uint64(bytes[at:])}
		words, at = words+1, at+7
	}
	if c.stride != 0 && c.probes == probes {
		return
	}
	c.Close(memory)
	c.probes, c.used, c.words, c.stride = probes, words, max(words, narrowWords), (narrowWords+1)*8
	for c.stride < uintptr(c.words+1)*8 {
		c.stride *= 2
	}
	if c.common, c.rare = commonMask(mask.Words()[:]), 0; useKernel {
		for c.rare < words && probes[c.rare].offset+8 <= keyOffset+unsafe.Sizeof(c.common) {
			c.rare++
		}
	}
	c.secret = [2]uint64{rand.Uint64(), rand.Uint64() | 1}
	if c.words == narrowWords && useKernel {
		c.sieve.Reset()
		for word, probe := range probes[:words] {
			c.sieve.Pick(word+1, probe.offset-keyOffset, probe.mask)
		}
	}
}

// Close frees the cache's memory.
func (c *Cache) Close(memory *Memory) {
	memory.release(c.entries)
	memory.release(c.leaves.entries)
	*c = Cache{}
}

// Lookup stores the value for each packet, or zero, in values.
func (c *Cache) Lookup(memory *Memory, packets []*flow.Packet, values []uint64) {
	c.lookups += len(packets)
	if values = values[:len(packets)]; c.entries == nil {
		clear(values)
		return
	}
	c.findAll(memory, c.gather(memory, packets), values)
}

// LookupEach is Lookup with a cache for each packet, or nil.
func LookupEach(memory *Memory, caches []*Cache, packets []*flow.Packet, values []uint64) {
	caches, values = caches[:len(packets)], values[:len(packets)]
	for i, c := range caches {
		if c != nil && c.entries != nil {
			c.gatherAt(packets[i:i+1], unsafe.Pointer(&memory.rows[i%packet.MaxBurst]))
		}
	}
	for i, c := range caches {
		if values[i] = 0; c == nil {
			continue
		}
		if c.lookups++; c.entries != nil {
			values[i] = c.value(&memory.rows[i%packet.MaxBurst])
		}
	}
}

func (c *Cache) findAll(memory *Memory, rows unsafe.Pointer, values []uint64) {
	if c.words != narrowWords || !useKernel {
		for i := range values {
			values[i] = c.value(rowAt(rows, uintptr(i)*c.stride))
		}
		return
	}
	// The few that lie beyond their first line wait for the next together.
	for unsettled := findNarrow(c, rows, memory.Records, values); unsettled != 0; unsettled &= unsettled - 1 {
		i := bits.TrailingZeros64(unsettled)
		values[i] = c.value(rowAt(rows, uintptr(i)*c.stride))
	}
}

func (c *Cache) value(r *row) uint64 {
	if entry, found := c.find(r); found {
		return entry[0]
	}
	return 0
}

// Sift is Lookup for frames that have no keys yet, and no metadata. It sets their layers.
// It stops at the first that it cannot take, and returns the number and bytes of those before.
func (c *Cache) Sift(memory *Memory, frames []*packet.Buffer, values []uint64) (count int, bytes uint64) {
	// A processor drops prefetches that come faster than memory answers, so sifting goes between them.
	const step = 8
	if c.entries == nil {
		return 0, 0
	}
	rows := (*[packet.MaxBurst]flow.Row)(unsafe.Pointer(&memory.rows))
	for sifted := step; sifted == step && count < len(frames); count += sifted {
		var more uint64
		if sifted, more = c.sieve.Sift(frames[count:min(count+step, len(frames))], rows[count:]); sifted > 0 {
			placeNarrow(c, unsafe.Pointer(&rows[count]), sifted)
		}
		bytes += more
	}
	c.lookups += count
	c.findAll(memory, unsafe.Pointer(rows), values[:count])
	return count, bytes
}

// Alike reports whether the packets agree on every bit that the cache tells
// apart. That costs a fraction of a lookup, and bursts often do.
func (c *Cache) Alike(packets []*flow.Packet) bool {
	return c.stride != 0 && c.alikeIn(c.probes[:c.used], packets)
}

// alikeIn is Alike for the first probes, which include all before the rare ones.
func (c *Cache) alikeIn(probes []probe, packets []*flow.Packet) bool {
	first, last := packets[0], packets[len(packets)-1]
	for _, probe := range probes {
		if probe.read(first) != probe.read(last) {
			return false
		}
	}
	if c.rare > 1 {
		if !agree(&c.common, packets) {
			return false
		}
		probes = probes[c.rare:]
	}
	for _, probe := range probes {
		want := probe.read(first)
		for _, pkt := range packets {
			if probe.read(pkt) != want {
				return false
			}
		}
	}
	return true
}

// gather makes the rows of the packets, and prefetches their places.
func (c *Cache) gather(memory *Memory, packets []*flow.Packet) (rows unsafe.Pointer) {
	rows = unsafe.Pointer(&memory.rows)
	c.gatherAt(packets, rows)
	return rows
}

func (c *Cache) gatherAt(packets []*flow.Packet, rows unsafe.Pointer) {
	switch {
	case !useKernel:
		c.gatherPortable(packets, rows)
	case c.words == narrowWords:
		gatherNarrow(c, packets, rows)
	default:
		gatherWide(c, packets, rows)
	}
}

func (c *Cache) gatherPortable(packets []*flow.Packet, rows unsafe.Pointer) {
	var places [packet.MaxBurst]uintptr
	for i, pkt := range packets {
		r, hash := rowAt(rows, uintptr(i)*c.stride), c.secret[0]
		for word, probe := range c.probes[:c.words] {
			r[word+1] = probe.read(pkt)
			hash = flow.Mix(hash^r[word+1], c.secret[1])
		}
		places[i] = uintptr(hash) & c.places
		r[0] = uint64(places[i])
	}
	prefetch.Lines(unsafe.Pointer(&c.entries[0]), places[:len(packets)])
}

// find returns the row's entry, else the first empty place in its window, else nil.
func (c *Cache) find(r *row) (e *row, found bool) {
	place, words := uintptr(r[0]), min(c.words, maxWords)
	for range window {
		if e = rowAt(unsafe.Pointer(&c.entries[0]), place); e[0] == 0 {
			return e, false
		}
		word := 1
		for word <= words && e[word] == r[word] {
			word++
		}
		if word > words {
			return e, true
		}
		place += c.stride
	}
	return nil, false
}

// Insert offers the cache the values of packets that Lookup had no live value
// for. A value of zero is skipped. now is in nanoseconds.
func (c *Cache) Insert(memory *Memory, packets []*flow.Packet, values []uint64, now int64) {
	if !c.adapt(memory, len(packets), now) {
		return
	}
	rows := c.gather(memory, packets)
	for i, value := range values[:len(packets)] {
		if value == 0 {
			continue
		}
		r := rowAt(rows, uintptr(i)*c.stride)
		e, found := c.find(r)
		if e == nil {
			e = rowAt(unsafe.Pointer(&c.entries[0]), uintptr(r[0])+uintptr(c.misses+i)%window*c.stride)
		}
		if e[0] = value; !found {
			copy(e[1:c.words+1], r[1:])
			c.filled++
		}
	}
}
