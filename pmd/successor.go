package pmd

import (
	"errors"
	"maps"
	"os"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/handover"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/rights"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
)

// This file is the handover as a forwarder that stands by sees it. Control furnishes that
// one like any other, but its workers rest, and it disturbs no device, until TakeOver.

func (m *manager) standBy() (err error) {
	m.sockets = datapath.StandbySockets(m.runDir, os.Getpid())
	m.rest()
	m.predecessor, err = handover.Dial(m.runDir)
	return err
}

func (m *manager) standsBy() bool {
	defer m.lock()()
	return m.predecessor != nil
}

// openDevice opens a device, or as much of it as the predecessor allows.
func (m *manager) openDevice(id datapath.PortID, config datapath.PortConfig) (device.Device, *heritage, error) {
	options, old := m.deviceOptions(id), m.predecessor
	inherited, lacksDPDK := old != nil && old.Has(id, config), old != nil && config.Type.NeedsDPDK() && !m.dpdk.Tried
	if !inherited && !lacksDPDK {
		opened, err := device.Open(config, options)
		return opened, nil, err
	}
	loan := handover.Loan{Port: handover.Port{MTU: config.MTU, AdminUp: true, Node: anywhere}}
	if inherited {
		if err := old.Ask(handover.Request{Do: handover.Lend, Ports: []datapath.PortID{id}}, &loan); err != nil {
			return nil, nil, err
		}
	}
	lent := map[string]int{}
	for _, file := range loan.Files {
		lent[file.Role] = file.FD
	}
	defer func() { rights.Close(slices.Collect(maps.Values(lent))...) }()
	stub, h := newAbsent(loan.Port)
	if lacksDPDK || loan.Sharing != handover.ByFiles && loan.Sharing != handover.ByGuests {
		return stub, h, nil
	}
	options.Suspended, options.Lent = true, loan.Status()
	options.Borrow = func(role string) int {
		fd, found := lent[role]
		if delete(lent, role); !found {
			return -1
		}
		return fd
	}
	opened, err := device.Open(config, options)
	switch {
	case err != nil:
		return nil, nil, err
	case len(lent) > 0: // this version has opened its own, which would see the same frames again
		return stub, h, opened.Close(true)
	case loan.Sharing == handover.ByFiles:
		h.begin(opened)
	}
	if !loan.AdminUp && !config.Type.InKernel() {
		err = opened.SetAdminUp(false)
	}
	return opened, h, err
}

// mustPostponeDPDK reports whether EAL can start only once the predecessor has ended.
func (m *manager) mustPostponeDPDK(settings datapath.EALSettings) bool {
	if m.predecessor == nil || !m.predecessor.DPDK {
		return false
	}
	if m.obstacle == "" {
		if m.obstacle = device.Obstacle(settings, m.predecessor.HugeBytes); m.obstacle != "" {
			m.log.Warn("DPDK's ports will stop until DPDK has started anew, as it cannot start beside the old forwarder", zap.String("cause", m.obstacle))
		}
	}
	return m.obstacle != ""
}

// TakeOver puts a forwarder that stands by in charge. After an error it must be killed.
func (s *Service) TakeOver(datapath.None, *datapath.None) error {
	defer s.m.lock()()
	old := s.m.predecessor
	if old == nil {
		return errors.New("the forwarder is in charge already")
	}
	if err := s.m.succeed(old); err != nil {
		return err
	}
	s.m.predecessor = nil
	old.Close()
	return nil
}

// succeed opens the devices that cannot be shared while the predecessor still forwards
// for the others. So it can go on whole if one fails, and the others stop only for a moment.
func (m *manager) succeed(old *handover.Predecessor) error {
	var kept, unshared []datapath.PortID
	var opening []*port
	for _, p := range m.portsInOrder() {
		if !old.Has(p.id, p.config) {
			continue
		}
		if kept = append(kept, p.id); p.isAbsent() && (m.dpdk.Tried || !p.config.Type.NeedsDPDK()) {
			unshared, opening = append(unshared, p.id), append(opening, p)
		}
	}
	m.warm()
	m.connections.Load(conntrack.Clock()) // which leaves little for the next time
	var released handover.Released
	if err := old.Ask(handover.Request{Do: handover.Release, Ports: unshared}, &released); err != nil {
		return err
	}
	for _, p := range opening {
		if was, found := released.Ports[p.id]; found {
			p.heritage.was = was
		}
		if err := m.awaken(p); err != nil {
			return err
		}
	}

	began := time.Now()
	var yielded handover.Yielded
	if err := old.Ask(handover.Request{Do: handover.Yield, Ports: kept}, &yielded); err != nil {
		return err
	}
	_ = old.Send(&handover.Request{Do: handover.Take}) // it fails only if the predecessor has died, and so cannot go on either
	var starting sync.WaitGroup
	starting.Go(m.takeCharge)
	for _, guests := range yielded.Guests {
		p := m.ports[guests.Port]
		p.heritage.guests = handedGuests(guests)
		starting.Go(func() { m.wakeGuests(p) })
	}
	m.connections.Load(conntrack.Clock())
	m.connections.Own()
	parked := m.share(yielded.Packets())
	starting.Wait()
	m.resume(parked)
	m.log.Info("took over from the old forwarder", zap.Int("ports", len(kept)), zap.Duration("pause", time.Since(began)))

	for id, queues := range yielded.Queues {
		if p := m.ports[id]; p != nil {
			p.queueCounts = handedQueues(queues)
		}
	}
	m.refreshPorts()
	return nil
}

// warm returns once each worker has the megaflows that its first packets will need. PMDs have those of their queues already.
func (m *manager) warm() {
	m.everyWorker(func(w *worker) {
		if w.pipeline.Serve(datapath.TunnelPort); w.polls() {
			return
		}
		w.pipeline.Serve(datapath.NoPort)
		for id, p := range m.ports {
			if p.server != nil {
				w.pipeline.Serve(id)
			}
		}
	})
	m.kernel.awaitWarmth()
	for _, w := range m.pmds {
		w.awaitWarmth()
	}
}

// share gives each packet to the worker that will receive those behind it.
func (m *manager) share(packets []*datapath.ParkedPacket) map[*worker][]*datapath.ParkedPacket {
	shares := map[*worker][]*datapath.ParkedPacket{}
	for _, packet := range packets {
		w, p := &m.kernel.worker, m.ports[datapath.PortID(packet.Key.InPort.Get())]
		switch {
		case !packet.Polled || len(m.pmds) == 0:
		case p != nil && len(p.queues) > 0:
			w = &p.queues[0].owner.Load().worker
		default:
			w = &m.pmds[0].worker
		}
		shares[w] = append(shares[w], packet)
	}
	return shares
}
