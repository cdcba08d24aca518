package xlate

import (
	"cmp"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Parts of a TCI.
const (
	vidMask  = 0x0fff
	pcpMask  = 0xe000
	pcpShift = 13
)

// vlanTag is a VLAN tag. The zero value is none; any other has flow.VLANPresent.
type vlanTag struct{ tpid, tci uint16 }

// tagStack holds a packet's tags, outermost first.
type tagStack [flow.MaxVLANs]vlanTag

func (s tagStack) depth() (n int) {
	for n < len(s) && s[n].tci != 0 {
		n++
	}
	return n
}

func tagsOf(k *flow.Key) (s tagStack) {
	if tci := k.VLANTCI.Get(); tci&flow.VLANPresent != 0 {
		s[0] = vlanTag{cmp.Or(k.VLANTPID.Get(), packet.EthVLAN), tci}
		s[1] = vlanTag{k.InnerTPID.Get(), k.InnerVLANTCI.Get()}
	}
	return s
}

// ownTags reads the packet's tags and returns them. From then on they may be
// changed freely in the key: flush works out the pops and pushes.
func (x *translation) ownTags() tagStack {
	if !x.tagsOwned {
		if x.has(flow.NeedsVLAN) {
			read(x, &x.key.VLANTCI)
			x.readWord(flow.WordVLANTPID, allBits)
		}
		x.absorb(markAll(x, &x.key.VLANTCI), func(x *translation, w flow.Word, bits uint64) { x.fixed[w] |= bits })
		x.fixed[flow.WordVLANTPID] = allBits
		x.tagsOwned, x.tags = true, tagsOf(&x.key)
	}
	return tagsOf(&x.key)
}

// setTags replaces the packet's tags.
func (x *translation) setTags(s tagStack) {
	x.ownTags()
	x.key.VLANTPID.Set(s[0].tpid)
	x.key.VLANTCI.Set(s[0].tci)
	x.key.InnerTPID.Set(s[1].tpid)
	x.key.InnerVLANTCI.Set(s[1].tci)
}

func (x *translation) pushVLAN(tag vlanTag) {
	tags := x.ownTags()
	if tags.depth() == len(tags) {
		// The key has no room for the innermost tag, which stays in the packet.
		x.flushTags()
		x.buriedTags, x.tags[1] = append(slices.Clip(x.buriedTags), tags[1]), vlanTag{}
	}
	x.setTags(tagStack{tag, tags[0]})
}

func (x *translation) popVLAN() {
	x.setTags(tagStack{x.ownTags()[1]})
	if last := len(x.buriedTags) - 1; last >= 0 {
		x.flushTags()
		x.tags[x.tags.depth()], x.buriedTags = x.buriedTags[last], x.buriedTags[:last]
		x.setTags(x.tags)
	}
}

// setTCI changes some bits of the outer tag.
func (x *translation) setTCI(value, mask uint16, pushIfNeeded bool) {
	if tags := x.ownTags(); pushIfNeeded || tags.depth() > 0 {
		x.key.VLANTCI.Set(tags[0].tci&^mask | value&mask | flow.VLANPresent)
	}
}

func (x *translation) flushTags() {
	have, want := x.tags, tagsOf(&x.key)
	pops, pushes := have.depth(), want.depth()
	for pops > 0 && pushes > 0 && have[pops-1] == want[pushes-1] {
		pops, pushes = pops-1, pushes-1
	}
	x.tags = want
	if pops == 1 && pushes == 1 && have[0].tpid == want[0].tpid {
		var value, mask flow.Key
		value.VLANTCI.Set(want[0].tci &^ flow.VLANPresent)
		mask.VLANTCI.Set(vidMask | pcpMask)
		x.put(datapath.Set{Word: flow.WordEthType, Value: value.Words()[flow.WordEthType], Mask: mask.Words()[flow.WordEthType]})
		return
	}
	for range pops {
		x.put(datapath.PopVLAN{})
	}
	for i := pushes - 1; i >= 0; i-- {
		x.put(datapath.PushVLAN{TPID: want[i].tpid, TCI: want[i].tci &^ flow.VLANPresent})
	}
}
