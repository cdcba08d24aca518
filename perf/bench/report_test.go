package bench

import (
	"errors"
	"slices"
	"strings"
	"testing"
)

func TestReportsShowMediansAndKeepTextAsText(t *testing.T) {
	timed := newRows(Workload{Name: "timed", metrics: []Metric{{Name: "wait", Unit: "ms", LowerIsBetter: true}}}, 2)
	for _, value := range []float64{9, 1, 2} {
		timed.record(0, []float64{value}, "", nil)
		timed.record(1, []float64{100 * value}, "SMC", nil)
	}
	broken := newRows(Workload{Name: "broken", metrics: rate}, 2)
	broken.record(0, []float64{1}, "", nil)
	broken.record(1, nil, "", errors.New("<script>\x1b"))
	report := &Report{Switches: []string{"ours", "other"}, Runs: 3, Rows: append(timed, broken...)}

	var table, page strings.Builder
	if err := errors.Join(report.WriteTable(&table), report.WriteHTML(&page)); err != nil {
		t.Fatal(err)
	}
	if want := "2.00 (1.00 to 9.00)  200 (100 to 900), SMC  100.00x"; !strings.Contains(table.String(), want) {
		t.Errorf("the table lacks %q:\n%s", want, &table)
	}
	if strings.Contains(page.String(), "<script>") || !strings.Contains(page.String(), `width="22.22%"`) {
		t.Errorf("the page is:\n%s", &page)
	}
	if failures := report.Failures(); len(failures) != 1 || strings.Contains(failures[0], "\x1b") {
		t.Errorf("the failures are %q", failures)
	}
}

func TestAdvantageIsOverTheBetterPeer(t *testing.T) {
	both, one := newRows(Workload{Name: "both", metrics: rate}, 3), newRows(Workload{Name: "one", metrics: rate}, 3)
	both.record(0, []float64{30, 20, 10}, "", nil)
	both.record(1, []float64{2.5}, "SMC", nil)
	both.record(2, []float64{16}, "", nil)
	one.record(0, []float64{8}, "", nil)
	one.record(1, []float64{4}, "default", nil)
	report := &Report{Machine: "A box", Switches: []string{"ours", "slow", "fast"}, Rows: append(both, one...)}

	var text strings.Builder
	if err := report.WriteMarkdown(&text); err != nil {
		t.Fatal(err)
	}
	want := strings.ReplaceAll(`A box.

| Workload | Measure | ours | slow | fast | Advantage |
|---|---|---|---|---|---|
| 'both' | rate, Mpps | 20.0 (10.0 to 30.0) | 2.50, SMC | 16.0 | 1.25x |
| 'one' | rate, Mpps | 8.00 | 4.00, default | - | 2.00x |

Over slow, the median of 2 rates is 5.00x, the geometric mean 4.00x, and the lowest 2.00x (one).
`, "'", "`")
	if text.String() != want {
		t.Errorf("got\n%s\nwant\n%s", &text, want)
	}
}

func TestOnlyTuningsThatFellWellBehindAreLeftOut(t *testing.T) {
	c := newContest()
	if c.endRun(); len(c.entrants) != len(ovsTunings) {
		t.Errorf("a run that judged none left %q", c.entrants)
	}
	if winner := c.judge(map[tuning]float64{"default": 8, "no EMC": 9.5, "SMC": 10}); winner != "SMC" {
		t.Errorf("the winner is %q", winner)
	}
	if c.endRun(); !slices.Equal(c.entrants, []tuning{"no EMC", "SMC"}) {
		t.Errorf("the next run has %q", c.entrants)
	}
}
