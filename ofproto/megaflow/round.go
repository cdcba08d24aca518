package megaflow

import (
	"math"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// A packet that recirculates meets several megaflows, and may wait for the slow path
// between them. It must go wholly by the tables before a round or wholly by those
// after it, although no worker ever stops.
//
// That is so by itself if only its last megaflow changes, or if the round cannot
// change what follows the one that does. Otherwise the states between the stages are
// retired, with all that are joined to them. Their next generation gets its megaflows
// first, and then the first stage is switched over. Packets that are under way keep
// their old recirculation IDs, and so finish by the old tables.

type phase uint8

// A round that is not delicate is only switching.
const (
	idle      phase = iota
	draining        // of the packets under way whose earlier stage no megaflow stands for
	examining       // finds the states to retire
	preparing       // the later stages
	switching       // the first stage
	clearing        // the megaflows of the retired states
)

// round is the work of bringing the megaflows in line with some transactions.
type round struct {
	phase           phase
	begun, finished uint64
	wanted          uint64                 // somebody waits for so many to finish
	lists           [clearing + 1]worklist // by phase
	postponed       []miss                 // until switching

	// underWay says that a packet may have recirculated by actions that no megaflow has.
	underWay bool
	// While draining: whether every such packet has been met, and whether the last pass finished any.
	metAll, finishedAny bool
}

// guarded reports whether the forwarder's later stages are not yet ready for the new first stage.
func (r *round) guarded() bool { return r.phase > idle && r.phase < switching }

// stageOf returns the list for the megaflows of a mask, once they have been examined.
func (r *round) stageOf(m *mask) *worklist {
	if m.recirculated() {
		return &r.lists[preparing]
	}
	return &r.lists[switching]
}

func (c *Cache) due() bool {
	return c.pipeline.RoundDue() || c.residents.Due() || !c.prompt.empty() || !c.next.empty() || c.round.wanted > c.round.begun
}

// begin starts a round, unless one runs or none is due. It reports whether one runs.
func (c *Cache) begin() bool {
	r := &c.round
	if r.phase != idle || !c.due() {
		return r.phase != idle
	}
	r.begun++
	r.phase = switching
	first := &r.lists[switching]
	if c.pipeline.BeginRound() {
		r.phase, first = draining, &r.lists[examining]
	}
	c.residents.BeginRound()
	c.takeInvalid()
	*first, c.prompt = c.prompt, *first
	first.take(&c.next)
	return true
}

// advance does so much of the running round's work, and returns what is left of that.
func (c *Cache) advance(budget int, now time.Time) int {
	r := &c.round
	if c.residents.Compile() {
		return 0
	}
	if r.phase == draining {
		c.drain(now)
	}
	for r.phase != idle {
		list := &r.lists[r.phase]
		if budget = c.work(list, r.phase, budget, now); !list.empty() {
			break
		}
		switch r.phase++; r.phase {
		case switching:
			c.servePostponed(now)
		case clearing + 1:
			c.end()
		}
	}
	return budget
}

func (c *Cache) end() {
	c.round.phase, c.round.finished = idle, c.round.begun
	c.pipeline.EndRound()
}

// maxDrainPasses is more than a packet can recirculate.
const maxDrainPasses = 64

// drain takes the packets that wait between two stages to their end, by the old tables.
// Any that waits there later has come by a megaflow that the round can examine.
func (c *Cache) drain(now time.Time) {
	r := &c.round
	r.finishedAny, r.underWay = r.underWay, false
	// A parked packet may move on by a new megaflow while the first pass answers it, so there is a second.
	for pass := 0; r.finishedAny && pass < maxDrainPasses && r.phase == draining; pass++ {
		r.metAll, r.finishedAny = pass >= 2, false
		c.flows.Sync()
		c.flows.Poll(c.Inbox, math.MaxInt)
		c.serveQueued(now)
	}
	if r.metAll = false; r.phase == draining { // or else the forwarder was replaced
		r.phase = examining
	}
}

func (c *Cache) noteUnderWay(states []*xlate.State) {
	c.round.underWay = c.round.underWay || slices.ContainsFunc(states, (*xlate.State).Recirculates)
}

func (c *Cache) anyExposed(states []*xlate.State) bool {
	return slices.ContainsFunc(states, c.pipeline.Exposed)
}

// stateBefore returns the state that the packets of a mask come from, or nil.
func (c *Cache) stateBefore(m *mask) *xlate.State {
	if !m.recirculated() {
		return nil
	}
	return c.pipeline.State(m.recircID)
}

// examine decides when a stale megaflow may change.
func (c *Cache) examine(e *entry, result *xlate.Result, now time.Time) {
	t := c.trailOf(e)
	before := c.stateBefore(t.mask)
	switch leads := c.anyExposed(t.states) || c.anyExposed(result.States); {
	case !leads && !c.pipeline.Exposed(before), c.agrees(e, result):
		c.reconcile(e, result, now)
		return
	case leads:
		c.retire(append([]*xlate.State{before}, t.states...))
	}
	c.round.stageOf(t.mask).ids.add(e.id)
}

// retire gives a next generation to the exposed ones of some states, and to each that a megaflow joins to them.
func (c *Cache) retire(states []*xlate.State) {
	for len(states) > 0 {
		s := states[len(states)-1]
		if states = states[:len(states)-1]; s.Past() || !c.pipeline.Exposed(s) {
			continue
		}
		c.pipeline.Retire(s)
		c.stats.Generations++
		c.upsets++
		leading, following := s.Tags()
		for _, t := range c.index.usersOf(leading) {
			if c.round.stageOf(t.mask).addTrail(t); t.mask.recirculated() && t.first != 0 {
				states = append(states, c.stateBefore(t.mask))
			}
		}
		for _, t := range c.index.usersOf(following) {
			if c.round.stageOf(t.mask).addTrail(t); t.first != 0 {
				states = append(states, t.states...)
			}
		}
	}
}

// prepare gives a megaflow of a retired state its like in the next generation, whose translation this is.
func (c *Cache) prepare(e *entry, result *xlate.Result, now time.Time) {
	c.round.lists[clearing].ids.add(e.id)
	if c.stats.Revalidated++; isCacheable(result) {
		if id := c.admit(result, math.MaxInt, now); id != 0 {
			c.entries.at(id).used = e.used
		}
	}
}
