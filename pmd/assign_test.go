package pmd

import (
	"slices"
	"testing"
)

func TestAssign(t *testing.T) {
	cores := []core{{id: 2, node: 0}, {id: 4, node: 0}, {id: 9, node: 1}}
	free := func(load float64, node int) demand { return demand{load, node, anywhere, anywhere} }
	for _, c := range []struct {
		name    string
		demands []demand
		isolate bool
		want    []int
	}{
		{"idle queues spread", []demand{free(0, anywhere), free(0, anywhere), free(0, anywhere), free(0, anywhere)}, true, []int{0, 1, 2, 0}},
		{"a heavy queue gets a core", []demand{free(0.2, 0), free(0.9, 0), free(0.3, 0), free(0.2, 0)}, true, []int{1, 0, 1, 1}},
		{"the node comes before the load", []demand{free(0.9, 1), free(0.9, 1)}, true, []int{2, 2}},
		{"a node without a PMD is still served", []demand{free(0.5, 7)}, true, []int{0}},
		{"a pinned queue isolates its core", []demand{{0, 0, 2, anywhere}, free(0.5, 0), {0.5, 0, anywhere, 2}}, true, []int{0, 1, 1}},
		{"unless isolation is off", []demand{{0, 0, 2, anywhere}, free(0.6, 0), free(0.5, 0)}, false, []int{0, 1, 0}},
		{"a pin to no PMD is still served", []demand{{0, 1, 5, anywhere}}, true, []int{2}},
		{"queues stay where they are", []demand{{0.5, 0, anywhere, 4}, {0.5, 0, anywhere, 4}}, true, []int{1, 1}},
	} {
		if got := assign(c.demands, cores, c.isolate).cores; !slices.Equal(got, c.want) {
			t.Errorf("%s: cores %v, want %v", c.name, got, c.want)
		}
	}
}
