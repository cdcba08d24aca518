package pmd

import (
	"errors"
	"fmt"
	"net"
	"os"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/handover"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/process"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/rights"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
)

// This file is the handover as the forwarder that is in charge sees it.

// takePatience is how long forwarding stops for a successor that neither takes over nor ends.
const takePatience = 5 * time.Second

// serveHandovers calls stop when a successor has taken over, and nobody has anything left to ask.
func (m *manager) serveHandovers(listener net.Listener, stop func()) {
	for {
		conn, err := listener.Accept()
		if err != nil {
			return
		}
		m.askers.Add(1)
		go func() {
			m.answer(handover.Conn{UnixConn: conn.(*net.UnixConn)})
			if conn.Close(); m.askers.Add(-1) == 0 && m.relieved.Load() {
				stop()
			}
		}()
	}
}

func (m *manager) answer(conn handover.Conn) {
	for err := error(nil); err == nil; {
		var request handover.Request
		if conn.Receive(&request, 0) != nil {
			return
		}
		switch request.Do {
		case handover.Describe:
			err = m.describe(conn)
		case handover.Lend:
			err = m.lend(conn, request.Ports)
		case handover.ListMegaflows:
			err = conn.Send(listMegaflows(m.memory))
		case handover.Settle:
			err = conn.Send(m.settle(request.Meters))
		case handover.Release:
			m.giveWay(conn, request.Ports)
			return
		default:
			return
		}
	}
}

func (m *manager) describe(conn handover.Conn) error {
	program, err := os.Open(process.Self)
	if err != nil {
		return err
	}
	defer program.Close()
	description := handover.Description{Format: handover.Format, Program: int(program.Fd()), Ports: map[datapath.PortID]datapath.PortConfig{}}
	m.mu.Lock()
	for id, p := range m.ports {
		if !p.status.Gone {
			description.Ports[id] = p.config
		}
	}
	description.HugeBytes, description.DPDK = device.HugeBytes()
	m.mu.Unlock()
	return conn.Send(&description)
}

func (m *manager) lend(conn handover.Conn, ids []datapath.PortID) error {
	defer m.lock()()
	if len(ids) == 0 || m.ports[ids[0]] == nil {
		return conn.Send(&handover.Loan{})
	}
	p := m.ports[ids[0]]
	loan := handover.Loan{Port: p.describe()}
	switch d := p.device.(type) {
	case device.Guests:
		loan.Sharing = handover.ByGuests
	case device.Lender:
		loan.Sharing = handover.ByFiles
		for role, fd := range d.Lend() {
			loan.Files = append(loan.Files, handover.File{Role: role, FD: fd})
		}
	}
	return conn.Send(&loan)
}

// giveWay is a succession, from its Release on. If that fails, the forwarder goes on as it was.
func (m *manager) giveWay(conn handover.Conn, unshared []datapath.PortID) {
	m.succeeding.Lock()
	defer m.succeeding.Unlock()
	peer, err := rights.Peer(conn.UnixConn)
	if err != nil || m.relieved.Load() {
		return
	}
	successor, err := process.Follow(int(peer.Pid))
	if err != nil {
		return
	}
	dismiss := func() {
		_ = successor.Kill() // it may be gone already
		<-successor.Ended
	}
	var request handover.Request
	if err = conn.Send(m.release(unshared)); err == nil {
		err = conn.Receive(&request, handover.Patience)
	}
	defer m.lock()()
	if err == nil && request.Do == handover.Yield {
		if err = m.yield(conn, request.Ports, dismiss); err == nil {
			return
		}
	}
	m.log.Warn("the next forwarder did not take over, so this one goes on", zap.Error(err))
	dismiss() // which frees the devices that it has opened
	m.awakenAll()
}

// release closes devices. Their ports show what they were, so that no protocol of links reacts.
func (m *manager) release(ids []datapath.PortID) *handover.Released {
	defer m.lock()()
	m.releasing.Store(true)
	defer m.releasing.Store(false)
	released := &handover.Released{Ports: map[datapath.PortID]handover.Port{}}
	for _, id := range ids {
		p := m.ports[id]
		if p == nil || p.isAbsent() {
			continue
		}
		closing := p.device
		released.Ports[id] = p.describe()
		p.device, p.heritage = newAbsent(released.Ports[id])
		m.republish(p)
		m.everyWorker(func(*worker) {})
		if err := closing.Close(true); err != nil {
			m.log.Warn("cannot close a port", zap.String("port", p.config.Name), zap.Error(err))
		}
	}
	return released
}

// yield stops forwarding, and goes on with it only if it returns an error.
func (m *manager) yield(conn handover.Conn, kept []datapath.PortID, dismiss func()) error {
	slices.Sort(kept)
	isKept := func(p *port) bool {
		_, found := slices.BinarySearch(kept, p.id)
		return found
	}
	m.rest()
	m.endShortcuts()
	yielded := handover.Yielded{Queues: map[datapath.PortID][]handover.Queue{}}
	var suspended []*port
	for _, p := range m.ports {
		if _, hasGuests := p.device.(device.Guests); hasGuests && isKept(p) {
			suspended = append(suspended, p)
		}
		if q := m.links[p.id].Load().queues; q != nil {
			yielded.Queues[p.id] = queuesToHand(withEarlier(q.Counters(), p.queueCounts))
		}
	}
	yielded.Guests = make([]handover.Guests, len(suspended))
	var stopping sync.WaitGroup
	for i, p := range suspended {
		stopping.Go(func() { yielded.Guests[i] = guestsToHand(p.id, p.device.(device.Guests).Suspend()) })
	}
	m.connections.Disown()
	m.everyWorker(func(w *worker) { w.handParked(&yielded.Parked) })
	stopping.Wait()

	if err := awaitTake(conn, &yielded, dismiss); err != nil {
		m.connections.Own()
		for _, p := range suspended {
			m.wakeGuests(p)
		}
		m.resume(nil)
		return err
	}
	m.relieved.Store(true)
	for _, p := range m.ports {
		if q := m.links[p.id].Load().queues; !isKept(p) {
			if err := m.closePort(p, false); err != nil {
				m.log.Warn("cannot close a port", zap.String("port", p.config.Name), zap.Error(err))
			}
		} else if q != nil {
			m.emptyQueues(p)
		}
	}
	return nil
}

// awaitTake fails only if the successor has ended, and has forwarded nothing.
func awaitTake(conn handover.Conn, yielded *handover.Yielded, dismiss func()) error {
	var request handover.Request
	err := conn.Send(yielded)
	if err == nil {
		err = conn.Receive(&request, takePatience)
	}
	if request.Do != handover.Take {
		dismiss()
		err = errors.Join(err, conn.Receive(&request, takePatience)) // it may have sent that at the last moment
	}
	if request.Do != handover.Take {
		return fmt.Errorf("it did not answer: %w", err)
	}
	return nil
}

// emptyQueues counts the frames that wait in a port's egress queues as dropped.
func (m *manager) emptyQueues(p *port) {
	next := *m.links[p.id].Load()
	next.queues = nil
	m.retireQueues(p, m.replaceLink(p, &next).queues)
}

func (w *worker) handParked(to *handover.Parked) {
	if w.polls() { // for it allocates
		releaseProcessor()
		defer holdProcessor()
	}
	w.pipeline.ShowParked(func(packet *datapath.ParkedPacket) {
		packet.Polled = w.polls()
		to.Add(packet)
	})
}

// endShortcuts takes this process's programs off the sockets, which a successor shares.
func (m *manager) endShortcuts() {
	if m.kernel.shortcuts.wanted.take(); m.kernel.shortcuts.table == nil {
		return
	}
	m.kernel.do(func() { m.kernel.reviewShortcuts(true) })
	for _, p := range m.ports {
		if p.shortcut.attachment != nil {
			p.shortcut.attachment.Close()
			next := *m.links[p.id].Load()
			p.shortcut, next.shortcut = portShortcut{}, portShortcut{}
			m.links[p.id].Store(&next)
		}
	}
}
