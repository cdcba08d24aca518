package conntrack

import (
	"encoding/json"
	"hash/crc32"
	"slices"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
)

// storedSettings are Settings in the store. The names in the tags must never change.
type storedSettings struct {
	MaxConnections    uint32                       `json:"max_connections"`
	DefaultLimit      uint32                       `json:"default_limit"`
	Limits            map[uint16]uint32            `json:"limits"`
	DatabaseDefault   *uint32                      `json:"database_default_limit"`
	DatabaseLimits    map[uint16]uint32            `json:"database_limits"`
	Timeouts          map[uint16]map[string]uint32 `json:"timeouts"`
	SkipSequenceCheck bool                         `json:"skip_sequence_check"`
	MaxFragments      uint32                       `json:"max_fragments"`
	NoReassembly      [2]bool                      `json:"no_reassembly"` // of IPv4, and of IPv6
	MinFragment       [2]uint32                    `json:"min_fragment"`
}

func (s *Settings) stored() storedSettings {
	stored := storedSettings{
		MaxConnections: s.MaxConnections, DefaultLimit: s.DefaultZoneLimit, Limits: s.ZoneLimits, DatabaseLimits: s.Database.Zones,
		Timeouts: map[uint16]map[string]uint32{}, SkipSequenceCheck: s.SkipSequenceCheck, MaxFragments: s.Fragments.MaxFragments,
	}
	if s.Database.HasDefault {
		stored.DatabaseDefault = &s.Database.Default
	}
	for zone, policy := range s.Policies {
		stored.Timeouts[zone] = map[string]uint32{}
		for timeout, seconds := range policy {
			stored.Timeouts[zone][timeouts[timeout].name] = seconds
		}
	}
	for i, family := range s.Fragments.Families {
		stored.NoReassembly[i], stored.MinFragment[i] = family.Disabled, family.MinFragment
	}
	return stored
}

func (stored *storedSettings) settings() Settings {
	s := Settings{
		MaxConnections: stored.MaxConnections, DefaultZoneLimit: stored.DefaultLimit, ZoneLimits: stored.Limits,
		Database: DatabaseLimits{Zones: stored.DatabaseLimits}, Policies: map[uint16]Policy{}, SkipSequenceCheck: stored.SkipSequenceCheck,
		Fragments: FragmentSettings{MaxFragments: stored.MaxFragments},
	}
	if stored.DatabaseDefault != nil {
		s.Database.Default, s.Database.HasDefault = *stored.DatabaseDefault, true
	}
	for zone, policy := range stored.Timeouts {
		s.Policies[zone] = Policy{}
		for name, seconds := range policy {
			if timeout, known := ParseTimeout(name); known {
				s.Policies[zone][timeout] = seconds
			}
		}
	}
	for i := range s.Fragments.Families {
		s.Fragments.Families[i] = FamilySettings{Disabled: stored.NoReassembly[i], MinFragment: stored.MinFragment[i]}
	}
	return s
}

func (h *settingsHeader) sum(text []byte) uint32 {
	return crc32.Update(crc32.Checksum(offheap.Bytes(h)[unsafe.Sizeof(h.check):], castagnoli), castagnoli, text)
}

const maxSettingsText = settingsRoom - int(unsafe.Sizeof(settingsHeader{}))

// storeSettings writes both copies in turn, so that neither a crash nor damage to
// one loses them. The caller holds the management lock.
func (t *Table) storeSettings() {
	st := &t.store
	if !st.owned {
		return
	}
	text, _ := json.Marshal(t.settings.stored()) // these types cannot fail
	st.settingsSerial++
	header := settingsHeader{length: uint32(len(text)), serial: st.settingsSerial}
	header.check = header.sum(text)
	if st.settingsTrouble = errSettingsTooLarge; len(text) <= maxSettingsText {
		st.settingsTrouble = nil
	}
	for at := int64(settingsAt); at < segmentsAt && st.settingsTrouble == nil; at += settingsRoom {
		_, st.settingsTrouble = st.file.WriteAt(slices.Concat(offheap.Bytes(&header), text), at)
	}
}

// loadSettings applies the stored settings, if they are newer than those that it has seen.
func (t *Table) loadSettings() {
	t.management.Lock()
	defer t.management.Unlock()
	st := &t.store
	for at := int64(settingsAt); at < segmentsAt; at += settingsRoom {
		var header settingsHeader
		if _, err := st.file.ReadAt(offheap.Bytes(&header), at); err != nil || header.serial <= st.settingsSerial || int(header.length) > maxSettingsText {
			continue
		}
		text := make([]byte, header.length)
		var stored storedSettings
		if _, err := st.file.ReadAt(text, at+int64(unsafe.Sizeof(header))); err != nil || header.check != header.sum(text) || json.Unmarshal(text, &stored) != nil {
			continue
		}
		if settings := stored.settings(); settings.Check() == nil {
			st.settingsSerial = header.serial
			t.apply(settings.Clone())
		}
	}
}
