package pmd_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/forwarder"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/pmd"
)

// The test binary is its own forwarder.
// NoLinks is a link part that runs nothing.
type NoLinks struct{}

func (NoLinks) Run(context.Context)         {}
func (l NoLinks) Service() any              { return l }
func (NoLinks) Watch(_ bool, _ *bool) error { return nil }

func TestMain(m *testing.M) {
	if len(os.Args) >= 3 && os.Args[1] == "forwarder" {
		standbyFor, _ := strconv.Atoi(strings.TrimPrefix(os.Args[len(os.Args)-1], "--standby-for=")) // or else zero
		if err := pmd.Main(os.Args[2], standbyFor, io.Discard, func(datapath.LinkHost) datapath.LinkPart { return NoLinks{} }); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		return
	}
	goleak.VerifyTestMain(m)
}

// control is a slow path that sends everything one way.
type control struct {
	*forwarder.Forwarder
	t       *testing.T
	dir     string
	actions []datapath.Action
	id      datapath.FlowID
	frames  [][]byte
	resets  int
}

func start(t *testing.T, dir string) *control {
	f, err := forwarder.Start(forwarder.Options{RunDir: dir, Command: []string{os.Args[0], "forwarder", dir}, Log: zap.NewNop()})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { f.Stop(true) })
	return &control{Forwarder: f, t: t, dir: dir}
}

func (c *control) check(err error) {
	c.t.Helper()
	if err != nil {
		c.t.Fatal(err)
	}
}

func (c *control) Miss(ticket datapath.Ticket, key *flow.Key, _ int) {
	if c.id == 0 {
		id, err := c.Flows().Install(key, nil, c.actions, 0)
		c.check(err)
		c.id = id
	}
	c.Flows().Answer(ticket, c.id)
}

func (c *control) Upcall(_ uint64, _ *flow.Key, frame []byte) {
	c.frames = append(c.frames, bytes.Clone(frame))
}

func (c *control) Reset() { c.id, c.resets = 0, c.resets+1 }

func (c *control) serveUntil(what string, done func() bool) {
	c.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); {
		if time.Now().After(deadline) {
			c.t.Fatalf("no %s after a minute", what)
		}
		ctx, cancel := context.WithTimeout(c.t.Context(), 10*time.Millisecond)
		_ = c.Flows().Wait(ctx) // done is looked at again either way
		cancel()
		c.Flows().Poll(c, 64)
		c.Flows().Sync()
	}
}

func (c *control) open(config datapath.PortConfig) datapath.PortID {
	c.t.Helper()
	id, _, err := c.OpenPort(config)
	c.check(errors.Join(err, c.StartPorts(id)))
	return id
}

func (c *control) pid() int {
	conn, err := stream.Dial(c.t.Context(), datapath.Socket(c.dir), nil)
	c.check(err)
	defer conn.Close()
	var greeting datapath.Greeting
	_, err = conn.Read(greeting.Bytes())
	c.check(err)
	return int(greeting.PID)
}

var frame = bytes.Repeat([]byte{2}, 60)

func TestADeadForwarderIsReplacedWithItsPortsAndCounts(t *testing.T) {
	c := start(t, t.TempDir())
	in, out := c.open(datapath.PortConfig{Name: "in", Type: datapath.Dummy}), c.open(datapath.PortConfig{Name: "out", Type: datapath.Dummy})
	c.actions = []datapath.Action{datapath.Upcall{}, datapath.Output{Port: out}}
	c.check(c.Inject(in, frame))
	c.serveUntil("frame", func() bool { return len(c.frames) == 1 })
	if got := c.Flows().Counters(c.id); got != (datapath.Counters{Packets: 1, Bytes: 60}) {
		t.Errorf("the megaflow counted %+v", got)
	}

	c.check(unix.Kill(c.pid(), unix.SIGKILL))
	// The ports reopen in turn, and a frame for one that has yet to is dropped.
	c.serveUntil("new forwarder", func() bool { return c.resets == 1 && c.SetAdminUp(out, true) == nil && c.Inject(in, frame) == nil })
	c.serveUntil("second frame", func() bool { return len(c.frames) == 2 })
	if got := c.PortCounters(out).Tx; got != (datapath.Counters{Packets: 2, Bytes: 120}) {
		t.Errorf("the port counted %+v", got)
	}
}

func TestFramesOverTheMTUAndPastAPolicerAreCounted(t *testing.T) {
	c := start(t, t.TempDir())
	in := c.open(datapath.PortConfig{Name: "in", Type: datapath.Dummy, Ingress: datapath.Policer{BytesPerSecond: 1, BurstBytes: 1700}})
	out := c.open(datapath.PortConfig{Name: "out", Type: datapath.Dummy, Egress: datapath.Policer{BytesPerSecond: 1, BurstBytes: 130}})
	c.actions = []datapath.Action{datapath.Output{Port: out}}
	for _, f := range [][]byte{make([]byte, 1515), frame, frame, frame, frame} {
		c.check(c.Inject(in, f))
	}
	c.serveUntil("verdicts", func() bool { return c.PortCounters(out).Drops[datapath.DropEgressPolicer] == 1 })
	rx, tx := c.PortCounters(in), c.PortCounters(out)
	if rx.Rx.Packets != 5 || rx.Drops[datapath.DropIngressPolicer] != 1 || tx.Drops[datapath.DropOverMTU] != 1 || tx.Tx.Packets != 2 {
		t.Errorf("in %+v, out %+v", rx, tx)
	}
}

func TestEveryPacketIsAccountedForWhilePMDsComeAndGo(t *testing.T) {
	c := start(t, t.TempDir())
	settings := datapath.DefaultSettings()
	settings.EAL.Extra = "--no-pci --no-huge -m 256"
	c.check(c.Configure(settings))
	out := c.open(datapath.PortConfig{Name: "out", Type: datapath.DPDK, Devargs: "net_null1,no-rx=1"})
	c.actions = []datapath.Action{datapath.Output{Port: out}}
	in := c.open(datapath.PortConfig{Name: "in", Type: datapath.DPDK, Devargs: "net_null0", RxQueues: 2})
	workers, err := c.Workers()
	c.check(err)
	last := workers[1].Core
	for _, cores := range [][]int{{0}, {last}, slices.Compact([]int{0, last}), nil} {
		settings.Cores = cores
		c.check(c.Configure(settings))
		before := c.PortCounters(out).Tx.Packets
		c.serveUntil("traffic", func() bool { return c.PortCounters(out).Tx.Packets > before+100_000 })
	}
	settings.Cores = []int{1023}
	if err := c.Configure(settings); err == nil || !strings.Contains(err.Error(), "pmd-cpu-mask") {
		t.Errorf("a core that does not exist gave %v", err)
	}

	c.check(c.ClosePort(in))
	c.serveUntil("balance", func() bool {
		rx := c.PortCounters(in)
		lost, _ := rx.Dropped()
		return rx.Rx.Packets == lost+c.PortCounters(out).Tx.Packets
	})
	if counted, sent := c.Flows().Counters(c.id).Packets, c.PortCounters(out).Tx.Packets; counted != sent {
		t.Errorf("the megaflow counted %d packets, and %d were sent", counted, sent)
	}
}
