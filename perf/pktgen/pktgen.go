// Package pktgen sends traffic through DPDK devices and measures what comes back.
//
// Each core both sends and receives, so when it is held up no frame is lost
// for that reason: the offered rate falls, and is reported as it was. A
// Generator belongs to one goroutine, and its cores run only during a call.
package pktgen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/bits"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/pcapfile"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
)

// MaxStreams and MaxCores bound the memory that tells frames apart.
const MaxStreams, MaxCores = 64, 64

// Frame is one of a capture.
type Frame = pcapfile.Frame

// Options describe a Generator.
type Options struct {
	Tx       string  `json:"tx"` // DPDK device arguments, or a kernel device's name
	Rx       string  `json:"rx"` // with none, frames come back on Tx
	RunDir   string  `json:"-"`  // where a net_memif that names no socket finds the switch's
	EAL      string  `json:"eal,omitempty"`
	RxQueues int     `json:"rx_queues"` // at least one for each core
	Cores    []int   `json:"cores"`     // negative for any
	LineRate float64 `json:"line_rate"` // bits a second; zero for what the devices say

	Streams []Traffic `json:"streams"`
	Near    End       `json:"tx_end"`
	Far     End       `json:"rx_end"`
	RxMAC   MAC       `json:"rx_mac"`
	// Sizes are those that trials will ask for, beside the streams' own.
	Sizes []int `json:"-"`
	// Replay, if there is any, is sent in place of the Streams. Its frames are not changed, so they are not timed.
	Replay []Frame `json:"-"`
}

// DefaultOptions lack devices and streams.
func DefaultOptions() Options { return Options{RxQueues: 1, Cores: []int{-1}, RxMAC: farMAC} }

// Generator is a pair of open devices.
type Generator struct {
	Options // with all that was left out filled in
	// Live, if it is set, is called a few times a second with the figures of the trial so far.
	Live func(Report)

	near, far *port
	ports     []*port
	stations  []*station
	workers   []*worker
	running   sync.WaitGroup

	longest, longestNow  int // frame of any trial, and of this one
	replayTally          *replayTally
	trial                uint16
	interrupted, drained atomic.Bool
}

// Open starts DPDK, which works once in a process, and waits for the devices' links and for the gateways.
func Open(ctx context.Context, o Options, log *zap.Logger) (g *Generator, err error) {
	g = &Generator{Options: o, trial: uint16(rand.Uint32())}
	if err := g.complete(); err != nil {
		return nil, err
	}
	if _, err := device.StartDPDK(datapath.EALSettings{Extra: o.EAL}, "", log); err != nil {
		return nil, err
	}
	for _, step := range []func(context.Context) error{g.openPorts, g.startWorkers, g.findGateways} {
		if err := step(ctx); err != nil {
			return nil, errors.Join(err, g.Close())
		}
	}
	g.LineRate = g.lineRate()
	g.dealStreams()
	return g, nil
}

func (g *Generator) complete() error {
	switch {
	case len(g.Cores) < 1 || len(g.Cores) > MaxCores || len(g.Streams) > MaxStreams:
		return fmt.Errorf("there can be 1 to %d cores, and at most %d streams in both directions together", MaxCores, MaxStreams)
	case g.Replay != nil && len(g.Cores) > 1:
		return errors.New("a capture keeps its order only on one core")
	case g.Replay != nil:
		return g.completeReplay()
	}
	g.Streams = slices.Clone(g.Streams)
	for i, t := range g.Streams {
		if t = t.complete(); t.check() != nil && t.Name != "" {
			return fmt.Errorf("stream %q: %w", t.Name, t.check())
		} else if err := t.check(); err != nil {
			return err
		}
		g.Streams[i], g.longest = t, max(g.longest, slices.Max(t.fitted(slices.Concat(t.Sizes, g.Sizes)))-crcLen)
	}
	if g.longest > MaxSize-crcLen {
		return fmt.Errorf("a size is at most %d bytes", MaxSize)
	}
	return nil
}

func (g *Generator) completeReplay() error {
	g.Streams, g.Replay = nil, slices.Clone(g.Replay)
	for i, frame := range g.Replay {
		if len(frame.Bytes) < packet.EthernetLen || len(frame.Bytes) > MaxSize-crcLen {
			return fmt.Errorf("frame %d of the capture has %d bytes, which no wire carries; capture with \"ethtool -K DEVICE gro off tso off\"", i+1, len(frame.Bytes))
		}
		// A capture on the sending host lacks the padding that a NIC adds.
		g.Replay[i].Bytes = slices.Concat(frame.Bytes, make([]byte, max(MinSize-crcLen-len(frame.Bytes), 0)))
		g.longest = max(g.longest, len(g.Replay[i].Bytes))
	}
	g.replayTally = newReplayTally(g.Replay)
	return nil
}

func (g *Generator) openPorts(ctx context.Context) (err error) {
	g.Rx = cmp.Or(g.Rx, g.Tx)
	if g.far, err = g.openPort(ctx, g.Rx, g.RxQueues); err != nil {
		return err
	}
	if g.near, g.ports = g.far, []*port{g.far}; g.Rx != g.Tx {
		rxQueues := 1
		if slices.ContainsFunc(g.Streams, func(t Traffic) bool { return t.Reverse }) {
			rxQueues = g.RxQueues
		}
		if g.near, err = g.openPort(ctx, g.Tx, rxQueues); err != nil {
			return err
		}
		g.ports = append(g.ports, g.near)
	}
	near, far := &station{End: g.Near, port: g.near, mac: nearMAC}, &station{End: g.Far, port: g.far, mac: g.RxMAC}
	for _, t := range slices.Backward(g.Streams) {
		near.mac = t.SrcMAC
		claim(t, near, far)
	}
	g.stations = []*station{near, far}
	return nil
}

func (g *Generator) startWorkers(context.Context) error {
	for queue, core := range g.Cores {
		w, started := &worker{Generator: g, queue: queue, jobs: make(chan func())}, make(chan error)
		w.tally.streams = make([]figures, max(len(g.Streams), 1))
		g.running.Go(func() { w.serve(core, started) })
		if err := <-started; err != nil {
			return err
		}
		g.workers = append(g.workers, w)
	}
	return nil
}

// onEachCore returns what waits for the end of the job.
func (g *Generator) onEachCore(job func(*worker)) (wait func()) {
	var done sync.WaitGroup
	for _, w := range g.workers {
		done.Add(1)
		w.jobs <- func() {
			defer done.Done()
			job(w)
		}
	}
	return done.Wait
}

func (g *Generator) findGateways(ctx context.Context) error {
	const tries, gap = 50, 100 * time.Millisecond
	vlans := []uint16{}
	for _, t := range g.Streams {
		vlans = append(vlans, t.VLAN)
	}
	for _, s := range g.stations {
		for try := 0; s.Gateway.IsValid() && s.gateway() == nil; try++ {
			if try == tries || ctx.Err() != nil {
				return fmt.Errorf("the gateway %v does not answer on %s; check its address and VLAN, or give its Ethernet address", s.Gateway, s.port.name)
			}
			g.onEachCore(func(w *worker) {
				for i := 0; w.queue == 0 && i < len(vlans); i++ {
					w.transmitOne(s.port, s.question(vlans[i]))
				}
				for began := time.Now(); time.Since(began) < gap && s.gateway() == nil; {
					w.receive()
				}
			})()
		}
	}
	return nil
}

// dealStreams gives each core its part of each stream.
func (g *Generator) dealStreams() {
	if g.Replay != nil {
		w := g.workers[0]
		g.far.busy, w.senders = true, []*sender{{from: g.near, counts: &w.tally.streams[0].Counts}}
		return
	}
	// The ledgers remember 2^27 frames in all, which is seconds at any rate that so many lanes reach.
	const allWords, leastWords = 1 << 21, 1 << 13
	words := max(allWords>>bits.Len(uint(len(g.Streams)*len(g.workers)-1)), leastWords)
	var lanes []*lane
	for i, t := range g.Streams {
		from, to := g.stations[0], g.stations[1]
		if t.Reverse {
			from, to, t.SrcMAC, t.DstMAC = to, from, g.RxMAC, t.SrcMAC
		}
		if mac := from.gateway(); mac != nil {
			t.DstMAC = *mac
		}
		to.port.busy = true
		draws := t.draws()
		for _, w := range g.workers {
			s := &sender{
				composer: t.composer(), number: uint16(len(lanes)), from: from.port, counts: &w.tally.streams[i].Counts,
				lane:        &lane{ledger: ledger{seen: make([]uint64, words), shared: len(g.workers) > 1}, stream: i, flows: uint32(t.Flows), arrives: to.port},
				nextNewFlow: uint32(t.Flows + w.queue), newFlowStep: uint32(len(g.workers)),
			}
			s.setFlows(t.Flows, draws, w.queue, len(g.workers))
			w.senders, lanes = append(w.senders, s), append(lanes, s.lane)
		}
	}
	for _, w := range g.workers {
		w.tally.lanes = lanes
	}
}

// Close releases the cores and the devices.
func (g *Generator) Close() (err error) {
	for _, w := range g.workers {
		close(w.jobs)
	}
	g.running.Wait()
	for _, p := range g.ports {
		err = errors.Join(err, p.close())
	}
	return err
}
