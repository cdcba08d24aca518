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
	// Database holds the limits that the database sets, which go before those.
	Database DatabaseLimits
	// Policies give some zones other timeouts, in seconds.
	Policies          map[uint16]Policy
	SkipSequenceCheck bool
	Fragments         FragmentSettings
}

// DatabaseLimits are limits of zones. Zero is none.
type DatabaseLimits struct {
	Default    uint32
	HasDefault bool
	Zones      map[uint16]uint32
}

// Equal reports whether both set the same.
func (l DatabaseLimits) Equal(other DatabaseLimits) bool {
	return l.Default == other.Default && l.HasDefault == other.HasDefault && maps.Equal(l.Zones, other.Zones)
}

// Limits returns the limits that are in force: the default, and those of the zones that have another.
func (s *Settings) Limits() (fallback uint32, zones map[uint16]uint32) {
	fallback, zones = s.DefaultZoneLimit, map[uint16]uint32{}
	if s.Database.HasDefault {
		fallback = s.Database.Default
	}
	maps.Copy(zones, s.ZoneLimits)
	maps.Copy(zones, s.Database.Zones)
	return fallback, zones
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

// Clone returns settings whose maps can be changed. Each policy, and the database's limits, are shared.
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
	t.storeSettings()
	return nil
}

// Settings returns the present settings.
func (t *Table) Settings() Settings {
	t.management.Lock()
	defer t.management.Unlock()
	return t.settings.Clone()
}

func (t *Table) apply(s Settings) {
	_, before := t.settings.Limits()
	fallback, limits := s.Limits()
	for number, limit := range limits {
		t.zones[number].limit.Store(limit)
		t.zones[number].ownLimit.Store(true)
	}
	t.limit.Store(s.MaxConnections)
	t.zoneLimit.Store(fallback)
	for number := range before {
		_, own := limits[number]
		t.zones[number].ownLimit.Store(own)
	}
	t.checkSequence.Store(!s.SkipSequenceCheck)
	t.fragmentSettings.Store(&s.Fragments)
	for _, policies := range []map[uint16]Policy{t.settings.Policies, s.Policies} {
		for number := range policies {
			for which := range NumTimeouts {
				t.policies[number][which] = ticksOf(s.Policies[number][which])
			}
			t.zones[number].ownPolicy.Store(len(s.Policies[number]) > 0)
		}
	}
	t.settings = s
}

// Status is a table's totals at one moment.
type Status struct {
	Connections uint32
	Counters
	HeldFragments int
	Fragments     [2]FragmentCounters // IPv4, then IPv6
}

// Status reads the totals, without stopping any worker.
func (t *Table) Status() Status {
	t.management.Lock()
	defer t.management.Unlock()
	s := Status{Connections: t.count.Load(), Counters: t.earlier}
	for _, w := range *t.workers.Load() {
		s.add(&w.counters)
	}
	t.unpinnedFragments.addTo(&s)
	t.pinnedFragments.addTo(&s)
	return s
}

// ZoneCount returns the number of connections in a zone.
func (t *Table) ZoneCount(zone uint16) uint32 { return t.zones[zone].count.Load() }
