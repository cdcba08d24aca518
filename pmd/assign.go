package pmd

import (
	"cmp"
	"slices"
)

const anywhere = -1

// core is a place for a PMD.
type core struct{ id, node int }

// demand is a receive queue, as the assignment sees it.
type demand struct {
	load    float64
	node    int // or anywhere
	pinned  int // the core that pmd-rxq-affinity names, or anywhere
	current int // the core that it should stay on if it may, or anywhere
}

// assignment gives each demand a core.
type assignment struct {
	cores    []int // for each demand, an index into the cores
	loads    []float64
	isolated []bool
}

// assign places pinned queues, then leaves those that may stay, and then puts
// the others, heaviest first, each on the least loaded core of its NUMA node. A
// queue whose wish cannot be met is polled all the same.
func assign(demands []demand, cores []core, isolate bool) assignment {
	a := assignment{make([]int, len(demands)), make([]float64, len(cores)), make([]bool, len(cores))}
	counts := make([]int, len(cores))
	place := func(d, c int) {
		a.cores[d] = c
		a.loads[c] += demands[d].load
		counts[c]++
	}
	indexOf := func(id int) int { return slices.IndexFunc(cores, func(c core) bool { return c.id == id }) }
	// Lower is better: an isolated core is the last resort, a remote one the last but one.
	misfit := func(d, c int) (penalty int) {
		if a.isolated[c] {
			penalty += 2
		}
		if demands[d].node != anywhere && demands[d].node != cores[c].node {
			penalty++
		}
		return penalty
	}
	best := func(d int) (choice int) {
		for c := range cores {
			if cmp.Or(cmp.Compare(misfit(d, c), misfit(d, choice)), compareLoads(a.loads[c], a.loads[choice]), cmp.Compare(counts[c], counts[choice])) < 0 {
				choice = c
			}
		}
		return choice
	}

	var unpinned, loose []int
	for d := range demands {
		if c := indexOf(demands[d].pinned); c >= 0 {
			place(d, c)
			a.isolated[c] = isolate
		} else {
			unpinned = append(unpinned, d)
		}
	}
	for _, d := range unpinned {
		if c := indexOf(demands[d].current); c >= 0 && misfit(d, c) == misfit(d, best(d)) {
			place(d, c)
		} else {
			loose = append(loose, d)
		}
	}
	slices.SortStableFunc(loose, func(x, y int) int { return cmp.Compare(demands[y].load, demands[x].load) })
	for _, d := range loose {
		place(d, best(d))
	}
	return a
}

// compareLoads takes loads within a percent of a core as equal, so that idle queues spread by number.
func compareLoads(a, b float64) int { return cmp.Compare(int(a*100), int(b*100)) }
