package device

import (
	"errors"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
)

// linkMonitor polls a port's link, since few drivers have an interrupt for it.
type linkMonitor struct {
	port    dpdk.Port
	changed func()
	done    chan struct{}
	polling sync.WaitGroup

	mu        sync.Mutex
	link      dpdk.Link
	adminDown bool
	resets    uint64
}

func (m *linkMonitor) start(port dpdk.Port, changed func()) {
	const period = 100 * time.Millisecond
	m.port, m.changed, m.done, m.link = port, changed, make(chan struct{}), port.Link()
	m.polling.Go(func() {
		for ticks := time.Tick(period); ; {
			select {
			case <-ticks:
				m.poll()
			case <-m.done:
				return
			}
		}
	})
}

func (m *linkMonitor) poll() {
	m.mu.Lock()
	before := m.link
	m.link = m.port.Link()
	m.link.Up = m.link.Up && !m.adminDown
	if m.link.Up != before.Up {
		m.resets++
	}
	changed := m.link != before
	m.mu.Unlock()
	if changed {
		m.changed()
	}
}

func (m *linkMonitor) stop() {
	close(m.done)
	m.polling.Wait()
}

func (d *ethdev) SetAdminUp(up bool) error {
	if err := d.port.SetLinkUp(up); err != nil && !errors.Is(err, syscall.ENOTSUP) {
		return err
	}
	d.link.mu.Lock()
	d.link.adminDown = !up
	d.link.mu.Unlock()
	d.link.poll()
	d.link.changed()
	return nil
}

func (d *ethdev) Status() datapath.PortStatus {
	mac, _ := d.port.MAC() // zero if the device is gone
	d.link.mu.Lock()
	defer d.link.mu.Unlock()
	link := d.link.link
	return datapath.PortStatus{
		MAC: mac, MTU: d.setup.MTU, IfIndex: d.info.IfIndex,
		AdminUp: !d.link.adminDown, LinkUp: link.Up, LinkResets: d.link.resets,
		Speed: link.Speed, FullDuplex: link.FullDuplex, Gone: link.Removed,
		Details: map[string]string{
			"driver_name":     d.info.Driver,
			"bus_info":        "bus_name=" + d.info.Bus,
			"if_descr":        dpdk.Version() + " " + d.info.Driver,
			"port_no":         strconv.Itoa(int(d.port)),
			"numa_id":         strconv.Itoa(d.info.Node),
			"max_rx_queues":   strconv.Itoa(d.info.MaxRxQueues),
			"max_tx_queues":   strconv.Itoa(d.info.MaxTxQueues),
			"n_rxq":           strconv.Itoa(d.setup.RxQueues),
			"n_txq":           strconv.Itoa(d.setup.TxQueues),
			"n_rxq_desc":      strconv.Itoa(d.setup.RxDescriptors),
			"n_txq_desc":      strconv.Itoa(d.setup.TxDescriptors),
			"tx_csum_offload": strconv.FormatBool(d.setup.Checksums),
			"tx_tso_offload":  strconv.FormatBool(d.setup.Segments),
		},
	}
}

// Statistics passes on the driver's extended statistics, except under the names
// of the totals that the workers count.
func (d *ethdev) Statistics() map[string]uint64 {
	statistics, _ := d.port.Statistics() // empty if the device is gone
	statistics["rx_errors"] += d.rxErrors.Load()
	statistics["tx_errors"] += d.txErrors.Load()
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
