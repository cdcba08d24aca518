package resident

import (
	"slices"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// maxHashed bounds the words of a group's mask.
const maxHashed = 10

type kind uint8

const (
	filters kind = iota
	prefixes
	clauses
)

// groupHead is what workers know of a group. Its index has two levels, so that an
// edit copies one page and the directory, each about the root of its size.
type groupHead struct {
	kind
	family
	field               field // of prefixes
	indexBits, pageBits uint8
	hashed              uint8
	broad               bool   // its one trie has only dense nodes in its first two levels
	exact               bool   // its entries are exactEntries
	rank                uint32 // no rule has a higher one
	directory           ref
	only                ref    // the bucket, if nothing is hashed
	indexes             uint64 // a bit for each that a clause in it has had
	masks               [maxHashed]flow.Term
}

func (g *groupHead) mask() match { return g.masks[:g.hashed] }

func (g *groupHead) serves(f family) bool { return g.family == f || g.family == anyFamily }

// entry is a place in an index: a bucket, and a bit for the hash of each of its records.
type entry struct {
	bucket ref
	filter uint32
}

// exactEntry is the entry of a group whose rules match on all of its one word of mask. It fills
// a cache line with their values and leaves, so that a search seldom needs the bucket.
type exactEntry struct {
	entry
	values [3]uint64
	unsure uint64 // not zero if they are not all of the bucket
	leaves [3]Leaf
}

// maxExactRules bounds the groups that get exactEntries, which take eight times the room.
const maxExactRules = 1 << 17

func (e *exactEntry) fill(records []*record, mask match) {
	*e = exactEntry{entry: e.entry}
	count := 0
	for _, r := range records {
		switch m := r.match(); {
		case !m.sameMask(mask):
			e.unsure = 1
		case slices.Contains(e.values[:count], m[0].Value): // a better rule hides it
		case count == len(e.values):
			e.unsure = 1
		default:
			e.values[count], e.leaves[count] = m[0].Value, r.leaf
			count++
		}
	}
}

func (g *groupHead) entryBytes() uintptr {
	if g.exact {
		return sizeOf[exactEntry]()
	}
	return sizeOf[entry]()
}

const filterBits = 5

func filterOf(hash uint32) uint32 { return 1 << (hash % 32) }

// locate returns the page of a hash, and the place in it.
func (g *groupHead) locate(hash uint32) (page, place uintptr) {
	index := uintptr(hash>>filterBits) & (1<<(g.indexBits%64) - 1)
	return index >> (g.pageBits % 64), index & (1<<(g.pageBits%64) - 1)
}

// group is what control knows of a group.
type group struct {
	groupHead
	heap    *heap
	pages   []ref
	private []bool // the pages that no worker can reach yet
	changed bool   // since the directory was written
	records int
	scratch []*record

	tries // of prefixes
}

func newGroup(h *heap, head groupHead, mask match, records int) *group {
	g := &group{groupHead: head, heap: h}
	for _, term := range mask[:min(len(mask), maxHashed)] {
		g.masks[g.hashed] = flow.Term{Word: term.Word, Mask: term.Mask}
		g.hashed++
	}
	g.makeIndex(records)
	return g
}

func (g *group) pageBytes() uintptr { return g.entryBytes() << g.pageBits }

func (g *group) page(r ref) []byte {
	return sliceAt[byte](g.heap.Shared, r.offset(), int(g.pageBytes()))
}

func (g *group) entryOffset(page ref, place uintptr) uintptr {
	return page.offset() + place*g.entryBytes()
}

func (g *group) entry(page ref, place uintptr) *entry {
	return at[entry](g.heap.Shared, g.entryOffset(page, place))
}

// room is how many records the index should have at most.
func (g *group) room() int {
	if g.exact {
		return 1 << g.indexBits
	}
	return 1 << g.indexBits / 2
}

// makeIndex gives the group an empty index, with room for more than so many records.
func (g *group) makeIndex(records int) {
	g.exact = g.exact && records < maxExactRules
	for g.indexBits = 1; g.room() <= records; {
		g.indexBits++
	}
	g.pageBits = min(g.indexBits, max(g.indexBits/2, 6))
	g.pages = make([]ref, 1<<(g.indexBits-g.pageBits))
	g.private, g.changed = slices.Repeat([]bool{true}, len(g.pages)), true
	for i := range g.pages {
		g.pages[i] = g.heap.alloc(g.pageBytes())
		clear(g.page(g.pages[i]))
	}
}

func (g *group) retireDirectory() {
	if g.directory != 0 {
		g.heap.retire(g.directory, uintptr(len(g.pages))*sizeOf[ref]())
		g.directory = 0
	}
}

// retireIndex gives up the index and its buckets, each of which it visits first.
func (g *group) retireIndex(visit func(bucket ref)) {
	g.retireDirectory()
	for _, page := range g.pages {
		for place := range uintptr(1) << g.pageBits {
			e := g.entry(page, place)
			visit(e.bucket)
			g.heap.retireBucket(e.bucket)
		}
		g.heap.retire(page, g.pageBytes())
	}
}

func (g *group) growIndex() {
	old := *g
	g.directory = 0
	g.makeIndex(g.records)
	// The records of a new bucket all come from one old one, and in order.
	old.retireIndex(func(b ref) {
		for r := range g.heap.records(b) {
			g.setBucket(r.hash, append(g.bucket(r.hash), r))
		}
	})
}

// bucket lists the records in the bucket of a hash, until the next call.
func (g *group) bucket(hash uint32) []*record {
	page, place := g.locate(hash)
	g.scratch = slices.AppendSeq(g.scratch[:0], g.heap.records(g.entry(g.pages[page], place).bucket))
	return g.scratch
}

func (g *group) setBucket(hash uint32, records []*record) {
	page, place := g.locate(hash)
	if !g.private[page] {
		old := g.pages[page]
		g.pages[page], g.private[page], g.changed = g.heap.alloc(g.pageBytes()), true, true
		copy(g.page(g.pages[page]), g.page(old))
		g.heap.retire(old, g.pageBytes())
	}
	e := g.entry(g.pages[page], place)
	next := entry{bucket: g.heap.writeBucket(records)}
	for _, r := range records {
		next.filter |= filterOf(r.hash)
	}
	old := e.bucket
	if *e, g.only = next, next.bucket; g.exact {
		at[exactEntry](g.heap.Shared, g.entryOffset(g.pages[page], place)).fill(records, g.mask())
	}
	g.heap.retireBucket(old)
}

// crowd counts the records that have a hash.
func (g *group) crowd(hash uint32) (n int) {
	for _, r := range g.bucket(hash) {
		if r.hash == hash {
			n++
		}
	}
	return n
}

func (g *group) insert(r *record) {
	if g.records++; g.records > g.room() {
		g.growIndex()
	}
	records, place := g.bucket(r.hash), 0
	for g.kind != prefixes && place < len(records) && g.heap.better(records[place].leaf, r.leaf) != r.leaf {
		place++
	}
	g.setBucket(r.hash, slices.Insert(records, place, r))
}

// remove takes out the record with a hash that is wanted, and reports whether there is one.
func (g *group) remove(hash uint32, wanted func(*record) bool) bool {
	records := g.bucket(hash)
	place := slices.IndexFunc(records, wanted)
	if place < 0 {
		return false
	}
	g.records--
	g.setBucket(hash, slices.Delete(records, place, place+1))
	return true
}

// commit makes the head describe all edits so far.
func (g *group) commit() {
	if g.changed {
		g.retireDirectory()
		g.directory = g.heap.alloc(uintptr(len(g.pages)) * sizeOf[ref]())
		copy(sliceAt[ref](g.heap.Shared, g.directory.offset(), len(g.pages)), g.pages)
		clear(g.private)
		g.changed = false
	}
}

// hits lists packets by their indexes, each with a block.
type hits struct {
	count int
	index [packet.MaxBurst]uint8
	refs  [packet.MaxBurst]ref
}

func (h *hits) put(k uint, index uint8, block ref) {
	h.index[k%packet.MaxBurst], h.refs[k%packet.MaxBurst] = index, block
}

func (h *hits) fill(packets []uint8, block ref) {
	h.count = copy(h.index[:], packets)
	fill(&h.refs, h.count, block)
}

// fill stores a value in at least the first so many places, several at a time.
func fill[T ref | Leaf | uint64](places *[packet.MaxBurst]T, count int, value T) {
	const step = 8
	values := [step]T{value, value, value, value, value, value, value, value}
	for i := 0; i < count; i += step {
		*(*[step]T)(places[i&(packet.MaxBurst-step):]) = values
	}
}

func (h *hits) indexes() []uint8 { return h.index[:h.count] }

// probe finds the buckets that may hold a match for some packets. It may settle those for which an exactEntry is sure.
func (s *Searcher) probe(g *groupHead, secret uint64, packets []uint8, found *hits) {
	shared := s.shared
	if g.hashed == 0 {
		found.fill(packets, g.only)
		return
	}
	switch {
	case useKernel && g.exact && len(packets) > 0:
		probeExact(s, g, secret, packets, found)
		return
	case useKernel:
		probeIndex(s, g, secret, packets, found)
		return
	}
	hashes, offsets := s.hashes[:len(packets)], s.offsets[:len(packets)]
	for k := range hashes {
		hashes[k] = secret
	}
	for _, term := range g.mask() {
		column := &s.columns[term.Word%maxWords]
		for k, i := range packets {
			hashes[k] = mix(hashes[k], column[i%packet.MaxBurst]&term.Mask)
		}
	}
	for k, hash := range hashes {
		offsets[k] = shared.entryOffset(g, uint32(hash))
	}
	prefetch.Lines(unsafe.Pointer(shared), offsets)
	var count uint32
	for k, i := range packets {
		e := at[entry](shared, offsets[k])
		found.index[count%packet.MaxBurst], found.refs[count%packet.MaxBurst] = i, e.bucket
		count += e.filter >> (hashes[k] % 32) & 1
	}
	found.count = int(count)
	s.prefetch(found)
}

func (s *Shared) entryOffset(g *groupHead, hash uint32) uintptr {
	page, place := g.locate(hash)
	return at[ref](s, g.directory.offset()+page*4).offset() + place*g.entryBytes()
}

func (s *Searcher) prefetch(h *hits) {
	offsets := s.offsets[:h.count]
	for k := range offsets {
		offsets[k] = h.refs[k].offset()
	}
	prefetch.Lines(unsafe.Pointer(s.shared), offsets)
}
