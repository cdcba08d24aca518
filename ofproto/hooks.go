package ofproto

import (
	"context"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/unixctl"
)

// This file is where the features beside OpenFlow keep their state and hear of
// events. Every function runs under the lock, or before any other can.

type (
	switchFeatures struct{}
	bridgeFeatures struct{}
	portFeatures   struct{}
)

// startFeatures may start goroutines in s.running, which end with ctx.
func (s *Switch) startFeatures(_ context.Context) {}

func (s *Switch) tickFeatures() {}

// upcall dispatches the packet of a datapath.Upcall action.
func (s *Switch) upcall(cookie uint64, key *flow.Key, frame []byte) {
	s.packetIn(cookie, key, frame)
}

func (b *Bridge) added() {}

// removed runs after the bridge's ports were removed.
func (b *Bridge) removed() {}

// portAdded and portChanged run before the port is shown to the pipeline and to controllers.
func (b *Bridge) portAdded(_ *port) {}

func (b *Bridge) portChanged(_ *port) {}

func (b *Bridge) portRemoved(_ *port) {}

// mayBeLive reports whether the port's protocols let it carry traffic. Call
// Bridge.refreshPort when the answer changes.
func (p *port) mayBeLive() bool { return true }

// featureCommands lists further ovs-appctl commands, which run under the lock.
func (s *Switch) featureCommands() []unixctl.Command { return nil }
