package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
)

// Options change what Apply does.
type Options struct {
	DryRun bool // only find the difference
	Prune  bool // also remove the rows and objects that no file made
	// KeepGoing treats each switch on its own, so that one which fails holds up no other.
	KeepGoing bool
	// Starting says that the switch has just started, and has made no default flow for the bridges that are Awaited.
	Starting bool
	// Progress, if it is set, is called now and then, from any goroutine, while a switch is slow over a step.
	Progress func(name, doing string, elapsed time.Duration)
}

// Assignment is what one switch is to be.
type Assignment struct {
	Switch
	File *manifest.Row
}

// Assign reads a document for each of the switches.
func Assign(document *manifest.Document, switches []Switch) (assignments []Assignment, err error) {
	var file *manifest.Row
	for _, s := range switches {
		if file == nil || s.Values != nil {
			if file, err = document.Read(s.Values); err != nil && s.Values != nil {
				return nil, fmt.Errorf("%s: %w", s.Name, err)
			} else if err != nil {
				return nil, err
			}
		}
		assignments = append(assignments, Assignment{s, file})
	}
	return assignments, nil
}

// Change is one difference between a file and a switch.
type Change struct {
	Sign   byte // + ~ or -
	What   string
	Detail string
}

func (c Change) String() string { return fmt.Sprintf("%c %s %s", c.Sign, c.What, c.Detail) }

// State is what Apply left on a switch.
type State string

// The states.
const (
	UpToDate  State = "up to date"
	Planned   State = "would change"
	Applied   State = "applied"
	Unchanged State = "unchanged"      // it failed, or another switch did
	Partial   State = "partly changed" // the notes say how
)

// Outcome is what happened to one switch.
type Outcome struct {
	Switch  string
	State   State
	Changes []Change // that were made, or would be
	Notes   []string
	Err     error // its own failure
}

// Summary counts the changes, as in "+2 port, -1 flow".
func (o *Outcome) Summary() string {
	var kinds []string
	counts := map[string]int{}
	for _, c := range o.Changes {
		kind := string(c.Sign) + "%d " + c.What
		if counts[kind]++; counts[kind] == 1 {
			kinds = append(kinds, kind)
		}
	}
	for i, kind := range kinds {
		kinds[i] = fmt.Sprintf(kind, counts[kind])
	}
	return strings.Join(kinds, ", ")
}

// Apply makes each switch what its file declares, and reports whether all now are.
// No switch commits its flows until every one has staged them; if one cannot,
// all are put back as they were.
func Apply(ctx context.Context, assignments []Assignment, options Options) (outcomes []Outcome, ok bool) {
	jobs := make([]*job, len(assignments))
	for i, a := range assignments {
		jobs[i] = newJob(a, options)
	}
	if options.KeepGoing {
		each(jobs, func(j *job) { together(ctx, j) })
	} else {
		together(ctx, jobs...)
	}
	for _, j := range jobs {
		outcomes = append(outcomes, j.outcome)
	}
	return outcomes, !anyFailed(jobs)
}

func newJob(a Assignment, options Options) *job {
	return &job{session: session{Switch: a.Switch}, Options: options, file: a.File, outcome: Outcome{Switch: a.Name, State: Unchanged}}
}

func anyFailed(jobs []*job) bool {
	return slices.ContainsFunc(jobs, func(j *job) bool { return j.outcome.Err != nil })
}

// progressGap is how long a step may take unannounced, and the time between announcements.
const progressGap = 2 * time.Second

func (j *job) announced(ctx context.Context, doing string, step func(*job, context.Context) error) error {
	var announcer sync.WaitGroup
	began, done := time.Now(), make(chan struct{})
	defer announcer.Wait()
	defer close(done)
	announcer.Go(func() {
		gaps := backoff.ExponentialBackOff{InitialInterval: progressGap, Multiplier: 2, MaxInterval: 5 * progressGap}
		for j.Progress != nil {
			select {
			case <-done:
				return
			case <-time.After(gaps.NextBackOff()):
				j.Progress(j.Name, doing, time.Since(began))
			}
		}
	})
	return j.step(ctx, func(ctx context.Context) error { return step(j, ctx) })
}

// together takes the jobs through each step before any begins the next.
func together(ctx context.Context, jobs ...*job) {
	defer each(jobs, (*job).close)
	// Once anything may have changed, an interrupt must not stop the way back or forward halfway.
	steady := context.WithoutCancel(ctx)
	all := func(ctx context.Context, doing string, step func(*job, context.Context) error) bool {
		each(jobs, func(j *job) {
			if j.outcome.Err == nil {
				j.outcome.Err = j.announced(ctx, doing, step)
			}
		})
		return !anyFailed(jobs)
	}
	switch ok := all(ctx, "reading the switch", (*job).survey); {
	case jobs[0].DryRun:
		all(ctx, "trying the flows", (*job).rehearse)
		each(jobs, func(j *job) { j.conclude(Planned, Unchanged) })
	case ok && all(steady, "opening ports", (*job).prepare) && all(ctx, "sending flows", (*job).stage) && all(ctx, "closing bundles", (*job).seal):
		all(steady, "committing", (*job).commit)
		each(jobs, func(j *job) { j.conclude(Applied, Partial) })
	default:
		each(jobs, func(j *job) {
			if !j.changed {
				return
			}
			if err := j.announced(steady, "undoing", (*job).abort); err != nil {
				j.outcome.State = Partial
				j.outcome.Notes = []string{"it has none of the new flows and groups, but may have the new ports and settings, as undoing them failed: " + err.Error()}
			}
		})
	}
}

func each(jobs []*job, f func(*job)) {
	var running sync.WaitGroup
	for _, j := range jobs {
		running.Go(func() { f(j) })
	}
	running.Wait()
}

func (j *job) conclude(success, failure State) {
	o := &j.outcome
	if o.State = failure; o.Err != nil {
		return
	}
	o.State, o.Changes = success, j.plan.changes
	for _, p := range j.pipelines {
		o.Changes, o.Notes = append(o.Changes, p.changes()...), append(o.Notes, p.notes...)
	}
	if o.Changes = append(o.Changes, j.extras.changes()...); len(o.Changes) == 0 {
		o.State = UpToDate
	}
}

var printable = logging.Printable
