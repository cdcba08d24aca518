package dpdk

// #include "shim.h"
import "C"

// Port is an Ethernet device.
type Port uint16

// MaxPorts is how many Ethernet devices this DPDK can hold.
const MaxPorts = C.RTE_MAX_ETHPORTS

// PortInfo is what a port can do.
type PortInfo struct {
	Bus, Driver              string
	Device, Arguments        string // as it was attached
	Node                     int
	IfIndex                  int
	MaxRxQueues, MaxTxQueues int
	MinMTU, MaxMTU           int
	MaxChain                 int // the most buffers in a large segment
	Representor              bool
	Features
}

// Features are what a port can do for the switch, or is asked to.
type Features struct {
	Checksums, Segments bool    // of TCP and UDP, on the way out
	IPChecksums         bool    // of large segments
	Tunnels             Tunnels // in which it cuts large segments
	FastFree            bool    // it takes every frame to lie in an ordinary buffer of one pool
	Verdicts            bool    // on the checksums of received frames
	LinkEvents          bool
}

// Tunnels is a set of the offloads that large segments in tunnels need.
type Tunnels uint64

// The members. A set that has any kind of tunnel has OuterIPChecksums.
const (
	VXLAN             Tunnels = C.RTE_ETH_TX_OFFLOAD_VXLAN_TNL_TSO
	Geneve            Tunnels = C.RTE_ETH_TX_OFFLOAD_GENEVE_TNL_TSO
	GRE               Tunnels = C.RTE_ETH_TX_OFFLOAD_GRE_TNL_TSO
	OuterIPChecksums  Tunnels = C.RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM
	OuterUDPChecksums Tunnels = C.RTE_ETH_TX_OFFLOAD_OUTER_UDP_CKSUM
	AllTunnels                = VXLAN | Geneve | GRE | OuterIPChecksums | OuterUDPChecksums
)

// Release is this DPDK's year and month, as in 2211.
const Release = C.RTE_VER_YEAR*100 + C.RTE_VER_MONTH

const (
	checksumOffloads = C.RTE_ETH_TX_OFFLOAD_TCP_CKSUM | C.RTE_ETH_TX_OFFLOAD_UDP_CKSUM
	segmentOffloads  = checksumOffloads | C.RTE_ETH_TX_OFFLOAD_TCP_TSO | C.RTE_ETH_TX_OFFLOAD_MULTI_SEGS
	verdictOffloads  = C.RTE_ETH_RX_OFFLOAD_IPV4_CKSUM | C.RTE_ETH_RX_OFFLOAD_TCP_CKSUM | C.RTE_ETH_RX_OFFLOAD_UDP_CKSUM
)

// Info describes the port.
func (p Port) Info() (described PortInfo, err error) {
	err = attempt("describe the device", func() C.int {
		var info C.struct_rte_eth_dev_info
		result := C.rte_eth_dev_info_get(C.uint16_t(p), &info)
		if result == 0 {
			described = describe(&info, max(int(C.rte_eth_dev_socket_id(C.uint16_t(p))), AnyNode))
		}
		return result
	})
	return described, err
}

func describe(info *C.struct_rte_eth_dev_info, node int) PortInfo {
	sends := func(offloads C.uint64_t) bool { return info.tx_offload_capa&offloads == offloads }
	var tunnels Tunnels
	if sends(C.RTE_ETH_TX_OFFLOAD_OUTER_IPV4_CKSUM) {
		tunnels = Tunnels(info.tx_offload_capa) & AllTunnels
	}
	return PortInfo{
		Bus: C.GoString(C.rte_bus_name(C.rte_dev_bus(info.device))), Driver: C.GoString(info.driver_name),
		Device: C.GoString(C.rte_dev_name(info.device)), Arguments: C.GoString(C.shim_arguments(info.device)),
		Node: node, IfIndex: int(info.if_index),
		MaxRxQueues: int(info.max_rx_queues), MaxTxQueues: int(info.max_tx_queues),
		MinMTU: int(info.min_mtu), MaxMTU: min(int(info.max_mtu), int(info.max_rx_pktlen)-C.RTE_ETHER_HDR_LEN-C.RTE_ETHER_CRC_LEN),
		MaxChain: int(info.tx_desc_lim.nb_seg_max), Representor: *info.dev_flags&C.RTE_ETH_DEV_REPRESENTOR != 0,
		Features: Features{
			Checksums: sends(checksumOffloads), Segments: sends(segmentOffloads), Tunnels: tunnels,
			IPChecksums: sends(C.RTE_ETH_TX_OFFLOAD_IPV4_CKSUM), FastFree: sends(C.RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE),
			Verdicts: info.rx_offload_capa&verdictOffloads == verdictOffloads, LinkEvents: *info.dev_flags&C.RTE_ETH_DEV_INTR_LSC != 0,
		},
	}
}

// PortSetup is how a port is to run.
type PortSetup struct {
	RxQueues, TxQueues           int
	RxDescriptors, TxDescriptors int
	MTU                          int
	Features
}

// FitDescriptors fits the descriptor counts to the port's limits.
func (p Port) FitDescriptors(s *PortSetup) error {
	return attempt("size the device's rings", func() C.int {
		rx, tx := C.uint16_t(s.RxDescriptors), C.uint16_t(s.TxDescriptors)
		result := C.rte_eth_dev_adjust_nb_rx_tx_desc(C.uint16_t(p), &rx, &tx)
		s.RxDescriptors, s.TxDescriptors = int(rx), int(tx)
		return result
	})
}

func (s *PortSetup) configuration(info *C.struct_rte_eth_dev_info) (conf C.struct_rte_eth_conf) {
	when := func(wanted bool, offloads C.uint64_t) C.uint64_t {
		if wanted {
			return offloads
		}
		return 0
	}
	conf.rxmode.mtu, conf.rxmode.offloads = C.uint32_t(s.MTU), when(s.Verdicts, verdictOffloads)
	conf.txmode.offloads = when(s.Checksums, checksumOffloads) | when(s.Segments, segmentOffloads) | C.uint64_t(s.Tunnels) |
		when(s.IPChecksums, C.RTE_ETH_TX_OFFLOAD_IPV4_CKSUM) | when(s.FastFree, C.RTE_ETH_TX_OFFLOAD_MBUF_FAST_FREE)
	if types := info.flow_type_rss_offloads & (C.RTE_ETH_RSS_IP | C.RTE_ETH_RSS_TCP | C.RTE_ETH_RSS_UDP); types != 0 && s.RxQueues > 1 {
		conf.rxmode.mq_mode = C.RTE_ETH_MQ_RX_RSS
		conf.rx_adv_conf.rss_conf.rss_hf = types
	}
	if s.LinkEvents {
		C.shim_want_link_events(&conf)
	}
	return conf
}

// Start configures a stopped port, makes its queues, and starts it.
func (p Port) Start(s PortSetup, pool *Pool) error {
	return attempt("start the device", func() C.int {
		id := C.uint16_t(p)
		var info C.struct_rte_eth_dev_info
		if result := C.rte_eth_dev_info_get(id, &info); result < 0 {
			return result
		}
		conf := s.configuration(&info)
		if result := C.rte_eth_dev_configure(id, C.uint16_t(s.RxQueues), C.uint16_t(s.TxQueues), &conf); result < 0 {
			return result
		}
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
		// Some drivers act only on this call. virtio checks it against the buffers of its queues, so it follows those.
		if result := C.rte_eth_dev_set_mtu(id, C.uint16_t(s.MTU)); result < 0 && result != -C.ENOTSUP {
			return result
		}
		return C.shim_start(id)
	})
}

// Stop stops the port, which no thread may be polling.
func (p Port) Stop() error {
	return attempt("stop the device", func() C.int { return C.rte_eth_dev_stop(C.uint16_t(p)) })
}

// SteerLACP gives the last of a running port's receive queues the frames of the slow protocols, and no others.
func (p Port) SteerLACP(queues int) error {
	return attempt("steer LACP to a queue of its own", func() C.int { return C.shim_steer_lacp(C.uint16_t(p), C.uint16_t(queues-1)) })
}

// StopSteering undoes SteerLACP, for a port that will have that many receive queues.
func (p Port) StopSteering(queues int) {
	control(func() { C.shim_stop_steering(C.uint16_t(p), C.uint16_t(queues)) })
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
