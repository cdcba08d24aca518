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
	Sessions []named[bfd.Saved]     `journal:"1"`
	Groups   []named[lacp.Saved]    `journal:"2"`
	Bonds    []named[bond.Saved]    `journal:"3"`
	Trees    []named[savedTreePort] `journal:"4"`
}

type savedTreePort struct {
	Port    stp.SavedPort `journal:"1"`
	Flushes uint64        `journal:"2"`
}

func (saved *savedLinks) add(p *Port) {
	state := p.Bridge.Switch.Links.SavedPort(p.serial)
	if p.Config.BFD != nil {
		saved.Sessions = append(saved.Sessions, named[bfd.Saved]{p.Config.Name, state.BFD})
	}
	if p.treePort != nil {
		saved.Trees = append(saved.Trees, named[savedTreePort]{p.Config.Name, savedTreePort{state.Tree, p.flushes}})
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
			saved.Groups = append(saved.Groups, named[lacp.Saved]{name, b.Switch.Links.SavedAggregate(name)})
		}
		if a.Bond != nil {
			saved.Bonds = append(saved.Bonds, named[bond.Saved]{name, a.Bond.Save()})
		}
	}
	return savedLinks{sortedByName(saved.Sessions), sortedByName(saved.Groups), sortedByName(saved.Bonds), sortedByName(saved.Trees)}
}

func (b *Bridge) restoreLinks(saved savedLinks) {
	links, ports := b.Switch.Links, b.portsByName()
	for _, s := range saved.Sessions {
		if p := ports[s.Name]; p != nil {
			links.InheritPort(p.serial, link.SavedPort{BFD: s.Value})
		}
	}
	for _, s := range saved.Trees {
		if p := ports[s.Name]; p != nil {
			links.InheritPort(p.serial, link.SavedPort{BFD: links.SavedPort(p.serial).BFD, Tree: s.Value.Port})
			p.flushes = s.Value.Flushes
		}
	}
	for _, s := range saved.Groups {
		links.InheritAggregate(s.Name, s.Value)
	}
	for _, s := range saved.Bonds {
		if a := b.Aggregates[s.Name]; a != nil && a.Bond != nil {
			a.Bond.Restore(s.Value)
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
		b.recordAmendment(savedLinks{Groups: []named[lacp.Saved]{{a.Config.Name, saved}}})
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
		all.Sessions, all.Groups = append(all.Sessions, links.Sessions...), append(all.Groups, links.Groups...)
		all.Bonds, all.Trees = append(all.Bonds, links.Bonds...), append(all.Trees, links.Trees...)
	}
	return restart.Encode(savedLinks{lastOfEachName(all.Sessions), lastOfEachName(all.Groups), all.Bonds, lastOfEachName(all.Trees)}), nil
}

func lastOfEachName[T any](list []named[T]) []named[T] {
	last := map[string]named[T]{}
	for _, item := range list {
		last[item.Name] = item
	}
	return sortedByName(slices.Collect(maps.Values(last)))
}
