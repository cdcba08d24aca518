package device

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/fence"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/qos"
)

// fenced is what system and afxdp ports share: a device of the host's, which is kept from the host's stack.
type fenced struct {
	netdev
	fence      fence.Fence
	unfenced   error       // why the host's stack can still send on the device
	pushesTags atomic.Bool // the fence does
	probedDown bool        // as ProbeCarrier last found it
}

func findEthernet(name string) (*netlink.LinkAttrs, error) {
	if err := checkDeviceName(name); err != nil {
		return nil, err
	}
	link, err := netlink.LinkByName(name)
	if _, absent := errors.AsType[netlink.LinkNotFoundError](err); absent {
		// ovs-cni and Kube-OVN look for the words before the semicolon.
		return nil, fmt.Errorf("could not open network device %s (No such device); create it, or give the interface a type, such as internal or dpdk", name)
	} else if err != nil {
		return nil, fmt.Errorf("look for network device %s: %w", name, err)
	}
	attrs := link.Attrs()
	if attrs.EncapType != "ether" {
		return nil, fmt.Errorf("%s carries %s frames; only an Ethernet device can be a port", name, attrs.EncapType)
	}
	attrs.Name = name
	return attrs, nil
}

func newFenced(attrs *netlink.LinkAttrs, fd int, options Options) fenced {
	return fenced{
		netdev: netdev{fd: fd, changed: options.Changed, carrierChanged: options.Carrier},
		fence:  fence.Fence{Owner: fence.OwnerOf(options.RunDir), IfIndex: attrs.Index},
	}
}

// withoutMAC keeps a device that is not ours at its own address.
func withoutMAC(config datapath.PortConfig) datapath.PortConfig {
	config.MAC = [6]byte{}
	return config
}

// bePromiscuous holds for as long as the packet socket is open.
func bePromiscuous(socket, index int) error {
	return unix.SetsockoptPacketMreq(socket, unix.SOL_PACKET, unix.PACKET_ADD_MEMBERSHIP, &unix.PacketMreq{Ifindex: int32(index), Type: unix.PACKET_MR_PROMISC})
}

// closePacketSocket does not wait, as the kernel takes tens of milliseconds over it.
func closePacketSocket(socket int) { go func() { _ = unix.Close(socket) }() }

// raiseFence fails if the device's frames would reach the host's stack.
func (d *fenced) raiseFence() (err error) {
	d.unfenced, err = d.fence.Raise()
	d.pushesTags.Store(err == nil && d.unfenced == nil)
	if errors.Is(err, unix.ENOENT) || errors.Is(err, unix.EOPNOTSUPP) {
		err = fmt.Errorf("%w; run \"modprobe -a sch_ingress cls_bpf\"", err)
	}
	if err != nil {
		return needsPrivilege(fmt.Errorf("keep the host's stack off %s: %w", d.name, err))
	}
	return nil
}

// mendFence undoes a "tc qdisc del".
func (d *fenced) mendFence() {
	if !d.fence.Stands() {
		if err := d.raiseFence(); err != nil {
			d.unfenced = err
		}
		d.changed()
	}
}

func (d *fenced) Status() datapath.PortStatus {
	status := d.netdev.Status()
	if d.unfenced != nil && status.Details != nil {
		status.Details["host_can_send"] = d.unfenced.Error()
	}
	return status
}

func (d *fenced) Statistics() map[string]uint64 {
	kernel, present := d.kernelStatistics()
	if present {
		d.mendFence()
	}
	return map[string]uint64{
		"rx_errors":        kernel.RxErrors + d.rxErrors.Load(),
		"tx_errors":        kernel.TxErrors + d.txErrors.Load(),
		"rx_missed_errors": kernel.RxMissedErrors,
		"rx_crc_err":       kernel.RxCrcErrors,
		"rx_frame_err":     kernel.RxFrameErrors,
		"rx_over_err":      kernel.RxOverErrors,
		"collisions":       kernel.Collisions,
	}
}

// ReleaseUnused gives the host back each device that an earlier forwarder of the run
// directory had as a system or afxdp port, and that is no port now.
func ReleaseUnused(runDir string) error {
	owner, err := fence.OwnerOf(runDir), restoreUnused(runDir)
	lowered := owner.LowerAll(func(ifIndex int) (used bool) {
		links.Lock()
		defer links.Unlock()
		if used = links.byIndex[ifIndex] != nil; !used && (fence.Fence{Owner: owner, IfIndex: ifIndex}).Stands() {
			err = errors.Join(err, qos.Kernel{IfIndex: ifIndex}.Clear())
		}
		return used
	})
	return errors.Join(err, lowered)
}
