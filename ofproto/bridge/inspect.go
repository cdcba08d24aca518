package bridge

import (
	"maps"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Watch makes megaflows show captures what crosses a patch or tunnel port, under
// the place that it returns, until unwatch is called, without the lock.
func (b *Bridge) Watch(number uint16) (place datapath.Place, unwatch func()) {
	p := b.Ports[openflow.Port16(number)]
	if p == nil {
		return datapath.FirstVirtualPlace, func() {}
	}
	p.watchers++
	b.refreshLink(p)
	b.Switch.Sync()
	return p.Pipeline.Place(), func() {
		b.Switch.Lock()
		defer b.Switch.Unlock()
		if p.watchers--; b.Switch.BySerial[p.serial] == p {
			b.refreshLink(p)
		}
	}
}

// DeadEnd is a port that flows or groups send to, and that does not exist or is down.
type DeadEnd struct {
	Port uint16
	// Name is empty if there is no such port.
	Name   string
	Flows  int
	Groups []uint32
}

// DeadEnds looks through all the flows and groups. Buckets that watch a port are meant for its failure, and do not count.
func (b *Bridge) DeadEnds() (ends []DeadEnd) {
	b.Write(func() { ends = b.findDeadEnds() })
	return ends
}

func (b *Bridge) findDeadEnds() (ends []DeadEnd) {
	found := map[openflow.Port]*DeadEnd{}
	// deadEnds returns each of a list's once.
	deadEnds := func(actions []openflow.Action) (ends []*DeadEnd) {
		for action := range openflow.Walk(actions) {
			number, outputs := openflow.OutputPort(action)
			p := b.Ports[number]
			if !outputs || number >= openflow.MaxPort && number != openflow.PortLocal || p != nil && p.HasCarrier() {
				continue
			}
			if found[number] == nil {
				found[number] = &DeadEnd{Port: uint16(number)}
			}
			if p != nil {
				found[number].Name = p.Config.Name
			}
			if !slices.Contains(ends, found[number]) {
				ends = append(ends, found[number])
			}
		}
		return ends
	}
	for rule := range b.Tables.Select(openflow.AllFlows()) {
		for _, end := range deadEnds(rule.Actions.List) {
			end.Flows++
		}
	}
	for _, id := range slices.Sorted(maps.Keys(b.Tables.Groups)) {
		var actions []openflow.Action
		for _, bucket := range b.Tables.Groups[id].Buckets {
			if !bucket.Watches() {
				actions = append(actions, bucket.Actions...)
			}
		}
		for _, end := range deadEnds(actions) {
			end.Groups = append(end.Groups, id)
		}
	}
	for _, number := range slices.Sorted(maps.Keys(found)) {
		ends = append(ends, *found[number])
	}
	return ends
}
