package fleet

import (
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func TestBatchesEndBySizeOrTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		answers := make(chan Answer)
		go func() {
			for _, gap := range []time.Duration{0, 0, 0, 0, 2 * time.Second, time.Second / 2} {
				time.Sleep(gap)
				answers <- Answer{}
			}
			close(answers)
		}()
		var sizes []int
		Batching{Size: 3, Wait: time.Second}.run(answers, func(batch []Answer) { sizes = append(sizes, len(batch)) })
		if want := []int{3, 1, 2}; !slices.Equal(sizes, want) {
			t.Errorf("got batches of %v, want %v", sizes, want)
		}
	})
}

func TestTableKeepsNamesAsText(t *testing.T) {
	var out strings.Builder
	table := Table{Out: &out}
	table.Add([]Answer{{Switch: "a", Interface: "p\x1b[2J\n", Counters: map[string]uint64{"rx_packets": 2}}})
	table.Add([]Answer{{Switch: "b", Counters: map[string]uint64{"rx_packets": 3}}})
	table.Finish()
	lines := strings.Split(out.String(), "\n")
	if len(lines) != 5 || strings.Contains(lines[1], "\x1b") || !slices.Contains(strings.Fields(lines[3]), "5") {
		t.Errorf("want a header, two harmless rows and a total of 5:\n%s", &out)
	}
}
