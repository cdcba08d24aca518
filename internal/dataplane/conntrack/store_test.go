package conntrack

import (
	"bytes"
	"compress/gzip"
	"errors"
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"testing"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
)

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func memoryFile(t testing.TB) *os.File {
	file := os.NewFile(uintptr(must(unix.MemfdCreate("store", unix.MFD_CLOEXEC))), "store")
	t.Cleanup(func() { file.Close() })
	return file
}

// standby returns a table that has loaded a store.
func standby(t testing.TB, file *os.File, now time.Duration) (*rig, Recovery) {
	r := newRig(t)
	if err := r.Attach(os.NewFile(uintptr(must(unix.Dup(int(file.Fd())))), "store")); err != nil {
		t.Fatal(err)
	}
	r.elapsed = now
	return r, r.Load(now)
}

// lateInASecond is a time at which stored times are exact.
const lateInASecond = time.Hour + time.Second - TickInterval

func newStoredRig(t testing.TB) (*rig, *os.File) {
	file := memoryFile(t)
	r, _ := standby(t, file, lateInASecond)
	r.Own()
	return r, file
}

// successor takes over as after a crash: r does nothing to prepare for it.
func (r *rig) successor(file *os.File) *rig {
	r.Helper()
	next, recovery := standby(r.TB, file, r.elapsed)
	if next.Own(); recovery.Damaged != 0 {
		r.Fatalf("the recovery is %+v", recovery)
	}
	return next
}

func (r *rig) expectSame(other *rig) {
	r.Helper()
	want, got := r.entries(Filter{}), other.entries(Filter{})
	if !slices.Equal(got, want) {
		r.Fatalf("%d connections became %d; the first few:\n%+v\n%+v", len(want), len(got), want[:min(len(want), 9)], got[:min(len(got), 9)])
	}
	if count := other.Status().Connections; int(count) != len(got) {
		r.Fatalf("%d are listed, and %d counted", len(got), count)
	}
}

var sites = []site{siteIPv4, siteIPv6}

func sampleSettings(s *Settings) {
	s.MaxConnections, s.DefaultZoneLimit, s.ZoneLimits[3], s.Policies[7] = 77_777, 900, 0, Policy{UDPFirst: 5000}
	s.Database = DatabaseLimits{HasDefault: true, Zones: map[uint16]uint32{4: 44}}
	s.Fragments.MaxFragments, s.Fragments.Families[1] = 70, FamilySettings{Disabled: true, MinFragment: 600}
}

// beginSamples makes every kind of connection, which finishSamples goes on with.
func (r *rig) beginSamples() {
	r.change(sampleSettings)
	for _, s := range sites {
		masquerade := s.toPublic(NATSource, 0, 0)
		masquerade.Mark, masquerade.MarkMask, masquerade.Label, masquerade.LabelMask = 7, 7, [16]byte{1, 15: 2}, [16]byte{1, 15: 2}
		r.expect(masquerade, s.path(s.client, 1, s.server, 53).udp(filler), "new|snat")
		r.expect(Request{Commit: true, Mark: 8, MarkMask: 8}, s.path(s.client, 1, s.server, 53).udp(filler), "new")
		r.expect(masquerade, s.path(s.client, 0, s.server, 0).ping(9), "new|snat")
		r.expect(Request{Commit: true, Zone: 7}, s.path(s.client, 2, s.server, 53).udp(filler), "new")

		idle, opening, association := s.path(s.client, 3, s.server, 80), s.path(s.client, 4, s.server, 80), s.path(s.client, 5, s.server, 2905)
		r.handshake(commit, idle)
		r.expect(commit, opening.tcp("SW", 1<<31, 0, ""), "new")
		r.expect(commit, association.tagged(2, chunkData, 0, 0), "new")
		r.expect(look, association.back().tagged(1, chunkData, 0, 0), "est|rpl")

		masquerade.Helper = FTP
		r.expect(masquerade, s.path(s.client, 6, s.server, 21).tcp("A", 1, 1, s.ftpCommand(s.client, 5000)), "new|snat")
		r.expect(Request{Commit: true, NAT: look.NAT}, s.path(s.server, 20, s.public, 5000).tcp("S", 1, 0, ""), "new|rel|dnat")
		r.expect(masquerade, s.path(s.client, 7, s.server, 21).tcp("A", 1, 1, s.ftpCommand(s.client, 5001)), "new|snat")
	}
	r.wait(3 * time.Second)
}

func (r *rig) finishSamples() {
	want := DefaultSettings().Clone()
	if sampleSettings(&want); !reflect.DeepEqual(r.Settings(), want) {
		r.Fatalf("the settings are %+v", r.Settings())
	}
	if got := r.Status(); got.Created != 18 || got.Connections != 18 || r.ZoneCount(7) != 2 || r.entries(Filter{InZone: true, Zone: 7})[0].SecondsLeft != 4997 {
		r.Fatalf("the status is %+v, with %+v", got, r.entries(Filter{InZone: true, Zone: 7}))
	}
	for _, s := range sites {
		k := r.translates(look, s.path(s.server, 53, s.public, 1).udp(filler), "est|rpl|dnat", s.path(s.server, 53, s.client, 1).udp(filler))
		if k.CTMark.Get() != 15 || k.CTLabel != [16]byte{1, 15: 2} {
			r.Fatalf("the mark is %d, and the label %x", k.CTMark.Get(), k.CTLabel)
		}
		r.translates(look, s.path(s.server, 0, s.public, 0).pong(9), "est|rpl|dnat", s.path(s.server, 0, s.client, 0).pong(9))

		idle, opening, association := s.path(s.client, 3, s.server, 80), s.path(s.client, 4, s.server, 80), s.path(s.client, 5, s.server, 2905)
		r.expect(look, idle.back().tcp("R", 1<<30, 0, ""), "inv")
		r.expect(look, idle.back().tcp("A", 501, 101, filler), "est|rpl")
		r.expect(look, opening.back().tcp("SAW", 500, 1<<31+1, ""), "est|rpl")
		r.expect(look, opening.tcp("A", 1<<31+1, 501, ""), "est")
		r.expect(look, opening.back().tcp("A", 128_501, 1<<31+1, ""), "est|rpl")
		r.expect(look, opening.back().tcp("A", 128_502, 1<<31+1, ""), "inv")
		r.expect(look, association.tagged(3, chunkData, 0, 0), "inv")
		r.expect(look, association.tagged(2, chunkData, 0, 0), "est")

		sent, seen := uint32(1+len(s.ftpCommand(s.client, 5000))), uint32(1+len(s.ftpCommand(s.public, 5000)))
		r.translates(look, s.path(s.server, 21, s.public, 6).tcp("A", 1, seen, ""), "est|rpl|dnat", s.path(s.server, 21, s.client, 6).tcp("A", 1, sent, ""))
		if k := r.expect(look, s.path(s.client, 5000, s.server, 20).tcp("SA", 9, 2, ""), "est|rel|rpl|snat"); k.CTL4Src.Get() != 6 || k.CTMark.Get() != 7 {
			r.Fatalf("the data connection shows port %d and mark %d", k.CTL4Src.Get(), k.CTMark.Get())
		}
		r.translates(Request{Commit: true, NAT: look.NAT}, s.path(s.server, 20, s.public, 5001).tcp("S", 1, 0, ""), "new|rel|dnat",
			s.path(s.server, 20, s.client, 5001).tcp("S", 1, 0, ""))
	}
}

func TestEveryKindOfConnectionOutlastsItsTable(t *testing.T) {
	r, file := newStoredRig(t)
	r.beginSamples()
	next := r.successor(file).successor(file)
	r.expectSame(next)
	next.finishSamples()
}

var writeStore = flag.String("write-store", "", "write the sample connections to this `file`, to begin a new format's test")

// The file is as the first version with a store left it, and must never be written again.
func TestAStoreOfFormat1Loads(t *testing.T) {
	if *writeStore != "" {
		r, file := newStoredRig(t)
		r.beginSamples()
		var packed bytes.Buffer
		packer := must(gzip.NewWriterLevel(&packed, gzip.BestCompression))
		must(io.Copy(packer, io.NewSectionReader(file, 0, int64(segmentsAt+segmentSize))))
		if err := errors.Join(packer.Close(), os.WriteFile(*writeStore, packed.Bytes(), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	file := memoryFile(t)
	must(io.Copy(file, must(gzip.NewReader(bytes.NewReader(must(os.ReadFile("testdata/store1.gz")))))))
	r, recovery := standby(t, file, lateInASecond+3*time.Second)
	if r.Own(); recovery != (Recovery{Connections: 18}) {
		t.Fatalf("the recovery is %+v", recovery)
	}
	r.finishSamples()
}

func TestABusyConnectionsWindowsAreLearntAgain(t *testing.T) {
	r, file := newStoredRig(t)
	p := between("10.0.0.1:1", "10.0.0.2:2")
	r.handshake(commit, p)
	r.wait(5 * time.Second)
	for seq := uint32(101); seq < 50_000; seq += 900 {
		r.expect(look, p.tcp("A", seq, 501, ""), "est")
		r.expect(look, p.back().tcp("A", 501, seq, ""), "est|rpl")
	}
	r = r.successor(file)
	r.expect(look, p.tcp("A", 1<<30, 1<<29, ""), "est") // a forgery, which must not lock the ends out
	r.expect(look, p.back().tcp("A", 501, 49_601, ""), "est|rpl")
	r.expect(look, p.tcp("A", 49_601, 501, filler), "est")
	r.expect(look, p.tcp("R", 1<<30, 0, ""), "inv")
}

// stir makes random changes to a few hundred connections.
func (r *rig) stir(rng *rand.Rand, steps int) {
	for range steps {
		s := sites[rng.IntN(2)]
		p := s.path(s.client, uint16(1+rng.IntN(40)), s.server, 80)
		request := []Request{look, commit, s.toPublic(NATSource, 0, 0), {Commit: true, Force: true}}[rng.IntN(4)]
		request.Zone, request.Mark, request.MarkMask = uint16(rng.IntN(2)), rng.Uint32(), uint32(rng.IntN(4))
		if rng.IntN(3) == 0 {
			p = p.back()
		}
		r.pass(request, parsed([][]byte{p.udp(""), p.tagged(1, chunkData, 0, 0), p.tcp([]string{"S", "SA", "A", "FA", "R"}[rng.IntN(5)], 1, 2, "")}[rng.IntN(3)]))
		switch rng.IntN(100) {
		case 0:
			r.Flush(&Filter{Proto: 6, Original: TupleFilter{SrcPort: p.from.Port()}})
		case 1:
			r.wait(time.Duration(rng.IntN(20)) * time.Second)
		}
	}
}

func TestAStandbyCatchesUpAndTheFirstCanGoOn(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	r, file := newStoredRig(t)
	for round := range 12 {
		r.stir(rng, 300)
		next, _ := standby(t, file, r.elapsed)
		r.stir(rng, 300)
		r.Disown()
		next.elapsed = r.elapsed
		next.Load(next.elapsed)
		next.Own()
		r.expectSame(next)
		if got, want := next.Status().Counters, r.Status().Counters; round == 0 && got != want {
			t.Fatalf("the counters are %+v, want %+v", got, want)
		}
		if round%3 == 2 { // the next fails, after it has written
			next.stir(rng, 50)
			r.Own()
		} else {
			r = next
		}
	}
	r.expectSame(r.successor(file))
}

func TestDamageCostsOnlyWhatItHits(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	r, file := newStoredRig(t)
	r.beginSamples()
	whole := r.entries(Filter{})
	timeless := func(e Entry) Entry { e.SecondsLeft = 0; return e }
	g := &r.store.segments[0]
	var used [][]byte
	for s := batchSlots; s < batchSlots+24; s++ {
		used = append(used, offheap.Bytes(&g.states[s]), offheap.Bytes(&g.seconds[s]), offheap.Bytes(&g.records[s]),
			offheap.Bytes(&g.windows[s]), offheap.Bytes(&g.addresses[s]), offheap.Bytes(&g.annexes[s]))
	}
	used = append(used, r.store.mapping[32:unsafe.Sizeof(storedHeader{})], r.store.mapping[settingsAt:settingsAt+200])
	for i, part := range used {
		t.Run("", func(t *testing.T) {
			at, bits := rng.IntN(len(part)), byte(1+rng.IntN(255))
			part[at] ^= bits
			defer func() { part[at] ^= bits }()
			next, _ := standby(t, file, r.elapsed)
			left := next.entries(Filter{})
			for _, e := range left {
				if !slices.ContainsFunc(whole, func(other Entry) bool { return timeless(other) == timeless(e) }) {
					t.Fatalf("damage to byte %d of part %d made %+v", at, i, e)
				}
			}
			if len(left) < len(whole)-1 || next.Settings().MaxConnections != 77_777 {
				t.Fatalf("damage to byte %d of part %d left %d of %d connections", at, i, len(left), len(whole))
			}
		})
	}
}

func TestAFileThatIsNoStoreIsRefused(t *testing.T) {
	file := memoryFile(t)
	must(file.WriteString("dpdkswitchd connections 99\n" + long))
	if err := newRig(t).Attach(file); !errors.Is(err, ErrForeignStore) {
		t.Fatalf("the error is %v", err)
	}
}

// FuzzStore gives a slot any contents, with a checksum that fits.
func FuzzStore(f *testing.F) {
	r, file := newStoredRig(f)
	r.beginSamples()
	g := &r.store.segments[0]
	for s := batchSlots; s < batchSlots+20; s++ {
		f.Add(uint32(g.states[s].state()), offheap.Bytes(&image{g.records[s], g.addresses[s], g.annexes[s]}))
	}
	f.Fuzz(func(t *testing.T, state uint32, contents []byte) {
		const s = batchSlots
		var m image
		copy(offheap.Bytes(&m), contents)
		g.records[s], g.addresses[s], g.annexes[s], g.states[s] = m.record, m.addresses, m.annex, cellOf(storedState(state), m.digest(s))
		next, _ := standby(t, file, r.elapsed)
		for _, e := range next.entries(Filter{}) {
			e.AppendText(nil, Format{Verbose: true})
		}
		next.Flush(&Filter{})
		if got := next.Status().Connections; got != 0 {
			t.Fatalf("%d connections cannot be removed", got)
		}
	})
}

func TestAFullStoreStopsNoConnectionAndCatchesUp(t *testing.T) {
	r, file := newStoredRig(t)
	var limit unix.Rlimit
	if err := errors.Join(unix.Getrlimit(unix.RLIMIT_FSIZE, &limit), unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(segmentsAt + segmentSize), Max: limit.Max})); err != nil {
		t.Fatal(err)
	}
	c := newCrowd(bench6.udp(filler), true)
	for n := 0; n < 3*segmentSlots; n += 32 {
		r.worker.Track(&commit, c.burst(n))
	}
	full := r.Tend(r.elapsed)
	if err := unix.Setrlimit(unix.RLIMIT_FSIZE, &limit); err != nil || full == nil || r.Status().Connections != 3*segmentSlots {
		t.Fatalf("the store says %v (%v), and the status is %+v", full, err, r.Status())
	}
	r.wait(time.Second)
	r.expectSame(r.successor(file))
}

// BenchmarkLoad times what a new process does for a million translated TCP connections.
func BenchmarkLoad(b *testing.B) {
	r, file := newStoredRig(b)
	c := newCrowd(bench4.tcp("S", 1, 0, ""), true)
	for n := 0; n < 1_000_000; n += 32 {
		if r.worker.Track(&benchNAT, c.burst(n)); n%8192 == 0 {
			r.wait(0)
		}
	}
	r.Disown()
	for b.Loop() {
		next := New()
		if err := next.Attach(os.NewFile(uintptr(must(unix.Dup(int(file.Fd())))), "store")); err != nil {
			b.Fatal(err)
		}
		start := time.Now()
		next.Load(r.elapsed)
		loaded := time.Now()
		next.Load(r.elapsed)
		next.Own()
		b.ReportMetric(loaded.Sub(start).Seconds()*1000, "ms/load")
		b.ReportMetric(time.Since(loaded).Seconds()*1000, "ms/catch-up")
		next.Close()
	}
}
