package lacp

import (
	"slices"
	"time"
)

// Saved is what a group needs in order to go on in another process.
type Saved struct {
	Key     uint16        `journal:"1"`
	Members []savedMember `journal:"2"`
}

type savedMember struct {
	Name    string `journal:"1"`
	Partner Info   `journal:"2"`
	Echoed  Info   `journal:"3"`
}

// Save returns what the members have heard from their partners.
func (g *Group) Save() Saved {
	saved := Saved{Key: g.key}
	for _, m := range g.members {
		if m.Current() {
			saved.Members = append(saved.Members, savedMember{m.Name, m.partner, m.echoed})
		}
	}
	return saved
}

// Restore goes on with a saved group, as if each partner had just spoken. Call Run next.
func (g *Group) Restore(saved Saved, now time.Time) {
	g.key = saved.Key
	for _, m := range g.members {
		m.mustTx, m.sent = true, [burst]time.Time{}
		if at := slices.IndexFunc(saved.Members, func(s savedMember) bool { return s.Name == m.Name }); at >= 0 && m.carrier {
			m.partner, m.echoed = saved.Members[at].Partner, saved.Members[at].Echoed
			m.attached = m.echoed.State&synchronized != 0
			m.freshness, m.lapseAt = isCurrent, now.Add(patience*period(g.config.Fast))
		}
	}
	g.attach()
}
