package bridge

import (
	"cmp"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/route"
)

// named is something saved about a port, a bond or a controller.
type named[T any] struct {
	Name  string `journal:"1"`
	Value T      `journal:"2"`
}

func sortedByName[T any](list []named[T]) []named[T] {
	slices.SortFunc(list, func(a, b named[T]) int { return cmp.Compare(a.Name, b.Name) })
	return list
}

// savedSettings is what controllers have asked of a bridge, beside its flows.
type savedSettings struct {
	Fragments     openflow.FragMode            `journal:"1"`
	TLV           *flow.TLVMap                 `journal:"2"`
	Tables        []savedTable                 `journal:"3"`
	Ports         []named[openflow.PortConfig] `journal:"4"`
	Roles         []named[openflow.Role]       `journal:"5"`
	Generation    uint64                       `journal:"6"`
	HasGeneration bool                         `journal:"7"`
	FailedOpen    bool                         `journal:"8"`
}

type savedTable struct {
	ID       uint8              `journal:"1"`
	Miss     openflow.TableMiss `journal:"2"`
	Settings tableSettings      `journal:"3"`
}

func (b *Bridge) saveSettings() savedSettings {
	control := b.Observer.Control()
	saved := savedSettings{
		Fragments: b.Pipeline.Fragments, TLV: b.Pipeline.TLV, Generation: control.Generation, HasGeneration: control.HasGeneration, FailedOpen: control.FailedOpen,
	}
	for id, settings := range &b.settings {
		if miss := b.Tables.Tables[id].Miss; miss != openflow.MissDefault || settings != (tableSettings{}) {
			saved.Tables = append(saved.Tables, savedTable{uint8(id), miss, settings})
		}
	}
	for _, p := range b.Ports {
		settings := p.settings
		if p.downed && !p.Config.Status.AdminUp {
			settings |= openflow.PortDown
		}
		if settings != 0 {
			saved.Ports = append(saved.Ports, named[openflow.PortConfig]{p.Config.Name, settings})
		}
	}
	for target, role := range control.Roles {
		saved.Roles = append(saved.Roles, named[openflow.Role]{target, role})
	}
	saved.Ports, saved.Roles = sortedByName(saved.Ports), sortedByName(saved.Roles)
	return saved
}

func (b *Bridge) portsByName() map[string]*Port {
	ports := make(map[string]*Port, len(b.Ports))
	for _, p := range b.Ports {
		ports[p.Config.Name] = p
	}
	return ports
}

func (b *Bridge) restoreSettings(saved savedSettings) {
	b.Pipeline.Fragments, b.Pipeline.TLV = saved.Fragments, saved.TLV
	for _, t := range saved.Tables {
		b.Tables.Tables[t.ID].Miss, b.settings[t.ID] = t.Miss, t.Settings
	}
	ports := b.portsByName()
	for _, s := range saved.Ports {
		if p := ports[s.Name]; p != nil {
			p.restoreSettings(s.Value)
			b.changeLink(p)
			b.refreshPort(p)
		}
	}
	control := Control{map[string]openflow.Role{}, saved.Generation, saved.HasGeneration, saved.FailedOpen}
	for _, s := range saved.Roles {
		control.Roles[s.Name] = s.Value
	}
	b.Observer.RestoreControl(control)
}

// restoreSettings also brings a device down again, which is up if the forwarder is new too.
func (p *Port) restoreSettings(saved openflow.PortConfig) {
	p.settings = saved
	if device := p.Config.Device; device != nil && saved&openflow.PortDown != 0 {
		p.settings, p.downed = saved&^openflow.PortDown, true
		p.Config.Status.AdminUp = p.Config.Status.AdminUp && device.SetAdminUp(false) != nil
	}
}

type savedUnderlay struct {
	Routes    []route.Entry         `journal:"1"`
	Neighbors []route.SavedNeighbor `journal:"2"`
	Secret    [12]byte              `journal:"3"`
}

func (s *Switch) saveUnderlay() savedUnderlay {
	return savedUnderlay{s.Pipeline.Routes.User(), s.Pipeline.Neighbors.Save(), *s.Pipeline.Secret()}
}

func (s *Switch) restoreUnderlay(saved savedUnderlay) {
	for _, e := range saved.Routes {
		s.Pipeline.Routes.Add(e)
	}
	s.Pipeline.Neighbors.Restore(saved.Neighbors)
	*s.Pipeline.Secret() = saved.Secret
	s.ReviewTunnels()
}

// RecordSettings journals at once what controllers have set, as a barrier may follow.
func (b *Bridge) RecordSettings() { b.Switch.Keeper.Record(b.Name, b.settingsSection) }

func (b *Bridge) recordCounters() {
	for _, p := range b.Ports {
		b.recordPort(p)
	}
	b.recordMirrors(true)
}

// recordPort writes a port that is new to the journal. The forwarder keeps a device's counters.
func (b *Bridge) recordPort(p *Port) {
	if j := b.Switch.Keeper.Journal; j != nil {
		j.Begin(journal.KindPort, uint64(p.created.UnixNano()))
		j.Bytes([]byte(b.Name))
		j.Bytes([]byte(p.Config.Name))
		j.Counter((*openflow.Counter)(&p.Pipeline.Rx), true)
		j.Counter((*openflow.Counter)(&p.Pipeline.Tx), true)
	}
}

// recordMirrors writes the mirrors' counters. Unless all are new to the journal, those that have counted keep what it has.
func (b *Bridge) recordMirrors(allNew bool) {
	if j := b.Switch.Keeper.Journal; j != nil {
		for _, m := range b.Pipeline.Normal.Mirrors() {
			j.Begin(journal.KindMirror)
			j.Bytes([]byte(b.Name))
			j.Bytes([]byte(m.ID))
			j.Counter((*openflow.Counter)(&m.Copied), allNew || m.Copied.Packets == 0)
		}
	}
}
