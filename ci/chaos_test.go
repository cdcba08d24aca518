package ci

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

var (
	chaosSeed = flag.Uint64("chaos.seed", 1, "the seed of TestChaos; 0 draws one")
	chaosTime = flag.Duration("chaos.time", 0, "how long TestChaos runs; each fault happens at least once")
)

// chaos is a switch under traffic and churn. The test's own goroutine causes one
// fault after another, and after each holds everything still for an audit.
type chaos struct {
	*harness.Switch
	rng *rand.Rand

	// The switch's neighbours have a host of their own, so that its host has only its two processes.
	neighbours        *harness.Host
	guest, controller *harness.Process

	lanes    []*lane
	churners []*churner
	// Whatever runs in the background holds this for reading during each step.
	stillness sync.RWMutex
	// outages is odd during a fault that may fail a client's request.
	outages atomic.Int64

	connections []string // that must be kept

	books    books
	gauges   gauges
	happened map[string]int
}

// TestChaos spends two thirds of its time on faults that both processes outlive,
// so that a leak has time to show, and the rest on all faults.
func TestChaos(t *testing.T) {
	t.Parallel()
	seed := *chaosSeed
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("-chaos.seed=%d", seed)
	c := startChaos(t, seed)
	defer c.runBackground()()
	c.play(fault{name: "a guest starts", cause: (*chaos).startGuest, loses: losesGuestFrames})
	c.gauges.atStart = c.holdings()

	began := time.Now()
	for first := true; first || time.Since(began) < *chaosTime*2/3; first = false {
		c.playRound(mildFaults, c.sampleMemory)
	}
	withoutKills := time.Since(began)
	defer c.checkMemory(withoutKills)
	for c.playRound(lethalFaults, func() {}); time.Since(began) < *chaosTime; {
		c.playRound(slices.Concat(mildFaults, lethalFaults), func() {})
	}
	c.summarize(time.Since(began))
}

func startChaos(t *testing.T, seed uint64) *chaos {
	stream := func(n uint64) *rand.Rand { return rand.New(rand.NewPCG(seed, n)) }
	c := &chaos{Switch: harness.StartOnSmallDisk(t, 48).Upgradable(), neighbours: harness.NewHost(t), rng: stream(0), happened: map[string]int{}}
	c.Upgrade() // control holds one more descriptor for a forwarder that it has started itself
	c.AddBridge("br0")
	dialController(c.Switch, "unix:"+c.Path("controller"))
	c.addLanes(stream)
	c.prepareConnections()
	c.churners = []*churner{c.flowChurner(stream(1)), c.databaseChurner(stream(2))}
	c.startController()
	return c
}

// runBackground starts the traffic and the churn, and returns what stops them.
func (c *chaos) runBackground() (stop func()) {
	var running sync.WaitGroup
	done := make(chan struct{})
	every := func(gap time.Duration, step func()) {
		running.Go(func() {
			for !c.T.Failed() {
				select {
				case <-done:
					return
				case <-time.After(gap):
				}
				c.stillness.RLock()
				step()
				c.stillness.RUnlock()
			}
		})
	}
	for _, l := range c.lanes {
		running.Go(func() { l.receive(done) })
		every(frameGap, l.send)
	}
	for _, ch := range c.churners {
		every(ch.gap, func() { c.change(ch, ch.propose) })
	}
	return func() {
		close(done)
		running.Wait()
	}
}

// playRound causes each of some faults once.
func (c *chaos) playRound(faults []fault, afterEach func()) {
	for _, i := range c.rng.Perm(len(faults)) {
		c.play(faults[i])
		afterEach()
	}
	c.checkHoldings()
}

func (c *chaos) play(f fault) {
	defer func() {
		if c.T.Failed() {
			shown, _ := c.TryAppctl("switch/show") // control may be dead
			c.T.Logf("the last fault was: %s\n%s", f.name, shown)
		}
	}()
	c.dwell()
	c.addConnection()
	c.books.open(c.lanes)
	if f.outage {
		c.outages.Add(1)
	}
	f.cause(c)
	if f.outage {
		c.outages.Add(1)
	}
	c.books.close(c.lanes)
	c.happened[f.name]++
	c.dwell()
	c.audit(f.name, f.loses)
}

// dwell lets traffic and churn go on for a moment.
func (c *chaos) dwell() { time.Sleep(time.Duration(20+c.rng.IntN(200)) * time.Millisecond) }

// holdStill stops traffic and churn until the function that it returns is called.
func (c *chaos) holdStill() (resume func()) {
	c.stillness.Lock()
	return c.stillness.Unlock
}

func (c *chaos) audit(after string, loses loss) {
	defer c.holdStill()()
	for _, ch := range c.churners {
		if err := ch.settle(ch.acknowledged); err != nil {
			c.T.Errorf("after %s: %v", after, err)
		}
	}
	c.await("ports as the database has them, after "+after, c.portsAmiss)
	c.checkConnections(after)
	c.balance(after, loses)
	if c.T.Failed() {
		c.T.FailNow()
	}
}

// await waits until amiss finds nothing, and else fails with what it found last.
func (c *chaos) await(what string, amiss func() []string) {
	c.T.Helper()
	var found []string
	defer func() {
		if len(found) > 0 {
			c.T.Log(strings.Join(found, "\n"))
		}
	}()
	harness.Eventually(c.T, what, func() bool {
		found = amiss()
		return len(found) == 0
	})
}

func (c *chaos) summarize(took time.Duration) {
	defer c.holdStill()()
	var lines []string
	total := 0
	for _, name := range slices.Sorted(maps.Keys(c.happened)) {
		lines, total = append(lines, fmt.Sprintf("%6d  %s", c.happened[name], name)), total+c.happened[name]
	}
	for _, ch := range c.churners {
		lines = append(lines, fmt.Sprintf("%s: %d changes acknowledged; %d were not, of which %d applied whole and the rest not at all",
			ch.name, ch.answered, ch.failed, ch.appliedAnyway))
	}
	lines = append(append(lines, c.books.summary(c.lanes)...), c.gauges.summary())
	c.T.Logf("%d faults in %v:\n%s", total, took.Round(time.Second), strings.Join(lines, "\n"))
}
