package stp

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

type cable struct {
	bridges [2]int
	ports   [2]*Port
	up      bool
}

type delivery struct {
	cable *cable
	end   int
	frame []byte
}

// network has bridges whose frames arrive a step after they are sent.
type network struct {
	t        *testing.T
	now      time.Time
	bridges  []*Bridge
	cables   []*cable
	underWay []delivery
}

const stepTime = 10 * time.Millisecond

func settings(priority uint16, n int, rapid bool) Config {
	return Config{ID: NewBridgeID(priority, flow.MAC{2, 5: byte(n)}), Times: Times{MaxAge: 20, Hello: 2, ForwardDelay: 15}, Rapid: rapid, HoldCount: 6}
}

func (n *network) join(a, b int, cost uint32) {
	c := &cable{bridges: [2]int{a, b}}
	for end, bridge := range c.bridges {
		c.ports[end] = n.bridges[bridge].AddPort("", PortConfig{Priority: 128, Cost: cost, AutoEdge: true}, SavedPort{}, n.sender(c, end))
	}
	n.cables = append(n.cables, c)
	c.set(true)
}

func (n *network) sender(c *cable, end int) func([]byte) {
	return func(frame []byte) { n.underWay = append(n.underWay, delivery{c, 1 - end, slices.Clone(frame)}) }
}

func (c *cable) set(up bool) {
	c.up = up
	for _, p := range c.ports {
		p.SetLink(flow.MAC{2}, up)
	}
}

func (c *cable) forwards() bool { return c.ports[0].Forward && c.ports[1].Forward }

func (n *network) run(d time.Duration, check func()) {
	for end := n.now.Add(d); n.now.Before(end); n.now = n.now.Add(stepTime) {
		arriving := n.underWay
		n.underWay = nil
		for _, f := range arriving {
			if p := f.cable.ports[f.end]; f.cable.up {
				p.Receive(f.frame)
				p.bridge.Run(n.now)
			}
		}
		for _, b := range n.bridges {
			b.Run(n.now)
			b.Transmit()
		}
		check()
	}
}

// islands counts the parts into which some of the cables join the bridges, and the cables that close a loop.
func (n *network) islands(counts func(*cable) bool) (islands, loops int) {
	part := make([]int, len(n.bridges))
	for i := range part {
		part[i] = i
	}
	islands = len(part)
	for _, c := range n.cables {
		a, b := part[c.bridges[0]], part[c.bridges[1]]
		if !counts(c) {
			continue
		} else if a == b {
			loops++
			continue
		}
		islands--
		for i := range part {
			if part[i] == a {
				part[i] = b
			}
		}
	}
	return islands, loops
}

func (n *network) noLoop() {
	if _, loops := n.islands((*cable).forwards); loops > 0 {
		n.t.Fatalf("a loop at %v", n.now.Sub(time.Time{}))
	}
}

// expectTree compares the bridges' choices with shortest paths that are found by brute force.
func (n *network) expectTree() {
	n.t.Helper()
	n.noLoop()
	want, _ := n.islands(func(c *cable) bool { return c.up })
	if got, _ := n.islands((*cable).forwards); got != want {
		n.t.Fatalf("the bridges form %d trees, want %d", got, want)
	}
	best := make([]Vector, len(n.bridges))
	for i, b := range n.bridges {
		best[i].Root = b.config.ID
	}
	for range n.bridges {
		for _, c := range n.cables {
			for end, to := range c.bridges {
				from := best[c.bridges[1-end]]
				if from.Cost += c.ports[end].config.Cost; c.up && (from.Root < best[to].Root || from.Root == best[to].Root && from.Cost < best[to].Cost) {
					best[to] = from
				}
			}
		}
	}
	for i, b := range n.bridges {
		if got := b.Status().Root; got.Root != best[i].Root || got.Cost != best[i].Cost {
			n.t.Fatalf("bridge %d has root %x at cost %d, want %x at %d", i, got.Root, got.Cost, best[i].Root, best[i].Cost)
		}
	}
}

func TestRandomNetworksFormShortestTrees(t *testing.T) {
	for seed := range uint64(60) {
		rng := rand.New(rand.NewPCG(seed, 0))
		n := &network{t: t}
		for i := range 2 + rng.IntN(6) {
			n.bridges = append(n.bridges, New(settings(uint16(rng.IntN(3))<<12, i, seed%3 == 0 || seed%3 == 1 && rng.IntN(2) == 0), n.now))
		}
		for range 2 * len(n.bridges) {
			n.join(rng.IntN(len(n.bridges)), rng.IntN(len(n.bridges)), uint32(1+rng.IntN(3)))
		}
		t.Log("seed", seed)
		n.run(70*time.Second, n.noLoop)
		n.expectTree()
		for range 2 {
			c := n.cables[rng.IntN(len(n.cables))]
			c.set(!c.up)
			n.run(80*time.Second, func() {}) // RSTP may count to infinity when a root is cut off
			n.expectTree()
		}
	}
}

func ring(t *testing.T, size int) *network {
	n := &network{t: t}
	for i := range size {
		n.bridges = append(n.bridges, New(settings(0x8000, i, true), n.now))
	}
	for i := range size {
		n.join(i, (i+1)%size, 10)
	}
	n.run(10*time.Second, n.noLoop)
	n.expectTree()
	return n
}

func TestRSTPMendsAnyCutOfARingAtOnce(t *testing.T) {
	n := ring(t, 6)
	flushes := func() (sum uint64) {
		for _, c := range n.cables {
			sum += c.ports[0].Facts().Flushes
		}
		return sum
	}
	for _, c := range n.cables {
		for _, up := range []bool{false, true} {
			before, matters := flushes(), c.forwards()
			c.set(up)
			n.run(200*time.Millisecond, n.noLoop)
			if n.expectTree(); matters && flushes() == before {
				t.Error("no station was forgotten")
			}
			n.run(10*time.Second, n.noLoop)
		}
	}
}

func TestARestoredBridgeChangesNoPort(t *testing.T) {
	n := ring(t, 4)
	states := func() (all []State) {
		for _, c := range n.cables {
			all = append(all, c.ports[0].state(), c.ports[1].state())
		}
		return all
	}
	before := states()
	for i, old := range n.bridges {
		n.bridges[i] = New(old.config, n.now)
		for _, c := range n.cables {
			if end := slices.Index(c.bridges[:], i); end >= 0 {
				c.ports[end] = n.bridges[i].AddPort("", c.ports[end].config, c.ports[end].Save(), n.sender(c, end))
			}
		}
		n.run(10*time.Second, func() {
			if now := states(); !slices.Equal(now, before) {
				t.Fatalf("after bridge %d was restored the states are %v, and were %v", i, now, before)
			}
		})
	}
}

func TestASilentPortForwardsAfterItsDelays(t *testing.T) {
	for rapid, want := range map[bool]time.Duration{false: 30 * time.Second, true: 3 * time.Second} {
		var now time.Time
		b := New(settings(0, 1, rapid), now)
		p := b.AddPort("", PortConfig{AutoEdge: true}, SavedPort{}, func([]byte) {})
		for p.SetLink(flow.MAC{2}, true); p.Facts().State != Forwarding; now = b.Run(now) {
		}
		if got := p.Facts().Since.Sub(time.Time{}); got != want {
			t.Errorf("rapid %t: it forwards after %v, want %v", rapid, got, want)
		}
	}
}

func FuzzReceive(f *testing.F) {
	for _, kind := range []uint8{configType, rapidType, noticeType} {
		f.Add((&bpdu{kind, 0xff, Vector{Cost: 1<<32 - 1}, Times{1, 20, 2, 15}}).append(nil, flow.MAC{2}))
	}
	f.Fuzz(func(t *testing.T, frame []byte) {
		var now time.Time
		b := New(settings(0x8000, 1, true), now)
		p := b.AddPort("", PortConfig{Cost: 1}, SavedPort{}, func(sent []byte) {
			if len(sent) != frameLen {
				t.Errorf("sent %x", sent)
			}
		})
		p.SetLink(flow.MAC{2}, true)
		b.Run(now)
		p.Receive(frame)
		for range 3*255 + 60 {
			now = b.Run(now)
			b.Transmit()
		}
		if facts := p.Facts(); facts.Role != Designated || facts.State != Forwarding {
			t.Errorf("long after one frame the port is %+v", facts)
		}
	})
}
