package fleet

import (
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// The further states of a switch that is watched.
const (
	Standby     State = "kept by another process"
	Unreachable State = "unreachable"
)

// Watcher keeps switches as their files declare them. Each switch is on its own, so none waits for another.
type Watcher struct {
	Options
	// Interval is the time between full comparisons. Changes to rows and flows are noticed at once.
	Interval time.Duration
	// Report is called, from any goroutine, when a switch was changed or its state is news.
	Report func(Outcome)
}

// Run keeps the switches of the latest list that it has received, until ctx ends.
func (w Watcher) Run(ctx context.Context, lists <-chan []Assignment) {
	var running sync.WaitGroup
	defer running.Wait()
	keepers := map[string]*keeper{}
	for {
		var list []Assignment
		select {
		case <-ctx.Done():
			return
		case list = <-lists:
		}
		// A keeper that goes on holds its lock, so that a standby with the old file does not take over.
		next := map[string]*keeper{}
		for _, a := range list {
			key := a.Name + "=" + a.Database.Address
			if next[key] = keepers[key]; next[key] != nil {
				next[key].reassign(a)
				delete(keepers, key)
				continue
			}
			ctx, stop := context.WithCancel(ctx)
			k := &keeper{Watcher: w, stop: stop, wake: make(chan struct{}, 1), reassigned: make(chan struct{}, 1)}
			k.assignment.Store(&a)
			next[key] = k
			running.Go(func() { k.run(ctx) })
		}
		for _, k := range keepers {
			k.stop()
		}
		keepers = next
	}
}

// keeper keeps one switch.
type keeper struct {
	Watcher
	assignment       atomic.Pointer[Assignment]
	stop             func()
	wake, reassigned chan struct{}
	said             string // the last state and cause that were reported
}

const (
	// watchLock makes one of several watchers the keeper of a switch. The switch frees it when that one dies or falls silent.
	watchLock = "dpdkswitchd_watch"

	probeInterval         = 5 * time.Second
	firstRetry, lastRetry = 100 * time.Millisecond, 2 * time.Second
	// restFactor bounds the share of its time that a switch spends on being compared, however busy its controllers are.
	restFactor, shortestRest = 4, 50 * time.Millisecond
)

func nudge(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (k *keeper) reassign(a Assignment) {
	k.assignment.Store(&a)
	nudge(k.reassigned)
}

func (k *keeper) report(o Outcome) {
	gist := string(o.State)
	if o.Err != nil && o.State != Unreachable {
		gist += o.Err.Error()
	}
	if o.State == Applied || gist != k.said {
		k.Report(o)
	}
	if k.said = gist; o.State == Applied {
		k.said = string(UpToDate)
	}
}

func retries(longest time.Duration) *backoff.ExponentialBackOff {
	b := backoff.NewExponentialBackOff()
	b.InitialInterval, b.MaxInterval = firstRetry, longest
	return b
}

func (k *keeper) run(ctx context.Context) {
	for redial := retries(lastRetry); ; {
		sentry := &session{Switch: k.assignment.Load().Switch}
		err := sentry.step(ctx, sentry.open)
		if err == nil {
			redial.Reset()
			err = k.keep(ctx, sentry)
		}
		if sentry.close(); ctx.Err() != nil {
			return
		}
		k.report(Outcome{Switch: sentry.Name, State: Unreachable, Err: err})
		select {
		case <-ctx.Done():
		case <-time.After(redial.NextBackOff()):
		}
	}
}

// keep returns when the sentry's connection ends.
func (k *keeper) keep(ctx context.Context, sentry *session) error {
	sentry.db.Probe(probeInterval)
	lock, err := sentry.db.Lock(ctx, watchLock)
	for retry := retries(k.Interval); err == nil; {
		if !lock.Held() {
			k.report(Outcome{Switch: sentry.Name, State: Standby})
			err = sentry.wait(ctx, lock.Changed())
			continue
		}
		// The sentry is posted first, so that nothing which happens during the pass goes unnoticed.
		dismiss, complete := k.post(ctx, sentry)
		began := time.Now()
		j := newJob(*k.assignment.Load(), k.Options)
		j.watched = true
		if together(ctx, j); ctx.Err() == nil && sentry.db.Err() == nil {
			k.report(j.outcome)
		}
		rest := max(shortestRest, min(restFactor*time.Since(began), lastRetry))
		switch {
		case j.outcome.Err != nil: // its own undoing would wake it at once
			_, err = k.rest(ctx, sentry, time.After(retry.NextBackOff()), nil)
		case !complete: // a switch's database answers before its bridges do
			err = k.awaitDrift(ctx, sentry, rest, retry.NextBackOff())
		default:
			retry.Reset()
			err = k.awaitDrift(ctx, sentry, rest, k.Interval)
		}
		dismiss()
	}
	return err
}

// rest waits for one of the two, and reports whether a new file came first.
func (k *keeper) rest(ctx context.Context, sentry *session, due <-chan time.Time, event <-chan struct{}) (urgent bool, err error) {
	select {
	case <-k.reassigned:
		return true, nil
	case <-due:
	case <-event:
	case <-sentry.db.Done():
	case <-ctx.Done():
	}
	return false, errors.Join(ctx.Err(), sentry.db.Err())
}

func (k *keeper) awaitDrift(ctx context.Context, sentry *session, least, most time.Duration) error {
	if urgent, err := k.rest(ctx, sentry, time.After(least), nil); urgent || err != nil {
		return err
	}
	_, err := k.rest(ctx, sentry, time.After(most), k.wake)
	return err
}

// post has the keeper woken when a row's settings or a flow change, or a bridge hangs up. It reports whether
// every bridge that offers a way in is monitored.
func (k *keeper) post(ctx context.Context, sentry *session) (dismiss func(), complete bool) {
	complete = true
	var listeners sync.WaitGroup
	listening, stop := context.WithCancel(ctx)
	sentry.rows.Take()
	select {
	case <-k.wake:
	default:
	}
	listeners.Go(func() {
		for sentry.wait(listening, sentry.rows.Ready()) == nil {
			if slices.ContainsFunc(sentry.rows.Take(), changesSettings) {
				nudge(k.wake)
			}
		}
	})
	monitor := &openflow.FlowMonitor{FlowFilter: *openflow.AllFlows(), Flags: openflow.MonitorAdd | openflow.MonitorRemoved | openflow.MonitorModify}
	for _, bridge := range sentry.bridges() {
		if sentry.step(ctx, func(ctx context.Context) error { return tell(ctx, sentry, bridge, monitor) }) != nil {
			complete = complete && !sentry.reaches(bridge)
			continue
		}
		conn := sentry.channels[nameOf(bridge)]
		listeners.Go(func() {
			_ = conn.Await(listening) // its end is news too
			conn.Close()              // or updates would pile up unread
			nudge(k.wake)
		})
	}
	return func() {
		stop()
		listeners.Wait()
		sentry.closeChannels()
	}, complete
}

func changesSettings(c ovsdb.Change) bool {
	return c.Old == nil || c.New == nil || slices.ContainsFunc(c.New.Table().UserColumns(), func(column ovsdb.Column) bool {
		return !manifest.IsStatus(&column) && c.Touches(column.Name)
	})
}
