package device

import (
	"errors"
	"maps"
	"net"
	"strconv"
	"syscall"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
)

func (d *ethdev) SetAdminUp(up bool) error {
	if d.attached {
		if err := d.monitor.apart(func() error { return d.port.SetLinkUp(up) }); err != nil && !errors.Is(err, syscall.ENOTSUP) {
			return err
		}
	}
	d.monitor.setAdminDown(!up)
	return nil
}

func (d *ethdev) Status() datapath.PortStatus {
	link := d.monitor.state()
	return datapath.PortStatus{
		MAC: d.mac, MTU: d.setup.MTU, IfIndex: d.info.IfIndex,
		AdminUp: !link.adminDown, LinkUp: link.Up, LinkResets: link.resets,
		Speed: link.Speed, FullDuplex: link.FullDuplex, Gone: !d.attached, Faults: d.faults, Details: d.details(),
	}
}

func (d *ethdev) details() map[string]string {
	details := map[string]string{
		"driver_name":             d.info.Driver,
		"bus_info":                "bus_name=" + d.info.Bus,
		"if_descr":                dpdk.Version() + " " + d.info.Driver,
		"port_no":                 strconv.Itoa(int(d.port)),
		"numa_id":                 strconv.Itoa(d.info.Node),
		"max_rx_queues":           strconv.Itoa(d.info.MaxRxQueues),
		"max_tx_queues":           strconv.Itoa(d.info.MaxTxQueues),
		"max_mtu":                 strconv.Itoa(min(d.info.MaxMTU, maxDPDKMTU)),
		"n_rxq":                   strconv.Itoa(d.setup.RxQueues),
		"n_txq":                   strconv.Itoa(d.setup.TxQueues),
		"n_rxq_desc":              strconv.Itoa(d.setup.RxDescriptors),
		"n_txq_desc":              strconv.Itoa(d.setup.TxDescriptors),
		"rx_csum_offload":         strconv.FormatBool(d.setup.Verdicts),
		"tx_csum_offload":         strconv.FormatBool(d.setup.Checksums),
		"tx_vxlan_tso_offload":    strconv.FormatBool(d.setup.Tunnels&dpdk.VXLAN != 0),
		"tx_geneve_tso_offload":   strconv.FormatBool(d.setup.Tunnels&dpdk.Geneve != 0),
		"tx_gre_tso_offload":      strconv.FormatBool(d.setup.Tunnels&dpdk.GRE != 0),
		"tx_out_udp_csum_offload": strconv.FormatBool(d.setup.Tunnels&dpdk.OuterUDPChecksums != 0),
		"tx_tso_offload":          strconv.FormatBool(d.setup.Segments),
		"tx_fast_free":            strconv.FormatBool(d.setup.FastFree),
		"lsc_interrupt_mode":      strconv.FormatBool(d.setup.LinkEvents),
		"rx-steering":             "rss",
	}
	if d.steering {
		last := d.setup.RxQueues - 1
		details["rx-steering"], details["rx_steering_queue"], details["rss_queues"] = "rss+lacp", strconv.Itoa(last), "0"
		if last > 1 {
			details["rss_queues"] += "-" + strconv.Itoa(last-1)
		}
	} else if d.config.SteerLACP {
		details["rx-steering"] = "unsupported"
	}
	if d.info.Representor {
		details["dpdk-vf-mac"] = net.HardwareAddr(d.mac[:]).String()
	}
	if d.faults.Count > 0 {
		details["last_fault"] = d.faults.Last
	}
	return details
}

// driverStatistics returns what the driver has counted since the port opened.
func (d *ethdev) driverStatistics() map[string]uint64 {
	total := map[string]uint64{}
	maps.Copy(total, d.earlier)
	if d.running && d.monitor.isSound() { // vmxnet3 crashes if it is asked before it has started
		_ = d.monitor.apart(func() error { // a device that is gone counts nothing
			counted, err := d.port.Statistics()
			for name, count := range counted {
				total[name] += count
			}
			return err
		})
	}
	return total
}

// Statistics passes on the driver's extended statistics, except under the names
// of the totals that the workers count.
func (d *ethdev) Statistics() map[string]uint64 {
	statistics := d.driverStatistics()
	statistics["rx_errors"] += d.rxErrors.Load()
	if count, found := statistics["rx_crc_errors"]; found {
		statistics["rx_crc_err"] = count
	}
	for _, total := range []string{"rx_packets", "rx_bytes", "rx_dropped", "tx_packets", "tx_bytes", "tx_dropped"} {
		if count, found := statistics[total]; found {
			statistics["device_"+total] = count
			delete(statistics, total)
		}
	}
	return statistics
}
