package link

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/lacp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
)

// Service is the engine as control calls it, through net/rpc.
type Service struct{ e *Engine }

// Service returns what control calls.
func (e *Engine) Service() any { return &Service{e} }

// Watch returns when there is something to report, or a later call has come.
func (s *Service) Watch(_ bool, _ *bool) error {
	superseded := make(chan struct{})
	s.e.mu.Lock()
	if s.e.watcher != nil {
		close(s.e.watcher)
	}
	s.e.watcher = superseded
	s.e.mu.Unlock()
	select {
	case <-s.e.reported:
	case <-superseded:
	}
	return nil
}

// Exchange applies an update, and reports what has changed.
func (s *Service) Exchange(u Update, reports *Reports) error {
	e := s.e
	if reports.Engine = e.name; u.Engine != e.name && !u.Whole {
		return nil
	}
	e.mu.Lock()
	defer e.host.Wake() // for it to see the new timers
	defer e.mu.Unlock()
	e.halted = u.Stopped
	e.readClock()
	e.configure(&u)
	e.obey(&u)
	e.step()
	e.warp(u.Warp)
	e.takeReports(reports)
	return nil
}

// warp pushes the clock forward. Trees see each second of the first minutes, and what
// the links of one switch say to each other takes no time.
func (e *Engine) warp(total time.Duration) {
	const seconds, conversation = 120, 4
	for n := 0; total > 0; n++ {
		span := total
		if len(e.trees) > 0 && n < seconds {
			span = min(total, time.Second)
		}
		e.clock.set(span, e.clock.stopped)
		total -= span
		e.step()
		for range conversation {
			e.mu.Unlock()
			e.host.Flush()
			e.mu.Lock()
			e.step()
		}
	}
}

// leftOut returns what an update removes of the things that there are.
func leftOut[K comparable, V, T any](changes *Changes[K, V], whole bool, present map[K]T) []K {
	if !whole {
		return changes.Removed
	}
	return slices.DeleteFunc(slices.Collect(maps.Keys(present)), func(key K) bool {
		_, kept := changes.Set[key]
		return kept
	})
}

func (e *Engine) configure(u *Update) {
	for _, id := range leftOut(&u.Ports, u.Whole, e.ports) {
		e.removePort(id)
	}
	for _, name := range leftOut(&u.Aggregates, u.Whole, e.aggregates) {
		e.removeAggregate(name)
	}
	for _, name := range leftOut(&u.Trees, u.Whole, e.trees) {
		e.removeTree(name)
	}
	for name, config := range u.Trees.Set {
		e.setTree(name, config)
	}
	for _, id := range slices.Sorted(maps.Keys(u.Ports.Set)) {
		saved := u.SavedPorts[id].State
		e.setPort(id, u.Ports.Set[id], saved.BFD)
		e.joinTree(e.ports[id], saved.Tree)
	}
	for name, config := range u.Aggregates.Set {
		var saved *lacp.Saved
		if carried, found := u.SavedAggregates[name]; found {
			saved = &carried.State
		}
		e.setAggregate(name, config, saved)
	}
	if len(u.Ports.Set)+len(u.Ports.Removed)+len(u.Aggregates.Set)+len(u.Trees.Set) == 0 {
		return
	}
	for _, a := range e.aggregates {
		if a.lacp != nil {
			e.runAggregate(a)
		}
	}
	for _, t := range e.trees {
		e.runTree(t)
	}
}

func (e *Engine) obey(u *Update) {
	for id, change := range u.Confirmed {
		if p := e.ports[id]; p != nil {
			p.confirmed = change
			e.review(p)
		}
	}
	for _, id := range u.SawData {
		if p := e.ports[id]; p != nil && p.bfd != nil {
			p.bfd.Credit(0, 0, e.now)
			e.runPort(p)
		}
	}
	for id, override := range u.Overrides {
		if p := e.ports[id]; p != nil && p.bfd != nil {
			p.bfd.Override = override
			e.runPort(p)
		}
	}
	for name, t := range e.trees {
		if slices.Contains(u.TopologyChanges, name) {
			t.bridge.ChangeTopology()
			e.runTree(t)
		}
		if u.Recount {
			maps.Copy(e.unreported.ports, t.ports)
		}
	}
	for p := range e.unreported.ports {
		e.runPort(p)
	}
}

func (e *Engine) takeReports(r *Reports) {
	r.Ports, r.Aggregates, r.Trees = map[ID]PortReport{}, map[string]AggregateReport{}, map[string]stp.Status{}
	for p := range e.unreported.ports {
		r.Ports[p.id] = e.report(p)
	}
	for a := range e.unreported.aggregates {
		r.Aggregates[a.name] = a.report()
	}
	for t := range e.unreported.trees {
		r.Trees[t.name] = t.bridge.Status()
	}
	clear(e.unreported.ports)
	clear(e.unreported.aggregates)
	clear(e.unreported.trees)
	select {
	case <-e.reported:
	default:
	}
}

var errUnknown = errors.New("the forwarder does not run that yet; try again")

// Ask describes a session.
func (s *Service) Ask(q Question, answer *Answer) error {
	e := s.e
	e.mu.Lock()
	defer e.mu.Unlock()
	var text strings.Builder
	switch p, a, t := e.ports[q.Port], e.aggregates[q.Name], e.trees[q.Name]; {
	case q.About == AboutBFD && p != nil && p.bfd != nil:
		p.bfd.Show(&text, e.clock.read())
	case q.About == AboutLACP && a != nil && a.lacp != nil:
		a.lacp.Show(&text, a.name)
	case q.About == AboutLACPStats && a != nil && a.lacp != nil:
		a.lacp.ShowStats(&text, a.name)
		answer.LACP = map[string]lacp.Stats{}
		for _, p := range a.members {
			answer.LACP[p.config.Name] = p.lacp.Stats
		}
	case q.About == AboutTree && t != nil:
		t.bridge.Show(&text, t.name)
	default:
		return errUnknown
	}
	answer.Text = text.String()
	return nil
}
