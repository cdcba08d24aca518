package conntrack

import (
	"context"
	"encoding/binary"
	"math/rand/v2"
	"os"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func TestIndexAgreesWithMap(t *testing.T) {
	for seed := range uint64(5) {
		rng := rand.New(rand.NewPCG(seed, 0))
		table := newRig(t).Table
		x, hashes := &table.index, map[slot]uint32{}
		for step := range 60_000 {
			s := slot(1 + rng.IntN(20_000))
			hash, present := hashes[s]
			if !present {
				hash = rng.Uint32() &^ (uint32(seed) * 0x3f001f00 & 0xff007f00) // some seeds crowd buckets and tags
			}
			if got := x.search(hash, func(found slot) bool { return found == s }); (got == s) != present {
				t.Fatalf("seed %d, step %d: search gives %d, present is %v", seed, step, got, present)
			}
			if present {
				x.remove(entryOf(hash, s))
				delete(hashes, s)
			} else if x.insert(entryOf(hash, s)) {
				hashes[s] = hash
			}
			switch step % 25_000 {
			case 10_000:
				x.newest.Add(1)
			case 20_000:
				table.growIndex(0)
			}
		}
	}
}

// crowd makes bursts of packets that differ in the last bytes of the client's address.
type crowd struct {
	frame   []byte
	at      int // of those bytes
	packets []*flow.Packet
}

func newCrowd(frame []byte, fromClient bool) *crowd {
	c := &crowd{frame: frame, at: 26}
	width := 4
	if isIPv6(parsed(frame)) {
		c.at, width = 34, 16
	}
	if !fromClient {
		c.at += width
	}
	for range 32 {
		c.packets = append(c.packets, parsed(frame))
	}
	return c
}

// burst returns the packets of clients from first on.
func (c *crowd) burst(first int) []*flow.Packet {
	l4, proto := c.packets[0].Buf.Layers.L4, c.packets[0].IPProto
	for i, p := range c.packets {
		frame := p.Buf.Bytes()
		copy(frame, c.frame)
		old := binary.LittleEndian.Uint32(frame[c.at:])
		client := old ^ uint32(first+i)<<8
		binary.LittleEndian.PutUint32(frame[c.at:], client)
		change := packet.Sum(0).Replace(uint64(old), uint64(client))
		packet.UpdateL4Checksum(proto, frame[l4:], change)
		if l4 == packet.EthernetLen+packet.IPv4Len {
			p.Buf.IPv4().Checksum().Update(change)
		}
		p.Words()[flow.WordCT] = 0
	}
	flow.Parse(c.packets, 1)
	return c.packets
}

func TestEstablishedSurviveChurnInOtherThreads(t *testing.T) {
	r, p := newRig(t), between("10.0.0.1:1000", "192.0.2.1:53")
	const kept = 2048
	marked := Request{Commit: true, Mark: 5, MarkMask: 0xff}
	out, back := newCrowd(p.udp(filler), true), newCrowd(p.back().udp(filler), false)
	for n := 0; n < kept; n += 32 {
		r.worker.Track(&marked, out.burst(n))
	}
	var done atomic.Bool
	var churners sync.WaitGroup
	for range 2 {
		w, c, request := r.NewWorker(), newCrowd(p.udp(filler), true), commitNAT(NATSource, "198.51.100.0", "198.51.100.255", 0, 0)
		request.Zone = 1
		churners.Go(func() {
			for n := 0; n < 200_000; n += 32 {
				if w.Track(&request, c.burst(n)); n%50_016 == 0 {
					r.Flush(&Filter{InZone: true, Zone: 1})
				}
			}
		})
	}
	go func() { churners.Wait(); done.Store(true) }()
	for n := 0; !done.Load(); n = (n + 32) % kept {
		burst := back.burst(n)
		r.worker.Track(&look, burst)
		for _, p := range burst {
			if p.CTState.Get() != flow.CTTracked|flow.CTEstablished|flow.CTReply || p.CTMark.Get() != 5 {
				churners.Wait()
				t.Fatalf("state is %q, mark %d", stateOf(p), p.CTMark.Get())
			}
		}
	}
	if listed, counted := len(r.entries(Filter{})), r.Status().Connections; listed != int(counted) || counted != kept+r.ZoneCount(1) {
		t.Fatalf("%d connections are listed and %d counted", listed, counted)
	}
}

func TestSlotsAreReused(t *testing.T) {
	r, c := newRig(t), newCrowd(between("10.0.0.1:1000", "192.0.2.1:53").udp(filler), true)
	for n := 0; n < 32_000; n += 32 {
		r.worker.Track(&commit, c.burst(n))
		r.wait(61 * time.Second)
	}
	if top := r.pool.top.Load(); top > 4*batchSlots || r.Status().Created != 32_000 {
		t.Fatalf("%d slots were used for %+v", top, r.Status())
	}
}

var (
	bench4, bench6 = between("10.0.0.1:1000", "192.0.2.1:80"), between("[fc00::1]:1000", "[2001:db8::1]:80")
	benchNAT       = commitNAT(NATDestination, "192.0.2.1", "192.0.2.1", 8080, 0)
)

// BenchmarkEstablished includes the making and parsing of frames, which "baseline" times alone.
func BenchmarkEstablished(b *testing.B) {
	translated := between("192.0.2.1:8080", "10.0.0.1:1000")
	for _, test := range []struct {
		name         string
		open         Request
		frame, reply []byte
	}{
		{"baseline", commit, bench4.udp(filler), bench4.back().udp(filler)},
		{"udp", commit, bench4.udp(filler), bench4.back().udp(filler)},
		{"nat", benchNAT, bench4.udp(filler), translated.udp(filler)},
		{"tcp", commit, bench4.tcp("A", 1, 1, ""), bench4.back().tcp("A", 1, 1, "")},
		{"udp6", commit, bench6.udp(filler), bench6.back().udp(filler)},
	} {
		for _, count := range []int{1 << 13, 1 << 20} {
			b.Run(test.name+"/"+strconv.Itoa(count), func(b *testing.B) {
				r, out, back := newRig(b), newCrowd(test.frame, true), newCrowd(test.reply, false)
				for n := 0; n < count; n += 32 {
					r.worker.Track(&test.open, out.burst(n))
					r.worker.Track(&look, back.burst(n))
				}
				r.wait(0)
				b.ResetTimer()
				for n := 0; n < b.N; n += 32 {
					if burst := out.burst(n * 7919 & (count - 1)); test.name != "baseline" {
						r.worker.Track(&look, burst)
					}
				}
			})
		}
	}
}

func residentBytes(b *testing.B) int {
	statm, err := os.ReadFile("/proc/self/statm")
	if err != nil {
		b.Fatal(err)
	}
	pages, _ := strconv.Atoi(strings.Fields(string(statm))[1])
	return pages * os.Getpagesize()
}

// BenchmarkFill looks up and commits four million connections.
func BenchmarkFill(b *testing.B) {
	const count = 4_000_000
	for _, test := range []struct {
		name  string
		open  Request
		frame []byte
	}{
		{"udp", commit, bench4.udp(filler)},
		{"tcp-nat", benchNAT, bench4.tcp("S", 1, 0, "")},
		{"tcp6-nat", commitNAT(NATDestination, "fc00::9", "fc00::9", 0, 0), bench6.tcp("S", 1, 0, "")},
	} {
		b.Run(test.name, func(b *testing.B) {
			for b.Loop() {
				before, start, table, c := residentBytes(b), time.Now(), New(), newCrowd(test.frame, true)
				r := rig{Table: table, TB: b, worker: table.NewWorker()}
				r.change(func(s *Settings) { s.MaxConnections = count })
				ctx, stop := context.WithCancel(b.Context())
				var keeper sync.WaitGroup
				table.setClock(Clock())
				r.worker.Pin()
				keeper.Go(func() { table.Keep(ctx, func(err error) { b.Error(err) }) })
				var longest time.Duration
				for n, last := 0, time.Now(); n < count; n += 32 {
					burst := c.burst(n)
					r.worker.Track(&look, burst)
					r.worker.Track(&test.open, burst)
					now := time.Now()
					longest, last = max(longest, now.Sub(last)), now
				}
				b.ReportMetric(float64(table.Status().Connections)/time.Since(start).Seconds(), "connections/s")
				b.ReportMetric(float64(residentBytes(b)-before)/float64(table.Status().Connections), "B/connection")
				b.ReportMetric(float64(longest.Microseconds()), "µs/longest-burst")
				stop()
				keeper.Wait()
				table.Close()
			}
		})
	}
}

// BenchmarkShortTCP is the time of one packet in connections of eight, whose tuples come round again.
func BenchmarkShortTCP(b *testing.B) {
	r, _ := newStoredRig(b)
	r.worker.Pin()
	out, back := bench4, bench4.back()
	var life []*crowd
	for i, frame := range [][]byte{
		out.tcp("S", 0, 0, ""), back.tcp("SA", 0, 1, ""), out.tcp("A", 1, 1, ""), back.tcp("A", 1, 1, "x"),
		out.tcp("A", 1, 2, ""), back.tcp("FA", 2, 1, ""), out.tcp("FA", 1, 3, ""), back.tcp("A", 3, 2, ""),
	} {
		life = append(life, newCrowd(frame, i%2 == 0))
	}
	b.ResetTimer()
	for n := 0; n < b.N; n += 32 {
		step := n / 256 % len(life)
		burst := life[step].burst(n/2048%16*256 + n%256)
		if r.worker.Track(&look, burst); step == 0 {
			r.worker.Track(&commit, burst)
		}
	}
}
