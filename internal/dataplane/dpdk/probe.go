package dpdk

// #include "shim.h"
import "C"

import (
	"fmt"
	"strings"
	"syscall"
)

// CountPorts returns how many Ethernet devices exist.
func CountPorts() (count int) {
	control(func() { count = int(C.rte_eth_dev_count_total()) })
	return count
}

// FindPort returns the port that devargs describe, if it has been probed.
func FindPort(devargs string) (port Port, found bool) {
	err := attempt("find the port", func() C.int {
		// A virtual device's arguments are no filter, but would be taken for one.
		name, args, _ := strings.Cut(devargs, ",")
		if !strings.Contains(args, "representor") && C.rte_eth_dev_get_port_by_name(cString(name), (*C.uint16_t)(&port)) == 0 {
			return 0
		}
		result := C.shim_find_port(cString(devargs))
		port = Port(result)
		return result
	})
	return port, err == nil
}

// Probe attaches a device, and returns its port.
func Probe(devargs string) (Port, error) {
	err := attempt("attach the device", func() C.int {
		if result := C.rte_dev_probe(cString(devargs)); result != -1 && result != -C.EFAULT {
			return result
		}
		return unknownFailure // those two stand for anything
	})
	if err != nil {
		return 0, err
	}
	port, found := FindPort(devargs)
	if !found {
		return 0, fmt.Errorf("the device has no such Ethernet port: %w", syscall.ENODEV)
	}
	return port, nil
}

// HasMemory reports whether a NUMA node can give a NIC's driver what it needs for its rings.
func HasMemory(node int) (has bool) {
	const enough = 1 << 20
	control(func() {
		memory := C.rte_malloc_socket(nil, enough, 0, C.int(node))
		has = memory != nil
		C.rte_free(memory)
	})
	return has
}

// SetNode chooses the NUMA node whose memory a PCI device will use once it is probed.
// Drivers take none but that of their device's node.
func SetNode(address string, node int) error {
	return attempt("choose the device's memory", func() C.int { return C.shim_set_node(cString(address), C.int(node)) })
}

// Family returns all the ports of the port's device.
func (p Port) Family() (family []Port) {
	control(func() {
		for port := C.rte_eth_find_next_sibling(0, C.uint16_t(p)); port < MaxPorts; port = C.rte_eth_find_next_sibling(port+1, C.uint16_t(p)) {
			family = append(family, Port(port))
		}
	})
	return family
}

// Close closes a stopped port, and leaves its device attached.
func (p Port) Close() error {
	return attempt("close the port", func() C.int { return C.rte_eth_dev_close(C.uint16_t(p)) })
}

// Detach gives up the port's device, none of whose ports may be in use.
func (p Port) Detach() error {
	family := p.Family()
	return attempt("detach the device", func() C.int {
		var info C.struct_rte_eth_dev_info
		if result := C.rte_eth_dev_info_get(C.uint16_t(p), &info); info.device == nil {
			return result
		}
		for _, port := range family {
			C.rte_eth_dev_close(C.uint16_t(port)) // a sick device fails this, and must go all the same
		}
		return C.rte_dev_remove(info.device)
	})
}
