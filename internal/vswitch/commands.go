package vswitch

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/unixctl"
)

// datapathName is what tools that were written for a userspace datapath expect.
const datapathName = "netdev@ovs-netdev"

// Register adds the commands that show ports and PMDs, and drive dummy ports.
func (s *Switch) Register(registry *unixctl.Registry) {
	trackerCommands{s.Forwarder}.register(registry)
	registry.Register(unixctl.Command{Name: "switch/doctor", Report: s.examine})
	const workerUsage = "[-pmd core] [dp]"
	for _, command := range []unixctl.Command{
		{Name: "dpctl/dump-dps", Run: func([]string) (string, error) { return datapathName + "\n", nil }},
		{Name: "dpctl/show", Usage: "[-s] [dp]", MaxArgs: 2, Run: s.showDatapath},
		{Name: "dpif/dump-dps", Run: s.listBridges},
		{Name: "dpif/show", Run: s.showBridges},
		{Name: "dpif-netdev/pmd-rxq-show", Usage: workerUsage, MaxArgs: 3, Run: s.showQueues},
		{Name: "dpif-netdev/pmd-stats-show", Usage: workerUsage, MaxArgs: 3, Run: s.showWorkers},
		{Name: "dpif-netdev/pmd-stats-clear", Usage: workerUsage, MaxArgs: 3, Run: s.clearWorkers},
		{Name: "dpif-netdev/pmd-rxq-rebalance", Usage: "[dp]", MaxArgs: 1, Run: s.rebalance},
		{Name: "netdev-dpdk/get-mempool-info", Usage: "[netdev]", MaxArgs: 1, Run: s.showBuffers},
		{Name: "netdev-dummy/receive", Usage: "name packet|flow... [--len length]", MinArgs: 2, MaxArgs: unixctl.Unlimited, Run: s.receiveOnDummy},
		{Name: "netdev-dummy/set-admin-state", Usage: "[name] up|down", MinArgs: 1, MaxArgs: 2, Run: s.setDummyState},
	} {
		run := command.Run
		command.Run = func(args []string) (text string, err error) {
			s.step(func() { text, err = run(args) })
			return text, err
		}
		registry.Register(command)
	}
}

func checkDatapathName(args []string) error {
	for _, name := range args {
		if !slices.Contains([]string{datapathName, "ovs-netdev", "dummy@ovs-dummy", "ovs-dummy"}, name) {
			return fmt.Errorf("%q is no option or datapath; the one datapath is %s", name, datapathName)
		}
	}
	return nil
}

func (s *Switch) listBridges([]string) (string, error) {
	var out strings.Builder
	for _, name := range slices.Sorted(maps.Keys(s.bridges)) {
		fmt.Fprintf(&out, "netdev@%s\n", logging.Printable(name))
	}
	return out.String(), nil
}

// lookups sums the hits and misses of all workers, and the misses that were dropped.
func (s *Switch) lookups() (hit, missed, lost uint64, err error) {
	workers, err := s.Forwarder.Workers()
	for _, worker := range workers {
		hit += worker.Counters.EMCHits + worker.Counters.DpclsHits
		missed += worker.Counters.Misses
	}
	for id := range s.devices {
		lost += s.Forwarder.PortCounters(id).Drops[datapath.DropMissQueueFull]
	}
	return hit, missed, lost, err
}

func (s *Switch) showDatapath(args []string) (string, error) {
	names := slices.DeleteFunc(slices.Clone(args), func(arg string) bool { return arg == "-s" || arg == "--statistics" })
	if err := checkDatapathName(names); err != nil {
		return "", err
	}
	var out strings.Builder
	hit, missed, lost, err := s.lookups()
	if err != nil {
		return "", err
	}
	fmt.Fprintf(&out, "%s:\n  lookups: hit:%d missed:%d lost:%d\n  flows: %d\n", datapathName, hit, missed, lost, s.OpenFlow.Megaflows())
	for _, id := range slices.Sorted(maps.Keys(s.devices)) {
		i := s.devices[id]
		fmt.Fprintf(&out, "  port %d: %s", id, logging.Printable(i.name))
		if i.device.Type != datapath.System {
			fmt.Fprintf(&out, " (%s)", i.summary())
		}
		out.WriteByte('\n')
		if len(names) < len(args) {
			c := i.handle.Counters()
			fmt.Fprintf(&out, "    RX packets:%d errors:%d dropped:%d overruns:%d frame:%d\n", c.RxPackets, c.RxErrors, c.RxDropped, c.RxOverruns, c.RxFrameErrors)
			fmt.Fprintf(&out, "    TX packets:%d errors:%d dropped:%d aborted:? carrier:?\n", c.TxPackets, c.TxErrors, c.TxDropped)
			fmt.Fprintf(&out, "    collisions:%d\n    RX bytes:%d  TX bytes:%d\n", c.Collisions, c.RxBytes, c.TxBytes)
		}
	}
	return out.String(), nil
}

// summary gives an interface's type and options.
func (i *iface) summary() string {
	text, separator := i.kind, ": "
	options := i.row.TextMap("options")
	for _, key := range slices.Sorted(maps.Keys(options)) {
		text, separator = text+separator+key+"="+options[key], ", "
	}
	return logging.Printable(text)
}

func (s *Switch) showBridges([]string) (string, error) {
	var out strings.Builder
	hit, missed, _, err := s.lookups()
	if err != nil {
		return "", err
	}
	fmt.Fprintf(&out, "%s: hit:%d missed:%d\n", datapathName, hit, missed)
	for _, name := range slices.Sorted(maps.Keys(s.bridges)) {
		fmt.Fprintf(&out, "  %s:\n", logging.Printable(name))
		interfaces := s.bridges[name].interfaces
		for _, name := range slices.Sorted(maps.Keys(interfaces)) {
			i, id := interfaces[name], "none"
			if i.handle != nil {
				id = fmt.Sprint(i.handle.id)
			}
			if i.ofport != 0 {
				fmt.Fprintf(&out, "    %s %d/%s: (%s)\n", logging.Printable(name), i.ofport, id, i.summary())
			}
		}
	}
	return out.String(), nil
}
