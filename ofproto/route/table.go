// Package route finds the way to the far end of a tunnel: the device, the source
// address, and the next hop with its Ethernet address.
//
// The kernel decides routes. A Table remembers its answers, and invalidates the tag
// of each one that changes. Table and Neighbors take no locks and read no clock:
// they belong to whoever holds the lock of the switch.
package route

import (
	"cmp"
	"fmt"
	"maps"
	"net/netip"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
)

// maxAnswers bounds the cache, which flows that choose the far end could fill.
const maxAnswers = 1 << 16

// Query asks for the way to Dst. Src need not be valid.
type Query struct {
	Src, Dst netip.Addr
	Mark     uint32
}

// Route is a way out of the host. Gateway is not valid for a destination on the link.
type Route struct {
	Device  string     `journal:"1"`
	Gateway netip.Addr `journal:"2"`
	Src     netip.Addr `journal:"3"`
	// NoCarrier says that the device has no link.
	NoCarrier bool `journal:"-" json:"-"`
}

// Entry is a row of a routing table.
type Entry struct {
	Prefix netip.Prefix `journal:"1"`
	Mark   uint32       `journal:"2"` // that a packet must have; zero for any
	Route  `journal:"3"`
}

// Source answers for the host. Kernel is one.
type Source interface {
	Route(Query) (Route, error)
	Addresses() (map[string][]netip.Prefix, error)
}

type answer struct {
	route Route
	err   error
}

func (a answer) equal(b answer) bool {
	return a.route == b.route && fmt.Sprint(a.err) == fmt.Sprint(b.err)
}

// Table holds routes and local addresses.
type Table struct {
	source    Source
	answers   map[Query]answer
	addresses map[string][]netip.Prefix
	owners    map[netip.Addr]string // of each address, one device that has it
	user      []Entry               // the most specific first
	scope     depend.Scope
}

// NewTable returns a table that knows no local address until its first Apply.
func NewTable(source Source, invalidate func(depend.Tag)) *Table {
	return &Table{source: source, answers: map[Query]answer{}, scope: depend.NewScope(invalidate)}
}

// Tag goes with every Lookup, and QueryTag with that of one query.
func (t *Table) Tag() depend.Tag             { return t.scope.Whole() }
func (t *Table) QueryTag(q Query) depend.Tag { return depend.On(t.scope, q) }

// DeviceTag changes with the addresses of a device.
func (t *Table) DeviceTag(device string) depend.Tag { return depend.On(t.scope, device) }

// Lookup returns the route for a query, with a source address. The error says
// what the operator can do about its absence.
func (t *Table) Lookup(q Query) (Route, error) {
	route, err := t.find(q)
	if err != nil {
		return route, err
	}
	if route.Src = cmp.Or(q.Src, route.Src); !route.Src.IsValid() {
		route.Src = t.SourceOn(route.Device, cmp.Or(route.Gateway, q.Dst))
	}
	if route.Src.BitLen() != q.Dst.BitLen() {
		return route, fmt.Errorf("%s has no address from which to reach %v; give it one with \"ip address add\"", route.Device, q.Dst)
	}
	return route, nil
}

func (t *Table) find(q Query) (Route, error) {
	for _, e := range t.user {
		if e.Prefix.Contains(q.Dst) && (e.Mark == 0 || e.Mark == q.Mark) {
			return e.Route, nil
		}
	}
	a, known := t.answers[q]
	if !known {
		if len(t.answers) >= maxAnswers {
			clear(t.answers)
			t.scope.Changed(t.Tag())
		}
		a.route, a.err = t.source.Route(q)
		t.answers[q] = a
	}
	return a.route, a.err
}

// SourceOn returns the address of a device that best suits a neighbour, if it has any of that family.
func (t *Table) SourceOn(device string, neighbor netip.Addr) (best netip.Addr) {
	for _, p := range t.addresses[device] {
		if p.Contains(neighbor) && !neighbor.IsLinkLocalUnicast() {
			return p.Addr()
		}
		if p.Addr().Is4() == neighbor.Is4() && (!best.IsValid() || best.IsLinkLocalUnicast()) {
			best = p.Addr()
		}
	}
	return best
}

// Addresses returns the addresses of a device, which the caller must not change.
func (t *Table) Addresses(device string) []netip.Prefix { return t.addresses[device] }

// Owns reports whether a device has an address.
func (t *Table) Owns(device string, addr netip.Addr) bool {
	return slices.ContainsFunc(t.addresses[device], func(p netip.Prefix) bool { return p.Addr() == addr })
}

// Owner returns a device that has an address, or "". OwnerTag changes with that.
func (t *Table) Owner(addr netip.Addr) string        { return t.owners[addr] }
func (t *Table) OwnerTag(addr netip.Addr) depend.Tag { return depend.On(t.scope, addr) }

// Owners returns the Owner of each address of the host. The caller must not change the map.
func (t *Table) Owners() map[netip.Addr]string { return t.owners }

// Local returns a route to each address of the host.
func (t *Table) Local() (entries []Entry) {
	for device, prefixes := range t.addresses {
		for _, p := range prefixes {
			entries = append(entries, Entry{Prefix: netip.PrefixFrom(p.Addr(), p.Addr().BitLen()), Route: Route{Device: device, Src: p.Addr()}})
		}
	}
	return entries
}

// User returns the routes that were added by hand, which outrank the kernel's.
func (t *Table) User() []Entry { return slices.Clone(t.user) }

// Add adds a route by hand, or replaces the one with its prefix and mark.
func (t *Table) Add(e Entry) {
	t.Delete(e.Prefix, e.Mark)
	t.user = append(t.user, e)
	slices.SortStableFunc(t.user, func(a, b Entry) int { return cmp.Or(b.Prefix.Bits()-a.Prefix.Bits(), cmp.Compare(b.Mark, a.Mark)) })
}

// Delete undoes Add, and reports whether there was such a route.
func (t *Table) Delete(prefix netip.Prefix, mark uint32) bool {
	before := len(t.user)
	t.user = slices.DeleteFunc(t.user, func(e Entry) bool { return e.Prefix == prefix && e.Mark == mark })
	t.scope.Changed(t.Tag())
	return len(t.user) < before
}

// Survey is a fresh look at all that a table remembers.
type Survey struct {
	source    Source
	answers   map[Query]answer
	addresses map[string][]netip.Prefix
}

// NewSurvey begins a survey. Fill it with Run, then Apply it.
func (t *Table) NewSurvey() *Survey { return &Survey{source: t.source, answers: maps.Clone(t.answers)} }

// Run asks the host. It does not touch the table, so it needs no lock.
func (s *Survey) Run() (err error) {
	for q := range s.answers {
		route, err := s.source.Route(q)
		s.answers[q] = answer{route, err}
	}
	s.addresses, err = s.source.Addresses()
	return err
}

// Apply takes over what a survey found.
func (t *Table) Apply(s *Survey) {
	for q, fresh := range s.answers {
		if old, known := t.answers[q]; known && !old.equal(fresh) {
			t.answers[q] = fresh
			t.scope.Changed(t.QueryTag(q))
		}
	}
	for _, side := range []map[string][]netip.Prefix{t.addresses, s.addresses} {
		for device := range side {
			if !slices.Equal(t.addresses[device], s.addresses[device]) {
				t.scope.Changed(t.DeviceTag(device))
			}
		}
	}
	t.addresses = s.addresses
	owners := map[netip.Addr]string{}
	for _, e := range t.Local() {
		owners[e.Src] = max(owners[e.Src], e.Device)
	}
	for _, side := range []map[netip.Addr]string{t.owners, owners} {
		for addr := range side {
			if t.owners[addr] != owners[addr] {
				t.scope.Changed(t.OwnerTag(addr))
			}
		}
	}
	t.owners = owners
}
