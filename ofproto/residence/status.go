package residence

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// Cause says why a table is resident. The journal stores the numbers.
type Cause uint8

// The causes.
const (
	none   Cause = 0
	Misses Cause = 1 // its traffic needed too many megaflows
	Masks  Cause = 2 // or too many masks
	Pinned Cause = 3
)

var causeNames = []string{none: "", Misses: "misses", Masks: "masks", Pinned: "pinned"}

func (c Cause) String() string { return causeNames[int(c)%len(causeNames)] }

// MarshalText gives the cause its name in JSON.
func (c Cause) MarshalText() ([]byte, error) { return []byte(c.String()), nil }

// UnmarshalText undoes MarshalText. A name that it does not know is no cause.
func (c *Cause) UnmarshalText(text []byte) error {
	*c = Cause(max(0, slices.Index(causeNames, string(text))))
	return nil
}

// exclusion keeps a table out of the forwarder.
type exclusion struct {
	bridge *xlate.Bridge
	err    error // nil if it is pinned so
	rules  int   // that it had then
}

// lapsed reports whether a table that failed has changed enough to be tried again.
func (e exclusion) lapsed(t *table.Table) bool {
	return e.err != nil && (t.Len() < e.rules*3/4 || t.Len() > e.rules*2)
}

// Place is where an operator wants a table.
type Place uint8

// The places.
const (
	Anywhere Place = iota
	Resident
	Cached
)

// Pin keeps a table in a place, or leaves that to the keeper again.
func (k *Keeper) Pin(b *xlate.Bridge, id uint8, place Place) {
	pinned := &b.Set.Tables[id]
	delete(k.excluded, pinned)
	switch t := k.byTable[pinned]; {
	case place == Resident && k.attach():
		k.admit(b, pinned, Pinned)
	case place == Cached:
		if k.excluded[pinned] = (exclusion{bridge: b}); t != nil {
			k.withdraw(t)
		}
	case t != nil && t.cause == Pinned:
		k.withdraw(t)
	}
}

// Status describes a table that is resident, or is kept from being so.
type Status struct {
	Bridge string
	Table  uint8
	// State is "resident", "building", "cached" if it is pinned so, or "unsuited".
	State string
	Cause Cause  `json:",omitzero"`
	Error string `json:",omitzero"` // why it is unsuited
	resident.Layout
	// Hits counts the packets that have searched it, as of the last credit.
	Hits uint64
}

// InForwarder reports whether packets search the table now.
func (s Status) InForwarder() bool { return s.State == "resident" }

// Statuses lists the tables by bridge and number.
func (k *Keeper) Statuses() (all []Status) {
	for _, t := range k.tenants {
		s := Status{Bridge: t.bridge.Name, Table: t.table.ID, State: "building", Cause: t.cause, Hits: t.hits}
		if t.current != nil {
			s.State, s.Layout = "resident", t.current.Layout()
		}
		all = append(all, s)
	}
	for t, e := range k.excluded {
		s := Status{Bridge: e.bridge.Name, Table: t.ID, State: "cached"}
		if e.err != nil {
			s.State, s.Error = "unsuited", e.err.Error()
		}
		all = append(all, s)
	}
	slices.SortFunc(all, func(a, b Status) int { return cmp.Or(cmp.Compare(a.Bridge, b.Bridge), cmp.Compare(a.Table, b.Table)) })
	return all
}

func (s Status) String() string {
	text := fmt.Sprintf("%s table %d: %s", s.Bridge, s.Table, s.State)
	switch {
	case s.Error != "":
		return text + ", as " + s.Error
	case s.Cause == none:
		return text + " (pinned)"
	}
	return fmt.Sprintf("%s (%s), rules:%d, bytes:%d, hits:%d, hashes:%d, tries:%d", text, s.Cause, s.Rules, s.Bytes, s.Hits, s.Hashes+s.ClauseHashes, s.Tries)
}
