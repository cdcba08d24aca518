package pmd

import "github.com/dpdkswitchd/dpdkswitchd/internal/datapath"

// carrierChanged may be called from any thread. It takes no lock that a change of a port holds.
func (m *manager) carrierChanged(id datapath.PortID, up bool) {
	if m.kernel.linkHost.setCarrier(id, up); !up {
		m.lostLinks.add(id)
	}
}

// WatchLostLinks waits until some NICs have lost their link, and names them. Only the newest call gets any.
func (s *Service) WatchLostLinks(_ datapath.None, ids *[]datapath.PortID) error {
	*ids = s.m.lostLinks.await()
	return nil
}
