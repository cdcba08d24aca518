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
	"math/rand/v2"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/prefetch"
)

// MaxBurst is the most packets that one call takes.
const MaxBurst = 64

const (
	// An entry is a value and then the masked words, in 4, 8, 16 or 32 words.
	narrowWords = 3
	maxWords    = 31
	// An entry lies within this many places of where its hash points.
	window = 8
)

// Cache maps masked keys to values other than zero. Its zero value caches nothing.
type Cache struct {
	entries []uint64
	places  uintptr // the byte offsets that an entry can have, as a mask
	stride  uintptr // bytes in an entry
	words   int     // in a key, padded with empty masks to at least narrowWords
	secret  [3]uint64
	probes  [maxWords + 1]probe
	sizing
}

type probe struct {
	offset uintptr // in a flow.Packet
	mask   uint64
}

func (p *probe) read(pkt *flow.Packet) uint64 {
	return *(*uint64)(unsafe.Add(unsafe.Pointer(pkt), p.offset)) & p.mask
}

// SetMask makes the cache tell packets apart by the bits of mask. If those are
// not the bits that it had, the cache is emptied.
func (c *Cache) SetMask(memory *Memory, mask *flow.Key) {
	var probes [flow.NumWords]probe
	words := 0
	for word, bits := range mask.Words() {
		if bits != 0 {
			probes[words] = probe{unsafe.Offsetof(flow.Packet{}.Key) + uintptr(word)*8, bits}
			words++
		}
	}
	if c.stride != 0 && c.probes == [maxWords + 1]probe(probes[:]) {
		return
	}
	if c.Close(memory); words > maxWords {
		return
	}
	copy(c.probes[:], probes[:])
	c.words, c.stride = max(words, narrowWords), (narrowWords+1)*8
	for c.stride < uintptr(c.words+1)*8 {
		c.stride *= 2
	}
	c.secret = [3]uint64{rand.Uint64(), rand.Uint64(), rand.Uint64() | 1}
}

// Close frees the cache's memory.
func (c *Cache) Close(memory *Memory) {
	memory.release(c.entries)
	memory.release(c.next)
	*c = Cache{}
}

// Lookup stores the value for each packet, or zero, in values.
func (c *Cache) Lookup(packets []*flow.Packet, values []uint64) {
	c.lookups += len(packets)
	if c.entries == nil {
		clear(values[:len(packets)])
		return
	}
	var room [MaxBurst]uintptr
	places := room[:len(packets)]
	if c.words == narrowWords {
		c.placeNarrow(packets, places)
	} else {
		c.placeWide(packets, places)
	}
	const fitsFirstLevelCache = 16 << 10
	if c.places > fitsFirstLevelCache {
		prefetch.Lines(unsafe.Pointer(&c.entries[0]), places)
	}
	if c.words == narrowWords {
		c.findNarrow(packets, places, values)
		return
	}
	for i, pkt := range packets {
		values[i] = 0
		if entry, found := c.find(pkt, places[i]); found {
			values[i] = entry[0]
		}
	}
}

func (c *Cache) placeNarrow(packets []*flow.Packet, places []uintptr) {
	places = places[:len(packets)]
	for i, pkt := range packets {
		hash := flow.Mix(c.probes[0].read(pkt)^c.secret[0], c.probes[1].read(pkt)^c.secret[1])
		places[i] = uintptr(flow.Mix(hash^c.probes[2].read(pkt), c.secret[2])) & c.places
	}
}

// placeWide gives a narrow key the same place as placeNarrow does.
func (c *Cache) placeWide(packets []*flow.Packet, places []uintptr) {
	places = places[:len(packets)]
	for i, pkt := range packets {
		places[i] = uintptr(flow.Mix(c.probes[0].read(pkt)^c.secret[0], c.probes[1].read(pkt)^c.secret[1]))
	}
	for word := 2; word < c.words; word++ {
		probe, secret := c.probes[word], c.secret[2]
		for i, pkt := range packets {
			places[i] = uintptr(flow.Mix(uint64(places[i])^probe.read(pkt), secret))
		}
	}
	for i := range places {
		places[i] &= c.places
	}
}

type entry = [maxWords + 1]uint64

// at views the entry at a byte offset. Only its first words belong to it.
func (c *Cache) at(place uintptr) *entry {
	return (*entry)(unsafe.Add(unsafe.Pointer(unsafe.SliceData(c.entries)), place))
}

func (c *Cache) findNarrow(packets []*flow.Packet, places []uintptr, values []uint64) {
	const stride = (narrowWords + 1) * 8
	places, values = places[:len(packets)], values[:len(packets)]
	for i, pkt := range packets {
		first, second, third := c.probes[0].read(pkt), c.probes[1].read(pkt), c.probes[2].read(pkt)
		value := uint64(0)
		for place, end := places[i], places[i]+window*stride; place != end; place += stride {
			// An empty place may pass for a key of zeroes; its value is a miss.
			if e := c.at(place); (e[1]^first)|(e[2]^second)|(e[3]^third) == 0 {
				value = e[0]
				break
			}
		}
		values[i] = value
	}
}

// find returns the packet's entry, else the first empty place in its window, else nil.
func (c *Cache) find(pkt *flow.Packet, place uintptr) (e *entry, found bool) {
	probes := c.probes[:c.words]
	for range window {
		if e = c.at(place); e[0] == 0 {
			return e, false
		}
		differs, key := uint64(0), e[1:][:len(probes)]
		for word := range probes {
			differs |= key[word] ^ probes[word].read(pkt)
		}
		if differs == 0 {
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
	var room [MaxBurst]uintptr
	places := room[:len(packets)]
	c.placeWide(packets, places)
	for i, pkt := range packets {
		if values[i] == 0 {
			continue
		}
		e, found := c.find(pkt, places[i])
		switch {
		case e == nil:
			e = c.at(places[i] + uintptr(c.misses+i)%window*c.stride)
			c.filled++
		case !found:
			c.filled++
		}
		e[0] = values[i]
		for word := range c.words {
			e[word+1] = c.probes[word].read(pkt)
		}
	}
}
