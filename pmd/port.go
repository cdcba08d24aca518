package pmd

import (
	"errors"
	"fmt"
	"reflect"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/spin"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/qos"
)

// port is the manager's record of an open device.
type port struct {
	id     datapath.PortID
	config datapath.PortConfig
	device device.Device
	status datapath.PortStatus
	queues []*rxQueue    // of a polled device
	server *kernelWorker // of any other
	usage  usage
	// Until control knows a port, its frames are left waiting in the device.
	started     bool
	shortcut    portShortcut
	queueCounts []datapath.QueueCounters // of the egress queues that it had before
	heritage    *heritage                // may be nil
}

// link is what workers know of a port. It never changes: the manager publishes another.
type link struct {
	id datapath.PortID
	device.Device
	shape           device.Shape
	polled, up      bool
	server          *kernelWorker
	usage           *usage
	ingress, egress *policer
	queues          *egressQueues
	slowQueues      qos.QueueSet
	shortcut        portShortcut
	// One for each transmit queue that a PMD can use. Later links of the device share them.
	txLocks *[datapath.MaxWorkers]spin.Lock
}

func (m *manager) open(id datapath.PortID, config datapath.PortConfig) (datapath.PortStatus, error) {
	if id < datapath.FirstDevice || id >= datapath.TunnelPort {
		return datapath.PortStatus{}, fmt.Errorf("%d is not the number of a port", id)
	}
	p := m.ports[id]
	started := p != nil && p.started
	if p != nil {
		if err := m.update(p, config); err != nil {
			return datapath.PortStatus{}, err
		}
	}
	if p = m.ports[id]; p == nil {
		opened, heritage, err := m.openDevice(id, config)
		if err != nil {
			return datapath.PortStatus{}, err
		}
		p = &port{id: id, device: opened, heritage: heritage, started: started}
		if m.ports[id] = p; !config.Type.NeedsDPDK() {
			p.server = m.kernel
		}
	}
	p.config = config
	if err := m.publish(p); err != nil {
		return datapath.PortStatus{}, errors.Join(err, m.closePort(p, false))
	}
	return p.status, nil
}

// update reconfigures a port's device in place, or else closes the port. A refusal leaves it as it is.
func (m *manager) update(p *port, config datapath.PortConfig) error {
	if config.Type != p.config.Type {
		return m.closePort(p, false)
	}
	if applied, err := p.device.Update(config); applied || err != nil {
		return err
	}
	return m.closePort(p, true) // a kernel device keeps its addresses for the next open
}

// publish shows the workers a port's present configuration, shape and state.
func (m *manager) publish(p *port) error {
	p.status = p.presentStatus()
	m.kernel.linkHost.setCarrier(p.id, p.status.LinkUp && p.status.AdminUp)
	old := m.links[p.id].Load()
	if old == nil {
		old = &link{shape: device.Shape{FD: -1}}
	}
	l := &link{
		id: p.id, Device: p.device, shape: p.presentShape(), polled: p.config.Type.NeedsDPDK(), up: p.status.AdminUp && !p.status.Gone,
		ingress: old.ingress.with(p.config.Ingress), egress: old.egress.with(p.config.Egress), txLocks: old.txLocks, shortcut: p.shortcut,
		server: p.server, usage: &p.usage,
	}
	if l.polled && l.txLocks == nil {
		l.txLocks = new([datapath.MaxWorkers]spin.Lock)
	}
	if p.status.Gone || !p.started {
		l.shape.FD, l.shape.RxQueues = -1, 0
	}
	l.queues, l.slowQueues = old.queues.with(p.config.Queueing, l), qos.SlowQueues(p.config.Queueing)
	if m.replaceLink(p, l); old.queues != nil && old.queues != l.queues {
		m.retireQueues(p, old.queues)
	}
	if !l.polled {
		return p.server.watch(p.id, old.shape.FD, l.shape.FD)
	}
	p.queues = p.queues[:min(len(p.queues), l.shape.RxQueues)]
	for index := len(p.queues); index < l.shape.RxQueues; index++ {
		p.queues = append(p.queues, &rxQueue{port: p.id, index: index})
	}
	return m.schedule(false)
}

func (m *manager) closePort(p *port, keep bool) error {
	delete(m.ports, p.id)
	var err error
	l := m.replaceLink(p, nil)
	if l != nil && l.queues != nil {
		m.retireQueues(p, l.queues)
	}
	if l != nil && !l.polled {
		err = p.server.watch(p.id, l.shape.FD, -1)
	} else {
		err = m.schedule(false)
	}
	m.everyWorker(func(*worker) {})
	return errors.Join(err, p.device.Close(keep || m.predecessor != nil && p.heritage != nil))
}

func (m *manager) followDevices() {
	defer m.lock()()
	m.refreshPorts()
	m.tendNICs()
}

// refreshPorts acts on the changes that devices have reported.
func (m *manager) refreshPorts() {
	for _, id := range m.stale.take() {
		p := m.ports[id]
		if p == nil {
			continue
		}
		before := p.status
		if m.republish(p); !reflect.DeepEqual(before, p.status) {
			m.changed.add(id)
		}
	}
}
