package resident

import (
	"errors"
	"iter"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// ErrUnsuited says that a table's rules are too much alike, or too little, to be searched quickly.
var ErrUnsuited = errors.New("too many of its rules would have to be tried one by one")

// maxBucketBytes bounds the time that one packet can take in a group.
const maxBucketBytes = 32 << 10

// bucket is followed by its records, best first.
type bucket struct{ bytes uintptr }

// record is followed by its terms, and then by its clauses.
type record struct {
	leaf  Leaf   // or the ref of a trie
	hash  uint32 // under the mask of its group
	words uint16 // of all of it
	terms uint16
}

func (r *record) match() match {
	return unsafe.Slice((*flow.Term)(unsafe.Add(unsafe.Pointer(r), sizeOf[record]())), r.terms)
}

func (r *record) clauses() []clause {
	begin := sizeOf[record]() + uintptr(r.terms)*sizeOf[flow.Term]()
	return unsafe.Slice((*clause)(unsafe.Add(unsafe.Pointer(r), begin)), (r.bytes()-begin)/sizeOf[clause]())
}

func (r *record) bytes() uintptr { return uintptr(r.words) * 8 }

// draft is room for a record that is in no bucket.
type draft [maxBucketBytes / 8]uint64

func (d *draft) write(leaf Leaf, hash uint32, m match, clauses []clause) *record {
	bytes := sizeOf[record]() + uintptr(len(m))*sizeOf[flow.Term]() + uintptr(len(clauses))*sizeOf[clause]()
	if bytes >= maxBucketBytes {
		panic(failure{ErrUnsuited})
	}
	r := (*record)(unsafe.Pointer(d))
	*r = record{leaf, hash, uint16(bytes / 8), uint16(len(m))}
	copy(r.match(), m)
	copy(r.clauses(), clauses)
	return r
}

func (s *Shared) firstRecord(b ref) *record { return at[record](s, b.offset()+sizeOf[bucket]()) }

// records yields the records of a bucket, which may be none.
func (s *Shared) records(b ref) iter.Seq[*record] {
	return func(yield func(*record) bool) {
		if b == 0 {
			return
		}
		for next, end := b.offset()+sizeOf[bucket](), b.offset()+at[bucket](s, b.offset()).bytes; next < end; {
			r := at[record](s, next)
			if next += r.bytes(); !yield(r) {
				return
			}
		}
	}
}

// writeBucket returns a new bucket of records, or none.
func (h *heap) writeBucket(records []*record) ref {
	if len(records) == 0 {
		return 0
	}
	bytes := sizeOf[bucket]()
	for _, r := range records {
		bytes += r.bytes()
	}
	if bytes > maxBucketBytes {
		panic(failure{ErrUnsuited})
	}
	b := h.alloc(bytes)
	at[bucket](h.Shared, b.offset()).bytes = bytes
	rest := sliceAt[byte](h.Shared, b.offset(), int(bytes))[sizeOf[bucket]():]
	for _, r := range records {
		rest = rest[copy(rest, unsafe.Slice((*byte)(unsafe.Pointer(r)), r.bytes())):]
	}
	return b
}

func (h *heap) retireBucket(b ref) {
	if b != 0 {
		h.retire(b, at[bucket](h.Shared, b.offset()).bytes)
	}
}

// matches reports whether the packet at an index matches a record.
func (s *Searcher) matches(r *record, i uint8) bool {
	var differ uint64
	term := (*flow.Term)(unsafe.Add(unsafe.Pointer(r), sizeOf[record]()))
	for left := r.terms; left > 0; left-- {
		differ |= s.columns[term.Word%maxWords][i%packet.MaxBurst]&term.Mask ^ term.Value
		term = (*flow.Term)(unsafe.Add(unsafe.Pointer(term), sizeOf[flow.Term]()))
	}
	return differ == 0
}

// scan compares packets with the rules in their buckets.
func (s *Searcher) scan(hits *hits) {
	for k, i := range hits.indexes() {
		best := &s.Leaves[i%packet.MaxBurst]
		for r := range s.shared.records(hits.refs[k%packet.MaxBurst]) {
			if r.leaf.rank() < best.rank() {
				break
			}
			if s.matches(r, i) {
				*best = s.shared.better(*best, r.leaf)
				break
			}
		}
	}
}
