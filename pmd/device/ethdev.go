package device

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"syscall"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// ethdev is a NIC or a virtual device, driven through DPDK's generic interface.
type ethdev struct {
	// Workers read these, so they change only within Options.Without.
	port dpdk.Port
	tx   transmitter

	rxErrors atomic.Uint64

	config  datapath.PortConfig
	options Options
	args    devargs
	replay  *replay

	attached bool // or else it is gone
	running  bool
	info     dpdk.PortInfo
	setup    dpdk.PortSetup
	lease    lease
	mac      [6]byte
	steering bool
	noSteer  error // why it cannot steer LACP

	monitor monitor
	history
}

func openEthdev(config datapath.PortConfig, options Options) (_ Device, err error) {
	args, socket := devargs(config.Devargs).withSocketFile(options.RunDir)
	if _, made := dpdk.FindPort(config.Devargs); socket != "" && made && !devargs(config.Devargs).setsUpDriver() {
		args = devargs(config.Devargs) // it has its arguments from dpdk-extra
	}
	if err := args.check(); err != nil {
		return nil, err
	}
	d := &ethdev{config: config, options: options, args: args}
	if d.replay, err = args.replays(); err != nil {
		return nil, err
	}
	if args.listens() {
		removeDeadSocket(socket)
	}
	d.monitor.begin(options)
	if err = d.attach(); err == nil {
		err = d.start()
	}
	if err != nil {
		_ = d.Close(false) // the first error is the one that helps
		return nil, err
	}
	return d, nil
}

func (d *ethdev) attach() (err error) {
	if d.port, err = claimPort(d.config.Name, d.args); err != nil {
		return err
	}
	d.attached = true
	if d.info, err = d.port.Info(); err != nil {
		return err
	}
	d.monitor.forgetEvents()
	return d.port.Listen(d.monitor.note)
}

func (d *ethdev) detach() error {
	if !d.attached {
		return nil
	}
	d.attached = false
	d.port.StopListening()
	return releasePort(d.port, d.args, d.info.Representor)
}

// plan fits a configuration to the device. A virtual one gets at once all that it may need, as a restart would cut off its peer.
func (d *ethdev) plan(config datapath.PortConfig) (dpdk.PortSetup, error) {
	needs := d.options.Needs
	if isVirtual(d.info) {
		needs = Needs{TxQueues: d.options.MostTxQueues, Unfinished: true}
	}
	config.SteerLACP = config.SteerLACP && d.noSteer == nil
	return planSetup(config, d.info, needs)
}

// start runs an attached, stopped device by d.config.
func (d *ethdev) start() (err error) {
	const remedy = "%w; check options:n_rxq, n_rxq_desc, n_txq_desc and mtu_request against the driver's guide"
	if d.setup, err = d.plan(d.config); err != nil {
		return err
	}
	if err := d.port.FitDescriptors(&d.setup); err != nil {
		return fmt.Errorf(remedy, err)
	}
	if d.lease, err = d.leaseBuffers(); err != nil {
		return err
	}
	d.setup.FastFree = mayFreeFast(d.setup, d.info, d.lease.pool)
	if err := d.port.Start(d.setup, d.lease.pool); errors.Is(err, syscall.ENOMEM) {
		return fmt.Errorf("%w; %s", err, memoryRemedy(dpdk.HasHugePages()))
	} else if err != nil {
		return fmt.Errorf(remedy, err)
	}
	if d.steering = d.config.SteerLACP && d.noSteer == nil; d.steering {
		if d.noSteer = d.steerLACP(); d.noSteer != nil {
			eal.log.Warn(fmt.Sprintf("port %q receives LACP with all other frames: %v", d.config.Name, d.noSteer))
			return cmp.Or(d.stop(), d.start())
		}
	}
	// Devices without a filter have no such switch, and an untrusted virtual
	// function still works for its own address.
	if err := d.port.ReceiveAll(); err != nil && !errors.Is(err, syscall.ENOTSUP) {
		eal.log.Warn(fmt.Sprintf("port %q receives only frames for its own address: %v", d.config.Name, err))
	}
	if err := d.applyLive(d.config, datapath.PortConfig{}); err != nil {
		return err
	}
	if d.monitor.state().adminDown {
		_ = d.port.SetLinkUp(false) // the workers keep off it anyway
	}
	d.tx, d.running = newTransmitter(d.port, d.info, d.setup, d.lease.pool), true
	queues := d.tx.queues
	if isVirtual(d.info) { // whose peer may well stop reading
		queues = nil
	}
	d.monitor.watch(d.port, queues, driverQuirks[d.info.Driver].missesResets)
	return nil
}

func (d *ethdev) steerLACP() error {
	if d.setup.RxQueues < 2 {
		return errors.New("the device has no second receive queue")
	}
	return d.port.SteerLACP(d.setup.RxQueues)
}

func (d *ethdev) stop() (err error) {
	d.monitor.pause()
	d.running = false
	if d.steering {
		d.port.StopSteering(d.setup.RxQueues)
		d.steering = false
	}
	if d.attached {
		err = d.port.Stop()
	}
	if d.lease.release != nil {
		d.lease.release()
		d.lease = lease{}
	}
	return err
}

func (d *ethdev) leaseBuffers() (lease, error) {
	if d.replay != nil {
		room := min(d.replay.longest+packet.Headroom, 0xffff-packet.Headroom) // it may be moved for more headers
		return leasePrivate(d.info.Node, room, d.replay.frames)
	}
	rx, tx := d.setup.RxQueues*d.setup.RxDescriptors, d.setup.TxQueues*d.setup.TxDescriptors
	if room := hugepages.FrameRoom(d.setup.MTU); d.options.OwnJumboPool && room > StandardFrame {
		return leasePrivate(d.info.Node, room, rx)
	}
	if isVirtual(d.info) {
		tx = 0
	}
	if driverQuirks[d.info.Driver].noRings {
		rx = 0
	}
	return leaseShared(d.info.Node, d.setup.MTU, rx, tx)
}

// applyLive sets what can change while the device runs.
func (d *ethdev) applyLive(config, before datapath.PortConfig) error {
	defer func() { d.mac, _ = d.port.MAC() }() // zero if the device is gone
	// A representor gives its address to its virtual function.
	if mac := cmp.Or(config.VFMAC, config.MAC); mac != cmp.Or(before.VFMAC, before.MAC) && mac != [6]byte{} {
		if err := d.port.SetMAC(mac); err != nil {
			return fmt.Errorf("%s: %w; choose another address, or remove it", net.HardwareAddr(mac[:]), err)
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
	return adopt(t, into[:d.port.Receive(&t.Thread, queue, into)], &d.rxErrors)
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
	return d.tx.send(thread.(*pmdThread), queue, frames)
}

func (d *ethdev) Shape() Shape {
	shape := Shape{MTU: d.setup.MTU, Node: d.info.Node, Checksums: d.setup.Checksums, Segments: d.setup.Segments, AnySegments: d.setup.Tunnels != 0, FD: -1}
	if d.attached {
		shape.RxQueues, shape.TxQueues = d.setup.RxQueues, d.setup.TxQueues
	}
	if !isVirtual(d.info) {
		shape.MinFrame = nicMinFrame
	}
	return shape
}

func (d *ethdev) Update(config datapath.PortConfig) (bool, error) {
	before := d.config
	if config.Type != before.Type || config.Devargs != before.Devargs || !d.attached {
		return false, nil
	}
	wanted, err := d.plan(config)
	if err != nil {
		return true, err
	}
	if present, _ := d.plan(before); wanted != present || config.SteerLACP != before.SteerLACP && d.noSteer == nil {
		if d.replay != nil || driverQuirks[d.info.Driver].startsOnce { // a replay's file is loaded only once
			return false, nil
		}
		return true, d.reconfigure(config, wanted)
	}
	if config.MAC != before.MAC || config.VFMAC != before.VFMAC || config.FlowControl != before.FlowControl {
		if err := d.monitor.apart(func() error { return d.applyLive(config, before) }); err != nil {
			return true, err
		}
	}
	d.config = config
	return true, nil
}

func (d *ethdev) Close(bool) error {
	defer d.monitor.end()
	return errors.Join(d.stop(), d.detach())
}
