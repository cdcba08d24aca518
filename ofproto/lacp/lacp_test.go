package lacp

import (
	"fmt"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// network joins members of groups by cables.
type network struct {
	now    time.Time
	groups []*Group
	owner  map[*Member]*Group
	cables map[*Member]*Member
}

func newNetwork() *network {
	return &network{now: time.Unix(1000, 0), owner: map[*Member]*Group{}, cables: map[*Member]*Member{}}
}

func (n *network) add(config Config) *Group {
	g := new(Group)
	config.System, config.SystemPriority = flow.MAC{2, 0, 0, 0, 0, byte(len(n.groups) + 1)}, 100
	g.Configure(config, []MemberConfig{{Name: "a", Number: 1, Port: 1}, {Name: "b", Number: 2, Port: 2}})
	for _, m := range g.members {
		g.SetLink(m, config.System, true, n.now)
		n.owner[m] = g
	}
	n.groups = append(n.groups, g)
	return g
}

func (n *network) join(a, b *Member) { n.cables[a], n.cables[b] = b, a }

func (n *network) run(d time.Duration) {
	for end := n.now.Add(d); n.now.Before(end); n.now = n.now.Add(100 * time.Millisecond) {
		for _, g := range n.groups {
			g.Run(n.now, func(m *Member, frame []byte) {
				if far := n.cables[m]; far != nil {
					n.owner[far].Receive(far, frame, n.now)
				}
			})
		}
	}
}

func expect(t *testing.T, g *Group, want string) {
	t.Helper()
	if got := fmt.Sprint(g.Status(), g.MayEnable(g.members[0]), g.MayEnable(g.members[1])); got != want {
		t.Errorf("status and members are %q, want %q", got, want)
	}
}

func TestNegotiationSurvivesASilentLink(t *testing.T) {
	n := newNetwork()
	a, b := n.add(Config{Active: true, Fast: true}), n.add(Config{Fast: true})
	n.join(a.members[0], b.members[1])
	n.join(a.members[1], b.members[0])
	n.run(500 * time.Millisecond)
	expect(t, a, "negotiated true true")
	expect(t, b, "negotiated true true")

	delete(n.cables, a.members[0]) // one direction only
	n.run(3500 * time.Millisecond)
	expect(t, a, "negotiated false true")
	expect(t, b, "negotiated true false")
	n.run(10 * time.Second)
	expect(t, a, "negotiated false true")

	n.join(a.members[0], b.members[1])
	n.run(2 * time.Second)
	expect(t, a, "negotiated true true")
	expect(t, b, "negotiated true true")
}

func TestSlowPeersFallQuiet(t *testing.T) {
	n := newNetwork()
	a, b := n.add(Config{Active: true}), n.add(Config{Active: true})
	n.join(a.members[0], b.members[0])
	n.run(5 * time.Second)
	before := a.members[0].Stats.Sent
	n.run(300 * time.Second)
	if sent := a.members[0].Stats.Sent - before; sent != 10 {
		t.Errorf("%d PDUs in five minutes, want 10", sent)
	}
	expect(t, a, "negotiated true false")
}

func TestPassivePeersFallBack(t *testing.T) {
	n := newNetwork()
	a, b := n.add(Config{Fallback: true}), n.add(Config{})
	n.join(a.members[0], b.members[0])
	n.run(5 * time.Second)
	expect(t, a, "configured true true")
	expect(t, b, "configured false false")
}

func TestOnlyOnePartnerIsAggregated(t *testing.T) {
	n := newNetwork()
	a, b, c := n.add(Config{Active: true}), n.add(Config{}), n.add(Config{})
	n.join(a.members[0], b.members[0])
	n.join(a.members[1], c.members[0])
	n.run(2 * time.Second)
	expect(t, a, "negotiated true false")
	expect(t, c, "negotiated false false")
	a.SetLink(a.members[0], flow.MAC{}, false, n.now)
	n.run(2 * time.Second)
	expect(t, a, "negotiated false true")
}

func TestALoopIsNoPartner(t *testing.T) {
	n := newNetwork()
	a := n.add(Config{Active: true})
	n.join(a.members[0], a.members[1])
	n.run(2 * time.Second)
	expect(t, a, "configured false false")
}

func FuzzReceive(f *testing.F) {
	frame := appendPDU(nil, flow.MAC{2}, Info{Identity: Identity{Key: 1}, State: activity}, Info{})
	f.Add(frame)
	f.Add(append([]byte{14: subtypeMarker, markerTypeAt: markerRequest}, frame[markerTypeAt+1:]...))
	f.Fuzz(func(t *testing.T, frame []byte) {
		n := newNetwork()
		g := n.add(Config{})
		if reply := g.Receive(g.members[0], frame, n.now); reply != nil && (len(reply) != frameLength || reply[markerTypeAt] != markerResponse) {
			t.Errorf("replied %x", reply)
		}
		if n.run(patience*slowPeriod + 4*time.Second); g.Status() != Configured {
			t.Error("one frame keeps a partner for ever")
		}
	})
}

func TestStrayPDUsLeaveAWorkingLinkAlone(t *testing.T) {
	for _, state := range []State{activity | aggregation, activity | aggregation | synchronized, activity | synchronized} {
		for _, wasWorking := range []bool{false, true} {
			n := newNetwork()
			a, b := n.add(Config{Active: true, Fast: true}), n.add(Config{Fast: true})
			n.join(a.members[1], b.members[1])
			if wasWorking {
				n.join(a.members[0], b.members[0])
			}
			n.run(2 * time.Second)
			clear(n.cables)
			n.join(a.members[1], b.members[1])
			for range 50 {
				stray := Info{Identity{SystemPriority: 1, System: flow.MAC{4}, Key: 5, Port: 1}, state}
				a.Receive(a.members[0], appendPDU(nil, flow.MAC{4}, stray, a.actor(a.members[0])), n.now)
				n.run(100 * time.Millisecond)
				expect(t, a, "negotiated false true")
			}
		}
	}
}

func TestAPartnerThatIsNeverReadyMakesWay(t *testing.T) {
	n := newNetwork()
	a, b := n.add(Config{Active: true}), n.add(Config{})
	a.Receive(a.members[0], appendPDU(nil, flow.MAC{4}, Info{Identity{SystemPriority: 1, System: flow.MAC{4}, Port: 1}, activity | aggregation}, Info{}), n.now)
	n.join(a.members[1], b.members[1])
	n.run(2 * time.Second)
	expect(t, a, "negotiated false true")
}
