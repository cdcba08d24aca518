// Package pmd is the forwarder: the process that owns the ports and moves packets.
//
// Workers do the moving. Each PMD is a thread pinned to a core, which polls the
// queues of DPDK ports; the one kernel-port worker sleeps in epoll for all other
// ports. Each worker has a pipeline of its own.
//
// The manager serves the control process. It alone changes ports and workers,
// under its mutex, and it reaches into a worker only through worker.do. No worker
// ever waits for the manager, so packets flow while control is slow or dead.
package pmd

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"net/rpc"
	"os"
	"os/signal"
	"runtime"
	"runtime/debug"
	"time"

	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/memfile"
)

// Main runs the forwarder of a run directory until control or a signal stops it,
// or its socket is removed, so that no control process could find it again. With the
// number of its parent in standbyFor, it waits for that to let it take over from another.
func Main(runDir string, standbyFor int, logTo io.Writer, newLinkPart func(datapath.LinkHost) datapath.LinkPart) error {
	log, levels := logging.New(logTo)
	log = log.Named("pmd")
	cores, err := usableCores()
	if err != nil {
		return err
	}
	// Each PMD keeps a P for good, and the collector runs only when the manager asks.
	runtime.GOMAXPROCS(len(cores) + 4)
	debug.SetGCPercent(-1)
	debug.SetMemoryLimit(math.MaxInt64) // GOMEMLIMIT would start it, and it would wait for the PMDs for ever
	// The log is the first control process's, and may lose its reader.
	signal.Ignore(unix.SIGPIPE, unix.SIGHUP)
	ctx, stop := signal.NotifyContext(context.Background(), unix.SIGTERM, unix.SIGINT)
	defer stop()

	m, err := newManager(runDir, standbyFor != 0, cores, log)
	if err != nil {
		return err
	}
	defer m.close()
	control, successors, err := m.sockets.listen()
	if err != nil {
		return err
	}
	server, links := rpc.NewServer(), newLinkPart(m.kernel.linkHost)
	err = errors.Join(server.RegisterName("Forwarder", &Service{m: m, levels: levels, stop: stop}), server.RegisterName(datapath.LinkService, links.Service()))
	if err != nil {
		return fmt.Errorf("offer the forwarder's calls: %w", err)
	}
	go runLinks(ctx, links)
	go serveControl(control, server, m.memory)
	go m.serveHandovers(successors, stop)
	for tick, leases := time.Tick(time.Second), time.Tick(leaseGap); ; {
		select {
		case <-ctx.Done():
			return nil
		case <-m.stale.signal:
			m.followDevices()
		case <-m.kernel.shortcuts.wanted.signal:
			m.attachShortcuts()
		case <-leases:
			if standbyFor != 0 && os.Getppid() != standbyFor {
				if standbyFor = 0; m.standsBy() {
					log.Info("stopping, as the control process that began the handover has ended")
					return nil
				}
			}
			m.endLeases()
		case <-tick:
			if path, removed := m.lostSocket(); removed {
				log.Info("stopping, as the forwarder's socket was removed", zap.String("path", path))
				return memfile.Remove(m.storeFile)
			}
			m.followDevices()
			m.balance()
			m.collectGarbage()
		}
	}
}
