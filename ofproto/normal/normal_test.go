package normal

import (
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
)

var epoch = time.Unix(1000, 0)

// rig is a switch with trunk ports, which records the tags that it invalidates.
type rig struct {
	*Switch
	port    []*Port
	invalid map[depend.Tag]bool
}

func newRig(ports int, config Config) *rig {
	r := &rig{invalid: map[depend.Tag]bool{}}
	r.Switch = New(func(tag depend.Tag) { r.invalid[tag] = true })
	r.Configure(config)
	for i := range ports {
		r.port = append(r.port, r.SetPort(fmt.Sprint("p", i), PortConfig{VLANConfig: VLANConfig{Allowed: VLANsOrAll()}}, []uint16{uint16(i + 1)}, nil))
	}
	clear(r.invalid)
	return r
}

func station(n int) Station {
	return Station{MAC: flow.MAC{2, 0, 0, byte(n >> 16), byte(n >> 8), byte(n)}}
}

func TestMACTableAgreesWithMap(t *testing.T) {
	type sighting struct {
		port *Port
		at   time.Time
	}
	const stations, age = 12, 20 * time.Second
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 0))
		r, now := newRig(3, Config{MACAge: age}), epoch
		learnt, static := map[Station]sighting{}, map[Station]*Port{}
		want := func(s Station) *Port {
			if static[s] != nil {
				return static[s]
			}
			return learnt[s].port
		}
		for step := range 200 {
			var before [stations]*Port
			for n := range before {
				before[n] = want(station(n))
			}
			clear(r.invalid)
			now = now.Add(time.Second + time.Millisecond)
			s, port := station(rng.IntN(stations)), r.port[rng.IntN(3)]
			switch rng.IntN(12) {
			case 0:
				r.Expire(now)
				maps.DeleteFunc(learnt, func(_ Station, l sighting) bool { return now.Sub(l.at) >= age })
			case 1:
				r.MACs.FlushPort(port)
				maps.DeleteFunc(learnt, func(_ Station, l sighting) bool { return l.port == port })
			case 2:
				r.MACs.AddStatic(s, port)
				static[s] = port
				delete(learnt, s)
			case 3, 4:
				if static[s] != nil {
					r.MACs.RemoveStatic(s)
					delete(static, s)
				}
			case 5, 6:
				if r.MACs.Refresh(s, port, now); learnt[s].port == port {
					learnt[s] = sighting{port, now}
				}
			default:
				if r.MACs.Learn(s, port, now); static[s] == nil {
					learnt[s] = sighting{port, now}
				}
			}
			for n := range stations {
				other := station(n)
				if got := r.MACs.Lookup(other); got != want(other) {
					t.Fatalf("seed %d, step %d: station %d is on %v, want %v", seed, step, n, got, want(other))
				}
				moved, invalid := before[n] != want(other), r.invalid[r.MACs.DestinationTag(other)] && r.invalid[r.MACs.SourceTag(other)]
				if moved != invalid && (moved || static[other] == nil) {
					t.Fatalf("seed %d, step %d: station %d: moved %t, invalidated %t", seed, step, n, moved, invalid)
				}
			}
		}
	}
}

func TestOnePortCannotExhaustTheTable(t *testing.T) {
	r := newRig(3, Config{MACTableSize: 30})
	for n := range 10 {
		r.MACs.Learn(station(n), r.port[n%2], epoch)
	}
	for n := range 1000 {
		r.MACs.Learn(station(100+n), r.port[2], epoch.Add(time.Second))
	}
	for n := range 10 {
		if r.MACs.Lookup(station(n)) != r.port[n%2] {
			t.Errorf("station %d was evicted by another port's flood", n)
		}
	}
	if learnt, _, _ := r.MACs.Size(); learnt != 30 || r.MACs.Stats.Evicted != 980 {
		t.Errorf("%d entries and %d evictions, want 30 and 980", learnt, r.MACs.Stats.Evicted)
	}
	r.MACs.Refresh(station(100), r.port[2], epoch)
	if r.Expire(epoch.Add(time.Second)); r.MACs.Lookup(station(100)) == nil {
		t.Error("an evicted station that still sends is not learnt again")
	}
}

func TestFlappingStationLeavesTheSlowPathUntilItRests(t *testing.T) {
	r, s, now := newRig(2, Config{}), station(1), epoch
	for move := range flapMoves + 1 {
		if r.MACs.Settled(s, r.port[move%2]) {
			t.Fatalf("move %d would go unseen", move)
		}
		r.MACs.Learn(s, r.port[move%2], now)
	}
	if !r.MACs.Settled(s, r.port[0]) || !r.MACs.Settled(s, r.port[1]) {
		t.Error("a flapping station still misses")
	}
	clear(r.invalid)
	r.Expire(now.Add(2 * flapQuiet))
	if r.MACs.Settled(s, r.port[1]) || !r.invalid[r.MACs.SourceTag(s)] {
		t.Error("the megaflows on the old port outlive the flapping")
	}
}

func TestRemovedPortKeepsNothing(t *testing.T) {
	r := newRig(2, Config{Snoop: true})
	gone := r.port[0]
	r.MACs.Learn(station(1), gone, epoch)
	r.MACs.AddStatic(station(2), gone)
	r.Groups.join(Group{}, gone, epoch)
	r.RemoveMember(1)
	r.MACs.Learn(station(3), gone, epoch)
	if len(r.MACs.Entries())+len(r.Groups.Entries()) != 0 || !slices.Equal(r.Ports(), r.port[1:]) || r.PortOf(1) != nil {
		t.Errorf("left over: %v, %v, %v", r.MACs.Entries(), r.Groups.Entries(), r.Ports())
	}
}

func TestVLANModes(t *testing.T) {
	const refused = 0xffff
	for _, c := range []struct {
		mode VLANMode
		// For no tag, the port's own VLAN 10, the allowed 20 and the foreign 30.
		in, out [4]uint16
	}{
		{Trunk, [4]uint16{refused, refused, 20, refused}, [4]uint16{refused, refused, 20, refused}},
		{Access, [4]uint16{10, refused, refused, refused}, [4]uint16{refused, 0, refused, refused}},
		{NativeTagged, [4]uint16{10, 10, 20, refused}, [4]uint16{refused, 10, 20, refused}},
		{NativeUntagged, [4]uint16{10, 10, 20, refused}, [4]uint16{refused, 0, 20, refused}},
		{Dot1QTunnel, [4]uint16{refused, refused, 10, refused}, [4]uint16{refused, 0, refused, refused}},
	} {
		port := VLANConfig{Mode: c.mode, Tag: 10, Allowed: VLANs(20)}
		for i, vid := range []uint16{0, 10, 20, 30} {
			in, out := uint16(refused), uint16(refused)
			if m, admitted := port.Classify(vid); admitted {
				in = m.VLAN
			}
			if port.Carries(vid) {
				out = port.Egress(vid)
			}
			if in != c.in[i] || out != c.out[i] {
				t.Errorf("mode %d, VID %d: in %d, out %d; want %d, %d", c.mode, vid, in, out, c.in[i], c.out[i])
			}
		}
	}
}

func TestMirrorsKeepCountersAndShareOutputs(t *testing.T) {
	r := newRig(2, Config{})
	a, b, c := MirrorConfig{ID: "a", OutputPort: "p1"}, MirrorConfig{ID: "b", OutputVLAN: 5}, MirrorConfig{ID: "c", OutputPort: "p1"}
	set := func(configs ...MirrorConfig) bool {
		changed, err := r.SetMirrors(configs)
		if err != nil {
			t.Fatal(err)
		}
		return changed
	}
	set(a)
	r.Mirrors()[0].Copied.Bytes = 60
	if !set(b, a, c) || set(b, a, c) {
		t.Error("SetMirrors is wrong about what changed")
	}
	if m := r.Mirrors(); m[1].Copied.Bytes != 60 || m[1].Output != m[2].Output || m[0].Output == m[1].Output || !r.port[1].Reserved {
		t.Errorf("mirrors: %v %v %v", m[0].Output, m[1].Output, m[2].Output)
	}
	if set(b); r.port[1].Reserved {
		t.Error("a port stays reserved for a mirror that is gone")
	}
	if _, err := r.SetMirrors(make([]MirrorConfig, MaxMirrors+1)); err == nil {
		t.Error("too many mirrors are accepted")
	}
}

// BenchmarkLearn learns new stations in a full table, each evicting another.
func BenchmarkLearn(b *testing.B) {
	for _, size := range []int{1000, 1_000_000} {
		b.Run(fmt.Sprint(size), func(b *testing.B) {
			s := New(func(depend.Tag) {})
			s.Configure(Config{MACTableSize: size})
			ports := make([]Port, 256)
			n := 0
			for ; n < size; n++ {
				s.MACs.Learn(station(n), &ports[n%len(ports)], epoch)
			}
			for ; b.Loop(); n++ {
				s.MACs.Learn(station(n), &ports[n%len(ports)], epoch)
			}
		})
	}
}
