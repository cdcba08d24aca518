package vswitch

import (
	"cmp"
	"context"
	"errors"
	"reflect"
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"github.com/vishvananda/netlink"
	"go.uber.org/zap"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/forwarder"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
)

// A device that would not open is tried again, less and less often. Nothing
// announces that a NIC was bound to vfio-pci, or that huge pages were reserved.
var deviceRetries = backoff.ExponentialBackOff{InitialInterval: time.Second, Multiplier: 2, MaxInterval: 8 * time.Second}

// device is an open port of the forwarder. It is safe for concurrent use.
type device struct {
	forwarder *forwarder.Forwarder
	id        datapath.PortID
	own       atomic.Pointer[map[string]uint64] // the driver's statistics, as of the last refresh
}

func (d *device) SetAdminUp(up bool) error { return d.forwarder.SetAdminUp(d.id, up) }

func (d *device) statistics() map[string]uint64 {
	if own := d.own.Load(); own != nil {
		return *own
	}
	return nil
}

func (d *device) Counters() ofproto.PortCounters { return d.combine(d.forwarder.PortCounters(d.id)) }

func (d *device) lostOnReceipt() uint64 {
	own := d.statistics()
	return own["rx_dropped"] + own["rx_missed_errors"]
}

// combine joins what the workers counted with what the driver did.
func (d *device) combine(counted datapath.PortCounters) ofproto.PortCounters {
	own := d.statistics()
	rxDropped, txDropped := counted.Dropped()
	return ofproto.PortCounters{
		RxPackets: counted.Rx.Packets, RxBytes: counted.Rx.Bytes, TxPackets: counted.Tx.Packets, TxBytes: counted.Tx.Bytes,
		RxDropped: rxDropped + d.lostOnReceipt(), TxDropped: txDropped + own["tx_dropped"],
		RxErrors: own["rx_errors"], TxErrors: own["tx_errors"], Collisions: own["collisions"],
		RxFrameErrors: own["rx_frame_err"], RxOverruns: own["rx_over_err"], RxCRCErrors: own["rx_crc_err"],
	}
}

// open opens or reconfigures an interface's device, and sets its failure.
func (s *Switch) open(i *iface) {
	delete(s.failed, i.name)
	switch i.failure = i.problem; {
	case i.failure != nil:
	case !i.hasDevice():
		i.status = datapath.PortStatus{MAC: derivedMAC(i.row), AdminUp: true, LinkUp: true}
	default:
		if i.failure = s.openDevice(i); i.failure != nil {
			i.retryAt, s.failed[i.name] = time.Now().Add(i.retries.NextBackOff()), i
		}
	}
	if i.failure != nil {
		s.closeDevice(i)
	}
	s.updateShare(i)
}

func (s *Switch) openDevice(i *iface) error {
	config := i.device
	if i.isInternal() {
		config.MTU = cmp.Or(config.MTU, i.owner.mtu)
		if i.isLocal() {
			config.MAC = i.owner.mac
		}
	}
	working := i.handle != nil
	if working && reflect.DeepEqual(config, i.applied) {
		return nil
	}
	if !working && config.Type.NeedsDPDK() && s.settingsErr != nil {
		return s.settingsErr
	}
	earlier, open := s.Forwarder.PortConfig(i.name)
	id, status, err := s.Forwarder.OpenPort(config)
	i.refusal = nil
	if err != nil && open && config.Type == earlier.Type && config.Devargs == earlier.Devargs && config.SocketPath == earlier.SocketPath {
		// A setting that the device cannot take is no reason to cut its traffic, nor to leave it unpoliced.
		s.log.Warn("the interface keeps its earlier settings", zap.String("interface", i.name), zap.Error(err))
		earlier.Ingress, earlier.Egress, earlier.Queueing, earlier.Affinity = config.Ingress, config.Egress, config.Queueing, config.Affinity
		i.refusal, config = err, earlier
		id, status, err = s.Forwarder.OpenPort(config)
	}
	if err != nil {
		return err
	}
	if i.handle == nil || i.handle.id != id {
		if i.handle != nil {
			delete(s.devices, i.handle.id)
		}
		i.handle, s.devices[id] = &device{forwarder: s.Forwarder, id: id}, i
	}
	if status.Gone {
		return errors.New("the device vanished as it was being configured; the port will open when it is back")
	}
	i.applied, i.retries = config, deviceRetries
	i.setStatus(status)
	s.pending.opened = append(s.pending.opened, id)
	return nil
}

// closeDevice gives up a device, which closes once ofproto has let go of it.
func (s *Switch) closeDevice(i *iface) {
	if i.handle != nil {
		delete(s.devices, i.handle.id)
		s.pending.closing = append(s.pending.closing, i.handle.id)
		i.handle = nil
		s.updateShare(i)
	}
}

// handleOf returns the open device of an interface or a socket, or nil.
func (s *Switch) handleOf(id datapath.PortID) *device {
	if i := s.devices[id]; i != nil {
		return i.handle
	}
	if _, socket := s.socketAt(id); socket != nil {
		return socket.handle
	}
	return nil
}

func (s *Switch) takeDeviceChanges() {
	for id, status := range s.Forwarder.TakeChanges() {
		if i := s.devices[id]; i != nil {
			i.setStatus(status)
			s.deviceChanged(i)
		} else {
			s.socketChanged(id, status)
		}
	}
}

func (s *Switch) deviceChanged(i *iface) {
	if i.status.Gone {
		s.detach(i)
		s.closeDevice(i)
		s.retry(i) // another device may have its name by now
		return
	}
	i.owner.openflow.SetPortStatus(i.ofport, portStatus(i.status))
	s.pending.sync = true
	s.updateShare(i)
	s.reportInterface(i)
}

func (s *Switch) retry(i *iface) {
	if i != nil {
		s.pending.interfaces[i.name] = i
	}
}

func (s *Switch) retryDPDK() {
	for _, i := range s.failed {
		if i.device.Type.NeedsDPDK() {
			s.retry(i)
		}
	}
}

// watchLinks names each kernel device that appears or changes. A name that is
// lost costs only time, since failed devices are also retried by the clock.
func (s *Switch) watchLinks(ctx context.Context) <-chan string {
	updates, names := make(chan netlink.LinkUpdate), make(chan string, 1024)
	if err := netlink.LinkSubscribeWithOptions(updates, ctx.Done(), netlink.LinkSubscribeOptions{ReceiveBufferSize: 1 << 22}); err != nil {
		s.log.Warn("cannot watch for new devices; they will be noticed a few seconds late", zap.Error(err))
		return nil
	}
	go func() {
		for update := range updates {
			if update.Header.Type == unix.RTM_NEWLINK {
				select {
				case names <- update.Attrs().Name:
				default:
				}
			}
		}
	}()
	return names
}
