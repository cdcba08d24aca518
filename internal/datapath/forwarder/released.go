package forwarder

import "github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"

// The first release kept the tracker's settings only in its forwarder's memory.

func isFirstRelease(protocol uint64) bool { return protocol>>48 == 4 }

// firstReleaseSettings asks such a forwarder for them. It returns nil if it does not answer.
func (s *session) firstReleaseSettings() *conntrack.Settings {
	var state struct { // the names are that release's
		Conntrack struct {
			MaxConnections, DefaultZoneLimit uint32
			ZoneLimits                       map[uint16]uint32
			SkipSequenceCheck                bool
			Fragments                        struct {
				MaxFragments uint32
				Families     [2]struct {
					Disabled    bool
					MinFragment uint32
				}
			}
		}
	}
	if s.call("State", false, &state) != nil {
		return nil
	}
	old, settings := &state.Conntrack, conntrack.DefaultSettings()
	settings.MaxConnections, settings.DefaultZoneLimit, settings.ZoneLimits = old.MaxConnections, old.DefaultZoneLimit, old.ZoneLimits
	settings.SkipSequenceCheck, settings.Fragments.MaxFragments = old.SkipSequenceCheck, old.Fragments.MaxFragments
	for i, family := range old.Fragments.Families {
		settings.Fragments.Families[i] = conntrack.FamilySettings{Disabled: family.Disabled, MinFragment: family.MinFragment}
	}
	return &settings
}
