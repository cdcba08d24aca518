package ofproto

import (
	"context"
	"maps"
	"runtime"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/megaflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

const (
	tickInterval = 50 * time.Millisecond
	// pollBatch bounds the misses and upcalls handled in one hold of the lock.
	pollBatch = 256
	// maxDrainRounds bounds the trips between forwarder and slow path that a barrier waits for.
	maxDrainRounds = 16
)

// Options connect a Switch to the rest of the program.
type Options struct {
	Flows datapath.Flows
	// Legacy, if it is set, makes the switch keep a journal, and go on from an earlier one.
	Legacy datapath.Legacy
	Log    *zap.Logger
	// RunDir holds each bridge's sockets.
	RunDir string
	// Version is the default software description.
	Version string
	// TestClock lets time/stop and time/warp work though there are real ports.
	TestClock bool
	// Rehearse lets traces run actions. It is called with the lock.
	Rehearse func(vlans int, madeUp bool) (datapath.Rehearsal, error)
	// FlushConntrack serves a controller's request to forget connections. It is
	// called without the lock.
	FlushConntrack func(*openflow.CTFlush) error
}

// Switch is all bridges, above one forwarder.
type Switch struct {
	options Options
	flows   datapath.Flows
	log     *zap.Logger
	// peerLog is for what a peer or a packet can cause any number of times.
	peerLog *zap.Logger
	stop    context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex // guards the rest, and all that it leads to

	clock        clock
	heldSince    time.Time
	bridges      map[string]*Bridge
	pipeline     *xlate.Datapath
	cache        *megaflow.Cache
	meterIDs     meterIDs
	batch        batch
	transactions TransactionStats
	deadMeters   []datapath.MeterID // deleted, but perhaps still in megaflows
	unsettled    []unsettled
	restoring    bool
	restored     bool // the wait is over for good
	injected     bool // a packet-out may still be on its way through the forwarder
	vlans        int

	// Space for reuse.
	scratch []byte
	match   flow.Match
	packet  xlate.PacketIn

	switchLinks
	switchTunnels
	switchJournal
}

// New starts a switch with no bridges.
func New(options Options) *Switch {
	ctx, stop := context.WithCancel(context.Background())
	s := &Switch{
		options: options, flows: options.Flows, log: options.Log, stop: stop, vlans: datapath.DefaultSettings().VLANs,
		clock: clock{start: time.Now()}, bridges: map[string]*Bridge{}, pipeline: xlate.NewDatapath(),
	}
	s.peerLog = logging.RateLimited(s.log)
	s.cache = megaflow.New(s.flows, s.pipeline)
	s.cache.Inbox = slowPath{s}
	s.heldSince = s.clock.read()
	s.startLinks(ctx)
	s.startTunnels(ctx)
	s.lock()
	s.inherit()
	s.unlock()
	s.logFeatures()
	s.running.Go(func() { s.serveForwarder(ctx) })
	s.running.Go(func() { s.keepTime(ctx) })
	return s
}

// Close ends every connection and goroutine. It leaves the megaflows in the forwarder.
func (s *Switch) Close() {
	close(s.closing)
	s.lock()
	bridges := s.sortedBridges()
	s.unlock()
	for _, b := range bridges {
		b.disconnect()
	}
	s.stop()
	s.running.Wait()
	s.lock()
	defer s.unlock()
	s.closeJournal()
}

// Sync returns once packets see every change so far, and the slow path has
// handled the packets that the forwarder had taken by then. It fails if the forwarder dies first.
func (s *Switch) Sync() error {
	s.lock()
	defer s.unlock()
	s.drain()
	return s.flows.Failure()
}

// Limits are the settings of the slow path as a whole. Zero values mean defaults.
type Limits struct {
	// FlowLimit caps the megaflows, and MaxIdle is how long an unused one stays.
	FlowLimit int
	MaxIdle   time.Duration
	// RestoreWait drops the packets that miss, and keeps controllers away, while a
	// script restores the flow tables after a start. Once it has been false, it has no effect.
	RestoreWait bool
}

// SetLimits changes the limits.
func (s *Switch) SetLimits(limits Limits) {
	s.lock()
	defer s.unlock()
	s.cache.SetLimits(megaflow.Limits{MaxFlows: limits.FlowLimit, MaxIdle: limits.MaxIdle})
	s.setRestoring(limits.RestoreWait)
}

func (s *Switch) setRestoring(wait bool) {
	s.restored = s.restored || !wait
	s.restoring = !s.restored
}

// Megaflows counts the megaflows.
func (s *Switch) Megaflows() int {
	s.lock()
	defer s.unlock()
	return s.cache.Stats().Flows
}

func (s *Switch) lock() {
	if s.lockBatch(); s.batch.transactions > 0 {
		s.publish()
	}
}

// unlock publishes what changed during the hold.
func (s *Switch) unlock() {
	s.publish()
	s.mu.Unlock()
}

// unlocked lets go of the lock while f runs.
func (s *Switch) unlocked(f func()) {
	s.unlock()
	defer s.lock()
	f()
}

// now returns the time at which the lock was taken.
func (s *Switch) now() time.Time { return s.heldSince }

func (s *Switch) sortedBridges() (bridges []*Bridge) {
	for _, name := range slices.Sorted(maps.Keys(s.bridges)) {
		bridges = append(bridges, s.bridges[name])
	}
	return bridges
}

// sync waits until packets see every change, and injected packets have had their effects.
func (s *Switch) sync() {
	s.publish()
	s.cache.Sync(s.now())
	for round := 0; s.injected && s.inheritance == nil && round < maxDrainRounds && s.flows.Poll(slowPath{s}, pollBatch) > 0; round++ {
		s.publish()
		s.cache.Sync(s.now())
	}
	s.injected = false
}

// drain is sync for all the packets that the forwarder has taken.
func (s *Switch) drain() {
	s.injected = true
	s.sync()
}

// credit brings all counters up to date.
func (s *Switch) credit() {
	if s.injected {
		s.sync()
	}
	s.cache.Credit(s.now())
}

func (s *Switch) serveForwarder(ctx context.Context) {
	for s.awaitRecovery() && s.flows.Wait(ctx) == nil {
		for more := true; more && ctx.Err() == nil; {
			s.lock()
			more = s.flows.Poll(slowPath{s}, pollBatch) == pollBatch
			s.unlock()
		}
	}
}

// slowPath takes what the forwarder sends up, under the lock.
type slowPath struct{ *Switch }

func (s slowPath) Miss(ticket datapath.Ticket, key *flow.Key, length int) {
	if s.restoring {
		s.flows.AnswerOnce(ticket, nil)
	} else {
		s.cache.Miss(ticket, key, length, s.now())
	}
}

func (s slowPath) Upcall(cookie uint64, key *flow.Key, frame []byte) {
	if !s.trapped(cookie, key, frame) {
		s.packetIn(cookie, key, frame)
	}
}

func (s slowPath) Reset() { s.cache.Reset(s.now()) }

func (s *Switch) keepTime(ctx context.Context) {
	ticker := time.NewTicker(tickInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			s.lock()
			if s.clock.stopped && s.checkClockMayChange() != nil { // a real port has come
				s.clock.resume()
			}
			s.tick()
			s.unlock()
		}
	}
}

// tick does all that time causes. It lets go of the lock between slices of the cache's sweep.
func (s *Switch) tick() {
	if s.inheritance != nil {
		return
	}
	for s.cache.Tick(s.now()) {
		s.unlocked(runtime.Gosched)
	}
	for _, b := range s.bridges {
		b.expireFlows()
		b.applyFailMode()
		b.expireRelay()
		for c := range b.conns {
			c.tick()
		}
	}
	s.tickLinks()
	s.tickJournal()
}
