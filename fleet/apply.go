package fleet

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
)

// Options change what Apply does.
type Options struct {
	DryRun bool // only find the difference
	Prune  bool // also remove the rows and objects that no file made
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

// Apply makes each switch what the file declares, and reports whether all now are.
// No switch commits its flows until every one has staged them; if one cannot,
// all are put back as they were.
func Apply(ctx context.Context, file *manifest.Row, switches []Switch, options Options) (outcomes []Outcome, ok bool) {
	jobs := make([]*job, len(switches))
	for i, s := range switches {
		jobs[i] = &job{session: session{Switch: s}, file: file, prune: options.Prune, outcome: Outcome{Switch: s.Name, State: Unchanged}}
		defer jobs[i].close()
	}
	// Once anything may have changed, an interrupt must not stop the way back or forward halfway.
	steady := context.WithoutCancel(ctx)
	all := func(ctx context.Context, step func(*job, context.Context) error) bool {
		each(jobs, func(j *job) {
			j.outcome.Err = j.step(ctx, func(ctx context.Context) error { return step(j, ctx) })
		})
		return !slices.ContainsFunc(jobs, func(j *job) bool { return j.outcome.Err != nil })
	}
	switch ok = all(ctx, (*job).survey); {
	case options.DryRun:
		each(jobs, func(j *job) { j.conclude(Planned, Unchanged) })
	case ok && all(steady, (*job).prepare) && all(ctx, (*job).stage) && all(ctx, (*job).seal):
		ok = all(steady, (*job).commit)
		each(jobs, func(j *job) { j.conclude(Applied, Partial) })
	default:
		ok = false
		each(jobs, func(j *job) {
			if !j.changed {
				return
			}
			if err := j.step(steady, j.abort); err != nil {
				j.outcome.State = Partial
				j.outcome.Notes = []string{"it has none of the new flows and groups, but may have the new ports and settings, as undoing them failed: " + err.Error()}
			}
		})
	}
	for _, j := range jobs {
		outcomes = append(outcomes, j.outcome)
	}
	return outcomes, ok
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
	if len(o.Changes) == 0 {
		o.State = UpToDate
	}
}

var printable = logging.Printable
