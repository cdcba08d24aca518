// Package vswitch turns the rows of an Open_vSwitch database into bridges and
// ports, and writes their status back.
//
// Each batch of changes goes snapshot, plan, apply, publish, and costs what
// changed, not what exists. cur_cfg rises in the same transaction as ofport
// and error, and only once packets see the change.
//
// One goroutine does all of that, holding Switch.mu, which commands also take.
// It may call ofproto, the forwarder and the database; none of them calls back.
package vswitch

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/forwarder"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/sampling"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// tick is how often states that nobody announces are looked at.
const tick = 250 * time.Millisecond

// watchedTables are those that configure a switch.
var watchedTables = []string{
	switchTable, bridgeTable, portTable, interfaceTable, controllerTable, managerTable, qosTable, queueTable,
	"Flow_Table", "Mirror", datapathTable, zoneTable, policyTable, collectorSetTable, sflowTable, ipfixTable, netflowTable,
}

// Options name the parts that a Switch joins. It closes none of them.
type Options struct {
	DB        *ovsdb.Database
	Forwarder *forwarder.Forwarder
	OpenFlow  *ofproto.Switch
	TLS       *stream.TLS // kept in step with the SSL table by the database's server
	RunDir    string
	Awaited   []string // the bridges that start as if they had HeldKey, because a file is about to be applied
	Log       *zap.Logger
}

// Switch keeps the forwarder and ofproto in step with the database.
type Switch struct {
	Options
	Samples *sampling.Exporter
	log     *zap.Logger
	ready   chan struct{}

	mu          sync.Mutex
	snapshot    *snapshot
	settings    datapath.Settings
	settingsErr error // why new DPDK ports cannot open
	bridges     map[string]*bridge
	ports       map[string]*bridge // where each Port row was last applied
	interfaces  map[string]*iface
	devices     map[datapath.PortID]*iface
	failed      map[string]*iface // whose device may yet appear
	clashing    set[*iface]       // tunnels whose packets another takes

	sockets       map[datapath.Endpoint]*tunnelSocket
	collectorSets set[ovsdb.UUID]

	pending     work
	updates     []update
	publishErr  error // the latest that was logged
	nextRefresh time.Time
}

// New prepares a switch, and gives an empty database its root row.
func New(options Options) (*Switch, error) {
	err := options.DB.Update(func(txn *ovsdb.Txn) (err error) {
		if len(txn.Rows(switchTable)) == 0 {
			_, err = txn.Insert(switchTable, nil)
		}
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("create the root row: %w", err)
	}
	return &Switch{
		Options:    options,
		log:        options.Log.Named("bridge"),
		ready:      make(chan struct{}),
		snapshot:   newSnapshot(),
		bridges:    map[string]*bridge{},
		ports:      map[string]*bridge{},
		interfaces: map[string]*iface{},
		devices:    map[datapath.PortID]*iface{},
		failed:     map[string]*iface{},
		clashing:   set[*iface]{},
		pending:    newWork(),

		Samples:       sampling.New(options.Forwarder.Samples()),
		sockets:       map[datapath.Endpoint]*tunnelSocket{},
		collectorSets: set[ovsdb.UUID]{},
	}, nil
}

// Ready closes once the configuration that Run found has been applied.
func (s *Switch) Ready() <-chan struct{} { return s.ready }

// Run follows the database until ctx ends.
func (s *Switch) Run(ctx context.Context) {
	watcher := s.DB.Watch(watchedTables...)
	defer watcher.Close()
	links := s.watchLinks(ctx)
	ticker := time.NewTicker(tick)
	defer ticker.Stop()

	s.step(func() {
		s.reconcile(watcher.Take())
		s.settle()
		s.takeUpWork()
		s.reportEverything() // BFD, LACP and bonds are now as they were, and must not be shown as new
	})
	s.logFailure("cannot close a device that the database no longer names", s.Forwarder.CloseUnclaimedPorts())
	defer s.serveCaptures().Close()
	var exporting sync.WaitGroup
	defer exporting.Wait()
	exporting.Go(func() { s.Samples.Run(ctx) })
	close(s.ready)
	for {
		select {
		case <-ctx.Done():
			return
		case <-watcher.Ready():
			s.step(func() { s.reconcile(watcher.Take()) })
		case <-s.Forwarder.Changed():
			s.step(s.takeDeviceChanges)
		case name := <-links:
			s.step(func() { s.retry(s.failed[name]) })
		case now := <-ticker.C:
			s.step(func() { s.onTick(now) })
		}
	}
}

// takeUpWork goes on where the last control process stopped, and completes an upgrade of the forwarder.
func (s *Switch) takeUpWork() {
	for _, name := range inNaturalOrder(s.interfaces) {
		if failure := s.interfaces[name].failure; failure != nil {
			s.Forwarder.Lacks(name, failure)
		}
	}
	for endpoint, socket := range s.sockets {
		if socket.failure != nil {
			s.Forwarder.Lacks(endpoint.String(), socket.failure)
		}
	}
	s.OpenFlow.Recover()
	if err := s.Forwarder.Proceed(); err != nil {
		s.logFailure("cannot apply the forwarder's settings", err)
		s.settingsErr = errors.Join(s.settingsErr, err)
	}
}

// step makes a change, carries out the work that it left, and publishes the outcome.
func (s *Switch) step(change func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	change()
	s.settle()
	s.publish()
}

func (s *Switch) reconcile(changes []ovsdb.Change) {
	before := s.snapshot.root
	s.apply(s.snapshot.plan(changes, s.RunDir))
	s.followDatapaths(changes)
	s.followSampling(changes)
	root := s.snapshot.root
	if idOf(root) != idOf(before) {
		s.reportSwitch()
	}
	if next := root.Get("next_cfg"); !next.Equal(root.Get("cur_cfg")) {
		s.report(root, ovsdb.Values{"cur_cfg": next})
	}
}

func (s *Switch) onTick(now time.Time) {
	for _, i := range s.failed {
		if now.After(i.retryAt) {
			s.retry(i)
		}
	}
	refresh := !now.Before(s.nextRefresh)
	if refresh {
		s.nextRefresh = now.Add(max(minRefreshGap, time.Duration(keyStatsInterval.of(s.snapshot.root))*time.Millisecond))
		s.reportEverything()
	}
	for _, b := range s.bridges {
		s.reportControllers(b, refresh)
		s.pollCounters(b, now)
	}
	s.reportLinks()
}

func (s *Switch) logFailure(what string, err error) {
	if err != nil {
		s.log.Error(what, zap.Error(err))
	}
}
