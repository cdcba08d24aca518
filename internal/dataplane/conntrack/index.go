package conntrack

import (
	"math/bits"
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
)

// index maps hashes to slots, by extendible hashing: a directory picks a page
// of buckets, and a page that fills splits in two. One writer at a time may
// change it while any number read.
//
// From its low end, a hash gives the bucket, the place in the directory, and the tag.
type index struct {
	pages     []page
	directory []uint32
	mask      atomic.Uint32 // of the part of the directory that is in use
	splitting spinLock      // a search that overlaps a split may miss, and must be repeated

	_     [64]byte // what follows is the writer's alone
	infos []pageInfo
	used  uint32
}

const (
	bucketBits     = 6
	bucketsPerPage = 1 << bucketBits
	bucketEntries  = 7
	pageEntries    = bucketsPerPage * 9 / 2 // fuller than this, too many buckets overflow
	maxDepth       = 20
)

type page [bucketsPerPage]bucket

type pageInfo struct {
	entries uint16
	depth   uint8 // how many bits of the directory index its hashes share
}

// bucket is one cache line.
type bucket struct {
	// A byte for each entry, zero if it is free. The top byte counts the entries
	// that found this bucket full and lie further on in the page.
	tags    uint64
	entries [bucketEntries]entry
}

const (
	lowBits     = 0x0001010101010101
	oneOverflow = 1 << 56
)

type entry uint64

func entryOf(hash uint32, s slot) entry { return entry(hash)<<32 | entry(s) }
func (e entry) hash() uint32            { return uint32(e >> 32) }
func (e entry) slot() slot              { return slot(e) }

func tagOf(hash uint32) uint64 { return uint64(max(hash>>24, 1)) }

// matching sets the top bit of each byte of tags that equals tag. Above a true
// match it may set others.
func matching(tags, tag uint64) uint64 {
	differences := tags ^ tag*lowBits
	return (differences - lowBits) &^ differences & (lowBits << 7)
}

func firstMatch(matches uint64) int { return bits.TrailingZeros64(matches) >> 3 }

func (x *index) init() {
	x.pages = offheap.MakeDense[page](1 << maxDepth)
	x.infos = offheap.Make[pageInfo](1 << maxDepth)
	x.directory = offheap.Make[uint32](1 << maxDepth)
	x.used = 1
}

func (x *index) free() {
	offheap.Free(x.pages)
	offheap.Free(x.infos)
	offheap.Free(x.directory)
}

func (x *index) pageOf(hash uint32) uint32 {
	return atomic.LoadUint32(&x.directory[hash>>bucketBits&x.mask.Load()])
}

// search returns the first slot under hash that accept takes, or zero.
func (x *index) search(hash uint32, accept func(slot) bool) slot {
	for spins := 1; ; spins++ {
		turn := x.splitting.turns.Load()
		if s := x.pages[x.pageOf(hash)].search(hash, accept); s != 0 || x.splitting.stable(turn) {
			return s
		}
		relax(spins)
	}
}

func (p *page) search(hash uint32, accept func(slot) bool) slot {
	for step := range uint32(bucketsPerPage) {
		b := &p[(hash+step)%bucketsPerPage]
		tags := atomic.LoadUint64(&b.tags)
		for matches := matching(tags, tagOf(hash)); matches != 0; matches &= matches - 1 {
			if e := b.entries[firstMatch(matches)]; e.hash() == hash && accept(e.slot()) {
				return e.slot()
			}
		}
		if tags < oneOverflow {
			break
		}
	}
	return 0
}

func (x *index) insert(hash uint32, s slot) {
	number := x.pageOf(hash)
	for x.infos[number].entries >= pageEntries && x.infos[number].depth < maxDepth {
		x.split(number, hash)
		number = x.pageOf(hash)
	}
	b, tags := x.pages[number].place(entryOf(hash, s))
	atomic.StoreUint64(&b.tags, tags)
	x.infos[number].entries++
}

// place stores an entry, and returns the tags that will show it in its bucket.
func (p *page) place(e entry) (*bucket, uint64) {
	for at := e.hash(); ; at++ {
		b := &p[at%bucketsPerPage]
		if free := matching(b.tags, 0); free != 0 {
			i := firstMatch(free)
			b.entries[i] = e
			return b, b.tags | tagOf(e.hash())<<(8*i)
		}
		b.tags += oneOverflow
	}
}

func (x *index) remove(hash uint32, s slot) {
	number := x.pageOf(hash)
	x.infos[number].entries--
	for at := hash; ; at++ {
		b := &x.pages[number][at%bucketsPerPage]
		for i := range b.entries {
			if b.entries[i] == entryOf(hash, s) {
				b.tags &^= 0xff << (8 * i)
				b.entries[i] = 0
				return
			}
		}
		b.tags -= oneOverflow
	}
}

// split moves half of the entries of the page that holds hash to a new page.
func (x *index) split(number, hash uint32) {
	bit := uint32(1) << x.infos[number].depth
	if size := x.mask.Load() + 1; bit == size {
		copy(x.directory[size:], x.directory[:size])
		x.mask.Store(2*size - 1)
	}
	var halves [2]page
	depth := x.infos[number].depth
	infos := [2]pageInfo{{depth: depth + 1}, {depth: depth + 1}}
	for i := range x.pages[number] {
		for _, e := range &x.pages[number][i].entries {
			if e != 0 {
				half := e.hash() >> bucketBits >> depth & 1
				b, tags := halves[half].place(e)
				b.tags = tags
				infos[half].entries++
			}
		}
	}
	sibling := x.used
	x.used++
	x.pages[sibling], x.infos[sibling] = halves[1], infos[1]

	x.splitting.lock()
	for at := hash>>bucketBits&(bit-1) | bit; at <= x.mask.Load(); at += 2 * bit {
		atomic.StoreUint32(&x.directory[at], sibling)
	}
	// Word by word, so that no reader sees half of an entry.
	for i := range halves[0] {
		from, to := &halves[0][i], &x.pages[number][i]
		to.tags = from.tags
		for j, e := range &from.entries {
			to.entries[j] = e
		}
	}
	x.infos[number] = infos[0]
	x.splitting.unlock()
}
