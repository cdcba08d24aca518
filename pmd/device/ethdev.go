package device

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync/atomic"
	"syscall"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// ethdev is a NIC or a virtual device, driven through DPDK's generic interface.
type ethdev struct {
	port dpdk.Port
	// plain says that the driver delivers only contiguous, finished frames.
	plain bool
	setup dpdk.PortSetup

	info   dpdk.PortInfo
	config datapath.PortConfig
	replay *replay
	lease  lease
	// reopening keeps the device attached across Close, so that a TAP device
	// keeps its addresses and a NIC is not reset.
	reopening bool
	link      linkMonitor

	rxErrors, txErrors atomic.Uint64
}

func openEthdev(config datapath.PortConfig, options Options) (Device, error) {
	args, socket := devargs(config.Devargs).withSocketFile(options.RunDir)
	if err := args.check(); err != nil {
		return nil, err
	}
	replay, err := args.replays()
	if err != nil {
		return nil, err
	}
	if slices.Contains(args.values("role"), "server") {
		removeDeadSocket(socket)
	}
	port, err := claimPort(config.Name, args)
	if err != nil {
		return nil, err
	}
	d := &ethdev{port: port, replay: replay, config: config}
	if err := d.start(options.TxQueues); err != nil {
		_ = d.stop() // the first error is the one that helps
		return nil, err
	}
	d.link.start(port, options.Changed)
	return d, nil
}

func (d *ethdev) start(txQueues int) (err error) {
	if d.info, err = d.port.Info(); err != nil {
		return err
	}
	if d.setup, err = planSetup(d.config, d.info, txQueues); err != nil {
		return err
	}
	d.plain = d.replay != nil || d.info.Driver == "net_null"
	const remedy = "%w; check options:n_rxq, n_rxq_desc, n_txq_desc and mtu_request against the driver's guide"
	if err := d.port.Configure(&d.setup); err != nil {
		return fmt.Errorf(remedy, err)
	}
	if d.lease, err = d.leaseBuffers(); err != nil {
		return err
	}
	if err := d.port.Start(d.setup, d.lease.pool); err != nil {
		return fmt.Errorf(remedy, err)
	}
	// Devices without a filter have no such switch, and an untrusted virtual
	// function still works for its own address.
	if err := d.port.ReceiveAll(); err != nil && !errors.Is(err, syscall.ENOTSUP) {
		eal.log.Warn(fmt.Sprintf("port %q receives only frames for its own address: %v", d.config.Name, err))
	}
	return d.applyLive(d.config, datapath.PortConfig{})
}

func isVirtual(info dpdk.PortInfo) bool { return info.Bus == "vdev" }

func hasNoRings(info dpdk.PortInfo) bool {
	return info.Driver == "net_null" || info.Driver == "net_pcap"
}

// planSetup fits a configuration to a device. Queue counts are wishes, as in
// Open vSwitch; the status tells what became of them.
func planSetup(config datapath.PortConfig, info dpdk.PortInfo, txQueues int) (dpdk.PortSetup, error) {
	const virtualDescriptors, mostDescriptors = 1024, 1 << 15
	descriptors := hugepages.NICDescriptors
	if isVirtual(info) {
		descriptors = virtualDescriptors
	}
	s := dpdk.PortSetup{
		RxQueues:      min(max(config.RxQueues, 1), info.MaxRxQueues),
		TxQueues:      min(max(txQueues, 1), info.MaxTxQueues),
		RxDescriptors: min(cmp.Or(config.RxDescriptors, descriptors), mostDescriptors),
		TxDescriptors: min(cmp.Or(config.TxDescriptors, descriptors), mostDescriptors),
	}
	// Where queues come in pairs, a transmit queue without its receive queue is
	// refused (net_tap), or draws frames to a queue that nobody polls.
	if paired := isVirtual(info) && !hasNoRings(info) || info.Driver == "net_virtio"; paired {
		s.TxQueues = min(s.RxQueues, info.MaxTxQueues)
	}
	// net_tap only pretends: it does the work in software, and not for IPv6 segments.
	if info.Driver != "net_tap" {
		s.Checksums, s.Segments = info.Checksums, info.Segments
	}
	var err error
	s.MTU, err = dpdkMTU(config, info.MinMTU, info.MaxMTU)
	return s, err
}

func (d *ethdev) leaseBuffers() (lease, error) {
	if d.replay != nil {
		room := min(d.replay.longest+packet.Headroom, 0xffff-packet.Headroom) // it may be moved for more headers
		return leasePrivate(d.info.Node, room, d.replay.frames)
	}
	rx, tx := d.setup.RxQueues*d.setup.RxDescriptors, d.setup.TxQueues*d.setup.TxDescriptors
	if isVirtual(d.info) {
		tx = 0
	}
	if hasNoRings(d.info) {
		rx = 0
	}
	return leaseShared(d.info.Node, d.setup.MTU, rx, tx)
}

// applyLive sets what can change while the device runs.
func (d *ethdev) applyLive(config, before datapath.PortConfig) error {
	if config.MAC != before.MAC && config.MAC != [6]byte{} {
		if err := d.port.SetMAC(config.MAC); err != nil {
			return fmt.Errorf("%s: %w; choose another address, or remove it", net.HardwareAddr(config.MAC[:]), err)
		}
	}
	want := config.FlowControl
	// A NIC may come up with flow control on, so it is turned off too.
	if err := d.port.SetFlowControl(want.Rx, want.Tx, want.Autoneg); err != nil && want != (datapath.FlowControl{}) {
		return fmt.Errorf("%w; remove options:rx-flow-ctrl, tx-flow-ctrl and flow-ctrl-autoneg", err)
	}
	return nil
}

func (d *ethdev) Receive(thread Thread, queue int, into []*packet.Buffer) int {
	t := thread.(*pmdThread)
	count := t.Receive(d.port, queue, into)
	if d.plain {
		return count
	}
	return adopt(t, into[:count], &d.rxErrors)
}

// adopt counts the frames that Thread.Adopt had to drop.
func adopt(t *pmdThread, frames []*packet.Buffer, dropped *atomic.Uint64) int {
	kept := t.Adopt(frames)
	if kept < len(frames) {
		dropped.Add(uint64(len(frames) - kept))
	}
	return kept
}

func (d *ethdev) Send(thread Thread, queue int, frames []*packet.Buffer) int {
	t := thread.(*pmdThread)
	if !d.setup.Checksums {
		return t.Send(d.port, queue, frames)
	}
	taken := 0
	for i, b := range frames {
		if !b.Offloaded() || !delegate(b) || t.Prepare(d.port, queue, frames[i:i+1]) == 1 {
			continue
		}
		if taken += t.Send(d.port, queue, frames[taken:i]); taken < i {
			return taken
		}
		t.Free(frames[i : i+1])
		d.txErrors.Add(1)
		taken++
	}
	return taken + t.Send(d.port, queue, frames[taken:])
}

// delegate asks a DPDK device to finish a frame. It reports false if that had to be done here.
func delegate(b *packet.Buffer) bool {
	request, delegated := b.Delegate()
	if delegated {
		dpdk.RequestOffload(b, request)
	}
	return delegated
}

func (d *ethdev) Shape() Shape {
	return Shape{
		RxQueues: d.setup.RxQueues, TxQueues: d.setup.TxQueues, MTU: d.setup.MTU, Node: d.info.Node,
		Checksums: d.setup.Checksums, Segments: d.setup.Segments, FD: -1,
	}
}

func (d *ethdev) Update(config datapath.PortConfig) (bool, error) {
	before := d.config
	if config.Type != before.Type || config.Devargs != before.Devargs {
		return false, nil
	}
	mtu, err := dpdkMTU(config, d.info.MinMTU, d.info.MaxMTU)
	if err != nil {
		return true, err
	}
	if mtu != d.setup.MTU || config.RxQueues != before.RxQueues ||
		config.RxDescriptors != before.RxDescriptors || config.TxDescriptors != before.TxDescriptors {
		d.reopening = d.replay == nil
		return false, nil
	}
	if config.MAC != before.MAC || config.FlowControl != before.FlowControl {
		if err := d.applyLive(config, before); err != nil {
			return true, err
		}
	}
	d.config = config
	return true, nil
}

func (d *ethdev) Close(bool) error {
	d.link.stop()
	return d.stop()
}

func (d *ethdev) stop() error {
	err := errors.Join(d.port.Stop(), releasePort(d.port, d.reopening))
	if d.lease.release != nil {
		d.lease.release()
	}
	return err
}
