package device

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
)

// claims says what the switch has done with each of DPDK's ports. One that EAL
// attached by itself, at its start, stays attached.
var claims struct {
	sync.Mutex
	user [dpdk.MaxPorts]string
	byUs [dpdk.MaxPorts]bool
}

// claimPort finds or attaches a device for the named port of the switch.
func claimPort(name string, args devargs) (dpdk.Port, error) {
	claims.Lock()
	defer claims.Unlock()
	port, found := dpdk.FindPort(string(args))
	if !found {
		var err error
		if port, err = dpdk.Probe(string(args)); err != nil {
			return 0, explainProbe(args, err)
		}
		claims.byUs[port] = true
	}
	if user := claims.user[port]; user != "" {
		return 0, fmt.Errorf("device %q is in use by port %q; give each port a device of its own in options:dpdk-devargs", args.name(), user)
	}
	claims.user[port] = name
	return port, nil
}

// releasePort gives up a stopped port. With keep, it stays attached for the next claim.
func releasePort(port dpdk.Port, keep bool) error {
	claims.Lock()
	defer claims.Unlock()
	claims.user[port] = ""
	if keep || !claims.byUs[port] {
		return nil
	}
	claims.byUs[port] = false
	return port.Detach()
}

func explainProbe(args devargs, err error) error {
	var remedy string
	switch address := args.pciAddress(); {
	case dpdk.CountPorts() >= dpdk.MaxPorts:
		remedy = fmt.Sprintf("this DPDK holds at most %d devices; delete a dpdk port, or use dpdkvhostuserclient ports, which do not count", dpdk.MaxPorts)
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
	return "install the NIC's DPDK driver (on Debian, a librte-net-* package), and check that no other process uses the device"
}
