package ci

import (
	"bytes"
	"encoding/hex"
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

var (
	firstSeed = flag.Uint64("differential.seed", 1, "the first seed of TestSameBytesAsOVS")
	seedCount = flag.Uint64("differential.count", 4, "how many random pipelines TestSameBytesAsOVS tries")
)

// fence is a frame that every pipeline sends straight to all ports.
var fence = append([]byte("\x02fence\x02fence\x88\xb5"), make([]byte, 46)...)

const fenceFlow = "table=0,priority=65535,dl_type=0x88b5,actions=in_port,all"

// wiredTwins are twins with a wire on each port.
type wiredTwins struct {
	twins
	ourWires, stockWires [randomPorts]*harness.Wire
}

// TestSameBytesAsOVS sends random packets through random pipelines, which it
// edits between rounds. Our switch keeps its caches throughout. The stock one
// is the reference, so it caches exact flows only, and forgets them at each edit.
func TestSameBytesAsOVS(t *testing.T) {
	t.Parallel()
	differFromOVS(t, func(*wiredTwins, *generator, uint64) {})
}

// differFromOVS calls between before each round.
func differFromOVS(t *testing.T, between func(tw *wiredTwins, g *generator, seed uint64)) {
	const rounds, packetsPerPort = 5, 24
	tw := &wiredTwins{twins: twins{t, harness.Start(t), harness.StartOVS(t)}}
	for _, s := range tw.both() {
		s.Set("vlan-limit=2")
		s.AddBridge("br0")
	}
	for i := range randomPorts {
		tw.ourWires[i], tw.stockWires[i] = tw.ours.AddWire("br0", fmt.Sprint("p", i+1), i+1), tw.stock.AddWire("br0", fmt.Sprint("p", i+1), i+1)
	}
	tw.stock.Appctl("upcall/disable-megaflows")
	compared := 0
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		// Stock releases disagree on whether a clone runs the action set written before it, so no pipeline has both.
		g := &generator{Rand: rand.New(rand.NewPCG(seed, 0)), without: []string{"write_actions", "clone"}[seed%2]}
		var packets [randomPorts][][]byte
		for i := range randomPorts * packetsPerPort {
			packets[i%randomPorts] = append(packets[i%randomPorts], g.packet(i))
		}
		tw.load("15", "add-groups", g.groups("add_or_mod"))
		tw.load("15", "add-flows", append([]string{"delete", fenceFlow}, g.pipeline()...))
		for round := range rounds {
			tw.stock.Appctl("revalidator/purge")
			between(tw, g, seed)
			for port, frames := range packets {
				compared += tw.compare(fmt.Sprintf("seed %d, round %d", seed, round), port, frames)
			}
			if round%2 == 1 {
				tw.load("15", "add-groups", g.groups("modify")[:1])
			}
			tw.load("15", "add-flows", g.edits())
		}
	}
	if t.Logf("compared %d frames", compared); compared < int(*seedCount)*rounds*packetsPerPort {
		t.Error("the pipelines dropped nearly everything")
	}
}

// untilFence returns the frames that come before the fence.
func untilFence(w *harness.Wire) (frames [][]byte) {
	for frame := w.Receive(); !bytes.Equal(frame, fence); frame = w.Receive() {
		frames = append(frames, frame)
	}
	return frames
}

// compare sends frames to a port of both switches, and returns how many came out of each.
func (tw *wiredTwins) compare(when string, port int, frames [][]byte) (count int) {
	tw.t.Helper()
	tw.stockWires[port].Send(append(slices.Clip(frames), fence)...)
	// The fence may overtake frames of its own burst, but a second one, sent when it is out, cannot.
	var early [randomPorts][][]byte
	for out := range early {
		early[out] = untilFence(tw.stockWires[out])
	}
	tw.stockWires[port].Send(fence)
	// A frame that misses our caches may be overtaken, so the fence waits for the switch to be idle.
	before, _ := tw.ours.Counters("br0", port+1)
	tw.ourWires[port].Send(frames...)
	harness.Eventually(tw.t, "the switch has read the frames", func() bool {
		now, _ := tw.ours.Counters("br0", port+1)
		return now.Packets >= before.Packets+len(frames)
	})
	tw.ours.Appctl("revalidator/wait")
	tw.ourWires[port].Send(fence)
	for out := range randomPorts {
		want, got := slices.Concat(early[out], untilFence(tw.stockWires[out])), untilFence(tw.ourWires[out])
		count += len(want)
		for _, frame := range slices.Clone(got) {
			equal := func(other []byte) bool { return bytes.Equal(frame, other) }
			if i := slices.IndexFunc(want, equal); i >= 0 {
				j := slices.IndexFunc(got, equal)
				want, got = slices.Delete(want, i, i+1), slices.Delete(got, j, j+1)
			}
		}
		if len(want)+len(got) > 0 {
			tw.explain(fmt.Sprintf("%s, port %d to %d", when, port+1, out+1), port, frames, want, got)
		}
	}
	return count
}

// explain fails the test with both switches' traces of the first packet that came out differently.
func (tw *wiredTwins) explain(when string, port int, sent, missing, surplus [][]byte) {
	tw.t.Helper()
	tag := func(frame []byte) string {
		return string(frame[max(bytes.Index(frame, []byte(packetTag)), 0):][:len(packetTag)+1])
	}
	culprit := tag(slices.Concat(missing, surplus)[0])
	var report strings.Builder
	for name, frames := range map[string][][]byte{"sent      ": sent, "only stock": missing, "only ours ": surplus} {
		for _, frame := range frames {
			if tag(frame) != culprit {
				continue
			}
			if fmt.Fprintf(&report, "%s %x\n", name, frame); name[0] == 's' {
				for _, s := range tw.both() {
					tw.t.Log(s.Appctl("ofproto/trace", "br0", fmt.Sprint("in_port=", port+1), hex.EncodeToString(frame)))
				}
			}
		}
	}
	tw.t.Fatalf("%s: %d frames missing and %d surplus, such as:\n%s", when, len(missing), len(surplus), &report)
}
