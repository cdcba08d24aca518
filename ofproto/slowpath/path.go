// Package slowpath serves what the forwarder sends up, and brings changes to packets.
//
// A Path owns the pipeline and the megaflow cache, and the lock that guards them and
// all that translations read. Nobody holds that lock for longer than a slice: long
// work calls Pause, and nobody waits for a peer or a device with it. Every method needs
// the lock unless it says otherwise.
//
// Whoever changes or walks a bridge's tables first gets the turn for them, from Write,
// and keeps that across pauses. It delays only others who want the same turn.
package slowpath

import (
	"context"
	"runtime"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/megaflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

const (
	// TickInterval is the time between two runs of what time causes.
	TickInterval = 50 * time.Millisecond
	// slice is how long work goes on before it lets others have the lock.
	slice = time.Millisecond
)

// Path is the slow path above one forwarder.
type Path struct {
	Log *zap.Logger
	// PeerLog is for what a peer or a packet can cause any number of times.
	PeerLog *zap.Logger

	Flows    datapath.Flows
	Pipeline *xlate.Datapath
	Cache    *megaflow.Cache
	// Upcall takes the packets that actions send up.
	Upcall func(cookie uint64, key *flow.Key, frame []byte)
	// BeforeMisses runs before each batch of misses is taken. It may pause.
	BeforeMisses func()
	// VLANs is how many tags the forwarder parses.
	VLANs int
	// Restoring drops the packets that miss.
	Restoring bool
	// Recovering stops time, and the switch's own frames, until the state of an earlier process is back.
	Recovering   bool
	Transactions TransactionStats

	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup
	opened  chan struct{}
	closing chan struct{}

	mu        sync.Mutex
	turnEnded sync.Cond
	pause     func() // Pause, bound once
	open      bool
	early     *early // see ServeEarly
	clock     clock
	lockedAt  time.Time // by the real clock
	now       time.Time
	ticks     []func()
	batch     batch
	publication
}

// New returns a path that leaves the forwarder alone until Open.
func New(flows datapath.Flows, log *zap.Logger) *Path {
	p := &Path{
		Log: log, PeerLog: logging.RateLimited(log), Flows: flows, Pipeline: xlate.NewDatapath(), VLANs: datapath.DefaultSettings().VLANs,
		opened: make(chan struct{}), closing: make(chan struct{}), clock: clock{start: time.Now()},
	}
	p.ctx, p.stop = context.WithCancel(context.Background())
	p.turnEnded.L, p.pause, p.wake = &p.mu, p.Pause, make(chan struct{}, 1)
	p.Cache = megaflow.New(flows, p.Pipeline)
	p.Cache.Pause, p.Cache.Inbox = p.pause, inbox{p}
	p.readClock()
	p.Go(p.serveForwarder)
	p.Go(p.revalidate)
	return p
}

// Open starts to serve misses.
func (p *Path) Open() {
	p.open, p.Recovering = true, false
	close(p.opened)
	if e := p.early; e != nil {
		p.early = nil
		e.finish()
	}
}

// IsOpen reports whether Open has been called.
func (p *Path) IsOpen() bool { return p.open }

// AwaitOpen reports false if BeginClosing comes first. It needs no lock.
func (p *Path) AwaitOpen() bool {
	select {
	case <-p.opened:
		return true
	case <-p.closing:
		return false
	}
}

// Go runs a goroutine, which must end with its context. It needs no lock.
func (p *Path) Go(f func(context.Context)) { p.running.Go(func() { f(p.ctx) }) }

// BeginClosing ends the waits of AwaitOpen. It needs no lock.
func (p *Path) BeginClosing() { close(p.closing) }

// Close ends every goroutine. It must be called without the lock.
func (p *Path) Close() {
	p.stop()
	p.running.Wait()
}

// Lock takes the lock, and publishes a batch that was left open.
func (p *Path) Lock() {
	if p.LockBatch(); p.batch.transactions > 0 {
		p.Publish()
	}
}

// Unlock publishes what changed during the hold.
func (p *Path) Unlock() {
	p.Publish()
	p.mu.Unlock()
}

// Unlocked lets go of the lock while f runs.
func (p *Path) Unlocked(f func()) {
	p.Unlock()
	defer p.Lock()
	f()
}

// Pause lets others have the lock, if it has been held for a slice.
func (p *Path) Pause() {
	switch {
	case time.Since(p.lockedAt) < slice:
	case p.open:
		p.mu.Unlock()
		runtime.Gosched()
		p.LockBatch()
	case p.early != nil:
		p.early.serve()
	}
}

// Write runs work with the turn for a bridge's tables. It may let go of the lock
// while it waits for that, and so may the tables' methods during work.
func (p *Path) Write(b *xlate.Bridge, work func()) {
	for b.Set.Busy() {
		p.turnEnded.Wait()
		p.readClock()
	}
	set := b.Set
	set.Pause = p.pause
	work()
	set.Pause = nil
	b.ApplyDeferred(p.now)
	p.turnEnded.Broadcast()
}
