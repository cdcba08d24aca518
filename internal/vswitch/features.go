package vswitch

// This file is where features that live in files of their own join the
// reconciliation. Every function runs under Switch.mu. Each change made to
// ofproto here reaches packets before cur_cfg rises.

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// describePort adds to an interface's configuration before ofproto gets it,
// whenever its Interface or Port row changes. An error fails the interface.
func (s *Switch) describePort(i *iface, config *ofproto.PortConfig) error {
	config.Host = i.device.Type == datapath.Internal || i.device.Type == datapath.Tap
	config.BFD = bfdConfig(i.row)
	return s.describeTunnel(i, config)
}

// portChanged follows a change to a Port row or to its working members.
func (s *Switch) portChanged(b *bridge, port row, members []*iface) {
	s.configureSwitchPort(b, port, members)
}

// portRemoved follows the loss of a Port row, or of its last working member.
func (s *Switch) portRemoved(b *bridge, name string) {
	b.openflow.RemoveSwitchPort(name)
}

// bridgeChanged follows a change to a Bridge row, its set of ports or its
// mirrors, after portChanged.
func (s *Switch) bridgeChanged(b *bridge) {
	s.configureSwitching(b)
}

// rowsChanged sees every batch of changes, with the snapshot already updated.
func (s *Switch) rowsChanged(changes []ovsdb.Change) {
	s.followDatapaths(changes)
}

// describeStatus adds to the columns, and the keys of the status column, that
// are about to be written for a working interface.
func (s *Switch) describeStatus(i *iface, values ovsdb.Values, status map[string]string) {
	s.describeLink(i, values, status)
}

// reportFeatures runs on every tick, to call report or reportInterface for
// what has changed. With refresh, statistics are due too.
func (s *Switch) reportFeatures(refresh bool) {
	s.reportLinks()
	if refresh {
		for _, b := range s.bridges {
			s.reportMirrors(b)
		}
	}
}
