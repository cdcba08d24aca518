package conntrack

import (
	"fmt"
	"maps"
)

// Settings are all that an operator can set.
type Settings struct {
	MaxConnections uint32
	// A limit of zero is none. DefaultZoneLimit holds for each zone that has no other.
	DefaultZoneLimit uint32
	ZoneLimits       map[uint16]uint32
	// Policies give some zones other timeouts, in seconds.
	Policies          map[uint16]Policy
	SkipSequenceCheck bool
	Fragments         FragmentSettings
}

// Policy overrides some timeouts. Zero stands for the default.
type Policy map[Timeout]uint32

// FragmentSettings govern reassembly.
type FragmentSettings struct {
	MaxFragments uint32
	Families     [2]FamilySettings // IPv4, then IPv6
}

// FamilySettings govern the reassembly of one address family.
type FamilySettings struct {
	Disabled bool
	// A fragment that is shorter, and not the last, is refused once the store is half full.
	MinFragment uint32
}

// DefaultSettings are those of a new table.
func DefaultSettings() Settings {
	return Settings{
		MaxConnections: 3_000_000,
		Fragments:      FragmentSettings{MaxFragments: 1000, Families: [2]FamilySettings{{MinFragment: 1200}, {MinFragment: 1280}}},
	}
}

// Clone returns settings whose maps can be changed. Policies are shared.
func (s Settings) Clone() Settings {
	limits, policies := map[uint16]uint32{}, map[uint16]Policy{}
	maps.Copy(limits, s.ZoneLimits)
	maps.Copy(policies, s.Policies)
	s.ZoneLimits, s.Policies = limits, policies
	return s
}

// Check refuses settings that a table cannot have.
func (s *Settings) Check() error {
	switch f := &s.Fragments; {
	case s.MaxConnections > MaxConnections:
		return fmt.Errorf("the table can hold at most %d connections", MaxConnections)
	case f.MaxFragments > MaxFragments:
		return fmt.Errorf("at most %d fragments can be held", MaxFragments)
	case min(f.Families[0].MinFragment, f.Families[1].MinFragment) < LeastMinFragment:
		return fmt.Errorf("the minimum fragment size must be at least %d", LeastMinFragment)
	}
	return nil
}

// Configure replaces the settings. New timeouts apply to existing connections
// too; lower limits remove none.
func (t *Table) Configure(s Settings) error {
	if err := s.Check(); err != nil {
		return err
	}
	t.management.Lock()
	defer t.management.Unlock()
	t.apply(s.Clone())
	return nil
}

// Settings returns the present settings.
func (t *Table) Settings() Settings {
	t.management.Lock()
	defer t.management.Unlock()
	return t.settings.Clone()
}

func (t *Table) apply(s Settings) {
	t.writer.lock()
	t.limit, t.zoneMax = s.MaxConnections, s.DefaultZoneLimit
	t.writer.unlock()
	t.checkSequence.Store(!s.SkipSequenceCheck)
	t.fragments.lock.lock()
	t.fragments.settings = s.Fragments
	t.fragments.lock.unlock()

	for _, limits := range []map[uint16]uint32{t.settings.ZoneLimits, s.ZoneLimits} {
		for number := range limits {
			limit, own := s.ZoneLimits[number]
			t.writer.lock()
			t.zones[number].limit, t.zones[number].ownLimit = limit, own
			t.writer.unlock()
		}
	}
	for _, policies := range []map[uint16]Policy{t.settings.Policies, s.Policies} {
		for number := range policies {
			for which := range NumTimeouts {
				t.zones[number].timeouts[which] = ticksOf(s.Policies[number][which])
			}
		}
	}
	t.settings = s
}

// Status is a table's totals at one moment.
type Status struct {
	Counters
	HeldFragments int
	Fragments     [2]FragmentCounters // IPv4, then IPv6
}

// Status reads the totals.
func (t *Table) Status() (s Status) {
	t.writer.lock()
	s.Counters = t.counters
	t.writer.unlock()
	t.fragments.lock.lock()
	s.HeldFragments, s.Fragments = t.fragments.held, t.fragments.counters
	t.fragments.lock.unlock()
	return s
}

// ZoneCount returns the number of connections in a zone.
func (t *Table) ZoneCount(zone uint16) uint32 {
	t.writer.lock()
	defer t.writer.unlock()
	return t.zones[zone].count
}
