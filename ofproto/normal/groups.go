package normal

import (
	"cmp"
	"net/netip"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
)

// Group is an IP multicast group within a VLAN. With no address it stands for
// the VLAN's multicast routers, which listen to every group.
type Group struct {
	Addr netip.Addr `journal:"1"`
	VLAN uint16     `journal:"2"`
}

// GroupTable knows which ports listen to each group.
type GroupTable struct {
	listeners map[Group]map[*Port]*item[Group]
	routed    int // how many keys of listeners are for routers
	members   ledger[Group]
	routers   ledger[Group] // apart, for they never make way
	limit     int
	age       time.Duration
	scope     depend.Scope
}

func newGroupTable(invalidate func(depend.Tag)) *GroupTable {
	return &GroupTable{listeners: map[Group]map[*Port]*item[Group]{}, scope: depend.NewScope(invalidate)}
}

// Tag changes with the group's listeners.
func (t *GroupTable) Tag(g Group) depend.Tag { return depend.On(t.scope, g) }

// Registered reports whether any port listens to the group.
func (t *GroupTable) Registered(g Group) bool { return t.listeners[g] != nil }

// Listens reports whether this port does.
func (t *GroupTable) Listens(g Group, p *Port) bool { return t.listeners[g][p] != nil }

func (t *GroupTable) ledgerOf(g Group) *ledger[Group] {
	if g.Addr.IsValid() {
		return &t.members
	}
	return &t.routers
}

func (t *GroupTable) join(g Group, p *Port, now time.Time) {
	if it := t.listeners[g][p]; it != nil {
		it.touch(now)
		return
	}
	if !t.Registered(g) {
		if g.Addr.IsValid() {
			t.shrink(t.limit - 1)
		} else {
			t.routed++
		}
		t.listeners[g] = map[*Port]*item[Group]{}
	}
	it := &item[Group]{value: g}
	t.listeners[g][p] = it
	t.ledgerOf(g).add(it, p, now)
	t.scope.Changed(t.Tag(g))
}

func (t *GroupTable) leave(g Group, p *Port) {
	if it := t.listeners[g][p]; it != nil {
		t.drop(it)
	}
}

func (t *GroupTable) drop(it *item[Group]) {
	g := it.value
	delete(t.listeners[g], it.port())
	if len(t.listeners[g]) == 0 {
		delete(t.listeners, g)
		if !g.Addr.IsValid() {
			t.routed--
		}
	}
	t.ledgerOf(g).remove(it)
	t.scope.Changed(t.Tag(g))
}

func (t *GroupTable) shrink(groups int) {
	for len(t.listeners)-t.routed > groups {
		t.drop(t.members.victim())
	}
}

func (t *GroupTable) expire(now time.Time) {
	t.members.expire(now.Add(-t.age), t.drop)
	t.routers.expire(now.Add(-t.age), t.drop)
}

func (t *GroupTable) flushPort(p *Port) {
	for _, l := range []*ledger[Group]{&t.members, &t.routers} {
		for it := range l.of(p) {
			t.drop(it)
		}
	}
}

// Flush forgets every listener.
func (t *GroupTable) Flush() {
	for _, ports := range t.listeners {
		for _, it := range ports {
			t.drop(it)
		}
	}
}

// GroupEntry is a row of the table.
type GroupEntry struct {
	Group
	Port *Port
	Seen time.Time
}

// Entries returns the listeners by VLAN, group and port.
func (t *GroupTable) Entries() []GroupEntry {
	var entries []GroupEntry
	for g, ports := range t.listeners {
		for p, it := range ports {
			entries = append(entries, GroupEntry{g, p, it.seen})
		}
	}
	slices.SortFunc(entries, func(a, b GroupEntry) int {
		return cmp.Or(cmp.Compare(a.VLAN, b.VLAN), a.Addr.Compare(b.Addr), cmp.Compare(a.Port.Members[0], b.Port.Members[0]))
	})
	return entries
}
