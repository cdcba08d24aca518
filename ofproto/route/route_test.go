package route

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
)

var (
	epoch = time.Unix(1000, 0)
	ip    = netip.MustParseAddr
	hop   = Hop{"br0", ip("10.0.0.2")}
	mac   = flow.MAC{2, 0, 0, 0, 0, 2}
)

// host routes the destinations that it lists.
type host map[netip.Addr]Route

func (h host) Route(q Query) (Route, error) {
	if route, ok := h[q.Dst]; ok {
		return route, nil
	}
	return Route{}, errors.New("no route")
}

func (host) Addresses() (map[string][]netip.Prefix, error) {
	return map[string][]netip.Prefix{"br0": {netip.MustParsePrefix("10.9.0.1/24"), netip.MustParsePrefix("10.0.0.1/24")}}, nil
}

func TestTableFollowsTheHost(t *testing.T) {
	var invalid []depend.Tag
	near, far := Query{Dst: hop.Addr}, Query{Dst: ip("192.0.2.1")}
	h := host{near.Dst: {Device: "br0"}}
	table := NewTable(h, func(tag depend.Tag) { invalid = append(invalid, tag) })
	survey := func() {
		invalid = nil
		s := table.NewSurvey()
		if err := s.Run(); err != nil {
			t.Fatal(err)
		}
		table.Apply(s)
	}
	expect := func(q Query, want string) {
		t.Helper()
		if route, err := table.Lookup(q); fmt.Sprint(route, err) != want {
			t.Errorf("route to %v is %v, %v; want %s", q.Dst, route, err, want)
		}
	}
	survey()
	expect(near, "{br0 invalid IP 10.0.0.1 false} <nil>")
	expect(far, "{ invalid IP invalid IP false} no route")

	h[far.Dst] = Route{Device: "br0", Gateway: ip("10.9.0.9")}
	if survey(); !slices.Equal(invalid, []depend.Tag{table.QueryTag(far)}) {
		t.Errorf("a new route invalidated %d tags, want only its own", len(invalid))
	}
	expect(far, "{br0 10.9.0.9 10.9.0.1 false} <nil>")

	table.Add(Entry{Prefix: netip.MustParsePrefix("192.0.0.0/8"), Mark: 3, Route: Route{Device: "br0", Gateway: hop.Addr}})
	expect(far, "{br0 10.9.0.9 10.9.0.1 false} <nil>")
	expect(Query{Dst: far.Dst, Mark: 3}, "{br0 10.0.0.2 10.0.0.1 false} <nil>")
}

// wire records what a cache does.
type wire struct {
	probes, discarded int
	sent              []Held
}

func (w *wire) Probe(Hop)          { w.probes++ }
func (w *wire) Send(_ Hop, h Held) { w.sent = append(w.sent, h) }
func (w *wire) Discard(Hop, Held)  { w.discarded++ }

func runFor(c *Neighbors, from time.Time, seconds int) time.Time {
	for range seconds {
		from = from.Add(time.Second)
		c.Run(from)
	}
	return from
}

func TestHeldFramesLeaveInOrder(t *testing.T) {
	w := new(wire)
	c := NewNeighbors(w, func(depend.Tag) {})
	for n := range maxHeldEach + 5 {
		c.Hold(hop, Held{Frame: make([]byte, 60), Mark: uint32(n)}, epoch)
	}
	c.Hear(hop, mac, false, epoch)
	if w.probes != 1 || w.discarded != 5 || len(w.sent) != maxHeldEach || c.heldBytes != 0 {
		t.Fatalf("%d probes, %d discarded, %d sent", w.probes, w.discarded, len(w.sent))
	}
	for n, h := range w.sent {
		if h.Mark != uint32(n) || flow.MAC(h.Frame) != mac {
			t.Fatalf("frame %d is %+v", n, h)
		}
	}
}

func TestSilentHopIsGivenUp(t *testing.T) {
	w := new(wire)
	c := NewNeighbors(w, func(depend.Tag) {})
	c.Hold(hop, Held{Frame: make([]byte, 60)}, epoch)
	now := runFor(c, epoch, 4)
	if w.discarded != 1 || !c.Find(hop).Unreachable() {
		t.Errorf("%d discarded; neighbour %+v", w.discarded, c.Find(hop))
	}
	if runFor(c, now, 20); len(c.entries) != 0 {
		t.Error("a hop that nothing uses is kept")
	}
}

func TestPinnedHopIsKeptFresh(t *testing.T) {
	w, changes := new(wire), 0
	c := NewNeighbors(w, func(depend.Tag) { changes++ })
	c.Pin(hop, epoch)
	now := epoch
	for answered := 0; now.Sub(epoch) < 2*DefaultAging; now = runFor(c, now, 1) {
		if answered < w.probes {
			answered++
			c.Hear(hop, mac, true, now)
		}
	}
	if changes != 1 || w.probes > 31 {
		t.Errorf("%d changes and %d probes in half an hour", changes, w.probes)
	}
	c.Unpin(hop)
	if runFor(c, now.Add(DefaultAging), 1); len(c.entries) != 0 {
		t.Error("an unpinned hop does not age")
	}
}

func TestStrangersAreNotNoted(t *testing.T) {
	c := NewNeighbors(new(wire), func(depend.Tag) {})
	if c.Hear(hop, mac, false, epoch); c.Find(hop) != nil {
		t.Error("noted a host that spoke to another")
	}
	c.Set(hop, mac, epoch)
	c.Hear(hop, flow.MAC{2}, true, epoch)
	if c.Run(epoch.Add(2 * DefaultAging)); len(c.Entries()) != 1 || c.Find(hop).MAC != mac {
		t.Error("an address set by hand did not last")
	}
}

func TestRequestsAreClaims(t *testing.T) {
	for _, want := range []Claim{{ip("10.0.0.1"), mac, ip("10.0.0.2")}, {ip("fd00::1"), mac, ip("fd00::2")}} {
		if got, ok := ParseClaim(Request(want.MAC, want.Addr, want.To)); !ok || got != want {
			t.Errorf("got %v, want %v", got, want)
		}
	}
}

func FuzzParseClaim(f *testing.F) {
	f.Add(Request(mac, ip("10.0.0.1"), ip("10.0.0.2")))
	f.Add(Request(mac, ip("fd00::1"), ip("fd00::2")))
	f.Fuzz(func(t *testing.T, frame []byte) {
		if c, ok := ParseClaim(frame); ok && (!c.Addr.IsValid() || c.MAC[0]&1 != 0) {
			t.Errorf("accepted %v", c)
		}
	})
}
