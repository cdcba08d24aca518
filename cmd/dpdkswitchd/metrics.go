package main

import (
	"context"
	"fmt"
	"net"
	"sync"

	"go.uber.org/zap"
	"golang.org/x/net/netutil"

	"github.com/dpdkswitchd/dpdkswitchd/perf"
)

// maxMetricsConnections keeps strangers from using up the daemon's descriptors.
const maxMetricsConnections = 64

// startMonitor adds the commands that show the switch, and serves --metrics-listen.
func (d *daemon) startMonitor(ctx context.Context, monitor *perf.Monitor) error {
	monitor.Register(d.commands)
	ctx, cancel := context.WithCancel(ctx)
	var running sync.WaitGroup
	d.onStop(func() {
		cancel()
		running.Wait()
	})
	running.Go(func() { monitor.Run(ctx) })
	if d.metricsAddress == "" {
		return nil
	}
	listener, err := net.Listen("tcp", d.metricsAddress)
	if err != nil {
		return fmt.Errorf("--metrics-listen: %w; give a free HOST:PORT, such as 127.0.0.1:9475", err)
	}
	log, server := d.log.Named("metrics"), monitor.NewServer(d.takeVitalLocks)
	server.ErrorLog = zap.NewStdLog(log)
	log.Info("serving /metrics, /healthz and /readyz", zap.Stringer("address", listener.Addr()))
	context.AfterFunc(ctx, func() { server.Close() })
	running.Go(func() {
		if err := server.Serve(netutil.LimitListener(listener, maxMetricsConnections)); ctx.Err() == nil {
			log.Error("stopped serving metrics", zap.Error(err))
		}
	})
	return nil
}
