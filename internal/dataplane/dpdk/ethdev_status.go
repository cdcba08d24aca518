package dpdk

// #include "shim.h"
import "C"

import "unsafe"

// Link is the state of a port's link.
type Link struct {
	Up, FullDuplex bool
	Speed          uint64 // bits per second; zero if unknown
	Removed        bool   // the device has been unplugged
}

// Link reads the port's link without waiting for it to settle. It runs on the caller's thread, so
// it waits for no other port; the caller must keep it apart from this port's control calls.
func (p Port) Link() Link {
	var read C.struct_shim_link
	removed := C.shim_link(C.uint16_t(p), &read) == -C.ENODEV || C.rte_eth_dev_is_removed(C.uint16_t(p)) != 0
	return Link{Up: bool(read.up), FullDuplex: bool(read.full_duplex), Speed: uint64(read.mbps) * 1e6, Removed: removed}
}

// MAC returns the port's address.
func (p Port) MAC() (mac [6]byte, err error) {
	var address C.struct_rte_ether_addr
	err = attempt("read the MAC address", func() C.int { return C.rte_eth_macaddr_get(C.uint16_t(p), &address) })
	return *(*[6]byte)(unsafe.Pointer(&address)), err
}

// SetMAC changes the port's address.
func (p Port) SetMAC(mac [6]byte) error {
	var address C.struct_rte_ether_addr
	*(*[6]byte)(unsafe.Pointer(&address)) = mac
	return attempt("set the MAC address", func() C.int { return C.rte_eth_dev_default_mac_addr_set(C.uint16_t(p), &address) })
}

// Statistics returns the port's extended statistics, which include the basic ones.
func (p Port) Statistics() (map[string]uint64, error) {
	statistics := make(map[string]uint64)
	err := attempt("read statistics", func() C.int {
		count := C.rte_eth_xstats_get_names(C.uint16_t(p), nil, 0)
		if count <= 0 {
			return count
		}
		names, values := make([]C.struct_rte_eth_xstat_name, count), make([]C.struct_rte_eth_xstat, count)
		if C.rte_eth_xstats_get_names(C.uint16_t(p), &names[0], C.uint(count)) != count {
			return -C.EAGAIN
		}
		read := C.rte_eth_xstats_get(C.uint16_t(p), &values[0], C.uint(count))
		if read < 0 || read > count {
			return -C.EAGAIN
		}
		for _, value := range values[:read] {
			statistics[C.GoString(&names[value.id].name[0])] = uint64(value.value)
		}
		return 0
	})
	return statistics, err
}
