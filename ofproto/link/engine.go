package link

import (
	"context"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
)

const (
	// grain is the least time between two runs of the timers.
	grain = 2 * time.Millisecond
	// lacpGap is the time between two runs of LACP's timers.
	lacpGap = 100 * time.Millisecond
	// probeGap is the time between two looks at the carriers that have a way to fail over.
	probeGap = 100 * time.Millisecond
	never    = time.Hour
)

// Engine runs the protocols, in the forwarder's process.
type Engine struct {
	host datapath.LinkHost
	name uint64
	// reported is signalled when there is something to report.
	reported chan struct{}

	mu         sync.Mutex // guards the rest; nobody waits for anything while holding it
	clock      clock
	halted     bool // control has stopped the clock
	now, dueAt time.Time
	probeAt    time.Time
	ports      map[ID]*port
	timed      map[*port]struct{} // those that must run at their dueAt
	aggregates map[string]*aggregate
	trees      map[string]*tree
	watcher    chan struct{}

	unreported struct {
		ports      map[*port]struct{}
		aggregates map[*aggregate]struct{}
		trees      map[*tree]struct{}
	}
	news      map[*port]struct{}
	staleNews bool

	take func(ID, []byte) // receive; making the value allocates
}

// NewEngine returns an engine that runs nothing yet.
func NewEngine(host datapath.LinkHost) datapath.LinkPart { return newEngine(host) }

func newEngine(host datapath.LinkHost) *Engine {
	e := &Engine{
		host: host, name: rand.Uint64() | 1, reported: make(chan struct{}, 1), clock: clock{shown: time.Now(), at: time.Now()},
		ports: map[ID]*port{}, timed: map[*port]struct{}{}, aggregates: map[string]*aggregate{}, trees: map[string]*tree{},
		news: map[*port]struct{}{},
	}
	e.unreported.ports, e.unreported.aggregates, e.unreported.trees = map[*port]struct{}{}, map[*aggregate]struct{}{}, map[*tree]struct{}{}
	e.take = e.receive
	return e
}

// Run runs the protocols until ctx ends.
func (e *Engine) Run(ctx context.Context) {
	defer context.AfterFunc(ctx, e.host.Wake)()
	for ctx.Err() == nil {
		e.mu.Lock()
		e.step()
		rest := max(e.dueAt.Sub(e.now), grain)
		e.mu.Unlock()
		e.host.Wait(rest)
	}
}

// step does all that frames, carriers and time have caused. Frames come first, so
// that a thread that was kept from running does not blame the far ends.
func (e *Engine) step() {
	e.readClock()
	if e.host.TakeCarrierChanges() {
		for _, p := range e.ports {
			e.followCarrier(p)
		}
	}
	e.host.Receive(e.take)
	if !e.now.Before(e.dueAt) {
		e.runTimers()
	}
	e.publishNews()
}

// readClock lets no time pass while another forwarder has the links, and hears their far ends.
func (e *Engine) readClock() {
	e.clock.set(0, e.halted || e.host.StandsBy())
	e.now = e.clock.read()
}

func (e *Engine) runTimers() {
	e.dueAt = e.now.Add(never)
	for p := range e.timed {
		if e.due(p.dueAt) {
			e.runPort(p)
		}
	}
	for _, a := range e.aggregates {
		if a.lacp != nil && e.due(a.dueAt) {
			e.runAggregate(a)
		}
	}
	for _, t := range e.trees {
		if e.due(t.dueAt) {
			e.runTree(t)
		}
	}
	if len(e.trees)+len(e.aggregates) > 0 && e.due(e.probeAt) {
		e.probeCarriers()
	}
}

// probeCarriers asks after the links whose loss another link would make good: each tree's way to its root, and the members of bonds.
func (e *Engine) probeCarriers() {
	for _, t := range e.trees {
		for p := range t.ports {
			if p.stp.Role == stp.Root {
				e.host.ProbeCarrier(p.config.Device)
			}
		}
	}
	for _, a := range e.aggregates {
		for _, p := range a.members {
			e.host.ProbeCarrier(p.config.Device)
		}
	}
	e.probeAt = e.schedule(e.now.Add(probeGap))
}

// due reports whether a time has come, and else has the timers run when it does.
func (e *Engine) due(at time.Time) bool {
	if !e.now.Before(at) {
		return true
	}
	e.dueAt = earlier(e.dueAt, at)
	return false
}

// schedule has the timers run at a time, which it returns.
func (e *Engine) schedule(at time.Time) time.Time {
	e.dueAt = earlier(e.dueAt, at)
	return at
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

func (e *Engine) signal() {
	select {
	case e.reported <- struct{}{}:
	default:
	}
}

// clock follows control's, which tests may stop or push forward.
type clock struct {
	shown, at time.Time
	stopped   bool
}

func (c *clock) read() time.Time {
	if c.stopped {
		return c.shown
	}
	return c.shown.Add(time.Since(c.at))
}

func (c *clock) set(warp time.Duration, stopped bool) {
	if warp != 0 || stopped != c.stopped {
		*c = clock{c.read().Add(warp), time.Now(), stopped}
	}
}
