package forwarder

import (
	"errors"
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/handover"
)

type port struct {
	id      datapath.PortID
	config  datapath.PortConfig
	claimed bool // it was asked for, not merely found in an adopted forwarder
	started bool
	anchors []handover.File
	down    bool // as SetAdminUp left it, where the kernel does not remember that
}

func (f *Forwarder) remember(p *port) { f.ports[p.config.Name], f.byID[p.id] = p, p }

func (f *Forwarder) forget(p *port) {
	p.dropAnchors()
	delete(f.ports, p.config.Name)
	delete(f.changes, p.id)
	f.byID[p.id] = nil
}

// freeID goes round, so that packets and megaflows of a closed port are long gone when its ID comes up again.
func (f *Forwarder) freeID() (datapath.PortID, error) {
	for range datapath.MaxPorts {
		if f.lastID = max((f.lastID+1)%datapath.TunnelPort, datapath.FirstDevice); f.byID[f.lastID] == nil {
			return f.lastID, nil
		}
	}
	return 0, fmt.Errorf("the switch has its limit of %d devices; remove a port", datapath.TunnelPort-datapath.FirstDevice)
}

// OpenPort opens the port of that name, or reconfigures it if it is open. If that
// fails for an open port, the caller goes back to its PortConfig, or closes it.
func (f *Forwarder) OpenPort(config datapath.PortConfig) (datapath.PortID, datapath.PortStatus, error) {
	defer f.lock()()
	p := f.ports[config.Name]
	if p == nil {
		id, err := f.freeID()
		if err != nil {
			return 0, datapath.PortStatus{}, err
		}
		p = &port{id: id}
		f.current.Load().zeroPort(id)
	}
	status, err := f.open(f.current.Load(), p.id, config)
	if err != nil {
		return 0, status, err
	}
	p.config, p.claimed = config, true
	p.noteAdminUp(status.AdminUp)
	f.remember(p)
	delete(f.changes, p.id)
	return p.id, status, nil
}

// PortConfig returns what an open port last accepted, perhaps from an earlier control process.
func (f *Forwarder) PortConfig(name string) (config datapath.PortConfig, open bool) {
	defer f.lock()()
	if p := f.ports[name]; p != nil {
		return p.config, true
	}
	return config, false
}

func (f *Forwarder) open(s *session, id datapath.PortID, config datapath.PortConfig) (status datapath.PortStatus, err error) {
	if config.Type.NeedsDPDK() {
		if err := f.startDPDK(s); err != nil {
			return status, err
		}
	}
	err = s.call("Open", datapath.OpenRequest{ID: id, Config: config}, &status)
	return status, err
}

// StartPorts lets new ports receive. Until then their frames wait in the
// devices, so none is lost to a slow path that does not know the port yet.
func (f *Forwarder) StartPorts(ids ...datapath.PortID) error {
	defer f.lock()()
	var started []*port
	for _, id := range ids {
		if p := f.byID[id]; p != nil {
			p.started, started = true, append(started, p)
		}
	}
	if f.proceeded || !f.adopted { // or else Proceed does, when misses are served again
		defer f.anchorPorts(started...)
	}
	return unlessDied(f.Call("Start", ids, nil))
}

// unlessDied drops the error of a call whose effect the next forwarder will have anyway.
func unlessDied(err error) error {
	if errors.Is(err, errDied) {
		return nil
	}
	return err
}

// restorePorts opens every port in a new forwarder.
func (f *Forwarder) restorePorts(s *session, restored func(*port, datapath.PortStatus, error) error) error {
	// EAL is slow, and other ports need not wait for it. A NIC's offloads depend on the guests.
	stageOf := map[datapath.PortType]int{datapath.VhostUser: 1, datapath.VhostUserClient: 1, datapath.AFXDP: 1, datapath.DPDK: 2}
	for stage := range 3 {
		for _, p := range f.byID[:] {
			if p == nil || stageOf[p.config.Type] != stage {
				continue
			}
			status, err := f.open(s, p.id, p.config)
			if err == nil && p.down {
				err = s.call("SetAdminUp", datapath.AdminRequest{ID: p.id}, nil)
				status.AdminUp, status.LinkUp = false, false
			}
			if err == nil && p.started {
				err = s.call("Start", []datapath.PortID{p.id}, nil)
			}
			if err := restored(p, status, err); err != nil {
				return err
			}
		}
	}
	return nil
}

// ClosePort closes a port, and removes a kernel device that it made.
func (f *Forwarder) ClosePort(id datapath.PortID) error {
	defer f.lock()()
	if f.byID[id] == nil {
		return nil
	}
	return f.close(f.byID[id])
}

func (f *Forwarder) close(p *port) error {
	f.forget(p)
	err := f.Call("Close", p.id, nil)
	if errors.Is(err, errDied) {
		f.unclosed = append(f.unclosed, p)
	}
	return unlessDied(err)
}

// removeRemains has a new forwarder remove the devices, fences and sockets of the ports that the last one died before closing.
func (f *Forwarder) removeRemains(s *session) {
	unclosed := f.unclosed
	f.unclosed = nil
	for _, p := range unclosed {
		if kind := p.config.Type; !kind.InKernel() && kind != datapath.VhostUser {
			continue
		}
		// No port is open yet, so neither the name nor the ID is taken.
		if _, err := f.open(s, p.id, p.config); err == nil {
			_ = s.call("Close", p.id, nil) // nothing more can be done about it
		}
	}
}

// CloseUnclaimedPorts closes the ports of an adopted forwarder that OpenPort was not asked for,
// and releases the devices that an earlier forwarder held for such ports.
func (f *Forwarder) CloseUnclaimedPorts() (err error) {
	defer f.lock()()
	for _, p := range f.ports {
		if !p.claimed {
			err = errors.Join(err, f.close(p))
		}
	}
	return errors.Join(err, unlessDied(f.Call("ReleaseUnused", false, nil)))
}

// SetAdminUp brings a port up or down.
func (f *Forwarder) SetAdminUp(id datapath.PortID, up bool) error {
	defer f.lock()()
	err := f.Call("SetAdminUp", datapath.AdminRequest{ID: id, Up: up}, nil)
	if p := f.byID[id]; p != nil && err == nil {
		p.noteAdminUp(up)
	}
	return err
}

func (p *port) noteAdminUp(up bool) { p.down = !up && !p.config.Type.InKernel() }

// Inject makes a port receive a frame. When it returns, the frame was forwarded or parked.
func (f *Forwarder) Inject(id datapath.PortID, frame []byte) error {
	return f.Call("Inject", datapath.InjectRequest{ID: id, Frame: frame}, nil)
}

// DeviceStatistics returns the devices' own counters, by their names in Interface.statistics.
func (f *Forwarder) DeviceStatistics(ids []datapath.PortID) (statistics map[datapath.PortID]map[string]uint64, err error) {
	err = f.Call("Statistics", ids, &statistics)
	return statistics, err
}

// Changed is signalled when TakeChanges has something.
func (f *Forwarder) Changed() <-chan struct{} { return f.changed }

// TakeChanges returns the status of each port that has changed since the last call.
func (f *Forwarder) TakeChanges() map[datapath.PortID]datapath.PortStatus {
	defer f.lock()()
	changes := f.changes
	f.changes = map[datapath.PortID]datapath.PortStatus{}
	return changes
}

func (f *Forwarder) report(id datapath.PortID, status datapath.PortStatus) {
	f.changes[id] = status
	select {
	case f.changed <- struct{}{}:
	default:
	}
}

// relayChanges reports changes of status until the forwarder ends.
func (f *Forwarder) relayChanges(s *session) {
	for {
		var ids []datapath.PortID
		if s.await("Watch", false, &ids) != nil {
			return
		}
		f.reportStatus(s, ids)
	}
}

// reportStatus reads it under the mutex, which orders it with what OpenPort returns.
func (f *Forwarder) reportStatus(s *session, ids []datapath.PortID) {
	defer f.lock()()
	f.readStatus(s, ids)
}

func (f *Forwarder) reportAll() {
	var ids []datapath.PortID
	for _, p := range f.ports {
		ids = append(ids, p.id)
	}
	f.readStatus(f.current.Load(), ids)
}

func (f *Forwarder) readStatus(s *session, ids []datapath.PortID) {
	var statuses map[datapath.PortID]datapath.PortStatus
	if s == f.current.Load() && s.call("Status", ids, &statuses) == nil {
		for id, status := range statuses {
			f.report(id, status)
		}
	}
}
