package ci

import (
	"fmt"
	"io"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// nic is the slot of a PCI device on the machine that ci/nics/boot emulates.
type nic int

const (
	e1000 nic = 1 + iota
	e1000e
	vmxnet3
	virtio
	igb
	igbWithVFs
	withoutIOMMU
)

func (n nic) String() string { return fmt.Sprint("nic", int(n)) }

// address is empty while the slot is.
func (n nic) address() string {
	found, _ := filepath.Glob(fmt.Sprintf("/sys/devices/pci0000:[246]0/0000:?0:0%d.0/0000:*:00.0", n)) // the pattern is valid
	if found == nil {
		return ""
	}
	return filepath.Base(found[0])
}

// machine is a switch on the emulated machine. Its tests take turns, as they share the devices.
type machine struct {
	*harness.Switch
	t *testing.T
}

// onMachine gives the two NUMA nodes that many megabytes of huge pages.
func onMachine(t *testing.T, megabytes0, megabytes1 int) machine {
	if os.Getenv("DPDKSWITCHD_NICS") == "" {
		t.Skip(`this test needs PCI devices; run "make check-nics"`)
	}
	m := machine{t: t}
	for node, megabytes := range []int{megabytes0, megabytes1} {
		m.write(fmt.Sprintf("/sys/devices/system/node/node%d/hugepages/hugepages-2048kB/nr_hugepages", node), fmt.Sprint(megabytes/2))
	}
	m.Switch = harness.Start(t, "dpdk-extra=", "pmd-sleep-max=10000")
	m.AddBridge("br0", "fail_mode=standalone")
	return m
}

func (m machine) write(path, text string) {
	m.t.Helper()
	if err := os.WriteFile(path, []byte(text), 0); err != nil {
		m.t.Fatal(err)
	}
}

func sysfsOf(address, file string) string {
	return filepath.Join("/sys/bus/pci/devices", address, file)
}

// unbind returns once the device's driver has let go of it.
func (m machine) unbind(address string) {
	m.t.Helper()
	done := make(chan error, 1)
	go func() { done <- os.WriteFile(sysfsOf(address, "driver/unbind"), []byte(address), 0) }() // which fails if it has none
	harness.Eventually(m.t, address+" to be unbound", func() bool { return len(done) > 0 })
}

func (m machine) bind(address, driver string) {
	m.t.Helper()
	if bound, _ := os.Readlink(sysfsOf(address, "driver")); filepath.Base(bound) != driver {
		m.unbind(address)
		m.write(sysfsOf(address, "driver_override"), driver)
		m.write("/sys/bus/pci/drivers_probe", address)
	}
}

// add makes a NIC a port of br0, whose number is its slot.
func (m machine) add(n nic, columns ...string) {
	m.t.Helper()
	m.bind(n.address(), "vfio-pci")
	m.AddDPDK("br0", n.String(), int(n), n.address(), columns...)
	m.WaitFor("Interface", n.String(), "link_state", "up")
}

// plug gives a host the far end of a NIC's cable. That comes back by itself when the host ends.
func (m machine) plug(n nic, host *harness.Host, name string) {
	m.t.Helper()
	var far net.Interface
	harness.Eventually(m.t, "the far end of "+n.String(), func() bool {
		devices, _ := net.Interfaces() // none is then found
		for _, far = range devices {
			if far.HardwareAddr.String() == fmt.Sprintf("02:00:00:00:02:%02d", n) {
				return true
			}
		}
		return false
	})
	there, err := netns.GetFromName(host.Name)
	if err == nil {
		defer there.Close()
		err = netlink.LinkSetNsFd(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: far.Index}}, int(there))
	}
	if err != nil {
		m.t.Fatal(err)
	}
	host.IP("link", "set", far.Name, "name", name, "mtu", "1500", "up")
}

// peer returns a host at the far end of a NIC's cable, and its address.
func (m machine) peer(n nic) (*harness.Host, string) {
	m.t.Helper()
	host, address := harness.NewHost(m.t), fmt.Sprint("10.0.0.", int(n))
	m.plug(n, host, "eth0")
	host.AddAddress("eth0", address+"/24")
	return host, address
}

// local returns a host behind a veth, which sends segments of 64 KiB from the start.
func (m machine) local(s *harness.Switch, address string) *harness.Host {
	host := s.AddHost("br0", "local", 100, address+"/24")
	host.Sysctl("net/ipv4/tcp_min_tso_segs", "44")
	host.IP("route", "replace", "10.0.0.0/24", "dev", "eth0", "initcwnd", "100")
	return host
}

var qemuMonitor = sync.OnceValues(func() (*os.File, error) {
	line, err := os.OpenFile("/dev/ttyS1", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		return nil, err
	}
	go func() { _, _ = io.Copy(io.Discard, line) }()
	raw := unix.Termios{Cflag: unix.B115200 | unix.CS8 | unix.CREAD | unix.CLOCAL}
	raw.Cc[unix.VMIN] = 1
	return line, unix.IoctlSetTermios(int(line.Fd()), unix.TCSETS, &raw)
})

// qemu gives the emulator a command, and does not wait for it.
func (m machine) qemu(words ...any) {
	m.t.Helper()
	line, err := qemuMonitor()
	if err == nil {
		_, err = fmt.Fprint(line, "\n"+fmt.Sprintln(words...)) // behind what the line echoed before it was raw
	}
	if err != nil {
		m.t.Fatal(err)
	}
}

// doctor returns the findings, which make the command fail.
func (m machine) doctor() string {
	out, _ := m.Try(harness.Binary(m.t), "doctor")
	return out
}
