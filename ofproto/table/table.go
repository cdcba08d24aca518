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

	rules       *classifier.Classifier[*Rule]
	flows       int                // those of rules that are not gone
	cookies     map[uint64][]*Rule // of the flows whose cookie is not zero
	withCookies int
	evictor     *evictor // while Evict is set
	jumpsTo     uint8    // the least LowestJump that any flow has had
	ttls        []uint8
}

// Config says how many flows a table takes, and what happens to one more.
type Config struct {
	Limit int
	Evict bool
	// EvictionGroups divides the flows into groups, of which the largest loses one.
	EvictionGroups []flow.Subfield
}

// Len counts the flows.
func (t *Table) Len() int { return t.flows }

// Lookup returns a version's best flow for a key, or nil, and describes the search in footprint.
func (t *Table) Lookup(key *flow.Key, v Version, footprint *classifier.Footprint) *Rule {
	return t.rules.Lookup(key, v, footprint)
}

// Find returns the flow of a version that has exactly this match and priority, or nil.
func (t *Table) Find(value, mask *flow.Key, priority uint16, v Version) *Rule {
	return t.rules.Find(value, mask, priority, v)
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
	return len(t.cookies[cookie])
}

// candidates yields the rules within a filter's match, or at least those with its cookie.
func (t *Table) candidates(f *openflow.FlowFilter, pace func()) iter.Seq[*Rule] {
	byCookie, anyMatch := f.CookieMask == math.MaxUint64 && f.Cookie != 0, f.Match.Mask == flow.Key{}
	switch {
	case !byCookie && anyMatch:
		return t.rules.All()
	case !byCookie:
		return t.rules.Within(&f.Match.Key, &f.Match.Mask)
	}
	const few = 64
	if n := t.CountCookie(f.Cookie); n > few && !anyMatch {
		if rules, all := t.withinAtMost(&f.Match, n); all {
			return slices.Values(rules)
		}
	}
	return func(yield func(*Rule) bool) {
		for _, r := range t.cookies[f.Cookie] {
			if pace(); r.Within(&f.Match.Key, &f.Match.Mask) && !yield(r) {
				return
			}
		}
	}
}

func (t *Table) withinAtMost(m *flow.Match, limit int) (rules []*Rule, all bool) {
	for r := range t.rules.Within(&m.Key, &m.Mask) {
		if len(rules) == limit {
			return nil, false
		}
		rules = append(rules, r)
	}
	return rules, true
}

// insert adds a rule to the versions from its stamp on, unless one has its match and priority, which it returns.
func (t *Table) insert(r *Rule) (existing *Rule) {
	for twin := range t.rules.Twins(r) {
		if twin.Inserted() {
			return twin
		}
	}
	t.rules.Insert(r)
	t.flows++
	return nil
}

// remove takes a rule out of all versions.
func (t *Table) remove(r *Rule) {
	t.rules.Remove(r)
	t.flows--
}

func (t *Table) linkCookie(r *Rule) {
	if r.Cookie == 0 {
		return
	}
	if t.cookies == nil {
		t.cookies = map[uint64][]*Rule{}
	}
	list := t.cookies[r.Cookie]
	r.cookieAt, t.cookies[r.Cookie] = int32(len(list)), append(list, r)
	t.withCookies++
}

func (t *Table) unlinkCookie(r *Rule) {
	if r.Cookie == 0 {
		return
	}
	t.withCookies--
	list := t.cookies[r.Cookie]
	end := len(list) - 1
	if end == 0 {
		delete(t.cookies, r.Cookie)
		return
	}
	last := list[end]
	last.cookieAt, list[r.cookieAt] = r.cookieAt, last
	if list[end], list = nil, list[:end]; end < cap(list)/8 {
		list = slices.Clone(list)
	}
	t.cookies[r.Cookie] = list
}
