package device

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/qos"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/xdp"
)

// afxdp is a device of the kernel, reached through an AF_XDP socket on each of its
// queues. Without a PMD, its descriptor is an epoll instance that holds them all.
type afxdp struct {
	fenced
	open     atomic.Pointer[xdpQueues] // nil while they are being replaced
	sending  sync.Mutex                // among kernel-port workers; PMDs bring their own locks
	noBuffer atomic.Uint64

	// The manager's.
	config      datapath.PortConfig
	without     func(func())
	node        int
	promiscuous int // a packet socket that receives nothing
	offloads    offloadNote
	offloadsOn  error // why some are
	earlier     xdp.Losses
}

// xdpQueues shares the sockets out among the port's receive queues, which may be fewer.
type xdpQueues struct {
	*xdp.Sockets
	plan   xdpPlan
	groups []socketGroup
}

type socketGroup struct {
	sockets []*xdp.Socket
	next    int // whose turn it is
	_       [96]byte
}

// xdpPlan is what the settings and the device ask of the sockets.
type xdpPlan struct {
	mode               string // may be empty, for the best that works
	needWakeup         bool
	sockets, receivers int
	senders, chunk     int
}

func largestMTU(chunk int) int {
	return chunk - xdp.Headroom - packet.EthernetLen - 2*packet.VLANLen
}

func openAFXDP(config datapath.PortConfig, options Options) (_ Device, err error) {
	attrs, err := findEthernet(config.Name)
	if err != nil {
		return nil, err
	}
	d := &afxdp{fenced: newFenced(attrs, -1, options), config: config, without: options.Without, node: nodeOfDevice(busAddress(config.Name)), promiscuous: -1}
	if err := checkXDPMTU(config, attrs.MTU); err != nil {
		return nil, err
	}
	d.tamed = true
	if err := d.attach(attrs, withoutMAC(config)); err != nil {
		return nil, err
	}
	wasFenced := d.fence.Stands()
	if err := d.start(options); err != nil {
		return nil, errors.Join(err, d.Close(wasFenced))
	}
	return d, nil
}

func checkXDPMTU(config datapath.PortConfig, present int) error {
	if most := largestMTU(xdp.LargeChunk); config.MTU > most || config.MTU == 0 && present > most {
		return fmt.Errorf("an afxdp port can have an MTU of at most %d; lower mtu_request, or give the port no type", most)
	}
	return nil
}

func (d *afxdp) start(options Options) (err error) {
	if d.config.Type == datapath.AFXDPNoPMD {
		if d.fd, err = unix.EpollCreate1(unix.EPOLL_CLOEXEC); err != nil {
			return fmt.Errorf("create an epoll instance: %w", err)
		}
	}
	if d.promiscuous, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); err == nil {
		err = bePromiscuous(d.promiscuous, d.index)
	}
	if err != nil {
		return needsPrivilege(fmt.Errorf("make %s promiscuous: %w", d.name, err))
	}
	if err := errors.Join(d.raiseFence(), qos.Kernel{IfIndex: d.index}.Clear()); err != nil {
		return err
	}
	d.offloads = readOffloadNote(options.RunDir, d.name, d.index)
	d.offloadsOn = d.offloads.turnOff()
	plan, err := d.planFor(d.config)
	if err != nil {
		return err
	}
	sockets, err := xdp.Adopt(options.Borrow)
	switch {
	case err != nil:
		return err
	case sockets == nil:
		return d.connect(plan)
	}
	plan.sockets, plan.chunk = sockets.Queues, sockets.Chunk // Tend sees to any difference
	return d.use(sockets, plan)
}

func (d *afxdp) planFor(config datapath.PortConfig) (xdpPlan, error) {
	rx, tx := countChannels(d.name)
	if rx > xdp.MaxQueues {
		return xdpPlan{}, fmt.Errorf("%s has %d queues, and an afxdp port at most %d; run \"ethtool -L %[1]s combined NUMBER\"", d.name, rx, xdp.MaxQueues)
	}
	plan := xdpPlan{mode: config.XDPMode, needWakeup: !config.AlwaysWake, sockets: rx, receivers: 1, senders: 1, chunk: xdp.SmallChunk}
	if config.Type == datapath.AFXDP {
		plan.receivers, plan.senders = min(max(config.RxQueues, 1), rx), min(rx, tx)
	}
	if d.netdev.Shape().MTU > largestMTU(plan.chunk) {
		plan.chunk = xdp.LargeChunk
	}
	return plan, nil
}

// connect opens the sockets in the mode of the plan, or else in the best that the device has.
func (d *afxdp) connect(plan xdpPlan) (err error) {
	for mode, name := range xdp.ModeNames {
		if plan.mode != "" && plan.mode != name {
			continue
		}
		var sockets *xdp.Sockets
		sockets, err = xdp.Open(d.index, d.node, xdp.Config{Mode: xdp.Mode(mode), NeedWakeup: plan.needWakeup, Queues: plan.sockets, Chunk: plan.chunk})
		if err == nil {
			return d.use(sockets, plan)
		} else if errors.Is(err, xdp.ErrTaken) {
			return fmt.Errorf("%w; stop it, or run \"ip link set %s xdp off\"", xdp.ErrTaken, d.name)
		}
	}
	if plan.mode != "" && plan.mode != xdp.Generic.String() && !errors.Is(err, unix.EPERM) {
		return fmt.Errorf("%s cannot work in XDP mode %s: %w; remove options:xdp-mode, so that the switch chooses", d.name, plan.mode, err)
	}
	return needsPrivilege(fmt.Errorf("take %s by AF_XDP: %w", d.name, err))
}

func (d *afxdp) use(sockets *xdp.Sockets, plan xdpPlan) error {
	plan.receivers, plan.senders = min(plan.receivers, sockets.Queues), min(plan.senders, sockets.Queues)
	queues := &xdpQueues{sockets, plan, make([]socketGroup, plan.receivers)}
	for i, socket := range sockets.Queue {
		group := &queues.groups[i%plan.receivers]
		if group.sockets = append(group.sockets, socket); d.fd < 0 {
			continue
		}
		if err := unix.EpollCtl(d.fd, unix.EPOLL_CTL_ADD, socket.FD(), &unix.EpollEvent{Events: unix.EPOLLIN}); err != nil {
			sockets.Close()
			return fmt.Errorf("watch a socket for frames: %w", err)
		}
	}
	d.open.Store(queues)
	return nil
}

// follow replaces the sockets if the configuration or the device asks for others, and reports whether it did.
func (d *afxdp) follow(config datapath.PortConfig) (replaced bool, err error) {
	old := d.open.Load()
	plan, err := d.planFor(config)
	if err != nil || old == nil || plan == old.plan {
		return false, err
	}
	d.open.Store(nil)
	d.without(func() {
		d.earlier = d.earlier.Plus(old.Losses())
		old.Close()
		if err = d.connect(plan); err != nil {
			plan.mode, plan.needWakeup = old.plan.mode, old.plan.needWakeup
			_ = d.connect(plan) // without sockets the port is gone, and is opened anew
		}
	})
	return true, err
}

func (d *afxdp) Receive(t Thread, queue int, into []*packet.Buffer) (count int) {
	queues := d.open.Load()
	if queues == nil || queue >= len(queues.groups) {
		return 0
	}
	group := &queues.groups[queue]
	for range group.sockets {
		if group.next++; group.next >= len(group.sockets) {
			group.next = 0
		}
		socket := group.sockets[group.next]
		if waiting := min(socket.Waiting(), len(into)-count); waiting > 0 {
			if count += d.receiveFrom(t, socket, queues.Chunk, into[count:][:waiting]); count == len(into) {
				break
			}
		}
	}
	return count
}

func (d *afxdp) receiveFrom(t Thread, socket *xdp.Socket, longest int, into []*packet.Buffer) int {
	if polling, ok := t.(*pmdThread); ok && longest <= StandardFrame && polling.AllocBurst(into) {
		socket.Receive(into)
		return len(into)
	}
	for i := range into {
		into[i] = t.Alloc(socket.NextLen(i))
	}
	socket.Receive(into)
	count := len(slices.DeleteFunc(into, func(b *packet.Buffer) bool { return b == nil }))
	d.noBuffer.Add(uint64(len(into) - count))
	return count
}

func (d *afxdp) Send(t Thread, queue int, frames []*packet.Buffer) int {
	queues := d.open.Load()
	if queues == nil || queue >= len(queues.Queue) {
		return 0
	}
	if d.fd >= 0 {
		d.sending.Lock()
		defer d.sending.Unlock()
	}
	sent := queues.Queue[queue].Send(frames)
	t.Free(frames[:sent])
	return sent
}

func (d *afxdp) Shape() Shape {
	shape := Shape{MTU: d.netdev.Shape().MTU, Node: d.node, FD: d.fd}
	if queues := d.open.Load(); queues != nil {
		shape.RxQueues, shape.TxQueues, shape.MTU = queues.plan.receivers, queues.plan.senders, min(shape.MTU, largestMTU(queues.Chunk))
	}
	return shape
}

func (d *afxdp) Status() datapath.PortStatus {
	status, queues := d.fenced.Status(), d.open.Load()
	if status.Gone = status.Gone || queues == nil; status.Gone {
		return status
	}
	status.MTU = min(status.MTU, largestMTU(queues.Chunk))
	status.Details["xdp-mode"] = queues.Mode.String()
	status.Details["n_rxq"], status.Details["n_txq"] = strconv.Itoa(queues.plan.receivers), strconv.Itoa(queues.plan.senders)
	if d.offloadsOn != nil {
		status.Details["offloads_left_on"] = d.offloadsOn.Error()
	}
	return status
}

func (d *afxdp) Statistics() map[string]uint64 {
	statistics, lost := d.fenced.Statistics(), d.earlier
	if queues := d.open.Load(); queues != nil {
		lost = lost.Plus(queues.Losses())
	}
	statistics["rx_missed_errors"] += lost.Missed
	statistics["rx_dropped"], statistics["tx_dropped"] = d.noBuffer.Load(), lost.Dropped
	return statistics
}

func (d *afxdp) Update(config datapath.PortConfig) (bool, error) {
	if config.Type != d.config.Type {
		return false, nil
	}
	if err := checkXDPMTU(config, 0); err != nil {
		return true, err
	}
	if err := d.configure(withoutMAC(config)); err != nil {
		return true, err
	}
	_, err := d.follow(config)
	if err == nil {
		d.config = config
	}
	return true, err
}

// Tend follows what others do to the device's MTU and queues. That has disturbed it already.
func (d *afxdp) Tend(Needs, bool) bool {
	if queues := d.open.Load(); queues != nil && d.fd >= 0 {
		queues.Queue[0].Flush() // no PMD comes by for frames that a full device left waiting
	}
	replaced, _ := d.follow(d.config) // with too many queues it goes on with those that it has
	return replaced
}

// Lend returns the descriptors that Options.Borrow gives to the next forwarder.
func (d *afxdp) Lend() map[string]int {
	if queues := d.open.Load(); queues != nil {
		return queues.Lend()
	}
	return nil
}

func (d *afxdp) Close(keep bool) error {
	unwatchLink(&d.netdev)
	if queues := d.open.Swap(nil); queues != nil {
		queues.Close()
	}
	_ = unix.Close(d.fd) // one that was never made is refused
	closePacketSocket(d.promiscuous)
	if keep {
		return nil
	}
	return errors.Join(d.offloads.restore(), d.fence.Lower())
}
