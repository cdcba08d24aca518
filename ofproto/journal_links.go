package ofproto

import (
	"maps"
	"reflect"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bond"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
)

// linksSection holds a bridge's protocols. A peer notices if the next process has
// forgotten what this one told it, so each change to a BFD session or an LACP
// partner is also journalled by itself, at once. It amends the section before it.
const linksSection = "links"

type savedLinks struct {
	sessions []named[bfd.Saved]  `journal:"1"`
	groups   []named[lacp.Saved] `journal:"2"`
	bonds    []named[bond.Saved] `journal:"3"`
}

func (b *Bridge) saveLinks() (saved savedLinks) {
	for p := range b.s.sessions {
		if p.bridge == b {
			saved.sessions = append(saved.sessions, named[bfd.Saved]{p.config.Name, p.session.Save()})
		}
	}
	for name, a := range b.aggregates {
		if a.lacp != nil {
			saved.groups = append(saved.groups, named[lacp.Saved]{name, a.lacp.Save()})
		}
		if a.bond != nil {
			saved.bonds = append(saved.bonds, named[bond.Saved]{name, a.bond.Save()})
		}
	}
	return savedLinks{sortedByName(saved.sessions), sortedByName(saved.groups), sortedByName(saved.bonds)}
}

func (b *Bridge) restoreLinks(saved savedLinks) {
	now, ports := b.s.now(), b.portsByName()
	for _, s := range saved.sessions {
		if p := ports[s.name]; p != nil && p.session != nil {
			p.session.Restore(s.value, now)
			p.bfdStatus = p.session.Status()
			b.s.linkChanged(p)
			b.s.wakeSession(p)
			b.refreshPort(p)
		}
	}
	for _, s := range saved.groups {
		if a := b.aggregates[s.name]; a != nil && a.lacp != nil {
			a.lacp.Restore(s.value, now)
		}
	}
	for _, s := range saved.bonds {
		if a := b.aggregates[s.name]; a != nil && a.bond != nil {
			a.bond.Restore(s.value)
		}
	}
	for _, a := range b.aggregates {
		b.runAggregate(a)
	}
}

func (b *Bridge) recordSession(p *port) {
	if saved := p.session.Save(); saved != p.recordedSession {
		p.recordedSession = saved
		b.recordAmendment(savedLinks{sessions: []named[bfd.Saved]{{p.config.Name, saved}}})
	}
}

func (b *Bridge) recordPartners(a *aggregate) {
	if saved := a.lacp.Save(); !reflect.DeepEqual(saved, a.recordedPartners) {
		a.recordedPartners = saved
		b.recordAmendment(savedLinks{groups: []named[lacp.Saved]{{a.config.Name, saved}}})
	}
}

func (b *Bridge) recordAmendment(links savedLinks) {
	if j := b.s.journal; j != nil {
		j.Begin(journal.KindLinks)
		j.Bytes([]byte(b.name))
		j.Bytes(encodeSection(links))
	}
}

// amendLinks returns a section, which may be nil, with its amendments worked in.
func amendLinks(section []byte, amendments [][]byte) ([]byte, error) {
	var all savedLinks
	if section != nil {
		amendments = slices.Insert(amendments, 0, section)
	}
	for _, encoded := range amendments {
		links, err := decodeSection[savedLinks](encoded)
		if err != nil {
			return nil, err
		}
		all = savedLinks{append(all.sessions, links.sessions...), append(all.groups, links.groups...), append(all.bonds, links.bonds...)}
	}
	return encodeSection(savedLinks{lastOfEachName(all.sessions), lastOfEachName(all.groups), all.bonds}), nil
}

func lastOfEachName[T any](list []named[T]) []named[T] {
	last := map[string]named[T]{}
	for _, item := range list {
		last[item.name] = item
	}
	return sortedByName(slices.Collect(maps.Values(last)))
}
