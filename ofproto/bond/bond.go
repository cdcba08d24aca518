// Package bond chooses which member of a bonded port carries a frame, and which
// frames that arrive on a member are admitted.
//
// While any member is enabled, one is active and every hash bucket belongs to an
// enabled member. A Bond takes no locks and reads no clock: it belongs to whoever
// holds the lock of its bridge.
package bond

import (
	"cmp"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
)

// Mode says how traffic is spread over the members.
type Mode uint8

// The values of Port.bond_mode.
const (
	ActiveBackup Mode = iota
	BalanceSLB
	BalanceTCP
)

func (m Mode) String() string { return [...]string{"active-backup", "balance-slb", "balance-tcp"}[m] }

// Config holds a bond's settings.
type Config struct {
	Mode               Mode
	Basis              uint32
	UpDelay, DownDelay time.Duration
	// Rebalance is the time between two attempts to even the load; zero makes none.
	Rebalance time.Duration
	// Primary names the member that is active whenever it is enabled, in active-backup.
	Primary string
	// Fallback turns to active-backup while LACP has no partner.
	Fallback bool
	// AllActive admits multicast on every member of an SLB bond.
	AllActive bool
}

// Member is one interface of a bond.
type Member struct {
	Name   string
	Number uint16
	// Usable is the caller's verdict on the link. Enabled follows it, after a delay.
	Usable  bool
	Enabled bool

	wasUsable bool
	changeAt  time.Time // when Enabled catches up with Usable
}

// Bond is the state of one bonded port.
type Bond struct {
	config  Config
	members []*Member
	active  *Member
	first   string
	lacp    lacp.Status

	buckets     [Buckets]Bucket
	rebalanceAt time.Time
	announce    bool
	scope       depend.Scope
}

// New returns a bond with no members. The one named first is made active first, if it is enabled by then.
func New(first string, invalidate func(depend.Tag)) *Bond {
	return &Bond{first: first, scope: depend.NewScope(invalidate)}
}

// Tag changes with the settings, the enabled members and the active one.
func (b *Bond) Tag() depend.Tag { return b.scope.Whole() }

// Config returns the settings.
func (b *Bond) Config() Config { return b.config }

// Configure sets the settings and the members, of which only Name and Number count.
// Call Run next.
func (b *Bond) Configure(config Config, members []Member) {
	old := b.members
	b.members = nil
	for _, m := range members {
		member := &Member{Name: m.Name, Number: m.Number}
		if i := slices.IndexFunc(old, func(o *Member) bool { return o.Name == m.Name && o.Number == m.Number }); i >= 0 {
			member = old[i]
		}
		b.members = append(b.members, member)
	}
	if config == b.config && slices.Equal(old, b.members) {
		return
	}
	for _, m := range old {
		m.Enabled = m.Enabled && slices.Contains(b.members, m)
	}
	b.config, b.rebalanceAt = config, time.Time{}
	b.reassign()
}

// Members returns the members. The caller may set their Usable, and nothing else.
func (b *Bond) Members() []*Member { return b.members }

// Member returns the member of that name, or nil.
func (b *Bond) Member(name string) *Member {
	return b.find(func(m *Member) bool { return m.Name == name })
}

func (b *Bond) find(match func(*Member) bool) *Member {
	if i := slices.IndexFunc(b.members, match); i >= 0 {
		return b.members[i]
	}
	return nil
}

func isEnabled(m *Member) bool { return m.Enabled }

// EnabledMembers counts the members that are enabled.
func (b *Bond) EnabledMembers() int { return len(b.enabled()) }

// Active returns the active member, or nil if none is enabled.
func (b *Bond) Active() *Member { return b.active }

// Run follows the members' links, and rebalances when that is due.
func (b *Bond) Run(status lacp.Status, now time.Time) {
	changed := status != b.lacp
	b.lacp = status
	for _, m := range b.members {
		if m.Usable != m.wasUsable {
			m.wasUsable, m.changeAt = m.Usable, now.Add(b.delay(m))
		}
		if !m.changeAt.IsZero() && !now.Before(m.changeAt) {
			changed = changed || m.Enabled != m.Usable
			m.Enabled, m.changeAt = m.Usable, time.Time{}
		}
	}
	// With nothing else to use, the member that came up first need not wait.
	if b.find(isEnabled) == nil {
		if m := b.longestWaiting(); m != nil {
			m.Enabled, m.changeAt, changed = true, time.Time{}, true
		}
	}
	if changed {
		b.reassign()
	}
	b.rebalanceIfDue(now)
}

func (b *Bond) delay(m *Member) time.Duration {
	if m.Usable {
		return b.config.UpDelay
	}
	return b.config.DownDelay
}

func (b *Bond) longestWaiting() (first *Member) {
	for _, m := range b.members {
		if m.Usable && !m.changeAt.IsZero() &&
			(first == nil || m.changeAt.Before(first.changeAt) || m.changeAt.Equal(first.changeAt) && m.Name == b.config.Primary) {
			first = m
		}
	}
	return first
}

// reassign restores the package's invariant.
func (b *Bond) reassign() {
	active := b.active
	if primary := b.Member(b.config.Primary); primary != nil && primary.Enabled && b.Mode() == ActiveBackup {
		active = primary
	} else if active == nil || !active.Enabled {
		active = cmp.Or(b.find(func(m *Member) bool { return m.Enabled && m.Name == b.first }), b.find(isEnabled))
	}
	b.announce = b.announce || active != b.active
	b.active = active
	b.spread()
	b.scope.Changed(b.Tag())
}

// Enable enables or disables a member at once, until its link next changes.
func (b *Bond) Enable(m *Member, enabled bool) {
	m.Enabled, m.changeAt = enabled, time.Time{}
	b.reassign()
}

// Activate makes an enabled member the active one, unless a primary outranks it.
func (b *Bond) Activate(m *Member) {
	b.active, b.announce = m, true
	b.reassign()
}

// TakeAnnouncement reports, once, that traffic has moved to another member and
// that the switch upstream must be taught so. With LACP it has no need.
func (b *Bond) TakeAnnouncement() bool {
	due := b.announce && b.lacp != lacp.Negotiated && b.Working()
	b.announce = false
	return due
}

// Mode returns the mode in force.
func (b *Bond) Mode() Mode {
	if b.lacp == lacp.Configured && b.config.Fallback {
		return ActiveBackup
	}
	return b.config.Mode
}

// Working reports whether the bond carries traffic at all.
func (b *Bond) Working() bool {
	switch {
	case b.active == nil:
		return false
	case b.lacp == lacp.Configured:
		return b.config.Fallback
	}
	return b.lacp == lacp.Negotiated || b.config.Mode != BalanceTCP
}

// CanWork reports whether the bond would be Working if a member were usable.
func (b *Bond) CanWork() bool { return b.lacp != lacp.Off || b.config.Mode != BalanceTCP }

// AdmitsOnAll reports whether every member that works admits a frame, not just the active one.
func (b *Bond) AdmitsOnAll(multicast bool) bool {
	return b.lacp == lacp.Negotiated || b.lacp == lacp.Configured && !b.config.Fallback || b.Reflects() && (!multicast || b.config.AllActive)
}

// Waits reports whether a delay keeps a member from following its link.
func (m *Member) Waits() bool { return !m.changeAt.IsZero() && m.Enabled != m.Usable }

// Reflects reports whether the switch upstream, which knows nothing of the bond,
// may send a frame back through another member.
func (b *Bond) Reflects() bool { return b.lacp == lacp.Off && b.config.Mode == BalanceSLB }

// Admits reports whether a frame that arrived on a member may go on. If the bond
// Reflects, the caller must still drop frames whose source it knows elsewhere.
func (b *Bond) Admits(number uint16, multicast bool) bool {
	m := b.find(func(m *Member) bool { return m.Number == number })
	switch {
	case m == nil || !b.Working():
		return false
	case b.lacp == lacp.Negotiated:
		return m.Enabled || m.Usable // the partner does not wait for our up delay
	case b.AdmitsOnAll(multicast):
		return m.Enabled
	}
	return m == b.active
}
