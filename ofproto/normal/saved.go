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
	stations  []savedItem[Station] `journal:"1"`
	listeners []savedItem[Group]   `journal:"2"`
}

type savedItem[T any] struct {
	value T      `journal:"1"`
	port  string `journal:"2"`
	seen  int64  `journal:"3"` // in Unix seconds; zero for a static entry
}

// Save lists the stations and the listeners, from the stalest on.
func (s *Switch) Save() (saved Saved) {
	macs := *s.MACs
	if len(macs.learnt) > maxSaved {
		macs.learnt = nil
	}
	for _, e := range macs.Entries() {
		saved.stations = append(saved.stations, savedItem[Station]{e.Station, e.Port.Name, max(0, e.Seen.Unix())})
	}
	if len(s.Groups.listeners) > maxSaved {
		return saved
	}
	for group, ports := range s.Groups.listeners {
		for port, it := range ports {
			saved.listeners = append(saved.listeners, savedItem[Group]{group, port.Name, it.seen.Unix()})
		}
	}
	slices.SortFunc(saved.listeners, func(a, b savedItem[Group]) int {
		return cmp.Or(cmp.Compare(a.seen, b.seen), a.value.Addr.Compare(b.value.Addr), cmp.Compare(a.value.VLAN, b.value.VLAN), cmp.Compare(a.port, b.port))
	})
	return saved
}

// Restore learns what was saved, for the ports that still exist.
func (s *Switch) Restore(saved Saved) {
	for _, it := range saved.stations {
		if port := s.Named(it.port); port != nil && it.seen == 0 {
			s.MACs.AddStatic(it.value, port)
		} else if port != nil {
			s.MACs.Learn(it.value, port, time.Unix(it.seen, 0))
		}
	}
	for _, it := range saved.listeners {
		if port := s.Named(it.port); port != nil && s.Snoop {
			s.Groups.join(it.value, port, time.Unix(it.seen, 0))
		}
	}
}
