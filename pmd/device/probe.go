package device

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
)

// claims says what the switch has done with each of DPDK's ports.
var claims struct {
	sync.Mutex
	user [dpdk.MaxPorts]string
	byUs [dpdk.MaxPorts]bool
	// ealArguments are those that dpdk-extra gave a NIC. They hold for a port that has none.
	ealArguments map[string]string
}

// claimPort finds or attaches a device for the named port of the switch.
func claimPort(name string, args devargs) (dpdk.Port, error) {
	claims.Lock()
	defer claims.Unlock()
	port, found := dpdk.FindPort(string(args))
	if found && claims.user[port] != "" {
		return 0, fmt.Errorf("device %q is in use by port %q; give each port a device of its own in options:dpdk-devargs", args.name(), claims.user[port])
	}
	if found && args.setsUpDriver() {
		if isShared(port) {
			eal.log.Warn(fmt.Sprintf("port %q shares a device that is attached already, so its arguments have no effect; give them to the device's other ports too", name))
		} else if found = false; detach(port) != nil {
			return 0, fmt.Errorf("cannot detach %q to give it the port's arguments; remove it from other_config:dpdk-extra", args.name())
		}
	}
	if !found {
		var err error
		if port, err = probe(args); err != nil {
			return 0, explainProbe(args, err)
		}
		claims.byUs[port] = true
	}
	claims.user[port] = name
	return port, nil
}

func probe(args devargs) (dpdk.Port, error) {
	if address := args.pciAddress(); address != "" {
		if given := claims.ealArguments[address]; given != "" && !strings.Contains(string(args), ",") {
			args += devargs("," + given)
		}
		if err := chooseMemory(address); err != nil {
			return 0, err
		}
	}
	return dpdk.Probe(string(args))
}

// chooseMemory has a NIC use the huge pages of another NUMA node if its own has none.
func chooseMemory(address string) error {
	own := nodeOfDevice(address)
	pools, _ := hugepages.System.Pools() // without them, probing tells what is wrong
	if own < 0 || eal.noPCI || !slices.ContainsFunc(pools, func(p hugepages.Pool) bool { return p.Node != own }) {
		return nil
	}
	if dpdk.HasMemory(own) {
		_ = dpdk.SetNode(address, own) // in case an earlier attempt chose another
		return nil
	}
	if at := slices.IndexFunc(pools, func(p hugepages.Pool) bool { return dpdk.HasMemory(p.Node) }); at >= 0 && dpdk.SetNode(address, pools[at].Node) == nil {
		eal.log.Warn(fmt.Sprintf("NUMA node %d has no free huge pages, so %s uses those of node %d, which is slower", own, address, pools[at].Node))
		return nil
	}
	return fmt.Errorf("NUMA node %d has no free huge pages: %w", own, syscall.ENOMEM)
}

// nodeOfDevice is negative if the machine names none.
func nodeOfDevice(address string) int {
	text, _ := os.ReadFile(filepath.Join(string(hugepages.System), "bus/pci/devices", address, "numa_node"))
	if node, err := strconv.Atoi(strings.TrimSpace(string(text))); err == nil {
		return node
	}
	return dpdk.AnyNode
}

// needsPhysicalAddresses reports whether NICs are bound to a driver that uses no IOMMU.
func needsPhysicalAddresses(sysfs string) bool {
	uio, _ := filepath.Glob(filepath.Join(sysfs, "bus/pci/drivers/*uio*/*:*")) // the pattern is valid
	unsafe, _ := os.ReadFile(filepath.Join(sysfs, "module/vfio/parameters/enable_unsafe_noiommu_mode"))
	return len(uio) > 0 || strings.HasPrefix(string(unsafe), "Y")
}

// isShared reports whether the switch uses any port of a port's device.
func isShared(port dpdk.Port) bool {
	return slices.ContainsFunc(port.Family(), func(other dpdk.Port) bool { return claims.user[other] != "" })
}

func detach(port dpdk.Port) error {
	if info, err := port.Info(); err == nil && !claims.byUs[port] && info.Arguments != "" {
		if claims.ealArguments == nil {
			claims.ealArguments = map[string]string{}
		}
		claims.ealArguments[info.Device] = info.Arguments
	}
	for _, member := range port.Family() {
		claims.byUs[member] = false
	}
	return port.Detach()
}

// releasePort gives up a stopped port, and its device with the last of those. A device
// that EAL attached stays if the port's arguments could not bring it back.
func releasePort(port dpdk.Port, args devargs, representor bool) error {
	claims.Lock()
	defer claims.Unlock()
	claims.user[port] = ""
	switch shared := isShared(port); {
	case shared && representor:
		claims.byUs[port] = false
		return port.Close()
	case !shared && (claims.byUs[port] || args.pciAddress() != ""):
		return detach(port)
	}
	return nil
}

// Detach gives up a device that no port uses, and reports whether DPDK had it.
func Detach(name string) (had bool, err error) {
	claims.Lock()
	defer claims.Unlock()
	if !eal.started {
		return false, nil
	}
	port, found := dpdk.FindPort(cmp.Or(devargs(name).pciAddress(), devargs(name).name()))
	if !found {
		return false, nil
	}
	for _, member := range port.Family() {
		if user := claims.user[member]; user != "" {
			return true, fmt.Errorf("device %q is in use by port %q; delete that port, which detaches it", name, user)
		}
	}
	return true, detach(port)
}

func explainProbe(args devargs, err error) error {
	var remedy string
	switch address := args.pciAddress(); {
	case dpdk.CountPorts() >= dpdk.MaxPorts:
		remedy = fmt.Sprintf("this DPDK holds at most %d devices; delete a dpdk port, or use dpdkvhostuserclient ports, which do not count", dpdk.MaxPorts)
	case address != "" && errors.Is(err, syscall.ENOMEM) && dpdk.HasHugePages():
		remedy = fmt.Sprintf("run \"dpdkswitchd hugepages --reserve --nics 1 --node %d\", or raise other_config:dpdk-socket-limit", max(nodeOfDevice(address), 0))
	case address != "":
		remedy = pciHost{string(hugepages.System), dpdk.HasHugePages(), eal.noPCI}.remedy(address)
	case strings.Contains(err.Error(), "failed to parse device"):
		remedy = "no installed driver knows that name; correct options:dpdk-devargs, or install the driver (on Debian, a librte-net-* package)"
	case os.Geteuid() != 0 && slices.ContainsFunc([]string{"tap", "af_packet", "af_xdp"}, args.names):
		remedy = "run the switch as root, or with CAP_NET_ADMIN and CAP_NET_RAW"
	default:
		remedy = "check the arguments in options:dpdk-devargs against the driver's guide"
	}
	return fmt.Errorf("%q: %w; %s", args.name(), err, remedy)
}

// pciHost is what decides whether DPDK can have a PCI device.
type pciHost struct {
	sysfs            string
	hugePages, noPCI bool
}

// remedy finds the first thing that keeps DPDK from a device.
func (h pciHost) remedy(address string) string {
	device := filepath.Join(h.sysfs, "bus/pci/devices", address)
	linkedTo := func(link string) string {
		target, _ := os.Readlink(filepath.Join(device, link)) // "" if there is none
		return target[strings.LastIndex(target, "/")+1:]
	}
	_, absent := os.Stat(device)
	driver, group := linkedTo("driver"), linkedTo("iommu_group")
	sharesKernelDriver := strings.HasPrefix(driver, "mlx") || driver == "mana"
	switch {
	case absent != nil:
		return "the machine has no such PCI device; \"dpdk-devbind.py --status\" lists those it has"
	case !h.hugePages:
		return "a NIC needs huge pages; run \"dpdkswitchd hugepages --reserve --nics 1\" and restart the switch"
	case h.noPCI:
		return "remove --no-pci from other_config:dpdk-extra"
	case sharesKernelDriver || strings.Contains(driver, "uio"):
	case group == "":
		return "the device is behind no IOMMU; turn on VT-d or AMD-Vi in the firmware, boot with \"intel_iommu=on iommu=pt\", and bind the device to vfio-pci"
	case driver != "vfio-pci":
		return fmt.Sprintf("the device is not bound to vfio-pci; run \"modprobe vfio-pci && dpdk-devbind.py --bind=vfio-pci %s\"", address)
	}
	return "install the NIC's DPDK driver (on Debian, a librte-net-* package), check any arguments in options:dpdk-devargs against its guide, and that no other process uses the device"
}
