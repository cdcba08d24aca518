package bridge

import (
	"maps"
	"reflect"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bfd"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bond"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/journal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/link"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/restart"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
)

// savedLinks holds a bridge's protocols, for a forwarder that does not run them yet. A peer
// notices if that has forgotten what the last one told it, so each change is also
// journalled by itself, at once. It amends the section before it.
type savedLinks struct {
	sessions []named[bfd.Saved]     `journal:"1"`
	groups   []named[lacp.Saved]    `journal:"2"`
	bonds    []named[bond.Saved]    `journal:"3"`
	trees    []named[savedTreePort] `journal:"4"`
}

type savedTreePort struct {
	port    stp.SavedPort `journal:"1"`
	flushes uint64        `journal:"2"`
}

func (saved *savedLinks) add(p *Port) {
	state := p.Bridge.Switch.Links.SavedPort(p.serial)
	if p.Config.BFD != nil {
		saved.sessions = append(saved.sessions, named[bfd.Saved]{p.Config.Name, state.BFD})
	}
	if p.treePort != nil {
		saved.trees = append(saved.trees, named[savedTreePort]{p.Config.Name, savedTreePort{state.Tree, p.flushes}})
	}
}

func (b *Bridge) saveLinks() (saved savedLinks) {
	for p := range b.Switch.Speakers {
		if p.Bridge == b {
			saved.add(p)
		}
	}
	for name, a := range b.Aggregates {
		if a.Config.LACP != nil {
			saved.groups = append(saved.groups, named[lacp.Saved]{name, b.Switch.Links.SavedAggregate(name)})
		}
		if a.Bond != nil {
			saved.bonds = append(saved.bonds, named[bond.Saved]{name, a.Bond.Save()})
		}
	}
	return savedLinks{sortedByName(saved.sessions), sortedByName(saved.groups), sortedByName(saved.bonds), sortedByName(saved.trees)}
}

func (b *Bridge) restoreLinks(saved savedLinks) {
	links, ports := b.Switch.Links, b.portsByName()
	for _, s := range saved.sessions {
		if p := ports[s.name]; p != nil {
			links.InheritPort(p.serial, link.SavedPort{BFD: s.value})
		}
	}
	for _, s := range saved.trees {
		if p := ports[s.name]; p != nil {
			links.InheritPort(p.serial, link.SavedPort{BFD: links.SavedPort(p.serial).BFD, Tree: s.value.port})
			p.flushes = s.value.flushes
		}
	}
	for _, s := range saved.groups {
		links.InheritAggregate(s.name, s.value)
	}
	for _, s := range saved.bonds {
		if a := b.Aggregates[s.name]; a != nil && a.Bond != nil {
			a.Bond.Restore(s.value)
		}
	}
}

func (b *Bridge) recordLink(p *Port) {
	var saved savedLinks
	saved.add(p)
	b.recordAmendment(saved)
}

func (b *Bridge) recordPartners(a *Aggregate) {
	if saved := b.Switch.Links.SavedAggregate(a.Config.Name); !reflect.DeepEqual(saved, a.recordedPartners) {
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
		all.sessions, all.groups = append(all.sessions, links.sessions...), append(all.groups, links.groups...)
		all.bonds, all.trees = append(all.bonds, links.bonds...), append(all.trees, links.trees...)
	}
	return restart.Encode(savedLinks{lastOfEachName(all.sessions), lastOfEachName(all.groups), all.bonds, lastOfEachName(all.trees)}), nil
}

func lastOfEachName[T any](list []named[T]) []named[T] {
	last := map[string]named[T]{}
	for _, item := range list {
		last[item.name] = item
	}
	return sortedByName(slices.Collect(maps.Values(last)))
}
