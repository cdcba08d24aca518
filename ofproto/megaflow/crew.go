package megaflow

import (
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

const (
	// maxJobs bounds the keys that are translated side by side.
	maxJobs = 256
	// A translator is worth waking for so many table lookups.
	lookupsPerTranslator = 256
	// Shorter translations cost less than it does to hand their results to another core.
	leastSharedLookups = 4
)

// job is a key to translate: that of a miss, or else the sample of a megaflow.
type job struct {
	miss
	entry  *entry
	result xlate.Result
}

// crew translates a batch of keys on as many cores as its work pays for. The
// pipeline does not change meanwhile, and each translator has its own scratch space.
type crew struct {
	pipeline    *xlate.Datapath
	most        int // translators
	translators []*xlate.Translator
	lookups     int // of recent translations: sixteen times their mean
}

func newCrew(pipeline *xlate.Datapath) crew {
	return crew{pipeline: pipeline, most: runtime.GOMAXPROCS(0)}
}

func (w *crew) note(result *xlate.Result) { w.lookups += len(result.Lookups) - w.lookups/16 }

// batch returns how many jobs are worth gathering.
func (w *crew) batch() int {
	if w.most == 1 || w.lookups < 16*leastSharedLookups {
		return 1
	}
	return maxJobs
}

// translate fills in the results, and returns how many translators shared the jobs.
func (w *crew) translate(jobs []job, now time.Time) int {
	size := max(1, min(w.most, len(jobs), len(jobs)*w.lookups/16/lookupsPerTranslator))
	for len(w.translators) < size {
		w.translators = append(w.translators, w.pipeline.NewTranslator())
	}
	if size == 1 {
		for i := range jobs {
			w.translators[0].Translate(&jobs[i].key, now, &jobs[i].result)
		}
		return 1
	}
	// Each begins with a job of its own, and then takes the next that is left.
	var taken atomic.Int64
	taken.Store(int64(size))
	run := func(n int) {
		for i := n; i < len(jobs); i = int(taken.Add(1)) - 1 {
			w.translators[n].Translate(&jobs[i].key, now, &jobs[i].result)
		}
	}
	var helpers sync.WaitGroup
	for n := 1; n < size; n++ {
		helpers.Go(func() { run(n) })
	}
	run(0)
	helpers.Wait()
	return size
}

// addJob lengthens a list by a job that keeps the memory of an earlier result.
func addJob(jobs *[]job) *job {
	if len(*jobs) == cap(*jobs) {
		*jobs = append(*jobs, job{})
	} else {
		*jobs = (*jobs)[:len(*jobs)+1]
	}
	return &(*jobs)[len(*jobs)-1]
}

// runJobs translates jobs, and hands them to use in order. Once that upsets the
// pipeline, as a packet does that teaches it something, the rest are translated again.
func (c *Cache) runJobs(jobs []job, now time.Time, use func(*job)) {
	if c.crew.translate(jobs, now) > 1 {
		c.stats.Shared += uint64(len(jobs))
	}
	for i, upsets := 0, c.upsets; i < len(jobs); i++ {
		if c.upsets != upsets {
			c.crew.translate(jobs[i:i+1], now)
		}
		c.crew.note(&jobs[i].result)
		use(&jobs[i])
	}
}
