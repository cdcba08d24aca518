package xlate

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// Links change while control is away, too. So a translation that has asked whether a link
// works is made again with the other answer, and what comes of that stands by in its megaflow.

// Bounds of that: the other ways of one megaflow, and the links that have changed on one of them.
const maxWays, maxChanges = 8, 3

// contingency is what a translation has to do with the state of links.
type contingency struct {
	supposed []datapath.Premise // what this translation is to believe instead
	asked    []datapath.Premise
	open     []datapath.LinkID
	// offRecord marks questions whose answers do not make the result wrong when they change.
	offRecord bool
	// member is the member of bond on which the packet arrived, for as long as any other would fare alike.
	member *Port
	bond   *normal.Port
}

// works answers whether a link works. Believed is what control knows.
func (x *translation) works(port *Port, believed bool) bool {
	if x.offRecord || port.Device == datapath.NoPort && port.BFD == nil && !port.LACP { // only control changes such a port
		return believed
	}
	answer := datapath.Premise{Link: port.Serial, Live: believed, Believed: believed}
	same := func(p datapath.Premise) bool { return p.Link == answer.Link && p.Believed == believed }
	if i := slices.IndexFunc(x.supposed, same); i >= 0 {
		answer = x.supposed[i]
	}
	if !slices.ContainsFunc(x.asked, same) {
		x.asked = append(x.asked, answer)
	}
	return answer.Live
}

// forwards reports whether spanning tree lets frames cross a port.
func (x *translation) forwards(port *Port) bool {
	if port.Tree == TreeForwarding {
		x.open = append(x.open, port.Serial)
	}
	return port.Tree == TreeForwarding || port.Tree == NoTree
}

// standBy completes the result of a translation for a megaflow.
func (x *translation) standBy() {
	r := x.result
	if len(x.asked)+len(x.open) == 0 && x.member == nil || r.Uncacheable || x.failed {
		return
	}
	standby := datapath.Standby{Open: slices.Clone(x.open), Shared: x.member != nil}
	for queue := otherAnswers(nil, x.asked, 0); len(queue) > 0 && len(standby.Ways) < maxWays; queue = queue[1:] {
		if other := x.translate(r.Key, x.now, &x.otherWay, queue[0]); !other.Uncacheable {
			r.dependOn(other)
			standby.Ways, standby.Open = append(standby.Ways, datapath.Way{When: queue[0], Actions: slices.Clone(other.Actions)}), append(standby.Open, x.open...)
			queue = otherAnswers(queue, x.asked, len(queue[0]))
		}
	}
	slices.Reverse(standby.Ways) // each before the one that it refines
	slices.Sort(standby.Open)
	standby.Open = slices.Compact(standby.Open)
	x.result, r.Actions = r, append(r.Actions, standby)
}

// otherAnswers appends each list of answers that agrees with asked up to one, at or behind from, and then differs.
func otherAnswers(lists [][]datapath.Premise, asked []datapath.Premise, from int) [][]datapath.Premise {
	changes := 0
	for i, answer := range asked {
		if answer.Live != answer.Believed {
			changes++
		}
		if i >= from && changes < maxChanges && len(lists) <= maxWays {
			answer.Live = !answer.Live
			lists = append(lists, append(slices.Clone(asked[:i]), answer))
		}
	}
	return lists
}

// dependOn makes a result hold only for packets, and for as long, as another does. It counts in nothing of that.
func (r *Result) dependOn(other *Result) {
	for w, bits := range other.Mask.Words() {
		r.Mask.Words()[w] |= bits
	}
	for i, l := range other.Lookups {
		if i >= len(r.Lookups) || l.Table != r.Lookups[i].Table || l.Rule != r.Lookups[i].Rule || !slices.Equal(l.Terms, r.Lookups[i].Terms) {
			l.Uncounted, l.Terms = true, slices.Clone(l.Terms)
			r.Lookups = append(r.Lookups, l)
		}
	}
	const recent = 64 // a repeated tag is harmless
	for _, tag := range other.Tags {
		if !slices.Contains(r.Tags[:min(len(r.Tags), recent)], tag) {
			r.Tags = append(r.Tags, tag)
		}
	}
	r.States, r.Searches = append(r.States, other.States...), r.Searches || other.Searches
}

// When a member of a bond dies, its traffic comes in on the others, which have no megaflows for it.
// They may use those of the dead one where the flows do not tell the members apart.

func (x *translation) arriveOnBond(port *Port) {
	if len(port.bridge.Normal.Bonds()) == 0 {
		return
	}
	x.bridge = port.bridge
	p := x.switchPort(port.Number)
	if p != nil && p.Bond != nil && !slices.ContainsFunc(p.Members, func(number uint16) bool {
		other := x.port(openflow.Port16(number))
		return other == nil || (other.Config^port.Config)&^openflow.PortDown != 0
	}) {
		x.member, x.bond = port, p
	}
}

// tellMembersApart notes that the packet's fate may depend on its input port.
func (x *translation) tellMembersApart() {
	if x.member != nil && x.bridge == x.member.bridge {
		x.member = nil
	}
}

// lookUpAsOtherMembers repeats the last lookup, which has found a rule or nil.
func (x *translation) lookUpAsOtherMembers(t *table.Table, found *table.Rule) {
	member, trace, scope := x.member, x.trace, x.cuts.scope
	if x.bridge != member.bridge || x.inPort() != member.Number || x.footprint.Word(flow.WordInPort) == 0 {
		return
	}
	x.member, x.trace, x.cuts.scope = nil, nil, noCuts
	alike := !slices.ContainsFunc(x.bond.Members, func(number uint16) bool {
		if openflow.Port16(number) == member.Number {
			return false
		}
		x.key.InPort.Set(uint32(openflow.Port16(number)))
		rule := x.lookUp(t, byResubmit)
		x.result.Lookups[len(x.result.Lookups)-1].Uncounted = true
		return rule != found
	})
	x.key.InPort.Set(uint32(member.Number))
	if x.trace, x.cuts.scope = trace, scope; alike {
		x.member = member
	}
}
