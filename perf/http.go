package perf

import (
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	dto "github.com/prometheus/client_model/go"
)

const (
	maxScrapes     = 4 // at once; more get status 503
	requestTimeout = 10 * time.Second
)

// NewServer returns a server of /metrics, /healthz and /readyz. The daemon is
// healthy if takeLocks returns before the request times out.
func (m *Monitor) NewServer(takeLocks func()) *http.Server {
	registry := prometheus.NewRegistry()
	registry.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{Namespace: "dpdkswitchd"}))
	gatherer := prometheus.GathererFunc(func() ([]*dto.MetricFamily, error) {
		process, err := registry.Gather()
		return append(m.Gather().families(), process...), err
	})
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(gatherer, promhttp.HandlerOpts{MaxRequestsInFlight: maxScrapes}))
	mux.Handle("GET /healthz", probe(func() error { takeLocks(); return nil }))
	mux.Handle("GET /readyz", probe(m.ready))
	return &http.Server{
		Handler:     http.TimeoutHandler(mux, requestTimeout, "the switch did not answer in time\n"),
		ReadTimeout: requestTimeout, WriteTimeout: 2 * requestTimeout, IdleTimeout: 5 * time.Minute, MaxHeaderBytes: 16 << 10,
	}
}

func probe(check func() error) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		if err := check(); err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		fmt.Fprintln(w, "ok")
	}
}

// ready reports whether packets are being forwarded as the database says.
func (m *Monitor) ready() error {
	if m.Switch == nil {
		return nil
	}
	select {
	case <-m.Switch.Ready():
	default:
		return errors.New("the stored configuration is still being applied")
	}
	if m.Switch.OpenFlow.Statistics().Restoring {
		return errors.New("other_config:flow-restore-wait is set")
	}
	_, err := m.Switch.Forwarder.Workers()
	return err
}
