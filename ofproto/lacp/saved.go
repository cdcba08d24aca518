package lacp

import (
	"slices"
	"time"
)

// Saved is what a group needs in order to go on in another process.
type Saved struct {
	key     uint16        `journal:"1"`
	members []savedMember `journal:"2"`
}

type savedMember struct {
	name    string `journal:"1"`
	partner Info   `journal:"2"`
	echoed  Info   `journal:"3"`
}

// Save returns what the members have heard from their partners.
func (g *Group) Save() Saved {
	saved := Saved{key: g.key}
	for _, m := range g.members {
		if m.Current() {
			saved.members = append(saved.members, savedMember{m.Name, m.partner, m.echoed})
		}
	}
	return saved
}

// Restore goes on with a saved group, as if each partner had just spoken. Call Run next.
func (g *Group) Restore(saved Saved, now time.Time) {
	g.key = saved.key
	for _, m := range g.members {
		m.mustTx, m.sent = true, [burst]time.Time{}
		if at := slices.IndexFunc(saved.members, func(s savedMember) bool { return s.name == m.Name }); at >= 0 && m.carrier {
			m.partner, m.echoed = saved.members[at].partner, saved.members[at].echoed
			m.attached = m.echoed.State&synchronized != 0
			m.freshness, m.lapseAt = isCurrent, now.Add(patience*period(g.config.Fast))
		}
	}
	g.attach()
}
