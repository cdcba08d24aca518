package perf

import (
	"strings"

	"github.com/prometheus/client_golang/prometheus"
)

const metricPrefix = "dpdkswitchd_"

// metric is a row of the table from which the collector and the reference follow.
type metric struct {
	name, help string
	labels     []string
	histogram  bool
	desc       *prometheus.Desc
	collect    func(s *Snapshot, out chan<- prometheus.Metric)
}

// kind follows from the name, as Prometheus's conventions have it.
func (m *metric) kind() string {
	switch {
	case m.histogram:
		return "histogram"
	case strings.HasSuffix(m.name, "_total"):
		return "counter"
	}
	return "gauge"
}

// scope is a kind of thing that has metrics: how to list those in a snapshot, and their labels.
type scope[T any] struct {
	labels []string
	each   func(s *Snapshot, visit func(item T, labels ...string))
}

func (sc scope[T]) newMetric(name, help string) *metric {
	return &metric{name: metricPrefix + name, help: help, labels: sc.labels, desc: prometheus.NewDesc(metricPrefix+name, help, sc.labels, nil)}
}

type number interface {
	~int | ~int64 | ~uint32 | ~uint64 | ~float64
}

func define[T any, N number](sc scope[T], name, help string, value func(T) N) *metric {
	m, valueType := sc.newMetric(name, help), prometheus.GaugeValue
	if m.kind() == "counter" {
		valueType = prometheus.CounterValue
	}
	m.collect = func(s *Snapshot, out chan<- prometheus.Metric) {
		sc.each(s, func(item T, labels ...string) {
			out <- prometheus.MustNewConstMetric(m.desc, valueType, float64(value(item)), labels...)
		})
	}
	return m
}

// histogram takes a count for each class. The bound of a class is +Inf if it has none.
func histogram[T any](sc scope[T], name, help string, bound func(class int) float64, value func(T) (counts []uint64, sum float64)) *metric {
	m := sc.newMetric(name, help)
	m.histogram = true
	m.collect = func(s *Snapshot, out chan<- prometheus.Metric) {
		sc.each(s, func(item T, labels ...string) {
			counts, sum := value(item)
			total, buckets := uint64(0), map[float64]uint64{}
			for class, count := range counts {
				total += count
				buckets[bound(class)] = total
			}
			out <- prometheus.MustNewConstHistogram(m.desc, total, sum, buckets, labels...)
		})
	}
	return m
}

// collector renders each snapshot that it gathers.
type collector func() *Snapshot

func (collector) Describe(out chan<- *prometheus.Desc) {
	for _, m := range metrics {
		out <- m.desc
	}
}

func (gather collector) Collect(out chan<- prometheus.Metric) {
	s := gather()
	for _, m := range metrics {
		m.collect(s, out)
	}
}
