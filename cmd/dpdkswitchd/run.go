package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/forwarder"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/perf"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/pipeline"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch/dbservice"
)

// startupPatience is how long ovs-appctl is kept waiting for the stored
// configuration to be applied.
const startupPatience = 10 * time.Second

// daemon is the control process.
type daemon struct {
	runDir         string
	files          []string
	remotes        dbservice.Flags
	verbose        []string
	logFile        string
	config         string
	metricsAddress string

	startup    startupFile
	log        *zap.Logger
	levels     *logging.Levels
	packets    *forwarder.Forwarder // nil if no database describes a switch
	commands   *unixctl.Registry
	cleanup    atomic.Bool // remove the kernel devices on the way out
	restarting atomic.Bool // leave the forwarder and the journal to a new control process
	started    bool
	configured <-chan struct{} // closed once the stored configuration is in force
	adopted    bool            // the forwarder ran before this process
	closers    []func()        // called last to first
	// vitalLocks each take and release a lock without which the daemon is as good as dead.
	vitalLocks []func()
}

func defaultRunDir() string { return cmp.Or(os.Getenv("OVS_RUNDIR"), "/var/run/openvswitch") }

func defaultDatabase() string {
	return filepath.Join(cmp.Or(os.Getenv("OVS_DBDIR"), filepath.Join(cmp.Or(os.Getenv("OVS_SYSCONFDIR"), "/etc"), "openvswitch")), "conf.db")
}

func init() {
	var d daemon
	cmd := &cobra.Command{
		Use:   "run",
		Short: "Run the switch and its database in the foreground",
		Long: `Run the switch and its database in the foreground, logging to standard error.

The switch's settings live in the database: change them with ovs-vsctl.
SIGTERM, SIGINT and "ovs-appctl exit" stop it. SIGHUP restarts it, as "dpdkswitchd restart" does.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if err := d.run(cmd.Context()); err != nil || !d.restarting.Load() {
				return err
			}
			return d.execute()
		},
	}
	flags := cmd.Flags()
	flags.StringVar(&d.runDir, "rundir", defaultRunDir(), "the `directory` of the sockets and pid files, $OVS_RUNDIR by default")
	flags.StringArrayVar(&d.files, "db", []string{defaultDatabase()}, "a database `file` to serve; repeatable; the first is created if it is missing")
	flags.StringArrayVarP(&d.verbose, "verbose", "v", nil, "a log `level`, as [MODULE:]off|err|warn|info|dbg; repeatable")
	flags.StringVar(&d.logFile, "log-file", "", "also append the log to this `file`, which vlog/reopen opens anew")
	flags.StringVar(&d.config, "config", "", "a `file` to apply at each start, as the apply command does")
	flags.StringVar(&d.metricsAddress, "metrics-listen", "", "serve Prometheus metrics and health checks at this `address`, such as 127.0.0.1:9475")
	d.remotes.Register(flags)
	root.AddCommand(cmd)
}

func (d *daemon) run(ctx context.Context) error {
	// Nothing that the daemon or DPDK creates is open to other users, whatever mask it was given.
	syscall.Umask(syscall.Umask(0o077) | 0o007)
	signal.Ignore(syscall.SIGPIPE) // the log may lose its reader
	keepName()
	ctx, stop := signal.NotifyContext(ctx, syscall.SIGTERM, syscall.SIGINT)
	defer func() {
		stop() // a second signal now ends the process at once
		for _, release := range slices.Backward(d.closers) {
			release()
		}
	}()

	log, levels, err := newLog(d.verbose)
	if err != nil {
		return err
	}
	d.log, d.levels, d.commands = log, levels, unixctl.NewRegistry()
	d.openLogFile()
	d.commands.Register(d.logCommands()...)
	d.commands.Register(d.lifeCommands(stop)...)
	d.offerRestart(ctx, stop)
	if err := d.start(ctx); err != nil {
		return err
	}
	d.started = true
	if d.config != "" {
		// A mistake in the file must not stop the packets that a running forwarder carries.
		if err := d.applyConfig(ctx); err != nil && d.adopted {
			log.Error("the configuration is not applied, and the switch goes on as it was", zap.Error(err))
		} else if err != nil && ctx.Err() == nil {
			return err
		}
	}
	d.reportToSystemd(ctx)
	log.Info("stopping")
	return nil
}

func (d *daemon) onStop(release func()) { d.closers = append(d.closers, release) }

func (d *daemon) start(ctx context.Context) error {
	endpoints, err := d.claimRunDir()
	if err != nil {
		return err
	}
	d.log.Info("starting dpdkswitchd", zap.String("version", version()), zap.String("rundir", d.runDir))
	databases, err := dbservice.Start(dbservice.Options{
		Flags: d.remotes, RunDir: d.runDir, Files: d.files, Schema: vswitch.Schema(), Commands: d.commands, Log: d.log,
	})
	if err != nil {
		return err
	}
	d.onStop(func() {
		if err := databases.Close(); err != nil {
			d.log.Error("cannot close the databases", zap.Error(err))
		}
	})
	var sw *vswitch.Switch
	if db := databases.Database(vswitch.DatabaseName); db == nil {
		d.log.Info("no database describes a switch, so none runs")
	} else if sw, err = d.newSwitch(db, databases); err != nil {
		return err
	}
	if err := d.startMonitor(ctx, &perf.Monitor{Version: version(), Databases: databases.Server(), Switch: sw}); err != nil {
		return err
	}
	// The database listens first, so that a setting which hangs a driver can be corrected.
	// Over a running forwarder it waits for the status columns: ovn-controller would take
	// their absence for an outage, and give up its gateways.
	startSwitch := sync.OnceFunc(func() { d.startSwitch(ctx, sw) })
	if d.adopted {
		startSwitch()
	}
	if err := databases.Listen(); err != nil {
		return err
	}
	startSwitch()
	for _, endpoint := range endpoints {
		endpoint.Serve()
	}
	return nil
}

// startSwitch runs the switch, if there is one, and waits for its stored configuration to apply.
func (d *daemon) startSwitch(ctx context.Context, sw *vswitch.Switch) {
	if sw == nil {
		nothing := make(chan struct{})
		close(nothing)
		d.configured = nothing
		return
	}
	d.configured = sw.Ready()
	var running sync.WaitGroup
	running.Go(func() { sw.Run(ctx) })
	d.onStop(running.Wait)
	select {
	case <-sw.Ready():
	case <-ctx.Done():
	case <-time.After(startupPatience):
	}
}

// claimRunDir takes the pid files, which go last when the daemon stops.
func (d *daemon) claimRunDir() (endpoints []*unixctl.Endpoint, err error) {
	if d.runDir, err = filepath.Abs(d.runDir); err == nil {
		err = os.MkdirAll(d.runDir, 0o755)
	}
	if err != nil {
		return nil, fmt.Errorf("%w; choose another place with --rundir", err)
	}
	for _, name := range []string{"ovs-vswitchd", "ovsdb-server"} {
		endpoint, err := unixctl.Claim(d.runDir, name, d.commands)
		if len(endpoints) > 0 && errors.Is(err, unixctl.ErrRunning) {
			d.log.Info("another ovsdb-server runs here, so database commands go to ovs-vswitchd's control socket")
			continue
		} else if err != nil {
			return nil, err
		}
		d.onStop(func() {
			if d.restarting.Load() {
				endpoint.Leave()
			} else {
				endpoint.Close()
			}
		})
		endpoints = append(endpoints, endpoint)
	}
	return endpoints, nil
}

func (d *daemon) newSwitch(db *ovsdb.Database, databases *dbservice.Service) (*vswitch.Switch, error) {
	command, err := forwarderCommand(d.runDir)
	if err != nil {
		return nil, err
	}
	packets, err := forwarder.Start(forwarder.Options{RunDir: d.runDir, Command: command, Retreat: d.retreat, Log: d.log.Named("forwarder")})
	if err != nil {
		return nil, err
	}
	// A start that fails must not end the traffic that an earlier one set up.
	d.packets, d.adopted = packets, packets.Adopted()
	handOver := func() bool { return d.restarting.Load() || !d.started && d.adopted }
	d.onStop(func() {
		if handOver() {
			packets.Leave()
		} else {
			packets.Stop(d.cleanup.Load())
		}
	})
	if err := d.shareLog(); err != nil {
		d.log.Error("the forwarder logs only to standard error", zap.Error(err))
	}

	if d.startup = d.readConfig(); d.startup.err != nil && !d.adopted {
		return nil, d.startup.err
	}
	openflow := ofproto.New(ofproto.Options{
		Flows: packets.Flows(), Links: packets, Restartable: packets.Restartable(), FlushConntrack: vswitch.ConntrackFlusher(packets),
		Rehearse: func(vlans int, madeUp bool) (datapath.Rehearsal, error) {
			return pipeline.NewRehearsal(vlans, madeUp, packets.LendConnections)
		},
		Log: d.log.Named("ofproto"), RunDir: d.runDir, Version: version(), TestClock: os.Getenv("DPDKSWITCHD_TEST_CLOCK") == "1",
	})
	d.onStop(func() {
		if handOver() {
			openflow.HandOver()
		}
		openflow.Close()
	})
	packets.OnSuccession(openflow.ChangeForwarder)
	d.vitalLocks = append(d.vitalLocks, func() { openflow.Megaflows() }, func() { db.View(func(ovsdb.View) {}) })
	openflow.Register(d.commands)

	sw, err := vswitch.New(vswitch.Options{
		DB: db, Forwarder: packets, OpenFlow: openflow, TLS: databases.TLS(), RunDir: d.runDir, Awaited: d.startup.awaited(), Log: d.log,
	})
	if err != nil {
		return nil, err
	}
	sw.Register(d.commands)
	if err := sw.Identify(filepath.Dir(d.files[0])); err != nil {
		d.log.Error("cannot name the host and the software in the database", zap.Error(err))
	}
	return sw, nil
}

func (d *daemon) lifeCommands(stop func()) []unixctl.Command {
	return []unixctl.Command{
		{Name: "version", Run: func([]string) (string, error) { return versionText(), nil }},
		{Name: "exit", Usage: "[--cleanup]", MaxArgs: 1, Run: func(args []string) (string, error) {
			if len(args) == 1 && args[0] != "--cleanup" {
				return "", fmt.Errorf("%q is not an option of exit; the only one is --cleanup", args[0])
			}
			d.cleanup.Store(len(args) == 1)
			stop()
			return "", nil
		}},
	}
}
