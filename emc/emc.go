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
	secret  [2]uint64
	probes  [maxWords]probe
	sizing
}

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
	for at := 0; at < flow.DatapathWords*8; at++ {
		if bytes[at] == 0 {
			continue
		}
		if words == maxWords {
			c.Close(memory)
			return
		}
		probes[words] = probe{unsafe.Offsetof(flow.Packet{}.Key) + uintptr(at), binary.NativeEndian.Uint64(bytes[at:])}
		words, at = words+1, at+7
	}
	if c.stride != 0 && c.probes == probes {
		return
	}
	c.Close(memory)
	c.probes, c.words, c.stride = probes, max(words, narrowWords), (narrowWords+1)*8
	for c.stride < uintptr(c.words+1)*8 {
		c.stride *= 2
	}
	c.secret = [2]uint64{rand.Uint64(), rand.Uint64() | 1}
}

// Close frees the cache's memory.
func (c *Cache) Close(memory *Memory) {
	memory.release(c.entries)
	memory.release(c.next)
	*c = Cache{}
}

// Lookup stores the value for each packet, or zero, in values.
func (c *Cache) Lookup(memory *Memory, packets []*flow.Packet, values []uint64) {
	c.lookups += len(packets)
	if values = values[:len(packets)]; c.entries == nil {
		clear(values)
		return
	}
	rows := c.gather(memory, packets)
	if c.words == narrowWords {
		findNarrow(unsafe.Pointer(&c.entries[0]), (*[MaxBurst][narrowWords + 1]uint64)(rows), values)
		return
	}
	for i := range values {
		values[i] = 0
		if entry, found := c.find(rowAt(rows, uintptr(i)*c.stride)); found {
			values[i] = entry[0]
		}
	}
}

// Alike reports whether the packets agree on every bit that the cache tells
// apart. That costs a fraction of a lookup, and bursts often do.
func (c *Cache) Alike(packets []*flow.Packet) bool {
	first, last, probes := packets[0], packets[len(packets)-1], c.probes[:c.words]
	for _, probe := range probes {
		if probe.read(first) != probe.read(last) {
			return false
		}
	}
	for _, probe := range probes {
		if probe.mask == 0 {
			break
		}
		want := probe.read(first)
		for _, pkt := range packets {
			if probe.read(pkt) != want {
				return false
			}
		}
	}
	return c.stride != 0
}

// gather makes the rows of the packets, and prefetches their places.
func (c *Cache) gather(memory *Memory, packets []*flow.Packet) (rows unsafe.Pointer) {
	rows = unsafe.Pointer(&memory.rows)
	switch {
	case !useKernel:
		c.gatherPortable(packets, rows)
	case c.words == narrowWords:
		gatherNarrow(c, packets, rows)
	default:
		gatherWide(c, packets, rows)
	}
	return rows
}

func (c *Cache) gatherPortable(packets []*flow.Packet, rows unsafe.Pointer) {
	var places [MaxBurst]uintptr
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

func findNarrow(entries unsafe.Pointer, rows *[MaxBurst][narrowWords + 1]uint64, values []uint64) {
	const stride = (narrowWords + 1) * 8
	values = values[:min(len(values), MaxBurst)]
	for i := range values {
		r := &rows[i]
		// An empty place may pass for a key of zeroes; its value is a miss.
		e := rowAt(entries, uintptr(r[0]))
		if e[1] == r[1] && e[2] == r[2] && e[3] == r[3] {
			values[i] = e[0]
			continue
		}
		values[i] = 0
		for step := uintptr(stride); step < window*stride && e[0] != 0; step += stride {
			if e = rowAt(entries, uintptr(r[0])+step); e[1] == r[1] && e[2] == r[2] && e[3] == r[3] {
				values[i] = e[0]
				break
			}
		}
	}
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
