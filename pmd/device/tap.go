package device

import (
	"errors"
	"fmt"
	"path/filepath"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// tap is a device that the switch creates, and whose other side is the
// kernel's network stack. It is persistent, so that it outlives a forwarder.
type tap struct {
	netdev
	notePath string
	moved    whereabouts // as the note has them
	away     bool        // it has left, even if it could not be followed yet
	held     heldNamespace
	deleted  bool // the worker's: it has said so
}

const tunPath = "/dev/net/tun"

func openTap(config datapath.PortConfig, options Options) (Device, error) {
	if err := checkDeviceName(config.Name); err != nil {
		return nil, err
	}
	d := &tap{netdev: netdev{changed: options.Changed}}
	if options.RunDir != "" {
		d.notePath = filepath.Join(options.RunDir, config.Name+".moved")
	}
	attrs, err := d.reclaim(config.Name, options.Borrow)
	if err != nil { // it never moved, is gone, or is where no name leads
		d.note(whereabouts{})
		if d.fd, err = claimTap(config.Name, options.Borrow); err != nil {
			return nil, err
		}
		attrs = lentAttrs(config.Name, options.Lent)
	}
	if err := d.setUp(attrs, config); err != nil {
		return nil, errors.Join(err, unix.Close(d.fd))
	}
	return d, nil
}

// lentAttrs describes a borrowed device, which may have moved. It returns nil for any other.
func lentAttrs(name string, lent datapath.PortStatus) *netlink.LinkAttrs {
	if lent.IfIndex == 0 {
		return nil
	}
	attrs := &netlink.LinkAttrs{Index: lent.IfIndex, MTU: lent.MTU, HardwareAddr: lent.MAC[:]}
	if link, err := netlink.LinkByIndex(lent.IfIndex); err == nil {
		attrs = link.Attrs()
	}
	attrs.Name = name
	return attrs
}

// claimTap opens a TAP device of the thread's namespace, which it creates if need be.
func claimTap(name string, borrow func(string) int) (fd int, err error) {
	if fd = borrow(tapRole); fd >= 0 {
		return fd, nil
	}
	request, err := unix.NewIfreq(name)
	if err != nil {
		return -1, err
	}
	fd, err = unix.Open(tunPath, unix.O_RDWR|unix.O_NONBLOCK|unix.O_CLOEXEC, 0)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ENODEV) {
		return -1, fmt.Errorf("open %s: %w; run \"modprobe tun\", or pass the device to this container", tunPath, err)
	} else if err != nil {
		return -1, needsPrivilege(fmt.Errorf("open %s: %w", tunPath, err))
	}
	request.SetUint16(unix.IFF_TAP | unix.IFF_NO_PI | unix.IFF_VNET_HDR)
	switch err = unix.IoctlIfreq(fd, unix.TUNSETIFF, request); {
	case err == nil:
		return fd, nil
	case errors.Is(err, unix.EINVAL):
		err = fmt.Errorf("%s already names a device of another kind; choose another name, or add that device with no type", name)
	case errors.Is(err, unix.EBUSY):
		err = fmt.Errorf("another program has TAP device %s open; choose another name, or add that device with no type", name)
	default:
		err = needsPrivilege(fmt.Errorf("create TAP device %s: %w", name, err))
	}
	return -1, errors.Join(err, unix.Close(fd))
}

// setUp readies a claimed device. Only one that has moved or is borrowed comes with attrs.
func (d *tap) setUp(attrs *netlink.LinkAttrs, config datapath.PortConfig) error {
	if attrs == nil {
		link, err := netlink.LinkByName(config.Name)
		if err != nil {
			return fmt.Errorf("look for TAP device %s: %w", config.Name, err)
		}
		attrs = link.Attrs()
	}
	err := errors.Join(
		unix.IoctlSetPointerInt(d.fd, unix.TUNSETVNETHDRSZ, vnetHeaderLen),
		unix.IoctlSetInt(d.fd, unix.TUNSETOFFLOAD, unix.TUN_F_CSUM|unix.TUN_F_TSO4|unix.TUN_F_TSO6|unix.TUN_F_TSO_ECN))
	if err != nil {
		return fmt.Errorf("set up TAP device %s: %w", config.Name, err)
	}
	if err := d.attach(attrs, config); err != nil {
		return err
	}
	// Last, so that a new device vanishes if anything else fails.
	if err := unix.IoctlSetInt(d.fd, unix.TUNSETPERSIST, 1); err != nil {
		unwatchLink(&d.netdev)
		return fmt.Errorf("make TAP device %s persistent: %w", config.Name, err)
	}
	return nil
}

func (d *tap) Receive(thread Thread, _ int, into []*packet.Buffer) int {
	t, count := thread.(*kernelThread), 0
	for range into {
		area := &t.areas[0][0]
		read, _, errno := unix.RawSyscall(unix.SYS_READ, uintptr(d.fd), uintptr(unsafe.Pointer(area.Base)), uintptr(area.Len))
		if errno != 0 {
			// A device that is deleted in another namespace sends no event, and its descriptor stays ready.
			if errno == unix.EBADFD && !d.deleted {
				d.deleted = true
				d.changed()
			}
			break
		}
		if into[count] = t.collect(0, int(read)); into[count] != nil {
			count++
		} else {
			d.rxErrors.Add(1)
		}
	}
	return count
}

func (d *tap) Send(thread Thread, _ int, frames []*packet.Buffer) int {
	t, closed := thread.(*kernelThread), false
	var refused frameSet
	for i, b := range frames {
		errno := unix.EAGAIN
		if !closed {
			vector := t.outgoing(0, b)
			_, _, errno = unix.RawSyscall(unix.SYS_WRITEV, uintptr(d.fd), uintptr(unsafe.Pointer(vector)), uintptr(len(vector)))
		}
		if errno != 0 {
			refused, closed = refused.with(i), d.noteRefusal(errno)
		}
	}
	return t.freeSent(frames, refused)
}

func (d *tap) Status() datapath.PortStatus {
	status := d.netdev.Status()
	if d.away = status.Gone; !d.away {
		d.note(whereabouts{})
	} else if unix.IoctlIfreq(d.fd, unix.TUNGETIFF, new(unix.Ifreq)) == nil && !d.held.abandoned() {
		// A device that was renamed, or moved into a container, still works. No event tells of its link there.
		if d.follow() {
			status = d.netdev.Status()
		}
		status.Gone, status.AdminUp, status.LinkUp = false, true, true
	}
	return status
}

func (d *tap) Statistics() map[string]uint64 {
	if (d.away || d.moved != whereabouts{}) && (d.follow() || d.held.abandoned()) {
		d.changed()
	}
	kernel, _ := d.kernelStatistics()
	return map[string]uint64{
		"rx_errors":        d.rxErrors.Load(),
		"tx_errors":        d.txErrors.Load(),
		"rx_missed_errors": kernel.TxDropped, // what the kernel sends, the switch receives
		"rx_crc_err":       0, "rx_frame_err": 0, "rx_over_err": 0, "collisions": 0,
	}
}

func (d *tap) Update(config datapath.PortConfig) (bool, error) {
	if config.Type != datapath.Internal && config.Type != datapath.Tap {
		return false, nil
	}
	return true, d.configure(config)
}

func (d *tap) Close(keep bool) error {
	unwatchLink(&d.netdev)
	if !keep {
		d.note(whereabouts{})
		_ = unix.IoctlSetInt(d.fd, unix.TUNSETPERSIST, 0) // fails only if the device is gone already
	}
	return unix.Close(d.fd)
}
