package ofproto

import (
	"bufio"
	"context"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"iter"
	"net"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// idleForwarder never sees a packet.
type idleForwarder struct{ datapath.Flows }

func (idleForwarder) Active() iter.Seq[datapath.FlowID] { return slices.Values([]datapath.FlowID(nil)) }

func (idleForwarder) Flush()         {}
func (idleForwarder) Beat(time.Time) {}
func (idleForwarder) Sync()          {}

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

// peek returns the next message without discarding it.
func (c *client) peek() ([]byte, error) {
	header, err := c.in.Peek(openflow.HeaderLen)
	if err != nil {
		return nil, err
	}
	return c.in.Peek(openflow.MessageLen(header))
}

// exchange sends messages and a barrier, and reads up to its reply.
func (c *client) exchange(messages []byte) {
	const typeError, typeBarrier = 1, 20
	_, err := (&net.Buffers{messages, {byte(openflow.V13), typeBarrier, 0, 8, 0, 0, 0, 0}}).WriteTo(c.socket)
	for done := false; !done && err == nil; {
		var reply []byte
		if reply, err = c.peek(); err == nil {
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

// routes returns flow mods for scattered /24 networks.
func routes(n int) (messages []byte) {
	m := &openflow.FlowMod{FlowFilter: *openflow.AllFlows(), BufferID: openflow.NoBuffer}
	m.Table = 0
	m.Match.SetUint(flow.FieldEthType, 0x0800)
	m.Match.Mask.IPv4Dst = flow.IPv4{255, 255, 255}
	for i := range n {
		network := i * 0x9e3779 // odd, so that no two agree in the low 24 bits
		m.Match.Key.IPv4Dst = flow.IPv4{byte(network >> 16), byte(network >> 8), byte(network)}
		m.Actions = []openflow.Action{&openflow.Output{Port: openflow.Port(1 + i/1000%64)}}
		messages = codec13.Append(messages, 0, m)
	}
	return messages
}

func unhex(text string) []byte {
	data, _ := hex.DecodeString(strings.ReplaceAll(text, " ", ""))
	return data
}

var dumpRequest = unhex("04120038 00000000 00010000 00000000 ff000000 ffffffff ffffffff" + strings.Repeat("00", 20) + "00010004 00000000")

// bundled wraps messages in one of ONF's bundles, and commits it.
func bundled(messages []byte) (wrapped []byte) {
	add := unhex("04040000 00000000 4f4e4600 000008fd 00000001 00000001")
	for len(messages) > 0 {
		n := openflow.MessageLen(messages)
		binary.BigEndian.PutUint16(add[2:], uint16(len(add)+n))
		wrapped, messages = append(append(wrapped, add...), messages[:n]...), messages[n:]
	}
	return append(wrapped, unhex("04040018 00000000 4f4e4600 000008fc 00000001 00040001")...)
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
		load := func(messages []byte) func(*testing.B) {
			return func(b *testing.B) {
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
			}
		}
		b.Run(fmt.Sprint("add/", n), load(messages))
		b.Run(fmt.Sprint("bundle/", n), load(bundled(messages)))
		b.Run(fmt.Sprint("dump/", n), func(b *testing.B) {
			c := newClient(b)
			defer c.close()
			c.exchange(messages)
			for b.Loop() {
				c.exchange(dumpRequest)
			}
			perFlow(b)
		})
	}
}
