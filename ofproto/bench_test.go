package ofproto

import (
	"bufio"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"path/filepath"
	"runtime"
	"testing"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// idleForwarder never sees a packet.
type idleForwarder struct{ datapath.Flows }

func (idleForwarder) Flush() {}
func (idleForwarder) Sync()  {}

func (idleForwarder) Wait(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

// client is a controller on the management socket of a switch of its own.
type client struct {
	testing.TB
	sw     *Switch
	socket net.Conn
	in     *bufio.Reader
}

var codec13 = openflow.Codec{Version: openflow.V13}

func newClient(t testing.TB) *client {
	dir := t.TempDir()
	c := &client{TB: t, sw: New(Options{Flows: idleForwarder{}, Log: zap.NewNop(), RunDir: dir})}
	_, err := c.sw.AddBridge("b", BridgeConfig{Secure: true})
	if err == nil {
		c.socket, err = net.Dial("unix", filepath.Join(dir, "b.mgmt"))
	}
	if err != nil {
		t.Fatal(err)
	}
	c.in = bufio.NewReaderSize(c.socket, 1<<16)
	c.exchange(codec13.Append(nil, 0, &openflow.Hello{Versions: 1 << openflow.V13}))
	return c
}

func (c *client) close() {
	c.socket.Close()
	c.sw.Close()
}

// exchange sends messages and a barrier, and reads up to its reply.
func (c *client) exchange(messages []byte) {
	const typeError, typeBarrier = 1, 20
	_, err := (&net.Buffers{messages, {byte(openflow.V13), typeBarrier, 0, 8, 0, 0, 0, 0}}).WriteTo(c.socket)
	for done := false; !done && err == nil; {
		var reply []byte
		if reply, err = peekMessage(c.in); err == nil {
			if reply[1] == typeError {
				c.Fatalf("error %x", reply)
			}
			done = reply[1] == typeBarrier+1
			_, err = c.in.Discard(len(reply))
		}
	}
	if err != nil {
		c.Fatal(err)
	}
}

// routes returns flow mods for distinct random /24 networks.
func routes(n int) (messages []byte) {
	m := &openflow.FlowMod{FlowFilter: *table.Everything(), BufferID: openflow.NoBuffer}
	m.Table = 0
	m.Match.SetUint(flow.FieldEthType, 0x0800)
	m.Match.Mask.IPv4Dst = flow.IPv4{255, 255, 255}
	for _, network := range rand.New(rand.NewPCG(1, 2)).Perm(1 << 24)[:n] {
		m.Match.Key.IPv4Dst = flow.IPv4{byte(network >> 16), byte(network >> 8), byte(network)}
		m.Actions = []openflow.Action{&openflow.Output{Port: openflow.Port(1 + network%64)}}
		messages = codec13.Append(messages, 0, m)
	}
	return messages
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// BenchmarkFlows loads and dumps tables of two sizes, to show the cost of a flow in each.
func BenchmarkFlows(b *testing.B) {
	for _, n := range []int{100_000, 1_000_000} {
		messages := routes(n)
		perFlow := func(b *testing.B) { b.ReportMetric(float64(b.Elapsed())/float64(b.N*n), "ns/flow") }
		b.Run(fmt.Sprint("add/", n), func(b *testing.B) {
			for range b.N {
				b.StopTimer()
				c := newClient(b)
				before := liveHeap()
				b.StartTimer()
				c.exchange(messages)
				b.StopTimer()
				b.ReportMetric((liveHeap()-before)/float64(n), "B/flow")
				c.close()
			}
			perFlow(b)
		})
		b.Run(fmt.Sprint("dump/", n), func(b *testing.B) {
			c := newClient(b)
			defer c.close()
			c.exchange(messages)
			request := codec13.Append(nil, 0, &openflow.FlowStatsRequest{FlowFilter: *table.Everything()})
			for b.Loop() {
				c.exchange(request)
			}
			perFlow(b)
		})
	}
}
