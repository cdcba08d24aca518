package fleet

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"
)

// Counters are figures that add up.
type Counters map[string]uint64

func (c Counters) add(other Counters) {
	for name, n := range other {
		c[name] += n
	}
}

// Place is what one switch knows of a thing.
type Place struct {
	Switch   string            `json:"switch"`
	Details  map[string]string `json:"details"`
	Counters Counters          `json:"counters"`

	thing   string
	answers []string // the names that it is found by
}

// Thing is a port, a cookie, an address or a connection, wherever it is.
type Thing struct {
	Name   string   `json:"name"`
	Places []Place  `json:"places"`
	Totals Counters `json:"totals"`
}

// Result is the answer of many switches as one.
type Result struct {
	About    string            `json:"about"`
	Things   []Thing           `json:"found"`
	Totals   Counters          `json:"totals"`
	Missing  []string          `json:"not_found"` // of the names that were asked for
	NoAnswer map[string]string `json:"no_answer"` // the cause, by switch; the totals lack these

	subject *subject
}

// Combine asks all the switches at once about one of the Subjects. With no names, it asks about all.
func Combine(ctx context.Context, switches []Switch, about string, names []string) (*Result, error) {
	subject, known := subjects[about]
	if !known {
		return nil, fmt.Errorf("a query is about %s, not %q", strings.Join(Subjects(), ", "), about)
	}
	names = slices.Clone(names)
	for i, name := range names {
		var err error
		if names[i], err = subject.canonical(name); err != nil {
			return nil, err
		}
	}
	found, failures := make([][]Place, len(switches)), make([]error, len(switches))
	var asking sync.WaitGroup
	for i, target := range switches {
		asking.Go(func() {
			s := &session{Switch: target}
			defer s.close()
			if failures[i] = s.step(ctx, s.open); failures[i] == nil {
				failures[i] = s.step(ctx, func(ctx context.Context) (err error) {
					found[i], err = subject.find(ctx, s, names)
					return err
				})
			}
		})
	}
	asking.Wait()
	r := &Result{About: about, Things: []Thing{}, Totals: Counters{}, Missing: append([]string{}, names...), NoAnswer: map[string]string{}, subject: subject}
	places := map[string][]Place{}
	for i, target := range switches {
		if failures[i] != nil {
			r.NoAnswer[target.Name] = failures[i].Error()
			continue
		}
		for _, p := range found[i] {
			p.Switch = target.Name
			places[p.thing] = append(places[p.thing], p)
			r.Missing = slices.DeleteFunc(r.Missing, func(name string) bool { return slices.Contains(p.answers, name) })
		}
	}
	for _, name := range slices.Sorted(maps.Keys(places)) {
		thing := Thing{name, places[name], Counters{}}
		for _, p := range thing.Places {
			thing.Totals.add(p.Counters)
		}
		r.Totals.add(thing.Totals)
		r.Things = append(r.Things, thing)
	}
	return r, nil
}

// WriteTable prints each thing's places together, and under several their sum.
func (r *Result) WriteTable(out io.Writer) {
	s := r.subject
	line := func(thing, where string, details map[string]string, counters Counters) []string {
		cells := []string{thing, where}
		for _, name := range s.details {
			cells = append(cells, cmp.Or(details[name], "-"))
		}
		for _, cell := range counterCells(s.counters, counters) {
			cells = append(cells, cmp.Or(cell, "-"))
		}
		return cells
	}
	lines := [][]string{slices.Concat([]string{s.noun, "switch"}, s.details, s.counters)}
	for i, name := range lines[0] {
		lines[0][i] = strings.ToUpper(strings.ReplaceAll(name, "_", "-"))
	}
	for _, thing := range r.Things {
		for _, p := range thing.Places {
			lines = append(lines, line(thing.Name, p.Switch, p.Details, p.Counters))
		}
		if len(thing.Places) > 1 && len(r.Things) > 1 {
			lines = append(lines, line(thing.Name, "all", nil, thing.Totals))
		}
	}
	totals := Counters{}
	for _, name := range s.counters {
		totals[name] = r.Totals[name]
	}
	lines = append(lines, line("total", "all", nil, totals))
	(&Table{Out: out, widths: make([]int, len(lines[0]))}).print(lines)
	for _, name := range slices.Sorted(maps.Keys(r.NoAnswer)) {
		fmt.Fprintf(out, "%s is not counted: %s\n", printable(name), printable(r.NoAnswer[name]))
	}
}
