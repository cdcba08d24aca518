package slowpath

import (
	"context"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

const (
	// pollBatch bounds the misses and upcalls handled in one hold of the lock.
	pollBatch = 256
	// maxDrainRounds bounds the trips between forwarder and slow path that a barrier waits for.
	maxDrainRounds = 16
)

// publication is what is left to do until packets see every change.
type publication struct {
	wake         chan struct{}
	revalidating bool // the revalidator has been woken

	unsettled []func()
	settled   uint64 // counts those that have run

	injected, drained uint64 // counts the times that packets were put into the forwarder, and those that have had their effects
}

// Publish begins to bring packets all changes so far. It leaves to the revalidator what takes more than a slice.
func (p *Path) Publish() {
	p.closeBatch()
	if p.revalidating {
		p.Cache.Flush(p.now)
	} else if p.revalidating = p.Cache.Revalidate(p.now) || len(p.unsettled) > 0; p.revalidating {
		p.wake <- struct{}{}
	}
}

func (p *Path) revalidate(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		}
		p.LockBatch()
		for ctx.Err() == nil && (p.Cache.Revalidate(p.now) || len(p.unsettled) > 0) {
			if p.Pause(); len(p.unsettled) > 0 {
				p.settle()
			}
		}
		p.revalidating = false
		p.mu.Unlock()
	}
}

// CatchUp returns once a packet that is translated now sees every change so far. It may pause.
func (p *Path) CatchUp() {
	p.closeBatch()
	p.Cache.CatchUp(p.now)
}

// OnceSettled has a short piece of work done when packets see the changes so far,
// and the megaflows that these removed have been credited for the last time.
func (p *Path) OnceSettled(work func()) { p.unsettled = append(p.unsettled, work) }

func (p *Path) settle() {
	p.closeBatch()
	goal := p.settled + uint64(len(p.unsettled))
	for p.Cache.Sync(p.now); p.settled < goal; p.Pause() {
		work := p.unsettled[0]
		p.unsettled[0], p.unsettled, p.settled = nil, p.unsettled[1:], p.settled+1
		work()
	}
}

// Sync waits until packets see every change, and injected packets have had their effects. It may pause.
func (p *Path) Sync() {
	injected := p.injected
	p.settle()
	for round := 0; p.drained < injected && p.open && round < maxDrainRounds && p.poll() > 0; round++ {
		p.settle()
	}
	p.drained = max(p.drained, injected)
}

// Drain is Sync for all the packets that the forwarder has taken.
func (p *Path) Drain() {
	p.injected++
	p.Sync()
}

// Credit brings all counters up to date. It may pause.
func (p *Path) Credit() {
	if p.drained < p.injected || len(p.unsettled) > 0 {
		p.Sync()
	}
	p.Cache.Credit(p.now)
}

// Execute sends a controller's packet, whose effects the next Sync waits for.
func (p *Path) Execute(result *xlate.Result, frame []byte) error {
	p.injected++
	return p.Cache.Execute(result, frame, p.now)
}

// ExecuteOwn sends one of the switch's own frames.
func (p *Path) ExecuteOwn(result *xlate.Result, frame []byte) {
	if p.Recovering { // the protocols have yet to be told where they stood
		return
	}
	if err := p.Cache.Execute(result, frame, p.now); err != nil {
		p.PeerLog.Info("cannot send one of the switch's own frames", zap.Error(err))
	}
}

// OwnKey returns the key of one of the switch's own frames.
func (p *Path) OwnKey(frame []byte) *flow.Key {
	key := new(flow.Key)
	key.Extract(frame, p.VLANs)
	return key
}

func (p *Path) serveForwarder(ctx context.Context) {
	for p.AwaitOpen() && p.Flows.Wait(ctx) == nil {
		for more := true; more && ctx.Err() == nil; {
			p.Lock()
			p.BeforeMisses()
			more = p.poll() == pollBatch
			p.Unlock()
		}
	}
}

// poll leaves the answers for the next publication, so that they go out together with what their packets have taught.
func (p *Path) poll() int { return p.Flows.Poll(inbox{p}, pollBatch) }

// inbox takes what the forwarder sends up. Nothing that it calls may pause.
type inbox struct{ path *Path }

func (in inbox) Miss(ticket datapath.Ticket, key *flow.Key, length int) {
	if p := in.path; p.Restoring {
		p.Flows.AnswerOnce(ticket, nil)
	} else {
		p.Cache.Miss(ticket, key, length, p.now)
	}
}

func (in inbox) Upcall(cookie uint64, key *flow.Key, frame []byte) {
	in.path.Upcall(cookie, key, frame)
}

func (in inbox) Reset() { in.path.Cache.Reset(in.path.now) }
