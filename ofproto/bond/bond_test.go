package bond

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
)

var epoch = time.Unix(1000, 0)

// newBond returns a bond whose members a, b and c, numbered from 1, have long been up.
func newBond(config Config, status lacp.Status) *Bond {
	b := New("", func(depend.Tag) {})
	b.Configure(config, []Member{{Name: "a", Number: 1}, {Name: "b", Number: 2}, {Name: "c", Number: 3}})
	for _, m := range b.members {
		m.Usable = true
	}
	b.Run(status, epoch.Add(-time.Hour))
	b.Run(status, epoch)
	return b
}

func TestDelaysAndPrimary(t *testing.T) {
	b := newBond(Config{UpDelay: 2 * time.Second, DownDelay: time.Second, Primary: "b"}, lacp.Off)
	b.TakeAnnouncement()
	last := "b"
	for _, step := range []struct {
		ms             int
		usable, active string
	}{
		{0, "abc", "b"},
		{100, "ac", "b"}, {900, "abc", "b"}, {1500, "abc", "b"}, // too short a fall
		{5000, "ac", "b"}, {6000, "ac", "a"},
		{7000, "abc", "a"}, {9000, "abc", "b"},
		{10_000, "", "b"}, {11_000, "", ""},
		{12_000, "c", "c"}, // the only member need not wait
	} {
		for _, m := range b.members {
			m.Usable = false
		}
		for _, name := range step.usable {
			b.Member(string(name)).Usable = true
		}
		b.Run(lacp.Off, epoch.Add(time.Duration(step.ms)*time.Millisecond))
		if b.Active() != b.Member(step.active) {
			t.Fatalf("at %d ms: active is %v, want %q", step.ms, b.Active(), step.active)
		}
		if got, want := b.TakeAnnouncement(), step.active != last && step.active != ""; got != want {
			t.Errorf("at %d ms: announcement is %t", step.ms, got)
		}
		last = step.active
	}
}

func TestAdmission(t *testing.T) {
	for _, c := range []struct {
		config Config
		status lacp.Status
		// Unicast and multicast on the active member, then on another.
		want [4]bool
	}{
		{Config{}, lacp.Off, [4]bool{true, true, false, false}},
		{Config{Mode: BalanceSLB}, lacp.Off, [4]bool{true, true, true, false}},
		{Config{Mode: BalanceSLB, AllActive: true}, lacp.Off, [4]bool{true, true, true, true}},
		{Config{Mode: BalanceTCP}, lacp.Off, [4]bool{}},
		{Config{Mode: BalanceTCP}, lacp.Configured, [4]bool{}},
		{Config{Mode: BalanceTCP, Fallback: true}, lacp.Configured, [4]bool{true, true, false, false}},
		{Config{Mode: BalanceTCP}, lacp.Negotiated, [4]bool{true, true, true, true}},
	} {
		b := newBond(c.config, c.status)
		if got := [4]bool{b.Admits(1, false), b.Admits(1, true), b.Admits(2, false), b.Admits(2, true)}; got != c.want {
			t.Errorf("%+v with LACP %v admits %v, want %v", c.config, c.status, got, c.want)
		}
	}
}

func TestOnlyTheBucketsOfALostMemberMove(t *testing.T) {
	b := newBond(Config{Mode: BalanceTCP}, lacp.Negotiated)
	before, lost := b.buckets, b.Member("b")
	b.Enable(lost, false)
	for hash, bucket := range b.buckets {
		if moved := bucket.Member != before[hash].Member; moved != (before[hash].Member == lost) {
			t.Fatalf("bucket %d went from %s to %s", hash, before[hash].Member.Name, bucket.Member.Name)
		}
	}
	b.Enable(lost, true)
	owned := map[*Member]int{}
	for _, bucket := range b.buckets {
		owned[bucket.Member]++
	}
	for _, m := range b.members {
		if owned[m] < Buckets/3 {
			t.Errorf("%s has %d buckets", m.Name, owned[m])
		}
	}
}

func TestRebalanceEvensTheLoadAndThenRests(t *testing.T) {
	for seed := range uint64(20) {
		rng := rand.New(rand.NewPCG(seed, 0))
		b := newBond(Config{Mode: BalanceSLB, Rebalance: time.Second}, lacp.Off)
		var rates [Buckets]uint64
		for hash, bucket := range b.buckets {
			if bucket.Member.Name == "a" {
				rates[hash] = rng.Uint64N(10_000_000)
			}
		}
		for round := range 3 {
			b.TakeAnnouncement()
			for hash, rate := range rates {
				b.buckets[hash].Credit(1, rate, epoch)
			}
			b.Run(lacp.Off, epoch.Add(time.Duration(round+1)*time.Second))
			if moved := b.TakeAnnouncement(); moved != (round == 0) {
				t.Errorf("seed %d, round %d: moved is %t", seed, round, moved)
			}
		}
		load, total := map[*Member]uint64{}, uint64(0)
		for hash, rate := range rates {
			load[b.buckets[hash].Member] += rate
			total += rate
		}
		for m, bytes := range load {
			if bytes > total*37/100 {
				t.Errorf("seed %d: %s carries %d of %d", seed, m.Name, bytes, total)
			}
		}
	}
}
