// Package lacp negotiates link aggregation (IEEE 802.1AX) for the members of one port.
//
// The attached members all lead to one aggregate of one partner. A Group is driven
// only by the times and frames that it is given, takes no locks, and allocates only
// when it is configured. A frame that it sends is valid until its next call.
package lacp

import (
	"cmp"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

const (
	fastPeriod = time.Second
	slowPeriod = 30 * time.Second
	patience   = 3 // periods of silence before the partner's word lapses
	burst      = 3 // PDUs that a member may send in one fastPeriod
)

// Status says how far a port has come.
type Status uint8

// The values of Status.
const (
	Off        Status = iota
	Configured        // no member has a partner
	Negotiated
)

func (s Status) String() string { return [...]string{"off", "configured", "negotiated"}[s] }

// Config holds a port's settings.
type Config struct {
	// Active speaks first. A passive port only answers.
	Active bool
	// Fast asks the partner for a PDU every second, not every thirty.
	Fast bool
	// Fallback lets members carry traffic while none has a partner.
	Fallback       bool
	System         flow.MAC
	SystemPriority uint16
}

// MemberConfig holds the settings of one interface.
type MemberConfig struct {
	Name           string
	Number         uint16 // in OpenFlow
	Port, Priority uint16
	// Key is zero for a member that may aggregate with any other such member.
	Key uint16
}

// freshness is the state of a member's receive machine.
type freshness uint8

const (
	isDefaulted freshness = iota
	isExpired
	isCurrent
)

func (f freshness) String() string { return [...]string{"defaulted", "expired", "current"}[f] }

// Stats counts what a member has seen.
type Stats struct{ Sent, Received, Bad, Markers, Expired, Defaulted, CarrierChanges uint64 }

// Member is one interface of the port.
type Member struct {
	MemberConfig
	Stats Stats

	mac       flow.MAC
	carrier   bool
	freshness freshness
	lapseAt   time.Time
	partner   Info
	echoed    Info // what the partner last said of this member
	attached  bool

	noted heard // as of the last attach

	told   Info // the actor of the last PDU
	mustTx bool
	sent   [burst]time.Time // the latest first
}

// heard is what Saved has of a member.
type heard struct {
	freshness       freshness
	partner, echoed Info
}

// Current reports whether the member has recent word from its partner.
func (m *Member) Current() bool { return m.freshness == isCurrent }

// Group is the LACP state of one port.
type Group struct {
	config  Config
	members []*Member
	key     uint16
	status  Status
	changed bool
	out     [frameLength]byte
}

// Configure sets the settings and the members. Call Run next.
func (g *Group) Configure(config Config, members []MemberConfig) {
	old := g.members
	g.config, g.members = config, nil
	for _, c := range members {
		m := new(Member)
		if i := slices.IndexFunc(old, func(o *Member) bool { return o.Name == c.Name }); i >= 0 {
			m = old[i]
		}
		m.MemberConfig = c
		g.members = append(g.members, m)
	}
	// A new key makes the partner start over, so it outlives the member that it came from.
	if g.key == 0 && len(members) > 0 {
		g.key = members[0].Port
	}
	g.attach()
}

// Member returns the member with that OpenFlow number, or nil.
func (g *Group) Member(number uint16) *Member {
	if i := slices.IndexFunc(g.members, func(m *Member) bool { return m.Number == number }); i >= 0 {
		return g.members[i]
	}
	return nil
}

// Status returns the port's status. A nil Group is Off.
func (g *Group) Status() Status {
	if g == nil {
		return Off
	}
	return g.status
}

// MayEnable reports whether a member may carry traffic.
func (g *Group) MayEnable(m *Member) bool {
	if g.status == Configured {
		return g.config.Fallback && m.carrier
	}
	// The partner's consent counts only if it is about this very port.
	understood := m.echoed.Identity == g.actor(m).Identity || m.partner.State&aggregation == 0
	return m.attached && m.Current() && m.partner.State&synchronized != 0 && understood
}

// SetLink gives the state of a member's device.
func (g *Group) SetLink(m *Member, mac flow.MAC, carrier bool, now time.Time) {
	m.mac = mac
	if carrier == m.carrier {
		return
	}
	m.carrier = carrier
	m.Stats.CarrierChanges++
	m.partner, m.echoed, m.freshness = Info{}, Info{}, isDefaulted
	if carrier {
		m.suspect(now)
	}
	g.attach()
}

// suspect gives the partner a last, short time to speak.
func (m *Member) suspect(now time.Time) {
	m.freshness, m.lapseAt = isExpired, now.Add(patience*fastPeriod)
	m.partner.State = m.partner.State&^synchronized | shortTimeout
}

// Receive takes a slow-protocols frame from a member's link, and returns any
// frame to send back at once. Call Run next.
func (g *Group) Receive(m *Member, frame []byte, now time.Time) []byte {
	if response := answerMarker(g.out[:0], frame, m.mac); response != nil {
		m.Stats.Markers++
		return response
	}
	m.Stats.Received++
	partner, echoed, ok := decode(frame)
	if !ok {
		m.Stats.Bad++
		return nil
	}
	if !m.carrier { // the frame was queued before the link fell
		return nil
	}
	m.mustTx = m.mustTx || partner != m.partner
	m.attached = m.attached && partner.System == m.partner.System && partner.Key == m.partner.Key
	m.partner, m.echoed = partner, echoed
	m.freshness, m.lapseAt = isCurrent, now.Add(patience*period(g.config.Fast))
	g.attach()
	const mustAgree = activity | shortTimeout | aggregation | synchronized
	actor := g.actor(m)
	m.mustTx = m.mustTx || echoed.Identity != actor.Identity || (echoed.State^actor.State)&mustAgree != 0
	return nil
}

func period(fast bool) time.Duration {
	if fast {
		return fastPeriod
	}
	return slowPeriod
}

// Run advances the timers, and hands send the frames that are due.
func (g *Group) Run(now time.Time, send func(m *Member, frame []byte)) {
	for _, m := range g.members {
		switch {
		case m.freshness == isDefaulted || now.Before(m.lapseAt):
			continue
		case m.freshness == isCurrent:
			m.suspect(now)
			m.Stats.Expired++
		default:
			m.partner, m.echoed, m.freshness = Info{}, Info{}, isDefaulted
			m.Stats.Defaulted++
		}
		g.attach()
	}
	for _, m := range g.members {
		if actor := g.actor(m); g.due(m, actor, now) {
			m.told, m.mustTx = actor, false
			copy(m.sent[1:], m.sent[:])
			m.sent[0] = now
			m.Stats.Sent++
			send(m, appendPDU(g.out[:0], m.mac, actor, m.partner))
		}
	}
}

func (g *Group) due(m *Member, actor Info, now time.Time) bool {
	if !m.carrier || !g.config.Active && m.partner.State&activity == 0 || now.Sub(m.sent[burst-1]) < fastPeriod {
		return false
	}
	fast := m.partner.State&shortTimeout != 0 || m.freshness == isDefaulted && g.config.Fast
	return m.mustTx || actor != m.told || now.Sub(m.sent[0]) >= period(fast)
}

func (g *Group) actor(m *Member) Info {
	info := Info{Identity: Identity{g.config.SystemPriority, g.config.System, cmp.Or(m.Key, g.key), m.Priority, m.Port}}
	set := func(flags State, on bool) {
		if on {
			info.State |= flags
		}
	}
	set(activity, g.config.Active)
	set(shortTimeout, g.config.Fast)
	set(aggregation, len(g.members) > 1)
	set(synchronized, m.attached && m.Current())
	set(collecting|distributing, m.attached && m.partner.State&synchronized != 0)
	set(defaulted, m.freshness == isDefaulted)
	set(expired, m.freshness == isExpired)
	return info
}

// attach selects the best member that has a partner, and all that aggregate with it.
func (g *Group) attach() {
	var lead *Member
	for _, m := range g.members {
		if g.hasPartner(m) && (lead == nil || g.outranks(m, lead)) {
			lead = m
		}
	}
	g.status = Negotiated
	if lead == nil {
		g.status = Configured
	}
	for _, m := range g.members {
		m.attached = m == lead || g.hasPartner(m) && g.aggregates(m, lead)
		if now := (heard{m.freshness, m.partner, m.echoed}); now != m.noted {
			m.noted, g.changed = now, true
		}
	}
}

// TakeChanged reports, once, that Status or Save may give something new.
func (g *Group) TakeChanged() (changed bool) {
	changed, g.changed = g.changed, false
	return changed
}

// hasPartner is false too for a link that leads back into this same port.
func (g *Group) hasPartner(m *Member) bool {
	looped := m.partner.System == g.config.System && m.partner.Key == g.actor(m).Key
	return m.partner.Identity != Identity{} && !looped
}

func (g *Group) aggregates(m, lead *Member) bool {
	a, b := &m.partner, &lead.partner
	return a.State&b.State&aggregation != 0 && a.System == b.System && a.Key == b.Key && g.actor(m).Key == g.actor(lead).Key
}

// outranks compares two links. One that carries traffic never makes way, nor one
// whose partner is ready for another that is not. Otherwise they compare as the system
// with the higher priority sees them, so that both ends choose alike.
func (g *Group) outranks(m, other *Member) bool {
	if m.Current() != other.Current() {
		return m.Current()
	}
	// Between links to one system readiness does not count, or each end could chase the other's choice.
	ready := func(m *Member) bool { return m.partner.State&synchronized != 0 }
	if working := m.attached && ready(m); working != (other.attached && ready(other)) {
		return working
	}
	if m.partner.System != other.partner.System && ready(m) != ready(other) {
		return ready(m)
	}
	rank := func(m *Member) Identity {
		return slices.MinFunc([]Identity{g.actor(m).Identity, m.partner.Identity}, compare)
	}
	return compare(rank(m), rank(other)) < 0
}

func compare(a, b Identity) int {
	return cmp.Or(cmp.Compare(a.SystemPriority, b.SystemPriority), slices.Compare(a.System[:], b.System[:]),
		cmp.Compare(a.PortPriority, b.PortPriority), cmp.Compare(a.Port, b.Port))
}
