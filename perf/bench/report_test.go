package bench

import (
	"errors"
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
