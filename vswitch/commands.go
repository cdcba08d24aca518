package vswitch

import (
	"errors"
	"fmt"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
)

// DatapathName is what tools that were written for a userspace datapath expect.
const DatapathName = "netdev@ovs-netdev"

// Register adds the commands that act on the forwarder.
func (s *Switch) Register(registry *unixctl.Registry) {
	trackerCommands{s.Forwarder}.register(registry)
	registry.Register(unixctl.Command{Name: "switch/doctor", Report: s.examine})
	for _, command := range []unixctl.Command{
		{Name: "dpif-netdev/pmd-rxq-rebalance", Usage: "[dp]", MaxArgs: 1, Run: s.rebalance},
		{Name: "switch/check-interfaces", Usage: "datapath-type row...", MinArgs: 2, MaxArgs: unixctl.Unlimited, Run: s.checkInterfaces},
		{Name: "netdev-dpdk/set-admin-state", Usage: "[name] up|down", MinArgs: 1, MaxArgs: 2, Run: s.setDPDKState},
		{Name: "netdev-dpdk/detach", Usage: "pci-address", MinArgs: 1, MaxArgs: 1, Run: s.detachDevice},
		{Name: "netdev-dummy/receive", Usage: "name packet|flow... [--len length]", MinArgs: 2, MaxArgs: unixctl.Unlimited, Run: s.receiveOnDummy},
		{Name: "netdev-dummy/set-admin-state", Usage: "[name] up|down", MinArgs: 1, MaxArgs: 2, Run: s.setDummyState},
	} {
		registry.Register(command.Within(func(args []string, run func([]string) error) (err error) {
			s.step(func() { err = run(args) })
			return err
		}))
	}
}

// CheckDatapathName refuses any argument that is not a name of the one datapath.
func CheckDatapathName(args []string) error {
	for _, name := range args {
		if !slices.Contains([]string{DatapathName, "ovs-netdev", "dummy@ovs-dummy", "ovs-dummy"}, name) {
			return fmt.Errorf("%q is no option or datapath; the one datapath is %s", name, DatapathName)
		}
	}
	return nil
}

func (s *Switch) rebalance(args []string) (string, error) {
	if err := CheckDatapathName(args); err != nil {
		return "", err
	}
	return "the receive queues are being assigned anew\n", s.Forwarder.Rebalance()
}

// setAdminState brings one interface of some kinds up or down, or all of them.
func (s *Switch) setAdminState(args []string, kinds string, includes func(datapath.PortType) bool) (string, error) {
	state, err := oneOf("up", "down")(args[len(args)-1])
	if err != nil {
		return "", err
	}
	if i := s.interfaces[args[0]]; len(args) == 2 && (i == nil || i.handle == nil || !includes(i.device.Type)) {
		return "", fmt.Errorf("no %s interface is named %q", kinds, args[0])
	}
	var changed []datapath.PortID
	for id, i := range s.devices {
		if includes(i.device.Type) && (len(args) == 1 || i.name == args[0]) {
			err, changed = errors.Join(err, i.handle.SetAdminUp(state == "up")), append(changed, id)
		}
	}
	s.Forwarder.RefreshStatus(changed)
	s.takeDeviceChanges()
	return "OK\n", err
}
