package ofproto

import (
	"context"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/unixctl"
)

// This file is where the features beside OpenFlow keep their state and hear of
// events. Every function runs under the lock, or before any other can.

type (
	switchFeatures struct {
		switchLinks
		switchTunnels
	}
	bridgeFeatures struct{ bridgeLinks }
	portFeatures   struct {
		portLink
		portTunnel
	}
)

// startFeatures may start goroutines in s.running, which end with ctx.
func (s *Switch) startFeatures(ctx context.Context) {
	s.startLinks(ctx)
	s.startTunnels(ctx)
}

func (s *Switch) tickFeatures() { s.tickLinks() }

// upcall dispatches the packet of a datapath.Upcall action.
func (s *Switch) upcall(cookie uint64, key *flow.Key, frame []byte) {
	if !s.trapped(cookie, key, frame) {
		s.packetIn(cookie, key, frame)
	}
}

func (b *Bridge) added() { b.aggregates = map[string]*aggregate{} }

// removed runs after the bridge's ports were removed.
func (b *Bridge) removed() {}

// portAdded and portChanged run before the port is shown to the pipeline and to controllers.
func (b *Bridge) portAdded(p *port) { b.addLink(p) }

func (b *Bridge) portChanged(p *port) { b.changeLink(p) }

func (b *Bridge) portRemoved(p *port) { b.removeLink(p) }

// mayBeLive reports whether the port's protocols let it carry traffic. Call
// Bridge.refreshPort when the answer changes.
func (p *port) mayBeLive() bool { return p.protocolsAgree() }

// featureCommands lists further ovs-appctl commands, which run under the lock.
func (s *Switch) featureCommands() []unixctl.Command {
	return slices.Concat(s.switchingCommands(), s.linkCommands(), s.tunnelCommands())
}
