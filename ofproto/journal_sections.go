package ofproto

import (
	"bytes"
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/route"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// section is a small part of the state, which is journalled whole whenever it is
// found to differ. So nothing that changes it needs to know of the journal.
type section[Owner any] struct {
	name    string
	save    func(Owner) []byte
	restore func(Owner, []byte) error
}

func newSection[Owner, T any](name string, save func(Owner) T, restore func(Owner, T)) section[Owner] {
	return section[Owner]{name, func(o Owner) []byte { return encodeSection(save(o)) }, func(o Owner, encoded []byte) error {
		saved, err := decodeSection[T](encoded)
		if err == nil {
			restore(o, saved)
		}
		return err
	}}
}

func encodeSection[T any](saved T) []byte { return journal.Marshal(&saved) }

func decodeSection[T any](encoded []byte) (saved T, err error) {
	err = journal.Unmarshal(encoded, &saved)
	return saved, err
}

const settingsSection = 1

// bridgeSections are restored in their order: a change to a port makes LACP speak.
func bridgeSections() [3]section[*Bridge] {
	return [...]section[*Bridge]{
		newSection(linksSection, (*Bridge).saveLinks, (*Bridge).restoreLinks),
		settingsSection: newSection("settings", (*Bridge).saveSettings, (*Bridge).restoreSettings),
		newSection("addresses", func(b *Bridge) normal.Saved { return b.pipeline.Normal.Save() },
			func(b *Bridge, saved normal.Saved) { b.pipeline.Normal.Restore(saved) }),
	}
}

func switchSections() [2]section[*Switch] {
	return [...]section[*Switch]{
		newSection("underlay", (*Switch).saveUnderlay, (*Switch).restoreUnderlay),
		// Flows that come back from the journal need no restoring, though OVN leaves the setting on.
		newSection("restore-wait", func(s *Switch) bool { return !s.restored }, (*Switch).setRestoring),
	}
}

// sectionState is a section as the journal has it.
type sectionState struct {
	encoded []byte
	due     time.Time
}

// A section is looked at so often, or less if that would take more than a share of the time.
const (
	sectionGap   = 100 * time.Millisecond
	sectionShare = 200
)

func (c section[Owner]) record(j *table.Journal, owner Owner, bridge string, state *sectionState, onlyIfDue bool) {
	began := time.Now()
	if j == nil || onlyIfDue && began.Before(state.due) {
		return
	}
	if encoded := c.save(owner); !bytes.Equal(encoded, state.encoded) {
		state.encoded = encoded
		j.Begin(journal.KindSection)
		j.Bytes([]byte(bridge))
		j.Bytes([]byte(c.name))
		j.Bytes(encoded)
	}
	// The time of a run that was preempted says little, so the size bounds it.
	cost := min(time.Since(began), time.Duration(len(state.encoded))*100*time.Nanosecond)
	state.due = began.Add(max(sectionGap, sectionShare*cost))
}

func (s *Switch) recordSections(onlyIfDue bool) {
	for i, c := range switchSections() {
		c.record(s.journal, s, "", &s.sections[i], onlyIfDue)
	}
	for i, c := range bridgeSections() {
		for _, b := range s.bridges {
			c.record(s.journal, b, b.name, &b.sections[i], onlyIfDue)
		}
	}
}

// recordSettingsAfter journals at once what a message may have set, as a barrier may follow.
func (b *Bridge) recordSettingsAfter(message openflow.Message) {
	switch message.(type) {
	case *openflow.TableMod, *openflow.TableFeaturesRequest, *openflow.TLVTableMod, *openflow.SetConfig, *openflow.RoleRequest:
		b.recordSettings()
	}
}

func (b *Bridge) recordSettings() {
	if !b.s.handingOver {
		bridgeSections()[settingsSection].record(b.s.journal, b, b.name, &b.sections[settingsSection], false)
	}
}

// named is something saved about a port, a bond or a controller.
type named[T any] struct {
	name  string `journal:"1"`
	value T      `journal:"2"`
}

func sortedByName[T any](list []named[T]) []named[T] {
	slices.SortFunc(list, func(a, b named[T]) int { return cmp.Compare(a.name, b.name) })
	return list
}

// savedSettings is what controllers have asked of a bridge, beside its flows.
type savedSettings struct {
	fragments     openflow.FragMode            `journal:"1"`
	tlv           *flow.TLVMap                 `journal:"2"`
	tables        []savedTable                 `journal:"3"`
	ports         []named[openflow.PortConfig] `journal:"4"`
	roles         []named[openflow.Role]       `journal:"5"`
	generation    uint64                       `journal:"6"`
	hasGeneration bool                         `journal:"7"`
	failedOpen    bool                         `journal:"8"`
}

type savedTable struct {
	id       uint8              `journal:"1"`
	miss     openflow.TableMiss `journal:"2"`
	settings tableSettings      `journal:"3"`
}

func (b *Bridge) saveSettings() savedSettings {
	saved := savedSettings{
		fragments: b.pipeline.Fragments, tlv: b.tlv, generation: b.generation, hasGeneration: b.hasGeneration, failedOpen: b.failedOpen,
	}
	for id, settings := range &b.settings {
		if miss := b.tables.Tables[id].Miss; miss != openflow.MissDefault || settings != (tableSettings{}) {
			saved.tables = append(saved.tables, savedTable{uint8(id), miss, settings})
		}
	}
	for _, p := range b.ports {
		settings := p.settings
		if p.downed && !p.config.Status.AdminUp {
			settings |= openflow.PortDown
		}
		if settings != 0 {
			saved.ports = append(saved.ports, named[openflow.PortConfig]{p.config.Name, settings})
		}
	}
	// Only a controller that the switch dials is known again.
	roles := map[string]openflow.Role{}
	maps.Copy(roles, b.inheritedRoles)
	for c := range b.conns {
		if target := c.controller.config.Target; target != "" && !c.controller.target.Passive && c.role != openflow.RoleEqual {
			roles[target] = c.role
		}
	}
	for target, role := range roles {
		saved.roles = append(saved.roles, named[openflow.Role]{target, role})
	}
	saved.ports, saved.roles = sortedByName(saved.ports), sortedByName(saved.roles)
	return saved
}

func (b *Bridge) portsByName() map[string]*port {
	ports := make(map[string]*port, len(b.ports))
	for _, p := range b.ports {
		ports[p.config.Name] = p
	}
	return ports
}

func (b *Bridge) restoreSettings(saved savedSettings) {
	b.pipeline.Fragments, b.pipeline.TLV, b.tlv = saved.fragments, saved.tlv, saved.tlv
	b.generation, b.hasGeneration = saved.generation, saved.hasGeneration
	if b.failedOpen = saved.failedOpen; b.failedOpen {
		b.lastContact = time.Time{}
	}
	for _, t := range saved.tables {
		b.tables.Tables[t.id].Miss, b.settings[t.id] = t.miss, t.settings
	}
	ports := b.portsByName()
	for _, s := range saved.ports {
		if p := ports[s.name]; p != nil {
			p.restoreSettings(s.value)
			b.changeLink(p)
			b.refreshPort(p)
		}
	}
	b.inheritedRoles = map[string]openflow.Role{}
	for _, s := range saved.roles {
		if b.controllers[s.name] != nil {
			b.inheritedRoles[s.name] = s.value
		}
	}
}

// restoreSettings also brings a device down again, which is up if the forwarder is new too.
func (p *port) restoreSettings(saved openflow.PortConfig) {
	p.settings = saved
	if device := p.config.Device; device != nil && saved&openflow.PortDown != 0 {
		p.settings, p.downed = saved&^openflow.PortDown, true
		p.config.Status.AdminUp = p.config.Status.AdminUp && device.SetAdminUp(false) != nil
	}
}

// inheritRole gives a controller's first connection the role that it had before the restart.
func (c *conn) inheritRole() {
	target := c.controller.config.Target
	if role, had := c.b.inheritedRoles[target]; had {
		c.role = role
		delete(c.b.inheritedRoles, target)
	}
}

// demoteInheritedPrimary makes way for a new primary controller.
func (b *Bridge) demoteInheritedPrimary() {
	for target := range b.inheritedRoles {
		b.inheritedRoles[target] = openflow.RoleSecondary
	}
}

type savedUnderlay struct {
	routes    []route.Entry         `journal:"1"`
	neighbors []route.SavedNeighbor `journal:"2"`
	secret    [12]byte              `journal:"3"`
}

func (s *Switch) saveUnderlay() savedUnderlay {
	return savedUnderlay{s.pipeline.Routes.User(), s.pipeline.Neighbors.Save(), *s.pipeline.Secret()}
}

func (s *Switch) restoreUnderlay(saved savedUnderlay) {
	for _, e := range saved.routes {
		s.pipeline.Routes.Add(e)
	}
	s.pipeline.Neighbors.Restore(saved.neighbors)
	*s.pipeline.Secret() = saved.secret
	s.reviewTunnels()
}
