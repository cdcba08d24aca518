package ci

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/testkit/flowtest"
)

// cacheBench is a bridge with a wire on each port that flowtest uses.
type cacheBench struct {
	*harness.Switch
	wires [flowtest.Ports]*harness.Wire
}

func newCacheBench(t *testing.T, settings ...string) *cacheBench {
	b := &cacheBench{Switch: harness.Start(t, settings...)}
	b.AddBridge("br0")
	for i := range b.wires {
		b.wires[i] = b.AddWire("br0", fmt.Sprint("p", i+1), i+1)
	}
	return b
}

func (b *cacheBench) ofctlFile(command string, lines []string) {
	path := b.Path(command)
	if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")), 0o600); err != nil {
		b.T.Fatal(err)
	}
	b.Ofctl(command, "br0", path)
}

// uncached sends frames through the tables by packet-out, and returns what each wire gets.
func (b *cacheBench) uncached(ports []int, frames [][]byte) (got [flowtest.Ports][]string) {
	var lines []string
	for i, frame := range frames {
		lines = append(lines, fmt.Sprintf("packet-out in_port=%d packet=%x actions=table", ports[i]+1, frame))
	}
	b.ofctlFile("bundle", lines)
	// The barrier's reply meant that all have left, so a marker comes behind them.
	marker := harness.UDP{SrcPort: 7}.Frame()
	b.Ofctl("packet-out", "br0", fmt.Sprintf("in_port=controller packet=%x actions=all", marker))
	for i, wire := range b.wires {
		for frame := wire.Receive(); !slices.Equal(frame, marker); frame = wire.Receive() {
			got[i] = append(got[i], fmt.Sprintf("%x", frame))
		}
		slices.Sort(got[i])
	}
	return got
}

// A packet-out is translated afresh, while a frame from a wire takes the megaflows
// that earlier frames left in the forwarder, under earlier tables. For every other seed the tables are resident.
func TestCachedPathAgreesWithUncachedWalk(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			source, b := flowtest.New(seed), newCacheBench(t, "vlan-limit=2")
			for id := 1; id <= flowtest.Groups; id++ {
				b.Ofctl("-O", "OpenFlow15", "add-group", "br0", source.Group(id))
			}
			if seed%2 == 1 {
				b.Appctl("classifier/pin", "br0", "all", "resident")
			}
			ports, frames := make([]int, 40), make([][]byte, 40)
			for round := range 25 {
				var edits []string
				for range max(3, 30-round*30) {
					edits = append(edits, source.FlowMod())
				}
				b.ofctlFile("add-flows", edits)
				if round%4 == 3 {
					b.Ofctl("-O", "OpenFlow15", "mod-group", "br0", source.Group(1+source.IntN(flowtest.Groups)))
				}
				for i := range frames {
					if round == 0 || source.IntN(3) == 0 {
						ports[i], frames[i] = source.IntN(flowtest.Ports), source.Frame()
					}
				}
				b.compareCached(round, ports, frames)
			}
		})
	}
}

func (b *cacheBench) compareCached(round int, ports []int, frames [][]byte) {
	want := b.uncached(ports, frames)
	for i, frame := range frames {
		b.wires[ports[i]].Send(frame)
	}
	for i, wire := range b.wires {
		var got []string
		for range want[i] {
			got = append(got, fmt.Sprintf("%x", wire.Receive()))
		}
		if slices.Sort(got); !slices.Equal(got, want[i]) {
			b.T.Fatalf("round %d, port %d:\ncached   %v\nuncached %v\n%s", round, i+1, got, want[i], b.Ofctl("dump-flows", "br0"))
		}
	}
}

func TestDroppedNetworkMakesOneMegaflow(t *testing.T) {
	t.Parallel()
	b := newCacheBench(t)
	b.AddFlows("br0", "ip,nw_src=200.100.0.0/16,actions=drop", "tcp,nw_src=5.6.7.8,tp_dst=8080,actions=output:2")
	for i := range 200 {
		b.wires[0].Send(harness.UDP{Src: fmt.Sprintf("200.100.%d.%d", i, 255-i), SrcPort: 1 + i*300, DstPort: 8000 + i}.Frame())
	}
	harness.Eventually(t, "the rule to count 200 packets", func() bool {
		return strings.Contains(b.Ofctl("dump-flows", "br0"), "n_packets=200, n_bytes=12000,")
	})
	const want = "recirc_id(0),in_port(p1),eth_type(0x0800),ipv4(src=200.100.0.0/255.255.0.0), packets:200, bytes:12000,"
	if got := b.Appctl("dpctl/dump-flows", "--names"); !strings.HasPrefix(got, want) || strings.Contains(got, "\n") {
		t.Errorf("the megaflows are\n%s\nwant only\n%s", got, want)
	}
	b.Appctl("revalidator/purge")
	if got := b.Appctl("dpif/dump-flows", "br0"); got != "" {
		t.Errorf("a purge left %s", got)
	}
}

func TestTraceExplainsThePipeline(t *testing.T) {
	t.Parallel()
	b := newCacheBench(t)
	b.AddFlows("br0", "ip,actions=dec_ttl,goto_table:1", "table=1,priority=5,actions=output:1,output:7")
	got := b.Appctl("ofproto/trace", "br0", "in_port=p1,udp,nw_ttl=9")
	for _, want := range []string{
		" 0. ip, priority 32768\n    dec_ttl\n    goto_table:1", " 1. priority 5", "not sent back to its input port", "there is no port 7",
		"nw_ttl=8", "Megaflow: recirc_id=0,ip,in_port=1\n", "Datapath actions: drop",
	} {
		if !strings.Contains(got, want) {
			t.Errorf("the trace lacks %q:\n%s", want, got)
		}
	}
}
