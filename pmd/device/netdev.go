package device

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// netdev is what system and TAP ports share: a network device of the kernel,
// which others may change at any time.
type netdev struct {
	name           string
	index          int
	fd             int
	changed        func()
	carrierChanged func(up bool) // may be nil
	tamed          bool          // offloads are off for its sake

	rxErrors, txErrors atomic.Uint64
	mtu                atomic.Int64 // as of the last Shape, so that Send judges frames as its caller did

	mu      sync.Mutex
	last    netlink.LinkAttrs // as the kernel last described it
	carrier bool              // as its events have it, which miss no change
	resets  uint64
}

func checkDeviceName(name string) error {
	if name == "" || name == "." || name == ".." || len(name) >= unix.IFNAMSIZ || strings.ContainsAny(name, "/:% \t\n\v\f\r\x00") {
		return fmt.Errorf("%q cannot name a kernel device; use at most %d bytes, without '/', ':', '%%' or spaces", name, unix.IFNAMSIZ-1)
	}
	return nil
}

// needsPrivilege adds the remedy to an error that is a lack of permission.
func needsPrivilege(err error) error {
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		return fmt.Errorf("%w; run the switch as root, or with CAP_NET_ADMIN and CAP_NET_RAW", err)
	}
	return err
}

func hasCarrier(attrs *netlink.LinkAttrs) bool { return attrs.RawFlags&unix.IFF_LOWER_UP != 0 }

// attach starts to follow the device, and gives it the configured MTU and MAC.
func (d *netdev) attach(attrs *netlink.LinkAttrs, config datapath.PortConfig) error {
	d.name, d.index, d.last, d.carrier = attrs.Name, attrs.Index, *attrs, hasCarrier(attrs)
	d.mtu.Store(int64(attrs.MTU))
	if err := watchLink(d); err != nil {
		return err
	}
	if err := d.configure(config); err != nil {
		unwatchLink(d)
		return err
	}
	return nil
}

// refresh reads the device again. It is absent if it was deleted, or moved to
// another namespace.
func (d *netdev) refresh() (attrs netlink.LinkAttrs, present bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	link, err := netlink.LinkByIndex(d.index)
	if err == nil {
		d.last = *link.Attrs()
	}
	_, absent := errors.AsType[netlink.LinkNotFoundError](err)
	return d.last, !absent
}

func (d *netdev) handle() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: d.index}}
}

func (d *netdev) configure(config datapath.PortConfig) error {
	attrs, present := d.refresh()
	if !present {
		return nil // it is no longer ours to configure
	}
	if config.MTU != 0 && config.MTU != attrs.MTU {
		if err := netlink.LinkSetMTU(d.handle(), config.MTU); errors.Is(err, unix.EINVAL) {
			return fmt.Errorf("%s cannot have an MTU of %d; set mtu_request within the limits that \"ip -d link show %s\" prints", d.name, config.MTU, d.name)
		} else if err != nil {
			return needsPrivilege(fmt.Errorf("set the MTU of %s: %w", d.name, err))
		}
		d.mu.Lock()
		d.last.MTU = config.MTU
		d.mu.Unlock()
	}
	if config.MAC != [6]byte{} && !bytes.Equal(config.MAC[:], attrs.HardwareAddr) {
		if err := netlink.LinkSetHardwareAddr(d.handle(), config.MAC[:]); err != nil {
			return needsPrivilege(fmt.Errorf("give %s the address %s: %w", d.name, net.HardwareAddr(config.MAC[:]), err))
		}
	}
	return nil
}

func (d *netdev) Shape() Shape {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.mtu.Store(int64(d.last.MTU))
	return Shape{RxQueues: 1, TxQueues: 1, MTU: d.last.MTU, Node: -1, Checksums: true, Segments: true, FD: d.fd}
}

func (d *netdev) Status() datapath.PortStatus {
	attrs, present := d.refresh()
	status := datapath.PortStatus{MTU: attrs.MTU, IfIndex: d.index, Gone: !present || attrs.Name != d.name}
	copy(status.MAC[:], attrs.HardwareAddr)
	d.mu.Lock()
	status.LinkResets = d.resets
	d.mu.Unlock()
	if !status.Gone {
		status.AdminUp, status.LinkUp = attrs.RawFlags&unix.IFF_UP != 0, hasCarrier(&attrs)
		if describeDriver(d.name, &status); status.Details["driver_name"] == "veth" {
			status.Details["peer_ifindex"] = strconv.Itoa(attrs.ParentIndex)
		}
	}
	return status
}

func (d *netdev) SetAdminUp(up bool) error {
	set := netlink.LinkSetDown
	if up {
		set = netlink.LinkSetUp
	}
	if err := set(d.handle()); err != nil {
		return needsPrivilege(fmt.Errorf("bring %s up or down: %w", d.name, err))
	}
	return nil
}

// kernelStatistics returns the kernel's counters, from the kernel's point of view.
func (d *netdev) kernelStatistics() (_ netlink.LinkStatistics, present bool) {
	attrs, present := d.refresh()
	if attrs.Statistics == nil {
		return netlink.LinkStatistics{}, present
	}
	return *attrs.Statistics, present
}

// noteRefusal takes the kernel's reason for not sending a frame, and reports whether
// that holds for all frames: the device is full, down or gone.
func (d *netdev) noteRefusal(errno unix.Errno) (closed bool) {
	switch errno {
	case unix.EAGAIN, unix.ENETDOWN, unix.ENXIO, unix.EIO, unix.EBADFD:
		return true
	case unix.EINVAL, unix.EMSGSIZE:
		d.txErrors.Add(1)
	}
	return false
}
