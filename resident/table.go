package resident

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"unsafe"
)

const (
	// A group takes so many rules that agree on its mask. Comparing more costs more than another group.
	maxCrowd = 48
	// From so many groups on, rules are crowded into those that there are.
	maxGroups = 96
)

// Address is where workers find a version of a table.
type Address uint32

// version is all that a search needs of a table. The heads of its groups follow it.
type version struct {
	secret       uint64
	miss         Leaf
	words        WordSet // that any rule reads
	indexes      uint64  // a bit for each clause that every conjunction has
	sketch       ref
	groups       uint16
	clauseGroups uint16 // which come last
}

func (s *Shared) versionAt(a Address) *version {
	return at[version](s, ref(at[atomic.Uint32](s, ref(a).offset()).Load()).offset())
}

func (v *version) heads() []groupHead {
	return unsafe.Slice((*groupHead)(unsafe.Add(unsafe.Pointer(v), sizeOf[version]())), v.groups)
}

func (v *version) ordinary() []groupHead { return v.heads()[:v.groups-v.clauseGroups] }
func (v *version) clauses() []groupHead  { return v.heads()[v.groups-v.clauseGroups:] }
func (v *version) bytes() uintptr        { return sizeOf[version]() + uintptr(v.groups)*sizeOf[groupHead]() }

// Table is control's side of a table. Workers see its edits after Commit, and then
// Switch or Move. After an error, only Close may follow.
type Table struct {
	version // the next, but for its groups
	heap    heap
	list    []*group
	latest  ref
	address Address
	conjunctions

	rules, edits                int
	plannedRules, plannedGroups int // at the first commit

	// Scratch.
	draft        *draft
	match, exact match
}

// NewTable returns an empty table, laid out for so many rules like those of a sample.
// A search that finds no rule gives miss.
func NewTable(store *Store, sample []Rule, rules int, miss Leaf) (t *Table, err error) {
	t = &Table{
		version: version{secret: rand.Uint64(), miss: miss.asMiss(), indexes: math.MaxUint64}, heap: heap{Shared: store.shared, store: store, free: map[uint32][]ref{}, ownPrefixes: map[ref][]ownPrefix{}},
		conjunctions: conjunctions{cells: map[conjunction]cellRun{}}, draft: new(draft),
	}
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	defer catch(&err)
	t.sketch = t.heap.alloc(sizeOf[sketch]())
	*at[sketch](store.shared, t.sketch.offset()) = sketch{}
	for _, p := range plan(sample, rules) {
		t.list = append(t.list, newGroup(&t.heap, p.head, p.mask, p.records))
	}
	return t, nil
}

// Close frees the table, which no worker may search any more.
func (t *Table) Close() {
	t.heap.store.free(t.heap.chunks)
	t.heap.chunks, t.heap.ownPrefixes = nil, nil
}

func kindOf(r *Rule) kind {
	if len(r.Clauses) > 0 {
		return clauses
	}
	return filters
}

// Add adds a rule. It keeps no reference to it.
func (t *Table) Add(r *Rule) (err error) {
	defer catch(&err)
	var f family
	f, t.match = splitFamily(t.match[:0], r.Match)
	for _, term := range t.match {
		t.words.Add(term.Word, term.Word+1)
	}
	t.heap.ties[r.Leaf.Slot()] = r.Tie
	t.rules, t.edits = t.rules+1, t.edits+1
	g := t.editTrie(r, f, false)
	if g == nil {
		g = t.groupFor(kindOf(r), f)
		g.insert(t.draft.write(r.Leaf, t.match.hash(g.mask(), t.secret), t.match, t.hold(r)))
	}
	g.rank = max(g.rank, r.Leaf.rank())
	for _, c := range r.Clauses {
		g.indexes, t.indexes = g.indexes|1<<c.Index, t.indexes&(1<<c.Count-1)
	}
	return nil
}

// Remove takes out a rule that was added just so.
func (t *Table) Remove(r *Rule) (err error) {
	defer catch(&err)
	var f family
	f, t.match = splitFamily(t.match[:0], r.Match)
	t.rules, t.edits = t.rules-1, t.edits+1
	if t.editTrie(r, f, true) != nil {
		return nil
	}
	for _, g := range t.list {
		if t.suits(g, kindOf(r), f) && g.remove(t.match.hash(g.mask(), t.secret), func(other *record) bool { return other.leaf == r.Leaf }) {
			t.release(r)
			return nil
		}
	}
	panic("resident: a rule was removed that was never added")
}

// editTrie notes an edit in the group of prefixes that has a place for t.match, and returns that, or nil.
func (t *Table) editTrie(r *Rule, f family, removes bool) *group {
	for _, g := range t.list {
		if g.kind != prefixes || g.family != f || len(r.Clauses) > 0 {
			continue
		}
		value, length, exact, ok := g.field.split(t.exact[:0], t.match)
		if t.exact = exact; ok && exact.sameMask(g.mask()) {
			g.editPrefix(exact, edit{value, r.Leaf, length, removes})
			return g
		}
	}
	return nil
}

func (t *Table) suits(g *group, k kind, f family) bool {
	return g.kind == k && g.family == f && t.match.covers(g.mask())
}

// groupFor returns the group that should take t.match: the one that the fewest other packets lead to it, unless that is crowded.
func (t *Table) groupFor(k kind, f family) *group {
	mask := t.match[:min(len(t.match), maxHashed)]
	var tightest, roomiest *group
	least, full := 0, len(t.list) >= maxGroups
	for _, g := range t.list {
		if !t.suits(g, k, f) || tightest != nil && g.mask().bits() <= tightest.mask().bits() {
			continue
		}
		crowd := g.crowd(t.match.hash(g.mask(), t.secret))
		if crowd < maxCrowd {
			tightest = g
		}
		if full = full || g.mask().sameMask(mask); roomiest == nil || crowd < least {
			roomiest, least = g, crowd
		}
	}
	if tightest != nil {
		return tightest
	}
	if full && roomiest != nil {
		return roomiest
	}
	if full {
		mask = nil
	}
	t.list = append(t.list, newGroup(&t.heap, groupHead{kind: k, family: f}, mask, 1))
	return t.list[len(t.list)-1]
}

// Advance does a part of the next Commit, for about so many edits. It reports whether it should be called again.
func (t *Table) Advance(edits int) (more bool, err error) {
	defer catch(&err)
	for _, g := range t.list {
		edits = t.applyEdits(g, edits)
	}
	return edits <= 0, nil
}

// Commit makes a version with all the edits so far.
func (t *Table) Commit() (err error) {
	defer catch(&err)
	var ordinary, conjuncts []*group
	for _, g := range t.list {
		if t.applyEdits(g, math.MaxInt); g.records == 0 {
			continue
		}
		if g.commit(); g.kind == clauses {
			conjuncts = append(conjuncts, g)
		} else {
			ordinary = append(ordinary, g)
		}
	}
	slices.SortStableFunc(ordinary, func(a, b *group) int { return cmp.Compare(b.rank, a.rank) })
	// A large set of values is the likeliest to rule a packet out.
	slices.SortStableFunc(conjuncts, func(a, b *group) int { return cmp.Compare(b.records, a.records) })
	t.clauseGroups = uint16(len(conjuncts))
	if t.groups = uint16(len(ordinary) + len(conjuncts)); t.latest == 0 {
		t.plannedRules, t.plannedGroups, t.edits = t.rules, len(t.list), 0
	} else {
		t.heap.retire(t.latest, at[version](t.heap.Shared, t.latest.offset()).bytes())
	}
	t.latest = t.heap.alloc(t.bytes())
	v := at[version](t.heap.Shared, t.latest.offset())
	*v = t.version
	for i, g := range append(ordinary, conjuncts...) {
		v.heads()[i] = g.groupHead
	}
	return nil
}

// Switch shows the workers that search Address the latest version.
func (t *Table) Switch() {
	at[atomic.Uint32](t.heap.Shared, ref(t.address).offset()).Store(uint32(t.latest))
}

// Move gives the latest version a new Address. The old one keeps the version that it has, and becomes garbage.
func (t *Table) Move() (err error) {
	defer catch(&err)
	if t.address != 0 {
		t.heap.retire(ref(t.address), lineBytes)
	}
	t.address, t.heap.published = Address(t.heap.alloc(lineBytes)), true
	t.Switch()
	return nil
}

// Address returns where workers find the table. It has none before the first Move.
func (t *Table) Address() Address { return t.address }

// TakeGarbage returns what the latest version and Address do not use. It must follow a Commit.
func (t *Table) TakeGarbage() Garbage {
	garbage := t.heap.retired
	t.heap.retired = nil
	return garbage
}

// Free takes back garbage, once no worker can search a version from before it.
func (t *Table) Free(garbage Garbage) {
	for _, b := range garbage {
		t.heap.release(b)
	}
}

// Outgrown reports whether a table that is laid out anew would be faster or smaller, by enough to pay for that.
func (t *Table) Outgrown() bool {
	const few = 64
	switch {
	case t.edits < t.rules/8+few/8:
		return false
	case len(t.list) > t.plannedGroups+t.plannedGroups/4+1:
		return true
	case t.rules > 4*t.plannedRules+few && (len(t.list) > 1 || t.list[0].kind != prefixes):
		return true
	}
	return t.heap.spare > t.heap.live/2+2*chunkLines
}

// Layout describes a table.
type Layout struct {
	Rules int
	// Bytes is the memory that it holds, apart from counters.
	Bytes int
	// A search asks at most so many groups of each kind.
	Hashes, Tries, ClauseHashes int
}

// Layout describes the table as of the last commit.
func (t *Table) Layout() Layout {
	l := Layout{Rules: t.rules, Bytes: len(t.heap.chunks)*chunkBytes + t.rules*int(sizeOf[uint32]())}
	if len(t.heap.chunks) == 1 {
		l.Bytes -= int(t.heap.end-t.heap.top) * lineBytes
	}
	for _, g := range t.list {
		if g.records > 0 {
			*[]*int{filters: &l.Hashes, prefixes: &l.Tries, clauses: &l.ClauseHashes}[g.kind]++
		}
	}
	return l
}
