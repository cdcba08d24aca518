// Package pktgen sends traffic through DPDK devices and measures what comes back.
//
// One thread both sends and receives, so when it is held up no frame is lost
// for that reason: the offered rate falls, and is reported as it was. A
// Generator belongs to the goroutine that opened it.
package pktgen

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"runtime"
	"slices"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
)

// Options describe a Generator.
type Options struct {
	Tx, Rx   string // DPDK device arguments; with no Rx, frames come back on Tx
	RunDir   string // where a net_memif that names no socket finds the switch's
	EAL      string // further EAL arguments
	RxQueues int    // all of which are polled
	Core     int    // negative for any

	Traffic Traffic
	// Replay, if there is any, is sent over and over in place of the Traffic.
	// Its frames are not changed, so they can only be counted.
	Replay [][]byte
}

// Trial is one stretch of traffic.
type Trial struct {
	Duration time.Duration
	Rate     float64 // frames a second; zero for as many as possible
	// NewFlows is how many of a second's frames each begin a flow that is never seen again.
	NewFlows float64
}

// Generator is a pair of open devices.
type Generator struct {
	thread   device.PMDThread
	tx, rx   device.Device
	rxQueues int
	longest  int

	composer    *composer
	replay      [][]byte
	replayTurn  int
	trial       uint16
	serial      uint32
	nextNewFlow uint32

	burst [device.MaxBurst]*packet.Buffer
	tally tally
}

// Open starts DPDK, which works once in a process, and waits for the devices'
// links. It locks the calling goroutine to its thread for good.
func Open(ctx context.Context, o Options, log *zap.Logger) (*Generator, error) {
	if err := o.Traffic.Check(); err != nil {
		return nil, err
	}
	g := &Generator{composer: o.Traffic.composer(), replay: o.Replay, trial: uint16(rand.Uint32()), nextNewFlow: uint32(o.Traffic.Flows)}
	g.tally.flows, g.longest = uint32(o.Traffic.Flows), slices.Max(g.composer.lengths)
	for _, frame := range o.Replay {
		g.longest = max(g.longest, len(frame))
	}
	if _, err := device.StartDPDK(datapath.EALSettings{Extra: o.EAL}, log); err != nil {
		return nil, err
	}
	runtime.LockOSThread()
	if o.Core >= 0 {
		var core unix.CPUSet
		core.Set(o.Core)
		if err := unix.SchedSetaffinity(0, &core); err != nil {
			return nil, fmt.Errorf("cannot run on core %d (%w); choose one that \"taskset -cp $$\" lists", o.Core, err)
		}
	}
	var err error
	if g.thread, err = device.NewPMDThread(); err != nil {
		return nil, err
	}
	if g.rx, err = g.openDevice(ctx, o.RunDir, cmp.Or(o.Rx, o.Tx), o.RxQueues); err == nil {
		if g.tx = g.rx; cmp.Or(o.Rx, o.Tx) != o.Tx {
			g.tx, err = g.openDevice(ctx, o.RunDir, o.Tx, 1)
		}
	}
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	g.rxQueues = g.rx.Shape().RxQueues
	return g, nil
}

func (g *Generator) openDevice(ctx context.Context, runDir, args string, rxQueues int) (device.Device, error) {
	const standardMTU, patience = 1500, 15 * time.Second
	config := datapath.PortConfig{Name: args, Type: datapath.DPDK, Devargs: args, RxQueues: rxQueues, MTU: max(standardMTU, g.longest-packet.EthernetLen)}
	d, err := device.Open(config, device.Options{RunDir: runDir})
	if err != nil {
		return nil, err
	}
	for deadline := time.Now().Add(patience); !d.Status().LinkUp; time.Sleep(10 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(deadline) {
			return nil, errors.Join(fmt.Errorf("the link of %q did not come up; check its cable, or the switch's port", args), d.Close(false))
		}
	}
	return d, nil
}

// Close releases the devices.
func (g *Generator) Close() (err error) {
	for _, d := range slices.Compact([]device.Device{g.tx, g.rx}) {
		if d != nil {
			err = errors.Join(err, d.Close(false))
		}
	}
	g.thread.Close()
	return err
}

var epoch = time.Now()

func monotonic() int64 { return int64(time.Since(epoch)) }

// pacer earns credit at a rate. What it could not spend in time is forgotten,
// so that a pause is not followed by a burst that no wire could carry.
type pacer struct {
	perNanosecond, credit float64
}

func (p *pacer) take(elapsed int64, most int) int {
	p.credit = min(p.credit+p.perNanosecond*float64(elapsed), 2*device.MaxBurst)
	taken := min(int(p.credit), most)
	p.credit -= float64(taken)
	return taken
}

// Run makes one trial. If ctx ends, so does the trial, with what it has measured.
func (g *Generator) Run(ctx context.Context, trial Trial) Report {
	const attention, silence, longestDrain = 20 * time.Millisecond, 250 * time.Millisecond, 2 * time.Second
	g.trial = max(g.trial+1, 1) // zero is too common in other frames
	g.tally = tally{trial: g.trial, flows: g.tally.flows}
	frames, fresh := pacer{perNanosecond: trial.Rate / 1e9}, pacer{perNanosecond: trial.NewFlows / 1e9}
	start := monotonic()
	now, before, end := start, start, start+int64(trial.Duration)
	for now < end && ctx.Err() == nil {
		for pause := min(end, now+int64(attention)); now < pause; before, now = now, monotonic() {
			count := device.MaxBurst
			if trial.Rate > 0 {
				count = frames.take(now-before, count)
			}
			g.send(g.burst[:count], fresh.take(now-before, count), now)
			// Receiving has precedence, so that frames do not wait here and seem late.
			for range 4 {
				if g.receive() < device.MaxBurst {
					break
				}
			}
		}
	}
	g.tally.Seconds = time.Duration(max(now-start, 1)).Seconds()
	for heard, stop := now, now+int64(longestDrain); g.awaited() && now < min(heard+int64(silence), stop); now = monotonic() {
		if g.receive() > 0 {
			heard = now
		}
	}
	if g.replay == nil && g.tally.Received > 0 {
		g.tally.Latency = g.tally.latencies.latency()
	}
	return g.tally.Report
}

func (g *Generator) awaited() bool { return g.tally.Received+g.tally.Refused < g.tally.Offered }

// send offers a burst, whose last frames begin new flows.
func (g *Generator) send(burst []*packet.Buffer, fresh int, now int64) {
	if len(burst) == 0 {
		return
	}
	// The frames of new flows must not always be the ones that a full queue refuses.
	firstFresh := int(g.serial/device.MaxBurst) % (len(burst) - fresh + 1)
	if !g.alloc(burst) {
		return
	}
	if g.replay != nil {
		g.fillReplay(burst)
	} else {
		g.fill(burst, firstFresh, fresh, now)
	}
	sent := g.tx.Send(g.thread, 0, burst)
	if sent < len(burst) {
		g.thread.Free(burst[sent:])
	}
	g.tally.Offered += uint64(len(burst))
	g.tally.Refused += uint64(len(burst) - sent)
}

func (g *Generator) alloc(burst []*packet.Buffer) bool {
	if g.longest <= device.StandardFrame {
		return g.thread.AllocBurst(burst)
	}
	for i := range burst {
		if burst[i] = g.thread.Alloc(g.longest); burst[i] == nil {
			g.thread.Free(burst[:i])
			return false
		}
	}
	return true
}

func (g *Generator) fill(burst []*packet.Buffer, firstFresh, fresh int, now int64) {
	c := g.composer
	for i, b := range burst {
		flow := g.nextNewFlow
		if uint(i-firstFresh) < uint(fresh) {
			g.nextNewFlow = max(flow+1, g.tally.flows)
		} else {
			flow = c.nextFlow()
		}
		b.SetLen(c.nextLength())
		c.writeHeaders(b.Bytes(), flow)
		stampOf(b.Bytes()).set(g.trial, flow, g.serial+uint32(i), now)
	}
	g.serial += uint32(len(burst))
	g.tally.NewOffered += uint64(fresh)
}

func (g *Generator) fillReplay(burst []*packet.Buffer) {
	for _, b := range burst {
		b.SetLen(len(g.replay[g.replayTurn]))
		copy(b.Bytes(), g.replay[g.replayTurn])
		g.replayTurn = (g.replayTurn + 1) % len(g.replay)
	}
}

// receive polls each queue once, and returns the longest burst.
func (g *Generator) receive() (longest int) {
	for queue := range g.rxQueues {
		longest = max(longest, g.receiveFrom(queue))
	}
	return longest
}

func (g *Generator) receiveFrom(queue int) int {
	frames := g.burst[:g.rx.Receive(g.thread, queue, g.burst[:])]
	if len(frames) == 0 {
		return 0
	}
	if g.replay != nil {
		g.tally.Received += uint64(len(frames))
	} else {
		now := monotonic()
		for _, b := range frames {
			g.tally.count(b.Bytes(), now)
		}
	}
	g.thread.Free(frames)
	return len(frames)
}
