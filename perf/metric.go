package perf

import (
	"strings"

	dto "github.com/prometheus/client_model/go"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
)

const metricPrefix = "dpdkswitchd_"

// metric is a row of the table from which a scrape and the reference follow.
type metric struct {
	name, help string
	kind       dto.MetricType
	labels     []string
	series     func(*Snapshot) []*dto.Metric
}

// scope is a kind of thing that has metrics: how to list those in a snapshot, and their labels.
type scope[T any] struct {
	labels []string
	each   func(s *Snapshot, visit func(item T, labels ...string))
}

func (sc scope[T]) newMetric(name, help string, kind dto.MetricType, measure func(T) *dto.Metric) *metric {
	return &metric{metricPrefix + name, help, kind, sc.labels, func(s *Snapshot) (all []*dto.Metric) {
		sc.each(s, func(item T, values ...string) {
			series, pairs := measure(item), make([]dto.LabelPair, len(values))
			series.Label = make([]*dto.LabelPair, len(values))
			for i := range pairs {
				values[i] = labelValue(values[i])
				pairs[i].Name, pairs[i].Value, series.Label[i] = &sc.labels[i], &values[i], &pairs[i]
			}
			all = append(all, series)
		})
		return all
	}}
}

// labelValue keeps a name safe for a terminal, and apart from one that spells out the same escapes.
func labelValue(name string) string { return logging.Printable(strings.ReplaceAll(name, `\`, `\\`)) }

type number interface {
	~int | ~int64 | ~uint32 | ~uint64 | ~float64
}

// define makes a counter or a gauge, as Prometheus's conventions read the name.
func define[T any, N number](sc scope[T], name, help string, value func(T) N) *metric {
	if strings.HasSuffix(name, "_total") {
		return sc.newMetric(name, help, dto.MetricType_COUNTER, func(item T) *dto.Metric {
			return &dto.Metric{Counter: &dto.Counter{Value: new(float64(value(item)))}}
		})
	}
	return sc.newMetric(name, help, dto.MetricType_GAUGE, func(item T) *dto.Metric {
		return &dto.Metric{Gauge: &dto.Gauge{Value: new(float64(value(item)))}}
	})
}

// histogram takes a count for each class. The bound of a class is +Inf if it has none.
func histogram[T any](sc scope[T], name, help string, bound func(class int) float64, value func(T) (counts []uint64, sum float64)) *metric {
	return sc.newMetric(name, help, dto.MetricType_HISTOGRAM, func(item T) *dto.Metric {
		counts, sum := value(item)
		h := &dto.Histogram{SampleSum: &sum, SampleCount: new(uint64)}
		for class, count := range counts {
			*h.SampleCount += count
			h.Bucket = append(h.Bucket, &dto.Bucket{UpperBound: new(bound(class)), CumulativeCount: new(*h.SampleCount)})
		}
		return &dto.Metric{Histogram: h}
	})
}

// families goes round the client library's registry, which would spend most of
// a scrape sorting and checking series that the table makes unique.
func (s *Snapshot) families() (all []*dto.MetricFamily) {
	for _, m := range metrics {
		if series := m.series(s); len(series) > 0 {
			all = append(all, &dto.MetricFamily{Name: &m.name, Help: &m.help, Type: &m.kind, Metric: series})
		}
	}
	return all
}
