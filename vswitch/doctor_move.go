package vswitch

import (
	"cmp"
	"context"
	"net/netip"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/route"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch/doctor"
)

// neutronController is where Neutron's agent listens unless it is told otherwise.
const neutronController = "tcp:127.0.0.1:6633"

// move weighs a change from a running Open vSwitch to this switch.
type move struct {
	*snapshot
	report *doctor.Report
	specs  map[string]interfaceSpec
}

// ExamineMove says what would stop working if this switch took over from the Open vSwitch
// that runs in runDir, of whose database db is a copy. It changes nothing.
func ExamineMove(ctx context.Context, db *ovsdb.Database, runDir string) *doctor.Report {
	var changes []ovsdb.Change
	db.View(func(v ovsdb.View) {
		for _, table := range v.Schema().Tables {
			for _, r := range v.Rows(table.Name) {
				changes = append(changes, ovsdb.Change{New: r})
			}
		}
	})
	m := move{newSnapshot(), new(doctor.Report), map[string]interfaceSpec{}}
	p := m.plan(changes, runDir)
	for _, spec := range p.interfaces {
		m.specs[spec.name] = spec
	}
	m.examineSettings(m.report)
	m.examineInterfaces(p.interfaces)
	m.examineDevices(p.interfaces)
	for _, bridge := range p.bridges {
		m.examineControllers(bridge)
		if doctor.CheckFlows(ctx, m.report, runDir, nameOf(bridge)) {
			m.report.Add(doctor.Advice, "ovs-appctl dpctl/dump-conntrack  # shows them; move when they may be lost",
				"%s: its tracked connections end with the move, and from then on the kernel's conntrack tool neither sees nor clears the switch's", label(bridge))
		}
	}
	for _, manager := range m.followAll(m.root, "manager_options") {
		if role := manager.Text("role"); role != "" {
			m.report.Add(doctor.Problem, vsctl("clear", manager, "role")+"  # which gives it full access",
				"%s would not be opened: role-based access control is not implemented", label(manager))
		}
	}
	return m.report
}

func (m move) examineInterfaces(specs []interfaceSpec) {
	for _, spec := range specs {
		tunnel, err := tunnelConfig(spec.row)
		if err = cmp.Or(spec.problem, err); err != nil {
			m.report.Add(doctor.Problem, doctor.Command("ovs-vsctl", "del-port", spec.bridge, nameOf(spec.portRow))+"  # if it is not needed",
				"Interface %q would not open: %v", spec.name, err)
		} else if tunnel != nil && tunnel.Remote.FromFlow && !tunnel.Local.IsValid() && keyKernelUnderlay.of(m.root) == "" {
			m.report.Add(doctor.Advice, vsctl("set", m.root, "other_config:kernel-underlay=always")+"  # if its address is on no bridge",
				"Interface %q fixes neither end, so it will go through the kernel only while no internal port has an address", spec.name)
		}
	}
}

// deviceTo names the device by which packets to an address leave, or none.
func deviceTo(addr netip.Addr) string {
	if !addr.IsValid() {
		return ""
	}
	way, _ := route.Kernel{}.Route(route.Query{Dst: addr}) // without a route there is none
	return way.Device
}

// examineDevices reports what the host has done to ports' kernel devices, and would not outlast the move.
func (m move) examineDevices(specs []interfaceSpec) {
	isMade := func(spec interfaceSpec) bool {
		return spec.device.Type == datapath.Internal || spec.device.Type == datapath.Tap
	}
	specs = slices.DeleteFunc(slices.Clone(specs), func(spec interfaceSpec) bool {
		return integer(spec.row, "ofport") <= 0 || !isMade(spec) && !spec.device.Type.OfHost()
	})
	var names []string
	for _, spec := range specs {
		names = append(names, spec.name)
	}
	devices := doctor.FindDevices(names)
	for _, spec := range specs {
		problem := func(fix, format string, args ...any) {
			m.report.Add(doctor.Problem, fix, "Interface %q: "+format, append([]any{spec.name}, args...)...)
		}
		switch d := devices[spec.name]; {
		case !isMade(spec):
			if d != nil && d.Namespace == "" && len(d.Addresses) > 0 {
				problem(doctor.Command("ip", "address", "flush", "dev", spec.name)+" && "+doctor.Command("ip", "address", "add", d.Addresses[0], "dev", spec.bridge),
					"its address %s would not work, as the host gets no frame of a port's device", d.Addresses[0])
			}
		case d == nil:
			problem(doctor.Command("ip", "link", "set", "dev", spec.name, "netns", "NAMESPACE")+"  # after the move",
				"its device was renamed or is out of sight; the move makes a new one in this namespace")
		case d.Namespace != "":
			problem(d.Restore()+"  # after the move", "it is in the network namespace %s, and the move makes a new one here", d.Namespace)
		case len(d.Addresses) > 0:
			problem(d.Restore()+"  # after the move", "the move makes a new device, without %s", strings.Join(d.Addresses, " and "))
		}
	}
}

func (m move) examineControllers(bridge row) {
	for _, controller := range m.followAll(bridge, "controller") {
		name := controller.Text("target")
		if name == neutronController && nameOf(bridge) == "br-int" {
			m.report.Add(doctor.Problem, "systemctl stop neutron-openvswitch-agent  # before the move; start it again afterwards",
				"Neutron's agent seems to run this host. It must be stopped first, or it acts on the ports that come and go")
		}
		inBand, _ := bridge.Lookup("other_config", "disable-in-band")
		if controller.Text("connection_mode") != "out-of-band" && inBand != "true" && deviceTo(addressOf(name)) == nameOf(bridge) {
			m.report.Add(doctor.Problem, doctor.Command("ovs-vsctl", "set-controller", nameOf(bridge), "TARGET")+"  # one that another device reaches",
				"%s reaches its controller %q through itself, and in-band control is not implemented", label(bridge), name)
		}
	}
}

// addressOf returns the address that a controller's target dials, if it names one.
func addressOf(name string) (addr netip.Addr) {
	if target, err := stream.Parse(name, stream.OpenFlowPort, ""); err == nil && !target.Passive {
		endpoint, _ := netip.ParseAddrPort(target.Address)
		addr = endpoint.Addr()
	}
	return addr
}
