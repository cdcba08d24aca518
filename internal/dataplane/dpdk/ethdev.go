package dpdk

// #include "shim.h"
import "C"

import (
	"fmt"
	"strings"
	"syscall"
)

// Port is an Ethernet device.
type Port uint16

// MaxPorts is how many Ethernet devices this DPDK can hold.
const MaxPorts = C.RTE_MAX_ETHPORTS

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

// Detach closes a stopped port, and removes its device if that has no other.
func (p Port) Detach() error {
	return attempt("detach the device", func() C.int {
		var info C.struct_rte_eth_dev_info
		if result := C.rte_eth_dev_info_get(C.uint16_t(p), &info); result < 0 {
			return result
		}
		shared := C.shim_has_sibling(C.uint16_t(p), info.device) != 0
		if result := C.rte_eth_dev_close(C.uint16_t(p)); result < 0 || shared {
			return result
		}
		return C.rte_dev_remove(info.device)
	})
}

// PortInfo is what a port can do.
type PortInfo struct {
	Bus                      string
	Driver                   string
	Node                     int
	IfIndex                  int
	MaxRxQueues, MaxTxQueues int
	MinMTU, MaxMTU           int
	Checksums, Segments      bool
}

const (
	checksumOffloads = C.RTE_ETH_TX_OFFLOAD_TCP_CKSUM | C.RTE_ETH_TX_OFFLOAD_UDP_CKSUM
	segmentOffloads  = checksumOffloads | C.RTE_ETH_TX_OFFLOAD_TCP_TSO
)

// Info describes the port.
func (p Port) Info() (PortInfo, error) {
	var (
		info C.struct_rte_eth_dev_info
		node C.int
	)
	err := attempt("describe the device", func() C.int {
		node = C.rte_eth_dev_socket_id(C.uint16_t(p))
		return C.rte_eth_dev_info_get(C.uint16_t(p), &info)
	})
	if err != nil {
		return PortInfo{}, err
	}
	return PortInfo{
		Bus:    C.GoString(C.rte_bus_name(C.rte_dev_bus(info.device))),
		Driver: C.GoString(info.driver_name), Node: max(int(node), AnyNode), IfIndex: int(info.if_index),
		MaxRxQueues: int(info.max_rx_queues), MaxTxQueues: int(info.max_tx_queues),
		MinMTU: int(info.min_mtu), MaxMTU: min(int(info.max_mtu), int(info.max_rx_pktlen)-C.RTE_ETHER_HDR_LEN-C.RTE_ETHER_CRC_LEN),
		Checksums: info.tx_offload_capa&checksumOffloads == checksumOffloads,
		Segments:  info.tx_offload_capa&segmentOffloads == segmentOffloads,
	}, nil
}

// PortSetup is how a port is to run.
type PortSetup struct {
	RxQueues, TxQueues           int
	RxDescriptors, TxDescriptors int
	MTU                          int
	Checksums, Segments          bool
}

// Configure sets up a stopped port, and fits the descriptor counts to its limits.
func (p Port) Configure(s *PortSetup) error {
	return attempt("configure the device", func() C.int {
		var (
			info C.struct_rte_eth_dev_info
			conf C.struct_rte_eth_conf
		)
		if result := C.rte_eth_dev_info_get(C.uint16_t(p), &info); result < 0 {
			return result
		}
		conf.rxmode.mtu = C.uint32_t(s.MTU)
		if types := info.flow_type_rss_offloads & (C.RTE_ETH_RSS_IP | C.RTE_ETH_RSS_TCP | C.RTE_ETH_RSS_UDP); types != 0 && s.RxQueues > 1 {
			conf.rxmode.mq_mode = C.RTE_ETH_MQ_RX_RSS
			conf.rx_adv_conf.rss_conf.rss_hf = types
		}
		if s.Checksums {
			conf.txmode.offloads |= checksumOffloads
		}
		if s.Segments {
			conf.txmode.offloads |= segmentOffloads | info.tx_offload_capa&C.RTE_ETH_TX_OFFLOAD_IPV4_CKSUM
		}
		if result := C.rte_eth_dev_configure(C.uint16_t(p), C.uint16_t(s.RxQueues), C.uint16_t(s.TxQueues), &conf); result < 0 {
			return result
		}
		// Some drivers act only on this call; those that lack it have read rxmode.
		if result := C.rte_eth_dev_set_mtu(C.uint16_t(p), C.uint16_t(s.MTU)); result < 0 && result != -C.ENOTSUP {
			return result
		}
		rx, tx := C.uint16_t(s.RxDescriptors), C.uint16_t(s.TxDescriptors)
		result := C.rte_eth_dev_adjust_nb_rx_tx_desc(C.uint16_t(p), &rx, &tx)
		s.RxDescriptors, s.TxDescriptors = int(rx), int(tx)
		return result
	})
}

// Start makes the queues of a configured port, and starts it.
func (p Port) Start(s PortSetup, pool *Pool) error {
	return attempt("start the device", func() C.int {
		id := C.uint16_t(p)
		node := C.uint(C.rte_eth_dev_socket_id(id))
		for queue := range C.uint16_t(s.TxQueues) {
			if result := C.rte_eth_tx_queue_setup(id, queue, C.uint16_t(s.TxDescriptors), node, nil); result < 0 {
				return result
			}
		}
		for queue := range C.uint16_t(s.RxQueues) {
			if result := C.rte_eth_rx_queue_setup(id, queue, C.uint16_t(s.RxDescriptors), node, nil, pool.pool); result < 0 {
				return result
			}
		}
		return C.rte_eth_dev_start(id)
	})
}

// Stop stops the port, which no thread may be polling.
func (p Port) Stop() error {
	return attempt("stop the device", func() C.int { return C.rte_eth_dev_stop(C.uint16_t(p)) })
}

// ReceiveAll makes the port promiscuous, as far as it can be.
func (p Port) ReceiveAll() error {
	return attempt("make the device promiscuous", func() C.int {
		C.rte_eth_allmulticast_enable(C.uint16_t(p)) // a virtual function may allow only this
		return C.rte_eth_promiscuous_enable(C.uint16_t(p))
	})
}

// SetLinkUp turns the port's transmitter on or off.
func (p Port) SetLinkUp(up bool) error {
	return attempt("set the link", func() C.int {
		if up {
			return C.rte_eth_dev_set_link_up(C.uint16_t(p))
		}
		return C.rte_eth_dev_set_link_down(C.uint16_t(p))
	})
}

// SetFlowControl says which pause frames the port obeys (rx) and sends (tx).
func (p Port) SetFlowControl(rx, tx, autoneg bool) error {
	return attempt("set flow control", func() C.int {
		var conf C.struct_rte_eth_fc_conf
		if result := C.rte_eth_dev_flow_ctrl_get(C.uint16_t(p), &conf); result < 0 {
			return result
		}
		before := conf
		conf.mode, conf.autoneg = C.RTE_ETH_FC_NONE, 0
		switch {
		case rx && tx:
			conf.mode = C.RTE_ETH_FC_FULL
		case rx:
			conf.mode = C.RTE_ETH_FC_RX_PAUSE
		case tx:
			conf.mode = C.RTE_ETH_FC_TX_PAUSE
		}
		if autoneg {
			conf.autoneg = 1
		}
		if conf == before {
			return 0 // setting it may drop the link
		}
		return C.rte_eth_dev_flow_ctrl_set(C.uint16_t(p), &conf)
	})
}
