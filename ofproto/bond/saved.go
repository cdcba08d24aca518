package bond

import (
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
)

// Saved is what a bond needs in order to go on in another process.
type Saved struct {
	Members []savedMember `journal:"1"`
	Active  int           `journal:"2"` // an index of members, or -1; so is each bucket
	Buckets [Buckets]int  `journal:"3"`
	LACP    lacp.Status   `journal:"4"`
}

type savedMember struct {
	Name    string `journal:"1"`
	Enabled bool   `journal:"2"`
	Usable  bool   `journal:"3"`
}

// Save returns which members are in use, and for what.
func (b *Bond) Save() Saved {
	saved := Saved{Active: slices.Index(b.members, b.active), LACP: b.lacp}
	for _, m := range b.members {
		// A delay that is running starts again.
		saved.Members = append(saved.Members, savedMember{m.Name, m.Enabled, m.wasUsable == m.changeAt.IsZero()})
	}
	for i := range b.buckets {
		saved.Buckets[i] = slices.Index(b.members, b.buckets[i].Member)
	}
	return saved
}

// Restore goes on with a saved bond, so that no traffic changes its member. Call Run next.
func (b *Bond) Restore(saved Saved) {
	member := func(index int) *Member {
		if index < 0 {
			return nil
		}
		return b.Member(saved.Members[index].Name)
	}
	for i, s := range saved.Members {
		if m := member(i); m != nil {
			m.Enabled, m.wasUsable, m.changeAt = s.Enabled, s.Usable, time.Time{}
		}
	}
	for i, index := range saved.Buckets {
		b.buckets[i].Member = member(index)
	}
	b.active, b.lacp, b.announce = member(saved.Active), saved.LACP, false
	b.reassign()
}
