package ci

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// neighbours is a switch whose bridge br0 is given long work, while br1 forwards first packets.
type neighbours struct {
	*harness.Switch
	in, out *harness.Wire
	sources int
}

func startNeighbours(t testing.TB) *neighbours {
	n := &neighbours{Switch: harness.Start(t)}
	n.AddBridge("br0", "fail_mode=secure")
	n.AddBridge("br1", "fail_mode=secure")
	n.in, n.out = n.AddWire("br1", "q1", 1), n.AddWire("br1", "q2", 2)
	n.AddFlows("br1", "ip,in_port=1,actions=push:ip_src[],pop:reg0[],output:2")
	return n
}

func (n *neighbours) controlPID() int {
	pid, err := strconv.Atoi(n.Run("cat", n.Path("ovs-vswitchd.pid")))
	if err != nil {
		n.T.Fatal(err)
	}
	return pid
}

// firstPacket returns a frame that no megaflow matches.
func (n *neighbours) firstPacket() []byte {
	n.sources++
	return frameFrom(n.sources)
}

// frameFrom returns a frame whose IPv4 source is a number.
func frameFrom(number int) []byte {
	const source = 26
	frame := harness.UDP{}.Frame()
	binary.BigEndian.PutUint32(frame[source:], uint32(number))
	return frame
}

// routeBundle fills a bundle with routes to a port, and leaves it to be committed.
func routeBundle(p ofPeer, routes int, port openflow.Port) {
	codec := openflow.Codec{Version: openflow.V13}
	m := &openflow.FlowMod{FlowFilter: *openflow.AllFlows(), BufferID: openflow.NoBuffer, Actions: []openflow.Action{&openflow.Output{Port: port}}}
	m.Table, m.Match.Mask.IPv4Dst = 0, flow.IPv4{255, 255, 255}
	m.Match.SetUint(flow.FieldEthType, 0x0800)
	var messages []byte
	for i := range uint32(routes) {
		binary.BigEndian.PutUint32(m.Match.Key.IPv4Dst[:], i*0x9e3779<<8)
		begin := len(messages)
		messages = codec.Append(append(messages, 4, ofExperimenter, 0, 0, 0, 0, 0, 0, 'O', 'N', 'F', 0, 0, 0, 8, 0xfd, 0, 0, 0, 1, 0, 0, 0, 1), 0, m)
		binary.BigEndian.PutUint16(messages[begin+2:], uint16(len(messages)-begin))
	}
	p.write(messages)
	p.barrier()
}

func (p ofPeer) commitBundle() { p.send(ofExperimenter, onf+"000008fc 00000001 0004 0001") }

func (p ofPeer) readDump() {
	p.send(ofMultipart, dumpAllFlows)
	for more := true; more; {
		more = p.await(ofMultipart + 1)[3]&1 != 0
	}
}

// A transaction lets go of the lock many times, and must still be one step for all who look.
func TestALargeBundleIsNeverSeenInPart(t *testing.T) {
	t.Parallel()
	const routes = 60_000
	n := startNeighbours(t)
	in, outs := n.AddWire("br0", "p1", 1), []*harness.Wire{n.AddWire("br0", "p2", 2), n.AddWire("br0", "p3", 3)}
	n.AddFlows("br0", "priority=0,arp,actions=learn(table=1,eth_dst=eth_src),output:2")
	writer, taught := dialOpenFlow(n.Switch, "br0.mgmt"), 0
	for _, fails := range []bool{true, false} {
		if routeBundle(writer, routes, 3); fails {
			group := flowMods(t, "actions=group:9")[0]
			writer.send(ofExperimenter, fmt.Sprintf(onf+"000008fd 00000001 0000 0001 %x", group))
		}
		done := make(chan struct{})
		go func() {
			defer close(done)
			if writer.commitBundle(); fails {
				writer.await(ofError)
				writer.await(ofError)
			} else {
				writer.await(ofExperimenter)
			}
		}()
		for running := true; running; {
			frame := n.firstPacket()
			n.in.Send(frame)
			n.out.Expect(frame)
			taught++
			arp := slices.Concat(bytes.Repeat([]byte{0xff}, 6), []byte{2, 0, 0, 0, byte(taught >> 8), byte(taught), 8, 6}, make([]byte, 46))
			in.Send(arp)
			outs[0].Expect(arp)
			select {
			case <-done:
				running = false
			default:
			}
			if taught%16 == 0 {
				if got := n.Ofctl("dump-aggregate", "br0", "table=0"); !strings.HasSuffix(got, "=1") && (fails || !strings.HasSuffix(got, fmt.Sprint("=", routes+1))) {
					t.Fatalf("a part of the bundle shows: %s", got)
				}
			}
		}
	}
	want := fmt.Sprint("flow_count=", 1+routes+taught)
	if got := n.Ofctl("dump-aggregate", "br0"); !strings.HasSuffix(got, want) {
		t.Errorf("got %s, want %s: the routes, and all that packets taught meanwhile", got, want)
	}
	// The next process answers for the small bridge while it loads the large one, and loses a packet of neither.
	n.Daemon.Kill()
	first := n.firstPacket()
	n.in.Send(first)
	in.Send(harness.UDP{Dst: "0.0.0.1"}.Frame())
	n.Launch()
	n.out.Expect(first)
	outs[1].Receive()
	if strings.Contains(n.Appctl("upcall/show"), "(uncached 0)") {
		t.Errorf("the small bridge's packet waited for its megaflow: %s", n.Appctl("upcall/show"))
	}
	if got := n.Ofctl("dump-aggregate", "br1"); !strings.Contains(got, fmt.Sprintf("packet_count=%d ", n.sources)) {
		t.Errorf("after %d packets: %s", n.sources, got)
	}
	if got := n.Appctl("bridge/dump-flows", "br0"); strings.Count(got, "actions=output:3") != routes || strings.Count(got, "table_id=1") != taught {
		t.Errorf("after a crash, %d lines are left", strings.Count(got, "\n")+1)
	}
}

// Neither needs the switch to be fast: each request stays unfinished until its peer reads.
func TestAStalledDumpDelaysNobody(t *testing.T) {
	t.Parallel()
	n := startNeighbours(t)
	p := dialOpenFlow(n.Switch, "br0.mgmt")
	routeBundle(p, 30_000, 1)
	p.commitBundle()
	p.await(ofExperimenter)

	control, err := net.Dial("unix", n.Path(fmt.Sprintf("ovs-vswitchd.%d.ctl", n.controlPID())))
	if err != nil {
		t.Fatal(err)
	}
	defer control.Close()
	fmt.Fprint(control, `{"id":1,"method":"bridge/dump-flows","params":["br0"]}`)
	if _, err := control.Read(make([]byte, 100)); err != nil {
		t.Fatal(err)
	}
	other := dialOpenFlow(n.Switch, "br0.mgmt")
	p.send(ofMultipart, dumpAllFlows)
	p.await(ofMultipart + 1)

	other.catchUp()
	n.AddFlows("br0", "arp,actions=drop")
	frame := n.firstPacket()
	n.in.Send(frame)
	n.out.Expect(frame)

	// The echo is answered while the dump waits, and so arrives before its end.
	p.send(ofEchoRequest, "")
	for {
		kind, body, err := p.receive()
		if kind == ofEchoRequest+1 {
			break
		}
		if err != nil || kind == ofMultipart+1 && body[3]&1 == 0 {
			t.Fatalf("the dump ended before the echo's reply: %v", err)
		}
		time.Sleep(20 * time.Millisecond) // a slow reader keeps the dump going
	}
}

// floodMACs sends frames from ever new addresses into a learning bridge, until the test ends.
func (n *neighbours) floodMACs() {
	n.AddFlows("br0", "actions=normal")
	wire := n.AddWire("br0", "p1", 1)
	n.AddWire("br0", "p2", 2)
	var stop atomic.Bool
	var flooding sync.WaitGroup
	n.T.Cleanup(func() { stop.Store(true); flooding.Wait() })
	flooding.Go(func() {
		frame := harness.UDP{}.Frame()
		for i := uint32(0); !stop.Load(); i++ {
			binary.BigEndian.PutUint32(frame[8:], i)
			_ = wire.TrySend(frame) // a full socket is what a flood brings
		}
	})
	harness.Eventually(n.T, "the flood to fill the MAC table", func() bool {
		return !strings.Contains(n.Appctl("fdb/stats-show", "br0"), "evicted MAC entries     : 0")
	})
}

func TestAFloodOfAddressesCostsAnotherBridgeNoFirstPacket(t *testing.T) {
	n := startNeighbours(t)
	n.floodMACs()
	var frames [][]byte
	for range 100 {
		frames = append(frames, n.firstPacket())
	}
	n.in.Send(frames...)
	n.out.Expect(frames...)
}

// longestWait repeats a probe during work, and returns the longest that it took.
func longestWait(probe, work func()) (longest time.Duration) {
	var stop atomic.Bool
	var probing sync.WaitGroup
	probing.Go(func() {
		for ; !stop.Load(); time.Sleep(time.Millisecond) {
			began := time.Now()
			probe()
			longest = max(longest, time.Since(began))
		}
	})
	work()
	stop.Store(true)
	probing.Wait()
	return longest
}

// BenchmarkLongWork gives the longest wait for an echo, and for a first packet on another
// bridge, during each kind of work on a million flows. Run it with -benchtime 1x.
func BenchmarkLongWork(b *testing.B) {
	const routes = 1_000_000
	n := startNeighbours(b)
	writer, echoer := dialOpenFlow(n.Switch, "br0.mgmt"), dialOpenFlow(n.Switch, "br0.mgmt")
	measure := func(name string, echo, work func()) {
		b.Run(name, func(b *testing.B) {
			pid := n.controlPID()
			before := memoryOf(b, pid, "VmRSS")
			var echoWait time.Duration
			missWait := longestWait(func() {
				n.in.Send(n.firstPacket())
				n.out.Receive()
			}, func() { echoWait = longestWait(echo, work) })
			b.ReportMetric(echoWait.Seconds()*1000, "echo-ms")
			b.ReportMetric(missWait.Seconds()*1000, "miss-ms")
			b.ReportMetric(float64(memoryOf(b, pid, "VmRSS")-before)/(1<<20), "MiB-more")
		})
	}
	commit := func() {
		writer.commitBundle()
		writer.await(ofExperimenter)
	}
	routeBundle(writer, routes, 1)
	measure("bundle", echoer.catchUp, commit)
	// An echo counts once its connection is there, which that of a switch in a restart is not.
	var restarted atomic.Pointer[ofPeer]
	measure("restart", func() {
		if p := restarted.Load(); p != nil {
			p.catchUp()
		}
	}, func() {
		restart := n.Start(harness.Binary(b), "restart", "--rundir", n.Dir)
		_, _, _ = echoer.receive() // until the old process has gone
		restarted.Store(new(redial(n.Switch, "br0.mgmt")))
		if err := restart.Wait(); err != nil {
			b.Fatal(err)
		}
	})
	writer, echoer = dialOpenFlow(n.Switch, "br0.mgmt"), dialOpenFlow(n.Switch, "br0.mgmt")
	measure("appctl-dump", echoer.catchUp, func() { n.Run("sh", "-c", "ovs-appctl bridge/dump-flows br0 >/dev/null") })
	measure("openflow-dump", echoer.catchUp, writer.readDump)
	routeBundle(writer, routes, 2)
	measure("replacing-bundle", echoer.catchUp, commit)
	measure("delete", echoer.catchUp, func() { n.Ofctl("del-flows", "br0") })
}

// redial waits for a socket to be served again.
func redial(s *harness.Switch, socket string) ofPeer {
	for {
		if conn, err := net.Dial("unix", s.Path(socket)); err == nil {
			p := ofPeer{s.T, conn}
			if _, _, err := p.receive(); err == nil {
				s.T.Cleanup(func() { conn.Close() })
				p.send(ofHello, "")
				return p
			}
			conn.Close()
		}
		time.Sleep(time.Millisecond)
	}
}
