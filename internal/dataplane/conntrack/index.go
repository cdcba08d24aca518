package conntrack

import (
	"math/bits"
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
)

// index maps hashes to slots. Any number of threads may search and change it at once.
//
// It is a series of levels, each a hash table twice as large as the last, of which
// normally one is in use. To grow, it begins the next: entries are then added to
// the newest level, and sought and removed in all, oldest first, while the keeper
// copies the oldest forward.
//
// The low bits of a hash give the bucket, and its top byte the tag.
type index struct {
	buckets        []bucket      // level n lies from 1<<n on
	oldest, newest atomic.Uint32 // of the levels in use
}

const (
	firstLevel = 15 // one huge page
	lastLevel  = 24

	bucketEntries = 7
	// maxProbes keeps a bucket's count of overflows within its byte. Only a level
	// that is nearly full has so many full buckets in a row.
	maxProbes = 16
)

// levelFor returns the least level that holds so many entries with few overflows.
func levelFor(entries uint64) uint32 {
	return uint32(min(max(bits.Len64(2*entries/bucketEntries), firstLevel), lastLevel))
}

type level []bucket

// bucket is one cache line.
type bucket struct {
	// A byte for each entry, zero if it is free. The top byte counts the entries
	// that found this bucket full and lie further on.
	tags    atomic.Uint64
	entries [bucketEntries]atomic.Uint64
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
	x.buckets = offheap.MakeDense[bucket](2 << lastLevel)
	x.oldest.Store(firstLevel)
	x.newest.Store(firstLevel)
}

func (x *index) level(n uint32) level { return x.buckets[1<<(n&31) : 2<<(n&31)] }

// probe returns the bucket that a hash tries at a step.
func (l level) probe(hash, step uint32) *bucket { return &l[int(hash+step)&(len(l)-1)] }

// offsetOf returns where in the level a hash has its first bucket.
func (l level) offsetOf(hash uint32) uintptr { return uintptr(int(hash)&(len(l)-1)) * lineSize }

// search returns the first slot under hash that accept takes, or zero.
func (x *index) search(hash uint32, accept func(slot) bool) slot {
	for n := x.oldest.Load(); n <= x.newest.Load(); n++ {
		for step, l := uint32(0), x.level(n); step < maxProbes; step++ {
			b := l.probe(hash, step)
			tags := b.tags.Load()
			for matches := matching(tags, tagOf(hash)); matches != 0; matches &= matches - 1 {
				if e := entry(b.entries[firstMatch(matches)].Load()); e.hash() == hash && accept(e.slot()) {
					return e.slot()
				}
			}
			if tags < oneOverflow {
				break
			}
		}
	}
	return 0
}

// insert reports false if even the last level has no room.
func (x *index) insert(e entry) bool {
	for {
		n := x.newest.Load()
		if x.level(n).insert(e) {
			return true
		}
		if n == lastLevel {
			return false
		}
		x.newest.CompareAndSwap(n, n+1) // the keeper is late
	}
}

func (l level) insert(e entry) bool {
	for step := range uint32(maxProbes) {
		b := l.probe(e.hash(), step)
		for tags := b.tags.Load(); matching(tags, 0) != 0; tags = b.tags.Load() {
			if i := firstMatch(matching(tags, 0)); b.tags.CompareAndSwap(tags, tags|tagOf(e.hash())<<(8*i)) {
				b.entries[i].Store(uint64(e))
				return true
			}
		}
		b.tags.Add(oneOverflow)
	}
	l.uncount(e.hash(), maxProbes)
	return false
}

// uncount takes back the overflows of an entry that passed so many buckets.
func (l level) uncount(hash, passed uint32) {
	for step := range passed {
		l.probe(hash, step).tags.Add(^uint64(oneOverflow - 1))
	}
}

// remove ignores an entry that is not there.
func (x *index) remove(e entry) {
	for n := x.oldest.Load(); n <= x.newest.Load(); n++ {
		x.level(n).remove(e)
	}
}

func (l level) remove(e entry) {
	tag := tagOf(e.hash())
	for step := range uint32(maxProbes) {
		b := l.probe(e.hash(), step)
		tags := b.tags.Load()
		for matches := matching(tags, tag); matches != 0; matches &= matches - 1 {
			if i := firstMatch(matches); b.entries[i].CompareAndSwap(uint64(e), 0) {
				b.tags.Add(-(tag << (8 * i)))
				l.uncount(e.hash(), step)
				return
			}
		}
		if tags < oneOverflow {
			return
		}
	}
}

// copyForward enters in the newest level what some buckets of the oldest hold.
// Nobody may still be adding to those.
func (x *index) copyForward(buckets []bucket) {
	for b := range buckets {
		for i := range buckets[b].entries {
			place := &buckets[b].entries[i]
			// Whoever removed it meanwhile may have looked for the copy too early.
			if e := place.Load(); e != 0 && x.insert(entry(e)) && place.Load() != e {
				x.remove(entry(e))
			}
		}
	}
}
