package megaflow

import (
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// A lookup in the forwarder costs a probe for each mask of the packet's port and
// recirculation ID. A megaflow may always match on more bits than it needs, so the
// more masks there are, the more extra bits it accepts in order to share one.
// Where the traffic turns out to vary in those bits, unmerge takes that back.
const (
	// So many masks are made just as translations ask. Later ones have their
	// addresses and ports rounded to whole bytes, which others can then share.
	exactMasks = 2
	// From so many on, a new mask also includes the old one that is nearest.
	fewMasks = 6
	// The mask that reaches this number includes all others. More arise only for
	// bytes that no mask has yet, and by unmerge.
	maxMasks = 12
)

// tolerance returns how many needless bits a megaflow accepts to avoid a new mask.
func tolerance(masks int) int {
	switch {
	case masks < exactMasks:
		return 4
	case masks < fewMasks:
		return 8
	case masks < maxMasks:
		return 24
	}
	return math.MaxInt
}

// mask belongs to a partition: the megaflows of one input port and recirculation ID.
type mask struct {
	key      flow.Key
	words    []flow.Term // as datapath.Flows takes them
	origin   uint64      // names the partition
	recircID uint32
	seed     uint64
	flows    int
	searches bool // it has served a megaflow that ends at a resident table
}

func (m *mask) recirculated() bool { return m.recircID != 0 }

// covers reports whether the mask has all the needed bits.
func (m *mask) covers(needed *flow.Key) bool {
	has := func(begin, end int) bool {
		for w := begin; w < end; w++ {
			if needed.Words()[w]&^m.key.Words()[w] != 0 {
				return false
			}
		}
		return true
	}
	return has(0, firstRareWord) && (!hasRareWords(needed) || has(firstRareWord, flow.NumWords))
}

// excess counts the mask's bits that are not needed. A word that is zero in the
// key counts once: it belongs to a header that such packets lack.
func (m *mask) excess(needed, key *flow.Key) (n int) {
	for _, b := range m.words {
		extra := bits.OnesCount64(b.Mask &^ needed.Words()[b.Word])
		if key.Words()[b.Word] == 0 {
			extra = min(extra, 1)
		}
		n += extra
	}
	return n
}

// chooseMask returns a mask that has at least the bits that a translation read.
func (c *Cache) chooseMask(result *xlate.Result) *mask {
	key, needed := result.Key, &result.Mask
	masks := c.masksOf(key)
	if m := withBits(masks, needed); m != nil {
		return m
	}
	if result.Searches {
		// The others may be left from before the table was resident. To share one would keep
		// it, and with it bits that never repeat in the key of the exact-match cache.
		masks = slices.DeleteFunc(slices.Clone(masks), func(m *mask) bool { return !m.searches })
	}
	if m, excess := nearest(masks, needed, needed, key); excess <= tolerance(len(masks)) && m != nil {
		return m
	}
	c.mask = *needed
	switch {
	case len(masks) >= maxMasks-1:
		include(&c.mask, masks...)
	case len(masks) >= fewMasks:
		if m, excess := nearest(masks, new(flow.Key), needed, key); excess <= tolerance(len(masks)) {
			include(&c.mask, m)
		}
	}
	if len(masks) >= exactMasks {
		roundToBytes(&c.mask, len(masks) >= maxMasks-1)
	}
	return c.exactMask(key, &c.mask)
}

// masksOf returns the masks of a key's partition.
func (c *Cache) masksOf(key *flow.Key) []*mask { return c.partitions[key.Words()[flow.WordInPort]] }

// withBits returns the mask that has just these bits, or nil.
func withBits(masks []*mask, bits *flow.Key) *mask {
	for _, m := range masks {
		if *m.key.Words() == *bits.Words() {
			return m
		}
	}
	return nil
}

// exactMask returns a mask for a key's partition that has just these bits.
func (c *Cache) exactMask(key, bits *flow.Key) *mask {
	if m := withBits(c.masksOf(key), bits); m != nil {
		return m
	}
	return &mask{
		key: *bits, words: flow.AppendTerms(nil, bits, bits), seed: rand.Uint64(),
		origin: key.Words()[flow.WordInPort], recircID: key.RecircID.Get(),
	}
}

// nearest returns the mask with the least excess among those that cover some bits, or nil.
func nearest(masks []*mask, covered, needed, key *flow.Key) (best *mask, least int) {
	least = math.MaxInt
	for _, m := range masks {
		if !m.covers(covered) {
			continue
		}
		if excess := m.excess(needed, key); excess < least {
			best, least = m, excess
		}
	}
	return best, least
}

func include(into *flow.Key, masks ...*mask) {
	for _, m := range masks {
		for _, b := range m.words {
			into.Words()[b.Word] |= b.Mask
		}
	}
}

// roundToBytes completes each partial byte of the addresses and ports, or of everything.
func roundToBytes(mask *flow.Key, everything bool) {
	fields := [][]byte{mask.IPv4Src[:], mask.IPv4Dst[:], mask.IPv6Src[:], mask.IPv6Dst[:], mask.L4Src[:], mask.L4Dst[:]}
	if everything {
		fields = [][]byte{mask.Bytes()[:]}
	}
	for _, field := range fields {
		for i, b := range field {
			if b != 0 {
				field[i] = 0xff
			}
		}
	}
}

func (c *Cache) holdMask(m *mask) {
	if m.flows++; m.flows > 1 {
		return
	}
	c.partitions[m.origin] = append(c.partitions[m.origin], m)
	c.stats.Masks++
}

func (c *Cache) releaseMask(m *mask) {
	if m.flows--; m.flows > 0 {
		return
	}
	masks := slices.DeleteFunc(c.partitions[m.origin], func(other *mask) bool { return other == m })
	if c.partitions[m.origin] = masks; len(masks) == 0 {
		delete(c.partitions, m.origin)
	}
	c.stats.Masks--
}
