// Package session runs the OpenFlow connections of a bridge.
//
// A connection has a goroutine that reads and one that writes, and waits for its own
// peer without any lock. It takes the slow path's lock for a bufferful of requests at a
// time, and that lock guards all here unless a member says otherwise. Echoes need none.
package session

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Bridge is a bridge with its connections. Its methods need the lock unless they say otherwise.
type Bridge struct {
	*bridge.Bridge
	flushConntrack func(*openflow.CTFlush) error
	sockets        []*stream.Remote // for Listen and Disconnect alone
	versions       atomic.Uint32    // openflow.Versions
	snoopers       snoopers

	config      Config
	datapathID  uint64 // as controllers know it
	controllers map[string]*controller
	conns       map[*conn]struct{}
	monitoring  map[*conn]struct{}

	generation     uint64 // of the latest role request, if hasGeneration
	hasGeneration  bool
	inheritedRoles map[string]openflow.Role // by target, until that connects
	relay          relay

	refusals     []refusal // oldest first
	refusedConns uint64

	lastContact time.Time // with a primary controller
	failedOpen  bool
	failing     bool // applyFailMode is running

	// Space for reuse.
	scratch []byte
	match   flow.Match
}

// Attach gives a new bridge its controllers' side. flushConntrack serves a request to
// forget connections, and is called without the lock.
func Attach(core *bridge.Bridge, flushConntrack func(*openflow.CTFlush) error) *Bridge {
	b := &Bridge{
		Bridge: core, flushConntrack: flushConntrack, config: Config{Secure: true},
		controllers: map[string]*controller{}, conns: map[*conn]struct{}{}, monitoring: map[*conn]struct{}{},
	}
	core.Observer = observer{b}
	return b
}

// Of returns what Attach did.
func Of(core *bridge.Bridge) *Bridge { return core.Observer.(observer).b }

// Listen opens the management and snoop sockets. It needs no lock.
func (b *Bridge) Listen() (err error) {
	management := &controller{bridge: b}
	management.set(ControllerConfig{Type: Service, InactivityProbe: -1}, false)
	for suffix, handler := range map[string]stream.Handler{".mgmt": management.serve, ".snoop": b.snoop} {
		target, parseErr := stream.Parse("punix:"+b.Name+suffix, 0, b.Switch.Options.RunDir)
		if parseErr != nil {
			return parseErr
		}
		socket := stream.Start(target, stream.Options{Log: b.Switch.PeerLog}, handler)
		b.sockets = append(b.sockets, socket)
		err = errors.Join(err, socket.Status().LastError)
	}
	return err
}

// Configure changes what differs. An error lists the settings that were refused; the rest apply.
func (b *Bridge) Configure(config Config) error {
	old, hadPrimary := b.config, b.hasPrimary()
	b.config = config
	err := errors.Join(b.setProtocols(config.Protocols), b.setControllers(config.Controllers))
	switch hasPrimary := b.hasPrimary(); {
	case hasPrimary && !hadPrimary:
		b.lastContact = b.Switch.Now()
		b.flush("it got its first controller")
	case hadPrimary && !hasPrimary:
		b.flush("it lost its last controller")
	case !hasPrimary && config.Secure != old.Secure:
		b.flush("its fail mode changed")
	}
	for c := range b.conns {
		if !b.allowedVersions().Has(c.codec.Version) || b.datapathID != b.Config.DatapathID && c.primary() {
			c.hangUp()
		}
	}
	b.datapathID = b.Config.DatapathID
	b.applyFailMode()
	b.startControllers()
	return err
}

func (b *Bridge) allowedVersions() openflow.Versions { return openflow.Versions(b.versions.Load()) }

func (b *Bridge) setProtocols(names []string) (err error) {
	var versions openflow.Versions
	for v := openflow.V10; v <= openflow.AllVersions.Highest(); v++ {
		if slices.Contains(names, v.String()) {
			versions |= 1 << v
		}
	}
	for _, name := range names {
		if !slices.Contains(strings.Split(versions.String(), ","), name) {
			err = fmt.Errorf("protocol %q is not implemented; choose from %v", name, openflow.AllVersions)
		}
	}
	b.versions.Store(uint32(cmp.Or(versions, openflow.AllVersions)))
	return err
}

// Disconnect closes the bridge's sockets and waits for their handlers. It must be called without the lock.
func (b *Bridge) Disconnect() {
	b.Switch.Lock()
	remotes := b.sockets
	for _, c := range b.controllers {
		remotes = append(remotes, c.remote)
	}
	b.sockets, b.controllers = nil, nil
	b.Switch.Unlock()
	for _, remote := range remotes {
		remote.Close()
	}
}

// Connections counts those that are open.
func (b *Bridge) Connections() int { return len(b.conns) }

// Reconnect ends the connections of the primary controllers.
func (b *Bridge) Reconnect() {
	for c := range b.conns {
		if c.primary() {
			c.hangUp()
		}
	}
}

// updateMissListeners lets the forwarder drop the packets that miss while nobody would hear of them.
func (b *Bridge) updateMissListeners() {
	wanted := false
	for c := range b.conns {
		wanted = wanted || c.wantsPacketIn(0, openflow.ReasonImplicitMiss)
	}
	b.Pipeline.SetMissToController(wanted)
}
