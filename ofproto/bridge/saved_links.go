package bridge

import (
	"maps"
	"reflect"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bond"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/restart"
)

// savedLinks holds a bridge's protocols. A peer notices if the next process has
// forgotten what this one told it, so each change to a BFD session or an LACP
// partner is also journalled by itself, at once. It amends the section before it.
type savedLinks struct {
	sessions []named[bfd.Saved]  `journal:"1"`
	groups   []named[lacp.Saved] `journal:"2"`
	bonds    []named[bond.Saved] `journal:"3"`
}

func (b *Bridge) saveLinks() (saved savedLinks) {
	for p := range b.Switch.Sessions {
		if p.Bridge == b {
			saved.sessions = append(saved.sessions, named[bfd.Saved]{p.Config.Name, p.Session.Save()})
		}
	}
	for name, a := range b.Aggregates {
		if a.LACP != nil {
			saved.groups = append(saved.groups, named[lacp.Saved]{name, a.LACP.Save()})
		}
		if a.Bond != nil {
			saved.bonds = append(saved.bonds, named[bond.Saved]{name, a.Bond.Save()})
		}
	}
	return savedLinks{sortedByName(saved.sessions), sortedByName(saved.groups), sortedByName(saved.bonds)}
}

func (b *Bridge) restoreLinks(saved savedLinks) {
	now, ports := b.Switch.Now(), b.portsByName()
	for _, s := range saved.sessions {
		if p := ports[s.name]; p != nil && p.Session != nil {
			p.Session.Restore(s.value, now)
			p.bfdStatus = p.Session.Status()
			b.Switch.linkChanged(p)
			b.Switch.wakeSession(p)
			b.refreshPort(p)
		}
	}
	for _, s := range saved.groups {
		if a := b.Aggregates[s.name]; a != nil && a.LACP != nil {
			a.LACP.Restore(s.value, now)
		}
	}
	for _, s := range saved.bonds {
		if a := b.Aggregates[s.name]; a != nil && a.Bond != nil {
			a.Bond.Restore(s.value)
		}
	}
	for _, a := range b.Aggregates {
		b.runAggregate(a)
	}
}

func (b *Bridge) recordSession(p *Port) {
	if saved := p.Session.Save(); saved != p.recordedSession {
		p.recordedSession = saved
		b.recordAmendment(savedLinks{sessions: []named[bfd.Saved]{{p.Config.Name, saved}}})
	}
}

func (b *Bridge) recordPartners(a *Aggregate) {
	if saved := a.LACP.Save(); !reflect.DeepEqual(saved, a.recordedPartners) {
		a.recordedPartners = saved
		b.recordAmendment(savedLinks{groups: []named[lacp.Saved]{{a.Config.Name, saved}}})
	}
}

func (b *Bridge) recordAmendment(links savedLinks) {
	if j := b.Switch.Keeper.Journal; j != nil {
		j.Begin(journal.KindLinks)
		j.Bytes([]byte(b.Name))
		j.Bytes(restart.Encode(links))
	}
}

// amendLinks returns a section, which may be nil, with its amendments worked in.
func amendLinks(section []byte, amendments [][]byte) ([]byte, error) {
	var all savedLinks
	if section != nil {
		amendments = slices.Insert(amendments, 0, section)
	}
	for _, encoded := range amendments {
		links, err := restart.Decode[savedLinks](encoded)
		if err != nil {
			return nil, err
		}
		all = savedLinks{append(all.sessions, links.sessions...), append(all.groups, links.groups...), append(all.bonds, links.bonds...)}
	}
	return restart.Encode(savedLinks{lastOfEachName(all.sessions), lastOfEachName(all.groups), all.bonds}), nil
}

func lastOfEachName[T any](list []named[T]) []named[T] {
	last := map[string]named[T]{}
	for _, item := range list {
		last[item.name] = item
	}
	return sortedByName(slices.Collect(maps.Values(last)))
}
