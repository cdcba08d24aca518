package pmd

import (
	"errors"
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
)

// Service is the manager as the control process calls it, through net/rpc.
type Service struct {
	m      *manager
	levels *logging.Levels
	stop   func()
}

// State describes the forwarder to a control process that has just met it.
func (s *Service) State(_ datapath.None, state *datapath.State) error {
	defer s.m.lock()()
	*state = datapath.State{Settings: s.m.settings, DPDK: s.m.dpdk, Ports: map[datapath.PortID]datapath.PortConfig{}}
	state.Conntrack = s.m.connections.Settings()
	for id, p := range s.m.ports {
		state.Ports[id] = p.config
	}
	return nil
}

// Configure applies all settings but those of EAL.
func (s *Service) Configure(settings datapath.Settings, _ *datapath.None) error {
	defer s.m.lock()()
	return s.m.configure(settings)
}

// SetLog changes what the forwarder logs, and opens its log file anew.
func (s *Service) SetLog(settings logging.Settings, _ *datapath.None) error {
	return s.levels.Adopt(settings)
}

// StartDPDK starts EAL, unless that was tried before.
func (s *Service) StartDPDK(settings datapath.EALSettings, state *datapath.DPDKState) error {
	defer s.m.lock()()
	s.m.startDPDK(settings)
	*state = s.m.dpdk
	return nil
}

// Open opens or reconfigures a port. A port that refuses a change goes on as it was.
func (s *Service) Open(request datapath.OpenRequest, status *datapath.PortStatus) (err error) {
	defer s.m.lock()()
	*status, err = s.m.open(request.ID, request.Config)
	return err
}

// Start lets those of the ports that are open receive.
func (s *Service) Start(ids []datapath.PortID, _ *datapath.None) (err error) {
	defer s.m.lock()()
	s.m.tendNICs() // while those that have yet to start lose nothing by it
	for _, id := range ids {
		if p := s.m.ports[id]; p != nil && !p.started {
			p.started = true
			err = errors.Join(err, s.m.publish(p))
		}
	}
	return err
}

// Close closes a port, and removes a kernel device that it made.
func (s *Service) Close(id datapath.PortID, _ *datapath.None) error {
	defer s.m.lock()()
	if p := s.m.ports[id]; p != nil { // one that could not be restored is closed already
		return s.m.closePort(p, false)
	}
	return nil
}

// ReleaseUnused gives the host back the devices of system ports that were removed while no forwarder ran.
func (s *Service) ReleaseUnused(datapath.None, *datapath.None) error {
	defer s.m.lock()()
	return device.ReleaseUnused(s.m.runDir)
}

// SetAdminUp brings a port up or down.
func (s *Service) SetAdminUp(request datapath.AdminRequest, _ *datapath.None) error {
	return s.withPort(request.ID, func(p *port) error {
		defer s.m.stale.add(p.id)
		return p.device.SetAdminUp(request.Up)
	})
}

// Inject makes a port receive a frame.
func (s *Service) Inject(request datapath.InjectRequest, _ *datapath.None) error {
	return s.withPort(request.ID, func(p *port) (err error) {
		w := s.m.kernel
		w.do(func() {
			b := w.Alloc(len(request.Frame))
			if b == nil {
				err = fmt.Errorf("no buffer holds a frame of %d bytes", len(request.Frame))
				return
			}
			copy(b.Bytes(), request.Frame)
			w.receive(w.links[p.id].Load(), []*packet.Buffer{b})
		})
		return err
	})
}

func (s *Service) withPort(id datapath.PortID, use func(*port) error) error {
	defer s.m.lock()()
	p := s.m.ports[id]
	if p == nil {
		return fmt.Errorf("the forwarder has no port %d", id)
	}
	return use(p)
}

// Statistics returns the devices' own counters.
func (s *Service) Statistics(ids []datapath.PortID, statistics *map[datapath.PortID]map[string]uint64) error {
	defer s.m.lock()()
	for _, id := range ids {
		if p := s.m.ports[id]; p != nil {
			(*statistics)[id] = p.statistics()
		}
	}
	return nil
}

// ShowCaptures returns when no frame bypasses the captures that are on.
func (s *Service) ShowCaptures(datapath.None, *datapath.None) error {
	defer s.m.lock()()
	s.m.reviewShortcuts()
	return nil
}

// Watch waits until the status of some ports has changed, and names them. Only
// the newest call gets any.
func (s *Service) Watch(_ datapath.None, ids *[]datapath.PortID) error {
	*ids = s.m.changed.await()
	return nil
}

// Status returns the present status of those of the ports that are open.
func (s *Service) Status(ids []datapath.PortID, statuses *map[datapath.PortID]datapath.PortStatus) error {
	defer s.m.lock()()
	s.m.refreshPorts()
	for _, id := range ids {
		if p := s.m.ports[id]; p != nil {
			(*statuses)[id] = p.status
		}
	}
	return nil
}

// Workers describes the running workers, without their counters.
func (s *Service) Workers(_ datapath.None, workers *[]datapath.WorkerStatus) error {
	defer s.m.lock()()
	*workers = s.m.describeWorkers()
	return nil
}

// Pools describes DPDK's pools of buffers.
func (s *Service) Pools(_ datapath.None, pools *[]datapath.PoolStatus) error {
	defer s.m.lock()()
	*pools = device.Pools()
	return nil
}

// Rebalance assigns all receive queues anew, by their load.
func (s *Service) Rebalance(datapath.None, *datapath.None) error {
	defer s.m.lock()()
	return s.m.schedule(true)
}

// Stop ends the forwarder. With cleanup, the kernel devices that it made go too.
func (s *Service) Stop(cleanup bool, _ *datapath.None) error {
	defer s.m.lock()()
	s.m.cleanup = cleanup
	s.stop()
	return nil
}
