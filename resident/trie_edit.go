package resident

import (
	"math/bits"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
)

// maxOwnPrefixes bounds the prefixes that end in one node. Only 511 differ.
const maxOwnPrefixes = 4096

// edit adds or removes a prefix.
type edit struct {
	address
	leaf    Leaf
	length  uint8
	removes bool
}

// tries holds the edits of a group of prefixes until they are applied together, which writes each node once.
type tries struct {
	pending map[exactMatch]*batch
	lastKey exactMatch
	last    *batch
}

// exactMatch is the values under a group's mask.
type exactMatch [maxHashed]uint64

// batch is the edits of one trie. A large one is kept by first byte, so that it can be applied in parts.
type batch struct {
	few  []edit
	many *[256][]edit
}

const fewEdits = 1024

func (b *batch) add(e edit) {
	switch {
	case b.many != nil:
		b.many[e.byteAt(0)] = grow.Append(b.many[e.byteAt(0)], e)
	case len(b.few) < fewEdits:
		b.few = append(b.few, e)
	default:
		b.many = new([256][]edit)
		for _, earlier := range append(b.few, e) {
			b.add(earlier)
		}
		b.few = nil
	}
}

// take returns about so many of the edits, and reports whether any may be left.
func (b *batch) take(limit int) (edits []edit, more bool) {
	if b.many == nil {
		return b.few, false
	}
	for first := range b.many {
		if len(edits) >= limit {
			return edits, true
		}
		edits, b.many[first] = append(edits, b.many[first]...), nil
	}
	return edits, false
}

// editPrefix notes an edit for the trie of an exact match.
func (g *group) editPrefix(exact match, e edit) {
	var key exactMatch
	for i, term := range g.mask() {
		key[i] = exact.term(term.Word).Value
	}
	if g.last == nil || key != g.lastKey {
		if g.pending == nil {
			g.pending = map[exactMatch]*batch{}
		}
		if g.lastKey, g.last = key, g.pending[key]; g.last == nil {
			g.last = new(batch)
			g.pending[key] = g.last
		}
	}
	g.last.add(e)
}

// applyEdits applies about so many of a group's pending edits, and returns what is left of that.
func (t *Table) applyEdits(g *group, limit int) int {
	for key, b := range g.pending {
		if limit <= 0 {
			return 0
		}
		edits, more := b.take(limit)
		if limit -= len(edits) + 1; !more {
			delete(g.pending, key)
			g.last = nil
		}
		t.editTrieOf(g, &key, edits)
	}
	return limit
}

func (t *Table) editTrieOf(g *group, key *exactMatch, edits []edit) {
	exact := slices.Clone(g.mask())
	for i := range exact {
		exact[i].Value = key[i]
	}
	var root ref
	hash := exact.hash(exact, t.secret)
	g.remove(hash, func(r *record) bool {
		if slices.Equal(r.match(), exact) {
			root = ref(r.leaf)
		}
		return root != 0
	})
	if t.heap.denseLevels = 0; g.broad {
		t.heap.denseLevels = 2
	}
	if root = t.heap.editNode(root, 0, edits, make([]edit, len(edits))).child; root != 0 {
		g.insert(t.draft.write(Leaf(root), hash, exact, nil))
	}
}

// ownPrefix ends in a node's byte, of which it covers some values.
type ownPrefix struct {
	leaf        Leaf
	first, last uint8
}

// contents is a node, taken apart.
type contents struct {
	children [256]link
	own      []ownPrefix
}

// editChild returns what takes the place of a node, a tail or nothing. Spare is as long as edits, and both are overwritten.
func (h *heap) editChild(r ref, depth int, edits, spare []edit) link {
	if r != 0 && r&isTail == 0 || depth < h.denseLevels {
		return h.editNode(r, depth, edits, spare)
	}
	if r &^= isTail; r != 0 {
		var all []edit
		t := at[tail](h.Shared, r.offset())
		for j, leaf := range t.leaves {
			if leaf != 0 {
				all = append(all, edit{address: t.addresses[j], leaf: leaf, length: t.lengths[j]})
			}
		}
		h.retire(r, sizeOf[tail]())
		edits = append(all, edits...)
		spare = make([]edit, len(edits))
	}
	if len(edits) > 4*maxTail {
		return h.editNode(0, depth, edits, spare)
	}
	left := edits[:0]
	for _, e := range edits {
		if e.removes {
			left = slices.DeleteFunc(left, func(other edit) bool { return other.leaf == e.leaf })
		} else {
			left = append(left, e)
		}
	}
	switch {
	case len(left) == 0:
		return link{}
	case len(left) > maxTail:
		return h.editNode(0, depth, left, spare[:len(left)])
	}
	r = h.alloc(sizeOf[tail]())
	t := at[tail](h.Shared, r.offset())
	*t = tail{}
	to := link{child: r | isTail}
	for j, e := range left {
		t.lengths[j], t.leaves[j], t.addresses[j] = e.length, e.leaf, e.address
		value := e.byteAt(depth)
		to.leads |= leadsOf(value, value|^masksOfLengths[e.length].byteAt(depth))
	}
	return to
}

func (h *heap) editNode(r ref, depth int, edits, spare []edit) link {
	c := h.takeApart(r, depth)
	var ends [256]int32
	deeper := edits[:0]
	for _, e := range edits {
		value := e.byteAt(depth)
		switch wild := 8*(depth+1) - int(e.length); {
		case wild < 0:
			deeper = append(deeper, e)
			ends[value]++
		case e.removes:
			c.own = slices.DeleteFunc(c.own, func(p ownPrefix) bool { return p.leaf == e.leaf })
		case len(c.own) == maxOwnPrefixes:
			panic(failure{ErrUnsuited})
		default:
			c.own = append(c.own, ownPrefix{e.leaf, value, value | (1<<wild - 1)})
		}
	}
	if len(deeper) == 0 {
		return h.writeNode(c, depth)
	}
	// A stable sort by this byte.
	var total int32
	for value, count := range &ends {
		ends[value], total = total, total+count
	}
	for _, e := range deeper {
		end := &ends[e.byteAt(depth)]
		spare[*end] = e
		*end++
	}
	var begin int32
	for value, end := range &ends {
		if end > begin {
			c.children[value] = h.editChild(c.children[value].child, depth+1, spare[begin:end], edits[begin:end])
			begin = end
		}
	}
	return h.writeNode(c, depth)
}

func hasChild(o outcome) bool { return o.child != 0 }

// takeApart retires a node, if there is one, and returns what it held.
func (h *heap) takeApart(r ref, depth int) *contents {
	if h.levels[depth] == nil {
		h.levels[depth] = new(contents)
	}
	c := h.levels[depth]
	if *c = (contents{own: append(c.own[:0], h.ownPrefixes[r]...)}); r == 0 {
		return c
	}
	delete(h.ownPrefixes, r)
	n, runBytes := at[node](h.Shared, r.offset()), leafBytes
	if r&isTwig == 0 {
		outcomes := sliceAt[outcome](h.Shared, r.offset()+nodeBytes, int(n.runs))
		for value := range c.children {
			c.children[value] = outcomes[n.runOf(uint8(value))].link
		}
		runBytes = outcomeBytes
	}
	h.retire(r&^(isTwig|isSparse|isDense), nodeBytes+uintptr(n.runs)*runBytes)
	return c
}

// writeNode returns a new node, or none if it would be empty.
func (h *heap) writeNode(c *contents, depth int) link {
	var best [256]Leaf
	for _, p := range c.own {
		for value := int(p.first); value <= int(p.last); value++ {
			best[value] = h.better(best[value], p.leaf)
		}
	}
	var room [256]outcome
	var leads uint32
	n, outcomes, kind := node{}, room[:0], isSparse
	for value, last := 0, -1; value < len(best); value++ {
		if best[value] != 0 || c.children[value].child != 0 {
			n.taken, leads = n.taken|1<<(value/4), leads|1<<(value/8)
		}
		if last < 0 || best[value] != best[last] || c.children[value] != c.children[last] {
			n.starts[value/64] |= 1 << (value % 64)
			outcomes, last = append(outcomes, outcome{best[value], c.children[value]}), value
		}
	}
	if n.taken == 0 {
		return link{}
	}
	if depth >= max(h.denseLevels, 1) && !slices.ContainsFunc(outcomes, hasChild) {
		kind = isTwig
	} else if depth < h.denseLevels || len(outcomes) > maxSparseRuns {
		for value := range room {
			room[value], n.starts[value/64] = outcome{best[value], c.children[value]}, ^uint64(0)
		}
		outcomes, kind = room[:], isDense
	}
	n.starts[0], n.runs = n.starts[0]&^1, uint32(len(outcomes))
	for word, starts := range n.starts[:len(n.starts)-1] {
		n.before[word+1] = n.before[word] + uint8(bits.OnesCount64(starts))
	}
	r := h.place(&n, outcomes, kind) | kind
	if len(c.own) > 0 {
		h.ownPrefixes[r] = slices.Clone(c.own)
	}
	return link{r, leads}
}

func (h *heap) place(n *node, outcomes []outcome, kind ref) (r ref) {
	if kind == isTwig {
		r = h.alloc(nodeBytes + uintptr(n.runs)*leafBytes)
		for i, leaves := 0, sliceAt[Leaf](h.Shared, r.offset()+nodeBytes, len(outcomes)); i < len(leaves); i++ {
			leaves[i] = outcomes[i].leaf
		}
	} else {
		r = h.alloc(nodeBytes + uintptr(n.runs)*outcomeBytes)
		copy(sliceAt[outcome](h.Shared, r.offset()+nodeBytes, len(outcomes)), outcomes)
	}
	*at[node](h.Shared, r.offset()) = *n
	return r
}
