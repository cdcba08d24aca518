package normal

import (
	"cmp"
	"slices"
	"time"
)

// maxSaved bounds the learnt stations and groups that Save lists. A larger table
// would take too long, and is learnt again instead.
const maxSaved = 1 << 17

// Saved is what a switch has learnt.
type Saved struct {
	Stations  []savedItem[Station] `journal:"1"`
	Listeners []savedItem[Group]   `journal:"2"`
}

type savedItem[T any] struct {
	Value T      `journal:"1"`
	Port  string `journal:"2"`
	Seen  int64  `journal:"3"` // in Unix seconds; zero for a static entry
}

// Save lists the stations and the listeners, from the stalest on.
func (s *Switch) Save() (saved Saved) {
	macs := *s.MACs
	if len(macs.learnt) > maxSaved {
		macs.learnt = nil
	}
	for _, e := range macs.Entries() {
		saved.Stations = append(saved.Stations, savedItem[Station]{e.Station, e.Port.Name, max(0, e.Seen.Unix())})
	}
	if len(s.Groups.listeners) > maxSaved {
		return saved
	}
	for group, ports := range s.Groups.listeners {
		for port, it := range ports {
			saved.Listeners = append(saved.Listeners, savedItem[Group]{group, port.Name, it.seen.Unix()})
		}
	}
	slices.SortFunc(saved.Listeners, func(a, b savedItem[Group]) int {
		return cmp.Or(cmp.Compare(a.Seen, b.Seen), a.Value.Addr.Compare(b.Value.Addr), cmp.Compare(a.Value.VLAN, b.Value.VLAN), cmp.Compare(a.Port, b.Port))
	})
	return saved
}

// Restore learns what was saved, for the ports that still exist.
func (s *Switch) Restore(saved Saved) {
	for _, it := range saved.Stations {
		if port := s.Named(it.Port); port != nil && it.Seen == 0 {
			s.MACs.AddStatic(it.Value, port)
		} else if port != nil {
			s.MACs.Learn(it.Value, port, time.Unix(it.Seen, 0))
		}
	}
	for _, it := range saved.Listeners {
		if port := s.Named(it.Port); port != nil && s.Snoop {
			s.Groups.join(it.Value, port, time.Unix(it.Seen, 0))
		}
	}
}
