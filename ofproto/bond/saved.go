package bond

import (
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
)

// Saved is what a bond needs in order to go on in another process.
type Saved struct {
	members []savedMember `journal:"1"`
	active  int           `journal:"2"` // an index of members, or -1; so is each bucket
	buckets [Buckets]int  `journal:"3"`
	lacp    lacp.Status   `journal:"4"`
}

type savedMember struct {
	name    string `journal:"1"`
	enabled bool   `journal:"2"`
	usable  bool   `journal:"3"`
}

// Save returns which members are in use, and for what.
func (b *Bond) Save() Saved {
	saved := Saved{active: slices.Index(b.members, b.active), lacp: b.lacp}
	for _, m := range b.members {
		// A delay that is running starts again.
		saved.members = append(saved.members, savedMember{m.Name, m.Enabled, m.wasUsable == m.changeAt.IsZero()})
	}
	for i := range b.buckets {
		saved.buckets[i] = slices.Index(b.members, b.buckets[i].Member)
	}
	return saved
}

// Restore goes on with a saved bond, so that no traffic changes its member. Call Run next.
func (b *Bond) Restore(saved Saved) {
	member := func(index int) *Member {
		if index < 0 {
			return nil
		}
		return b.Member(saved.members[index].name)
	}
	for i, s := range saved.members {
		if m := member(i); m != nil {
			m.Enabled, m.wasUsable, m.changeAt = s.enabled, s.usable, time.Time{}
		}
	}
	for i, index := range saved.buckets {
		b.buckets[i].Member = member(index)
	}
	b.active, b.lacp, b.announce = member(saved.active), saved.lacp, false
	b.reassign()
}
