package classifier

import (
	"cmp"
	"slices"

	"github.com/google/btree"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// A loose delete or a check for overlaps may name only a part of a subtable's
// mask, and then has to scan it. Once that part has been asked for often enough to
// pay for an index it gets one, until the upkeep of that has cost as much again.

const (
	minIndexed    = 32 // matches
	scansPerIndex = 8
	maxPartials   = 8
)

// partial is a part of a subtable's mask that has been asked for.
type partial struct {
	masks  []uint64              // one for each word of the shape
	asked  int                   // times
	upkeep int                   // changes of the subtable since the last of those
	heads  *btree.BTreeG[uint64] // the hash of the part above each head's slot; nil until it pays
}

func (p *partial) hash(values []uint64) (h uint64) {
	for i, mask := range p.masks {
		h = Mix(h, values[i]&mask)
	}
	return h << 32
}

func (p *partial) item(head *Entry) uint64 { return p.hash(head.values) | uint64(head.slot) }

// agreeing visits the heads of the matches that share a key with the given one,
// until visit returns false. It reports whether it came to the end.
func (t *subtable) agreeing(value, mask *flow.Key, visit func(head *Entry) bool) bool {
	if t.shape.coveredBy(mask) {
		head := t.head(value, t.shape.hash(value))
		return head == nil || visit(head)
	}
	more := true
	try := func(head *Entry) bool {
		t.space.pace()
		more = !head.agrees(value, mask) || visit(head)
		return more
	}
	p := t.indexFor(mask)
	if p == nil {
		t.scan(try)
		return more
	}
	hash := p.hash(t.shape.appendWords(make([]uint64, 0, 16), value))
	p.heads.AscendGreaterOrEqual(hash, func(item uint64) bool { return item>>32 == hash>>32 && try(t.space.entry(slot(item))) })
	return more
}

func (t *subtable) scan(visit func(head *Entry) bool) {
	for _, head := range t.heads {
		if head.slot != noSlot && !visit(t.space.entry(head.slot)) {
			return
		}
	}
}

// indexFor notes that a mask is asked for, and returns its index if it has one by now.
func (t *subtable) indexFor(mask *flow.Key) *partial {
	if t.matches < minIndexed {
		return nil
	}
	masks := t.shape.appendWords(make([]uint64, 0, 16), mask)
	at := slices.IndexFunc(t.partials, func(p *partial) bool { return slices.Equal(p.masks, masks) })
	if at < 0 {
		if len(t.partials) == maxPartials {
			slices.SortFunc(t.partials, func(a, b *partial) int { return cmp.Compare(b.asked, a.asked) })
			t.partials = t.partials[:maxPartials-1]
		}
		at, t.partials = len(t.partials), append(t.partials, &partial{masks: slices.Clone(masks)})
	}
	p := t.partials[at]
	if p.asked, p.upkeep = p.asked+1, 0; p.asked < scansPerIndex {
		return nil
	}
	if p.heads == nil {
		p.heads = btree.NewOrderedG[uint64](2 * treeDegree)
		t.scan(func(head *Entry) bool {
			t.space.pace()
			p.heads.ReplaceOrInsert(p.item(head))
			return true
		})
	}
	return p
}

// replaceHead keeps the indexes up to date. Either head may be nil.
func (t *subtable) replaceHead(old, head *Entry) {
	t.partials = slices.DeleteFunc(t.partials, func(p *partial) bool {
		if p.heads != nil && old != nil {
			p.heads.Delete(p.item(old))
		}
		if p.heads != nil && head != nil {
			p.heads.ReplaceOrInsert(p.item(head))
		}
		p.upkeep++
		return p.upkeep > t.matches
	})
}
