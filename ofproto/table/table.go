package table

import (
	"iter"
	"math"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/classifier"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// NoLimit is the Limit of a table that takes any number of flows.
const NoLimit = math.MaxInt

// Table is one flow table.
type Table struct {
	ID uint8
	// Miss is what happens to a packet that matches no flow.
	Miss openflow.TableMiss
	Config
	Lookups, Matches uint64

	rules       *classifier.Classifier[Rule]
	list        []*Rule               // mostly in the order of arrival, and so of memory, which makes a scan fast
	cookies     map[uint64]cookieList // of the rules whose cookie is not zero
	withCookies int
	evictor     *evictor // while Evict is set
}

// Config says how many flows a table takes, and what happens to one more.
type Config struct {
	Limit int
	Evict bool
	// EvictionGroups divides the flows into groups, of which the largest loses one.
	EvictionGroups []flow.Subfield
}

// Len counts the flows.
func (t *Table) Len() int { return t.rules.Len() }

// Lookup returns the best flow for a key, or nil, and describes the search in footprint.
func (t *Table) Lookup(key *flow.Key, footprint *classifier.Footprint) *Rule {
	return t.rules.Lookup(key, footprint)
}

// Find returns the flow with exactly this match and priority, or nil.
func (t *Table) Find(value, mask *flow.Key, priority uint16) *Rule {
	return t.rules.Find(value, mask, priority)
}

// Credit counts packets that were looked up, and those of them that matched.
func (t *Table) Credit(lookups, matches uint64) {
	t.Lookups += lookups
	t.Matches += matches
}

// CountCookie counts the flows that have a cookie, which is what limits a learn action.
func (t *Table) CountCookie(cookie uint64) int {
	if cookie == 0 {
		return t.Len() - t.withCookies
	}
	return t.cookies[cookie].len
}

// candidates yields the rules within a filter's match, or at least those with its cookie.
func (t *Table) candidates(f *openflow.FlowFilter) iter.Seq[*Rule] {
	switch byCookie := f.CookieMask == math.MaxUint64 && f.Cookie != 0; {
	case !byCookie && f.Match.Mask == flow.Key{}:
		return slices.Values(t.list)
	case !byCookie:
		return t.rules.Within(&f.Match.Key, &f.Match.Mask)
	}
	return func(yield func(*Rule) bool) {
		for r := t.cookies[f.Cookie].head; r != nil; r = r.nextCookie {
			if r.Within(&f.Match.Key, &f.Match.Mask) && !yield(r) {
				return
			}
		}
	}
}

// insert adds a rule, unless one has its match and priority, which it returns.
func (t *Table) insert(r *Rule) (existing *Rule) {
	if existing = t.rules.Insert(r); existing == nil {
		r.listed, t.list = int32(len(t.list)), append(t.list, r)
	}
	return existing
}

func (t *Table) remove(r *Rule) {
	t.rules.Remove(r)
	end := len(t.list) - 1
	last := t.list[end]
	last.listed, t.list[r.listed] = r.listed, last
	t.list[end], t.list = nil, t.list[:end]
	if end < cap(t.list)/8 {
		t.list = slices.Clone(t.list)
	}
}

type cookieList struct {
	head *Rule
	len  int
}

func (t *Table) linkCookie(r *Rule) {
	if r.Cookie == 0 {
		return
	}
	if t.cookies == nil {
		t.cookies = map[uint64]cookieList{}
	}
	list := t.cookies[r.Cookie]
	if r.nextCookie = list.head; list.head != nil {
		list.head.prevCookie = r
	}
	t.cookies[r.Cookie] = cookieList{r, list.len + 1}
	t.withCookies++
}

func (t *Table) unlinkCookie(r *Rule) {
	if r.Cookie == 0 {
		return
	}
	list := t.cookies[r.Cookie]
	if r.prevCookie != nil {
		r.prevCookie.nextCookie = r.nextCookie
	} else {
		list.head = r.nextCookie
	}
	if r.nextCookie != nil {
		r.nextCookie.prevCookie = r.prevCookie
	}
	r.prevCookie, r.nextCookie = nil, nil
	t.withCookies--
	if list.len--; list.len == 0 {
		delete(t.cookies, r.Cookie)
	} else {
		t.cookies[r.Cookie] = list
	}
}
