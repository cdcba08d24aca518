package pmd

import (
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
)

// A restart takes a NIC's link down for a moment.
const (
	// restartGap lies between those of healthy NICs, so that a bond keeps a member.
	restartGap = 10 * time.Second
	// offloadsLinger keeps a guest that is replaced by another from causing two.
	offloadsLinger = time.Minute
)

// nicSchedule is what the manager knows to time the restarts of NICs.
type nicSchedule struct {
	disturbed  time.Time // when a working NIC was last restarted
	unfinished time.Time // when a port last could receive unfinished frames in bulk
}

func (m *manager) deviceOptions(id datapath.PortID) device.Options {
	return device.Options{
		Needs: m.needs(), MostTxQueues: min(len(m.usable), datapath.MaxWorkers), RunDir: m.runDir,
		Changed: func() { m.stale.add(id) },
		Carrier: func(up bool) {
			if !m.releasing.Load() {
				m.kernel.linkHost.setCarrier(id, up)
			}
		},
		Without: func(f func()) { m.without(m.ports[id], f) },
	}
}

// needs does not count internal ports as a source of unfinished frames: every bridge has one, and few carry much.
func (m *manager) needs() device.Needs {
	for _, p := range m.ports {
		if kind := p.config.Type; kind.ReceivesUnfinished() && kind != datapath.Internal {
			m.nics.unfinished = time.Now()
			break
		}
	}
	pmds := len(m.settings.Cores)
	if pmds == 0 { // there may come to be one on each node
		nodes := map[int]bool{}
		for _, id := range m.usable {
			nodes[m.core(id).node] = true
		}
		pmds = len(nodes)
	}
	return device.Needs{TxQueues: pmds, Unfinished: time.Since(m.nics.unfinished) < offloadsLinger}
}

// without calls f while no worker uses a port's device.
func (m *manager) without(p *port, f func()) {
	idle := *m.links[p.id].Load()
	idle.shape.RxQueues, idle.shape.TxQueues = 0, 0
	m.replaceLink(p, &idle)
	m.everyWorker(func(*worker) {})
	f()
	m.republish(p)
	m.changed.add(p.id)
}

func (m *manager) republish(p *port) {
	if err := m.publish(p); err != nil {
		m.log.Error("cannot follow a change of a port", zap.String("port", p.config.Name), zap.Error(err))
	}
}

// tendNICs restarts those that are sick, or that no longer suit the other ports and the PMDs.
func (m *manager) tendNICs() {
	var ids []datapath.PortID
	for id, p := range m.ports {
		if _, tended := p.device.(device.Tended); tended && !m.resting {
			ids = append(ids, id)
		}
	}
	slices.Sort(ids)
	needs := m.needs()
	for _, id := range ids {
		p := m.ports[id]
		working := p.started && p.status.LinkUp
		if !p.device.(device.Tended).Tend(needs, !working || time.Since(m.nics.disturbed) > restartGap) {
			continue
		}
		if m.stale.add(id); p.started {
			m.nics.disturbed = time.Now()
		}
	}
}

// Detach gives up a device that no port uses, and tells whether DPDK had it.
func (s *Service) Detach(name string, had *bool) (err error) {
	defer s.m.lock()()
	*had, err = device.Detach(name)
	return err
}
