package harness

import (
	"cmp"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
)

// StockSchema is where Debian installs Open vSwitch's own schema.
const StockSchema = "/usr/share/openvswitch/vswitch.ovsschema"

var daemonPath = sync.OnceValues(func() (string, error) {
	if path := os.Getenv("DPDKSWITCHD"); path != "" {
		return filepath.Abs(path)
	}
	module, err := exec.Command("go", "env", "GOMOD").Output()
	if err != nil {
		return "", fmt.Errorf("find the module: %w", err)
	}
	build := exec.Command("go", "build", "-o", "bin/dpdkswitchd", "./cmd/dpdkswitchd")
	build.Dir = filepath.Dir(string(module))
	if out, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build the daemon: %w\n%s", err, out)
	}
	return filepath.Join(build.Dir, "bin/dpdkswitchd"), nil
})

// Binary returns $DPDKSWITCHD, or else builds bin/dpdkswitchd once.
func Binary(t testing.TB) string {
	t.Helper()
	path, err := daemonPath()
	check(t, err)
	return path
}

// Switch is a host that runs dpdkswitchd or stock Open vSwitch, with Dir as
// its run directory.
type Switch struct {
	*Host
	Daemon *Process // dpdkswitchd's control process, or ovs-vswitchd

	versions versions
}

// Start runs dpdkswitchd on a new host, with the given other_config settings
// ("pmd-cpu-mask=3"). It leaves the machine's PCI devices alone.
func Start(t testing.TB, settings ...string) *Switch {
	t.Helper()
	return startOn(NewHost(t), settings)
}

func startOn(h *Host, settings []string) *Switch {
	h.T.Helper()
	s := &Switch{Host: h}
	s.Launch()
	s.Set(append([]string{"dpdk-extra=--no-pci"}, settings...)...)
	return s
}

// Launch runs the daemon on Dir/conf.db, with any further flags, and waits
// until it answers. Call it again after Daemon.Stop or Daemon.Kill to restart.
// The test fails if the daemon, still running at the end, does not stop cleanly.
func (s *Switch) Launch(flags ...string) {
	s.T.Helper()
	daemon := s.Start(append([]string{cmp.Or(s.versions.link, Binary(s.T)), "run", "--rundir", s.Dir, "--db", s.Path("conf.db")}, flags...)...)
	s.Daemon = daemon
	s.T.Cleanup(func() {
		if daemon.Running() {
			if err := daemon.Stop(); err != nil {
				s.T.Errorf("the daemon did not stop cleanly: %v", err)
			}
		}
		if crash := regexp.MustCompile(`(?m)^(panic:|fatal error:|SIG[A-Z]+:|WARNING: DATA RACE).*(\n.*){0,60}`).FindString(daemon.Log()); crash != "" {
			s.T.Errorf("the daemon's log says: %s", crash)
		}
	})
	s.WaitForSocket(daemon, "db.sock")
	s.Appctl("version") // answers once the stored configuration is in force
}

// StartOVS runs stock Open vSwitch, without DPDK, on a new host. Flags go to
// ovs-vswitchd, which also has dummy ports.
func StartOVS(t testing.TB, flags ...string) *Switch {
	t.Helper()
	s := &Switch{Host: NewHost(t)}
	s.Run("ovsdb-tool", "create", "conf.db", StockSchema)
	s.WaitForSocket(s.Start("ovsdb-server", s.Path("conf.db"), "--remote=punix:"+s.Path("db.sock"), "--pidfile"), "db.sock")
	s.Vsctl("--no-wait", "init")
	s.Daemon = s.Start(append([]string{"/usr/lib/openvswitch-switch/ovs-vswitchd", "--pidfile", "--disable-system", "--enable-dummy"}, flags...)...)
	s.Vsctl("set", "Open_vSwitch", ".", "external_ids:started=true") // returns once ovs-vswitchd has seen it
	return s
}

// Path returns the full name of a file in Dir.
func (h *Host) Path(name string) string { return filepath.Join(h.Dir, name) }

// WaitForSocket waits until server listens on the named unix socket in Dir.
func (h *Host) WaitForSocket(server *Process, name string) {
	h.T.Helper()
	Eventually(h.T, name, func() bool {
		if !server.Running() {
			h.T.Fatalf("the server of %s ended: %v", name, server.Wait())
		}
		conn, err := net.Dial("unix", h.Path(name))
		return err == nil && conn.Close() == nil
	})
}

// TryVsctl runs ovs-vsctl.
func (s *Switch) TryVsctl(args ...string) (string, error) {
	return s.output("", append([]string{"ovs-vsctl"}, args...)...)
}

// TryOfctl runs ovs-ofctl, with OpenFlow 1.3 unless args hold a -O.
func (s *Switch) TryOfctl(args ...string) (string, error) { return s.ofctl("", args...) }

func (s *Switch) ofctl(stdin string, args ...string) (string, error) {
	return s.output(stdin, append([]string{"ovs-ofctl", "-O", "OpenFlow13", "--no-names"}, args...)...)
}

// TryAppctl runs ovs-appctl.
func (s *Switch) TryAppctl(args ...string) (string, error) {
	return s.output("", append([]string{"ovs-appctl"}, args...)...)
}

// Vsctl is TryVsctl for a command that must succeed.
func (s *Switch) Vsctl(args ...string) string {
	s.T.Helper()
	return s.must(s.TryVsctl(args...))
}

// Ofctl is TryOfctl for a command that must succeed.
func (s *Switch) Ofctl(args ...string) string {
	s.T.Helper()
	return s.must(s.TryOfctl(args...))
}

// Appctl is TryAppctl for a command that must succeed.
func (s *Switch) Appctl(args ...string) string {
	s.T.Helper()
	return s.must(s.TryAppctl(args...))
}

// Set writes KEY=VALUE settings to other_config of the Open_vSwitch row.
func (s *Switch) Set(settings ...string) {
	s.T.Helper()
	args := []string{"set", "Open_vSwitch", "."}
	for _, setting := range settings {
		key, value, _ := strings.Cut(setting, "=")
		args = append(args, fmt.Sprintf("other_config:%s=%q", key, value))
	}
	s.Vsctl(args...)
}

// Get reads COLUMN or COLUMN:KEY of a row: a string without its quotes, and ""
// for an empty value or a missing key.
func (s *Switch) Get(table, row, column string) string {
	s.T.Helper()
	value := s.Vsctl("--if-exists", "get", table, row, column)
	if text, err := strconv.Unquote(value); err == nil {
		return text
	}
	if value == "[]" {
		return ""
	}
	return value
}

// WaitFor waits until Get returns want.
func (s *Switch) WaitFor(table, row, column, want string) {
	s.T.Helper()
	Eventually(s.T, fmt.Sprintf("%s of %s %s to be %q", column, table, row, want),
		func() bool { return s.Get(table, row, column) == want })
}

// AddBridge adds a bridge with no flows. Columns are ovs-vsctl's, and may
// override datapath_type=netdev and fail_mode=secure.
func (s *Switch) AddBridge(name string, columns ...string) {
	s.T.Helper()
	s.Vsctl(append([]string{"add-br", name, "--", "set", "Bridge", name, "datapath_type=netdev", "fail_mode=secure"}, columns...)...)
}

// AddPort adds a port that must open. Columns are those of its Interface.
func (s *Switch) AddPort(bridge, name string, ofport int, columns ...string) {
	s.T.Helper()
	s.Vsctl(append([]string{"add-port", bridge, name, "--", "set", "Interface", name, fmt.Sprint("ofport_request=", ofport)}, columns...)...)
	if problem := s.Get("Interface", name, "error"); problem != "" {
		s.T.Fatalf("port %s: %s", name, problem)
	}
}

// AddDPDK adds a port of type dpdk.
func (s *Switch) AddDPDK(bridge, name string, ofport int, devargs string, columns ...string) {
	s.T.Helper()
	s.AddPort(bridge, name, ofport, append([]string{"type=dpdk", fmt.Sprintf("options:dpdk-devargs=%q", devargs)}, columns...)...)
}

// AddWire adds a veth as a system port, and returns its other end, NAME-w.
func (s *Switch) AddWire(bridge, name string, ofport int, columns ...string) *Wire {
	s.T.Helper()
	s.Veth(name, s.Host, name+"-w")
	s.AddPort(bridge, name, ofport, columns...)
	return s.Wire(name + "-w")
}

// AddTap adds a DPDK net_tap port, which a PMD polls, and returns its kernel
// side. That has the same name, and queues frames instead of dropping them.
func (s *Switch) AddTap(bridge, name string, ofport int, columns ...string) *Wire {
	s.T.Helper()
	s.AddDPDK(bridge, name, ofport, fmt.Sprintf("net_tap_%s,iface=%s", name, name), columns...)
	s.IP("link", "set", name, "txqueuelen", "16384", "up")
	return s.Wire(name)
}

// AddHost makes a host whose eth0 has the given address ("10.0.0.1/24"), and
// adds the other end of that veth as a system port.
func (s *Switch) AddHost(bridge, name string, ofport int, address string, columns ...string) *Host {
	s.T.Helper()
	host := NewHost(s.T)
	s.Veth(name, host, "eth0")
	host.AddAddress("eth0", address)
	s.AddPort(bridge, name, ofport, columns...)
	return host
}

// AddAddress gives a device an IPv4 or IPv6 address, usable at once, and brings it up.
func (h *Host) AddAddress(device, address string) {
	h.T.Helper()
	args := []string{"addr", "add", address, "dev", device}
	if strings.Contains(address, ":") {
		h.Sysctl("net/ipv6/conf/"+device+"/accept_dad", "0")
		h.Sysctl("net/ipv6/conf/"+device+"/disable_ipv6", "0")
		args = append(args, "nodad")
	}
	h.IP(args...)
	h.IP("link", "set", device, "up")
}

// AddFlows adds flows in ovs-ofctl's syntax.
func (s *Switch) AddFlows(bridge string, flows ...string) {
	s.T.Helper()
	s.must(s.ofctl(strings.Join(flows, "\n"), "add-flows", bridge, "-"))
}

// PortCounters is what "ovs-ofctl dump-ports" shows of one direction. A counter
// that the switch does not keep is zero.
type PortCounters struct{ Packets, Bytes, Dropped, Errors int }

// Counters returns a port's counters.
func (s *Switch) Counters(bridge string, ofport int) (rx, tx PortCounters) {
	s.T.Helper()
	dump := s.Ofctl("dump-ports", bridge, strconv.Itoa(ofport))
	found := regexp.MustCompile(`x pkts=(\S+), bytes=(\S+), drop=(\S+), errs=([^,\s]+)`).FindAllStringSubmatch(dump, 2)
	if len(found) != 2 {
		s.T.Fatalf("no counters for port %d in:\n%s", ofport, dump)
	}
	parse := func(words []string) (c PortCounters) {
		for i, counter := range []*int{&c.Packets, &c.Bytes, &c.Dropped, &c.Errors} {
			*counter, _ = strconv.Atoi(words[i+1])
		}
		return c
	}
	return parse(found[0]), parse(found[1])
}
