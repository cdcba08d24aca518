package megaflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// defaultSlice is the work of one step, in translations.
const defaultSlice = 1024

// A translation counts once more for every so many of its lookups and actions. A flood can have thousands.
const partsPerWork = 8

// Revalidate does a bounded part of bringing the megaflows in line with all changes
// so far, and sends the forwarder every command that is waiting. It reports whether
// it should be called again at once. It must not be called from within a Poll.
func (c *Cache) Revalidate(now time.Time) (more bool) {
	if c.busy {
		return false
	}
	c.serveQueued(now)
	budget := c.slice
	if c.round.phase != idle { // a link that fails must not wait for a long round
		c.takeInvalid()
		budget = budget/2 + c.work(&c.prompt, idle, (budget+1)/2, now)
	}
	for c.begin() && budget > 0 {
		budget = c.advance(budget, now) - 1
	}
	more = c.pipeline.Forget(c.slice)
	c.flows.Flush()
	return more || c.round.phase != idle
}

// Flush answers the misses that were gathered, and sends the forwarder every command that is waiting.
func (c *Cache) Flush(now time.Time) {
	if !c.busy {
		c.serveQueued(now)
		c.flows.Flush()
	}
}

// Goal names the changes up to some moment.
type Goal uint64

// Goal returns that of all changes so far.
func (c *Cache) Goal() Goal {
	if c.due() {
		c.round.wanted = c.round.begun + 1
	}
	return Goal(max(c.round.begun, c.round.wanted))
}

// Reached reports whether the forwarder has been sent all that follows from the changes.
func (c *Cache) Reached(goal Goal) bool { return Goal(c.round.finished) >= goal }

// CatchUp revalidates until the forwarder has been sent all that follows from the
// changes so far. A packet that is translated right afterwards sees those.
func (c *Cache) CatchUp(now time.Time) {
	goal := c.Goal()
	for c.Revalidate(now); !c.busy && (!c.Reached(goal) || c.round.guarded()); c.Revalidate(now) {
		c.Pause()
	}
}

// Sync is CatchUp, and returns once packets see the result. The counters of
// removed rules are then final.
func (c *Cache) Sync(now time.Time) {
	c.CatchUp(now)
	c.residents.Settle(c.round.phase == idle && !c.due(), now)
	for goal := c.syncRetired(); c.release(now) < goal; {
		c.Pause()
	}
}

// syncRetired waits until the megaflows that were removed so far count no more.
// It returns what release will, once it has let go of them all.
func (c *Cache) syncRetired() uint64 {
	c.flows.Sync()
	c.final = len(c.retired)
	return c.released + uint64(c.final)
}

// release lets go of some megaflows that count no more, and returns how many there ever were.
func (c *Cache) release(now time.Time) uint64 {
	n := min(c.final, 2*c.slice)
	for _, e := range c.retired[:n] {
		id := e.id
		c.credit(e, now)
		c.forget(e)
		c.flows.Release(id)
	}
	if c.retired, c.final, c.released = c.retired[n:], c.final-n, c.released+uint64(n); len(c.retired) == 0 {
		c.retired = nil
	}
	return c.released
}

// work does so much of a list's work for a phase, or for none with idle, and returns what is left of that.
func (c *Cache) work(w *worklist, phase phase, budget int, now time.Time) int {
	if w.empty() {
		return budget
	}
	for budget = c.expand(w, budget); budget > 0 && w.ids.len > 0; {
		c.jobs = c.jobs[:0]
		for batch := c.crew.batch(); budget > 0 && w.ids.len > 0 && len(c.jobs) < batch; budget-- {
			if e := c.entries.find(w.ids.pop()); e != nil && !e.retired {
				c.plan(e, phase, now)
			}
		}
		c.runJobs(c.jobs, now, func(j *job) {
			budget = max(budget-(len(j.result.Lookups)+len(j.result.Actions))/partsPerWork, 0)
			if !j.entry.retired {
				c.revise(j.entry, &j.result, phase, now)
			}
		})
	}
	return budget
}

// plan makes the job of translating a megaflow again, if the phase calls for that.
func (c *Cache) plan(e *entry, phase phase, now time.Time) {
	before := c.stateBefore(c.trailOf(e).mask)
	switch {
	case phase == clearing && before.Past():
		c.stats.Replaced++
		c.remove(e)
	case phase == clearing, phase == examining && before.Past():
	default:
		c.byMatch.prefetch(e.hash) // for a successor
		c.credit(e, now)
		c.record(e)
		j := addJob(&c.jobs)
		j.entry = e
		if c.sampleOf(e, &j.key); phase == preparing && before.Successor() != 0 {
			j.key.RecircID.Set(before.Successor())
		}
	}
}

// revise acts on a new translation of a megaflow's sample.
func (c *Cache) revise(e *entry, result *xlate.Result, phase phase, now time.Time) {
	switch t := c.trailOf(e); {
	case phase == examining:
		c.examine(e, result, now)
	case result.Key.RecircID.Get() != t.mask.recircID:
		c.prepare(e, result, now)
	case phase == idle && c.round.guarded() && (c.pipeline.Exposed(c.stateBefore(t.mask)) || c.anyExposed(t.states) || c.anyExposed(result.States)):
		c.round.stageOf(t.mask).ids.add(e.id)
	default:
		c.reconcile(e, result, now)
	}
}

// Only a real packet may change the pipeline, so after such a translation the next one has to miss.
func isCacheable(result *xlate.Result) bool { return !result.Uncacheable && len(result.Changes) == 0 }

// agrees reports whether a megaflow can stand for a translation of its sample.
func (c *Cache) agrees(e *entry, result *xlate.Result) bool {
	return isCacheable(result) && c.trailOf(e).mask.covers(&result.Mask) && c.flows.Does(e.id, result.Actions)
}

// reconcile keeps a megaflow if it agrees with a translation of its sample, and else supersedes it.
func (c *Cache) reconcile(e *entry, result *xlate.Result, now time.Time) {
	if c.stats.Revalidated++; c.agrees(e, result) {
		c.adopt(e, result)
	} else {
		c.supersede(e, result, now)
	}
}

// supersede replaces or removes a megaflow. A successor is installed before its
// predecessor goes, so that a busy flow never misses.
func (c *Cache) supersede(e *entry, result *xlate.Result, now time.Time) {
	key, old := result.Key, c.trailOf(e)
	cacheable, fits := isCacheable(result), old.mask.covers(&result.Mask)
	c.stats.Replaced++
	var successor datapath.FlowID
	switch {
	case cacheable && result.Searches && *old.mask.key.Words() != *result.Mask.Words():
		// The table has become resident, and the old mask has all that it read.
		if m := c.exactMask(key, &result.Mask).match(key); c.find(m) == 0 {
			successor = c.install(m, c.holdTrail(m.mask, result), result.Actions, 0, now)
		}
	case cacheable && fits:
		successor = c.install(match{old.mask, key, e.hash}, c.holdTrail(old.mask, result), result.Actions, e.id, now)
	case cacheable:
		// One that is there already is either right, or about to be put right.
		if m := c.chooseMask(result).match(key); c.find(m) == 0 {
			successor = c.install(m, c.holdTrail(m.mask, result), result.Actions, 0, now)
		}
	}
	if successor != 0 {
		c.entries.at(successor).used = e.used
	}
	c.remove(e)
}
