package bridge

import "github.com/dpdkswitchd/dpdkswitchd/internal/datapath"

// ChangeForwarder moves the megaflows, resident tables, meters and links to a new forwarder.
// It keeps the lock from begin on, so the old one is meanwhile as if control were away.
func (s *Switch) ChangeForwarder(begin func() datapath.Succession) error {
	s.Sync()
	s.ExchangeLinks()
	succession := begin()
	estate := s.Cache.Leave(s.Now())
	s.ExchangeLinks()
	err := s.Cache.Follow(succession, estate, s.Keeper.Forwarder, s.Now())
	if s.ExchangeLinks(); err != nil {
		s.Keeper.Start() // for the megaflows that it has taken up again
	}
	return err
}
