package device

import (
	"errors"
	"fmt"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spin"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/vhostuser"
)

// vhost is a vhost-user socket, and the guest behind it when there is one.
//
// A thread takes a ring's lock and then reads guest. So once guest is nil and
// each lock has been seen free, no thread uses the old guest's memory.
type vhost struct {
	guest   atomic.Pointer[dpdk.GuestInfo]
	buffers atomic.Pointer[family]
	// These are contended only while the guest changes its queues, when two transmit queues may lead to one ring.
	rx, tx [dpdk.MaxQueuePairs]spin.Lock

	relay   vhostuser.Relay
	backend backend
	changed func()

	rxErrors, resets atomic.Uint64

	mu        sync.Mutex // not to be taken in guestChanged: its holder may wait for DPDK
	config    datapath.PortConfig
	mtu       int
	adminDown bool
	listening *guestSocket // nil for a client, and until the socket exists
}

func openVhost(config datapath.PortConfig, options Options) (_ Device, err error) {
	client, path := config.Type == datapath.VhostUserClient, config.SocketPath
	if err := checkSocketPath(path); err != nil {
		return nil, err
	}
	d := &vhost{config: config, changed: options.Changed}
	if _, err := d.Update(config); err != nil {
		return nil, err
	}
	if _, taken := guestPaths.LoadOrStore(path, nil); taken {
		return nil, fmt.Errorf("another port uses socket %q; give each port a socket of its own", path)
	}
	d.backend, err = openBackend(options.RunDir, config.Name, dpdk.VhostOptions{
		Changed: d.guestChanged, IOMMU: client && eal.settings.VhostIOMMU, Postcopy: client && eal.settings.VhostPostcopy,
	})
	if err != nil {
		guestPaths.Delete(path)
		return nil, err
	}
	if d.relay = (vhostuser.Relay{Path: path, Client: client, Backend: d.backend.dial}); options.Suspended {
		return d, nil
	}
	if err := d.Resume(vhostuser.Session{}); err != nil {
		return nil, errors.Join(err, d.Close(false))
	}
	return d, nil
}

func (d *vhost) guestChanged(guest *dpdk.GuestInfo) {
	before := d.guest.Swap(guest)
	if (before == nil) != (guest == nil) {
		d.resets.Add(1)
	}
	if guest == nil {
		for pair := range d.rx {
			for d.rx[pair].Held() || d.tx[pair].Held() {
				time.Sleep(time.Microsecond)
			}
		}
	} else if before == nil && guest.Node >= 0 {
		go d.moveBuffers(guest.Node)
	}
	d.changed()
}

// moveBuffers takes buffers from the guest's NUMA node, if that has any to give.
func (d *vhost) moveBuffers(node int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if buffers, err := joinFamily(node, d.mtu); err == nil {
		d.buffers.Store(buffers)
	}
}

func (d *vhost) Receive(thread Thread, queue int, into []*packet.Buffer) (count int) {
	if d.guest.Load() == nil {
		return 0
	}
	t := thread.(*pmdThread)
	d.rx[queue].Lock()
	if guest := d.guest.Load(); guest != nil && queue < guest.Pairs {
		var dropped int
		if count, dropped = t.Dequeue(guest, queue, d.buffers.Load().roomy.Load(), into); dropped > 0 {
			d.rxErrors.Add(uint64(dropped))
		}
	}
	d.rx[queue].Unlock()
	return adopt(t, into[:count], &d.rxErrors)
}

// Send never waits or tries again, so a guest that does not read costs others nothing.
func (d *vhost) Send(thread Thread, queue int, frames []*packet.Buffer) int {
	for {
		guest := d.guest.Load()
		if guest == nil || len(guest.Listening) == 0 {
			return 0
		}
		pair := guest.Listening[queue%len(guest.Listening)]
		d.tx[pair].Lock()
		if d.guest.Load() == guest {
			taken := enqueue(thread.(*pmdThread), guest, pair, prepareFor(guest, frames))
			d.tx[pair].Unlock()
			return taken
		}
		d.tx[pair].Unlock()
	}
}

// enqueue goes on behind a long frame that the guest has no room for, as it may have room for others.
func enqueue(t *pmdThread, guest *dpdk.GuestInfo, pair int, frames []*packet.Buffer) int {
	var refused frameSet
	for next := 0; next < len(frames); next++ {
		if next += t.Enqueue(guest, pair, frames[next:]); next == len(frames) {
			break
		}
		if frames[next].Len() <= defaultMTU+packet.EthernetLen { // the ring is full
			frames = frames[:next]
		} else {
			refused = refused.with(next)
		}
	}
	return refused.moveToEnd(frames)
}

// prepareFor returns the frames that a guest can take: all of them, unless the
// worker still has the Shape of an earlier guest.
func prepareFor(guest *dpdk.GuestInfo, frames []*packet.Buffer) []*packet.Buffer {
	for i, b := range frames {
		switch {
		case !b.Offloaded():
		case b.IsLargeSegment() && !guest.Segments():
			return frames[:i]
		case !guest.Checksums():
			b.FinishChecksum()
		}
	}
	return frames
}

func (d *vhost) Shape() Shape {
	d.mu.Lock()
	defer d.mu.Unlock()
	shape := Shape{RxQueues: 1, TxQueues: 1, MTU: d.mtu, Node: -1, FD: -1}
	if guest := d.guest.Load(); guest != nil {
		shape.RxQueues, shape.TxQueues = max(guest.Pairs, 1), max(len(guest.Listening), 1)
		shape.Node, shape.Checksums, shape.Segments = guest.Node, guest.Checksums(), guest.Segments()
	}
	return shape
}

func (d *vhost) Status() datapath.PortStatus {
	d.mu.Lock()
	defer d.mu.Unlock()
	details := map[string]string{"mode": "server", "status": "disconnected", "socket": d.config.SocketPath}
	if d.config.Type == datapath.VhostUserClient {
		details["mode"] = "client"
	}
	guest := d.guest.Load()
	if guest != nil {
		details["status"] = "connected"
		details["features"] = fmt.Sprintf("0x%016x", guest.Features)
		details["num_of_vrings"] = strconv.Itoa(2 * guest.Pairs)
		details["numa"] = strconv.Itoa(guest.Node)
		details["n_rxq"], details["n_txq"] = strconv.Itoa(guest.Pairs), strconv.Itoa(len(guest.Listening))
	}
	return datapath.PortStatus{
		MAC: d.config.MAC, MTU: d.mtu, AdminUp: !d.adminDown, LinkUp: guest != nil && !d.adminDown,
		LinkResets: d.resets.Load(), Details: details,
	}
}

func (d *vhost) Statistics() map[string]uint64 {
	return map[string]uint64{"rx_errors": d.rxErrors.Load(), "tx_errors": 0}
}

func (d *vhost) Update(config datapath.PortConfig) (bool, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if config.Type != d.config.Type || config.SocketPath != d.config.SocketPath {
		return false, nil
	}
	mtu, err := dpdkMTU(config, minMTU, maxDPDKMTU)
	if err == nil && d.listening != nil {
		err = d.listening.give(config.SocketOwner)
	}
	if err != nil {
		return true, err
	}
	node := -1
	if guest := d.guest.Load(); guest != nil {
		node = guest.Node
	}
	buffers, err := joinFamily(node, mtu)
	if err != nil {
		return true, err
	}
	d.config, d.mtu = config, mtu
	d.buffers.Store(buffers)
	return true, nil
}

func (d *vhost) SetAdminUp(up bool) error {
	d.mu.Lock()
	d.adminDown = !up
	d.mu.Unlock()
	d.changed()
	return nil
}

func (d *vhost) Close(bool) error {
	defer guestPaths.Delete(d.relay.Path)
	return errors.Join(d.relay.Close(), d.backend.close())
}
