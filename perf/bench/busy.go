package bench

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"regexp"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

// chore is work for the control plane, which is repeated during a measurement.
type chore struct {
	every time.Duration
	do    func(ctx context.Context, round int) error
}

// while does chores for as long as measure runs.
func (s *subject) while(measure func(), chores ...chore) {
	if s.err != nil {
		return
	}
	ctx, cancel := context.WithCancel(s.ctx)
	var work errgroup.Group
	for _, c := range chores {
		work.Go(func() error {
			for round, tick := 0, time.Tick(c.every); ; round++ {
				<-tick
				if err := c.do(ctx, round); ctx.Err() != nil {
					return nil
				} else if err != nil {
					return err
				}
			}
		})
	}
	measure()
	cancel()
	s.check(work.Wait())
}

// changeRoutes adds and deletes so many routes a second, beside the generator's destinations.
func (s *subject) changeRoutes(perSecond int) chore {
	conn := s.dial(bridge)
	return chore{time.Second / time.Duration(perSecond), func(ctx context.Context, round int) error {
		route, err := openflow.Syntax{}.ParseFlow(fmt.Sprintf("priority=24,ip,nw_dst=198.20.%d.0/24,actions=%s", round%256, toSink))
		if err != nil {
			return err
		}
		conn.Send(route)
		route.Command, route.Actions = openflow.FlowDeleteStrict, nil
		conn.Send(route)
		return conn.Barrier(ctx)
	}}
}

const monitoringInterval = 100 * time.Millisecond

// dumpFlows also reads the port counters.
func (s *subject) dumpFlows() chore {
	conn := s.dial(bridge)
	return chore{monitoringInterval, func(ctx context.Context, _ int) error {
		conn.Send(&openflow.FlowStatsRequest{FlowFilter: *openflow.AllFlows()})
		conn.Send(&openflow.PortStatsRequest{Port: openflow.PortAny})
		return conn.Barrier(ctx)
	}}
}

// scrape reads dpdkswitchd's metrics as Prometheus does, and Open vSwitch's as an exporter must.
func (s *subject) scrape() chore {
	if s.stock {
		return chore{monitoringInterval, s.export}
	}
	log, err := os.ReadFile(s.path("log"))
	s.check(err)
	address := regexp.MustCompile(`serving /metrics.*(127\.0\.0\.1:\d+)`).FindSubmatch(log)
	if address == nil {
		s.check(errors.New("the log does not say where the metrics are served"))
		return chore{}
	}
	transport := &http.Transport{DialContext: s.dialInside}
	s.cleanups = append(s.cleanups, transport.CloseIdleConnections)
	return chore{monitoringInterval, func(ctx context.Context, _ int) error {
		return fetch(ctx, transport, fmt.Sprintf("http://%s/metrics", address[1]))
	}}
}

func fetch(ctx context.Context, transport http.RoundTripper, url string) error {
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
	if err != nil {
		return err
	}
	response, err := transport.RoundTrip(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if response.StatusCode != http.StatusOK {
		return fmt.Errorf("%s: %s", url, response.Status)
	}
	_, err = io.Copy(io.Discard, response.Body)
	return err
}

func (s *subject) export(ctx context.Context, _ int) error {
	for _, command := range []string{"coverage/show", "memory/show", "dpctl/show", "dpif-netdev/pmd-stats-show", "dpif-netdev/pmd-rxq-show"} {
		if _, err := (unixctl.Client{RunDir: s.dir}).Text(ctx, command); err != nil {
			return err
		}
	}
	_, err := s.db.Transact(ctx, rootTable, client.Select("Interface").Columns("name", "link_state", "statistics"))
	return err
}
