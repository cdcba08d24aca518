package device

import (
	"errors"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
)

// history is what an ethdev remembers across its restarts.
type history struct {
	faults datapath.Faults
	// earlier is what the driver had counted each time that it was detached.
	earlier map[string]uint64
	// refused did not start, so it is not worth another loss of the link.
	refused    dpdk.PortSetup
	refusedFor error
}

// restart stops the device and starts it by d.config. Afresh, a NIC is detached in
// between, which resets it and its driver. After an error the device is stopped.
func (d *ethdev) restart(afresh bool) (err error) {
	if afresh = afresh && !isVirtual(d.info); afresh {
		d.earlier = d.driverStatistics()
	}
	_ = d.stop() // a sick device may fail this
	if afresh {
		_ = d.detach() // likewise
		err = d.attach()
	}
	if err == nil {
		err = d.start()
	}
	if err != nil {
		_ = d.stop() // the first error is the one that helps
	}
	return err
}

// revive restarts the device, or else gives it up, and control then opens the port anew.
func (d *ethdev) revive(afresh bool) {
	err := d.restart(afresh)
	if err != nil && !afresh {
		err = d.restart(true)
	}
	if err != nil {
		eal.log.Error("cannot restart a device", zap.String("port", d.config.Name), zap.Error(err))
		_ = d.detach() // nothing more can be done about it
	}
}

// reconfigure restarts the device with another configuration, or else with the present one.
func (d *ethdev) reconfigure(config datapath.PortConfig, wanted dpdk.PortSetup) (err error) {
	if d.refusedFor != nil && wanted == d.refused {
		return d.refusedFor
	}
	d.options.Without(func() {
		before := d.config
		d.config = config
		// A driver may judge the new setup by what is left of the old.
		if err = d.restart(false); err != nil && !isVirtual(d.info) && !errors.Is(err, syscall.ENOMEM) {
			err = d.restart(true)
		}
		if err != nil {
			d.config = before
			d.revive(!d.attached)
		}
	})
	// Memory may come, and an address or flow control is no part of the setup.
	if !errors.Is(err, syscall.ENOMEM) && config.MAC == d.config.MAC && config.VFMAC == d.config.VFMAC && config.FlowControl == d.config.FlowControl {
		d.refused, d.refusedFor = wanted, err
	}
	return err
}

func (d *ethdev) noteFault(cause string) {
	d.faults = datapath.Faults{Count: d.faults.Count + 1, Last: cause, At: time.Now().Unix()}
	eal.log.Error("a device has failed", zap.String("port", d.config.Name), zap.String("cause", cause))
}

func (d *ethdev) Tend(needs Needs, mayDisturb bool) bool {
	if !d.attached {
		return false
	}
	if d.options.Needs = needs; driverQuirks[d.info.Driver].timers {
		dpdk.RunTimers()
	}
	switch events := d.monitor.takeEvents(); {
	case events&dpdk.Removed != 0:
		d.noteFault("it was unplugged, or unbound from its driver")
		d.options.Without(func() { _ = errors.Join(d.stop(), d.detach()) }) // it may no longer answer
	case events&dpdk.NeedsReset != 0:
		d.noteFault("it asked for a reset")
		d.options.Without(func() { d.revive(true) })
	case events&dpdk.Recovering != 0:
		return false
	case events&stalled != 0:
		d.noteFault("a transmit queue stopped")
		d.options.Without(func() { d.revive(true) })
	case events&dpdk.Recovered != 0:
		if d.noteFault("its firmware was reset"); d.steering {
			d.options.Without(func() { d.revive(false) })
		}
	default:
		return mayDisturb && d.follow()
	}
	return true
}

// follow restarts a NIC that the needs have outgrown. Spare transmit queues do no harm.
func (d *ethdev) follow() bool {
	wanted, _ := d.plan(d.config) // as it did when the device started
	if wanted.TxQueues <= d.setup.TxQueues && wanted.Checksums == d.setup.Checksums && (!d.setup.FastFree || isOnlySource(d.lease.pool)) {
		return false
	}
	eal.log.Info("restarting a device", zap.String("port", d.config.Name), zap.Int("n_txq", wanted.TxQueues), zap.Bool("offloads", wanted.Checksums))
	d.options.Without(func() { d.revive(false) })
	return true
}
