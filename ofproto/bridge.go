package ofproto

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// Bridge is one OpenFlow switch. AddBridge, Configure and Delete must not be
// called concurrently for one bridge; every other method may.
type Bridge struct {
	s       *Switch
	name    string
	log     *zap.Logger
	sockets []*stream.Remote

	// The switch's lock guards the rest.

	config   BridgeConfig
	versions openflow.Versions
	pipeline *xlate.Bridge
	tables   *table.Set
	settings [table.NumTables]tableSettings
	ports    map[openflow.Port]*port
	tlv      *flow.TLVMap

	controllers map[string]*controller
	conns       map[*conn]struct{}
	monitoring  map[*conn]struct{}
	snoopers    map[*outbox]struct{}

	generation    uint64 // of the latest role request, if hasGeneration
	hasGeneration bool

	relay relay

	refusals     []refusal // oldest first
	refusedConns uint64

	lastContact time.Time // with a primary controller
	failedOpen  bool
	bridgeLinks
	bridgeJournal
}

// AddBridge creates a bridge. If some of the settings are refused, it returns
// both the bridge and an error.
func (s *Switch) AddBridge(name string, config BridgeConfig) (*Bridge, error) {
	if name == "" || strings.ContainsAny(name, "/\\") {
		return nil, fmt.Errorf("bridge name %q cannot be part of a socket's name; choose one without slashes", name)
	}
	b := &Bridge{
		s: s, name: name, log: s.log.With(zap.String("bridge", name)),
		config: BridgeConfig{Secure: true}, tables: table.NewSet(), ports: map[openflow.Port]*port{},
		controllers: map[string]*controller{}, conns: map[*conn]struct{}{},
		monitoring: map[*conn]struct{}{}, snoopers: map[*outbox]struct{}{},
		bridgeLinks: bridgeLinks{aggregates: map[string]*aggregate{}},
	}
	if err := b.register(); err != nil {
		return nil, err
	}
	return b, errors.Join(b.Configure(config), b.listen())
}

func (b *Bridge) register() error {
	s := b.s
	s.lock()
	defer s.unlock()
	if s.bridges[b.name] != nil {
		return fmt.Errorf("bridge %s exists already", b.name)
	}
	s.bridges[b.name] = b
	b.pipeline = s.pipeline.AddBridge(b.name, b.tables)
	b.pipeline.Learn = b.learn
	b.recordAll()
	return nil
}

// listen opens the management and snoop sockets.
func (b *Bridge) listen() (err error) {
	management := &controller{bridge: b, config: ControllerConfig{Type: Service, InactivityProbe: -1}}
	for suffix, handler := range map[string]stream.Handler{".mgmt": management.serve, ".snoop": b.snoop} {
		target, parseErr := stream.Parse("punix:"+b.name+suffix, 0, b.s.options.RunDir)
		if parseErr != nil {
			return parseErr
		}
		socket := stream.Start(target, stream.Options{Log: b.s.peerLog}, handler)
		b.sockets = append(b.sockets, socket)
		err = errors.Join(err, socket.Status().LastError)
	}
	return err
}

// Configure changes what differs. An error lists the settings that were refused; the rest apply.
func (b *Bridge) Configure(config BridgeConfig) error {
	b.s.lock()
	defer b.s.unlock()
	old, hadPrimary := b.config, b.hasPrimary()
	b.config = config
	err := errors.Join(b.setProtocols(config.Protocols), b.configureTables(old.Tables), b.setControllers(config.Controllers))
	switch hasPrimary := b.hasPrimary(); {
	case hasPrimary && !hadPrimary:
		b.lastContact = b.s.now()
		b.flush("it got its first controller")
	case hadPrimary && !hasPrimary:
		b.flush("it lost its last controller")
	case !hasPrimary && config.Secure != old.Secure:
		b.flush("its fail mode changed")
	}
	for c := range b.conns {
		if !b.versions.Has(c.codec.Version) || config.DatapathID != old.DatapathID && c.primary() {
			c.hangUp()
		}
	}
	b.applyFailMode()
	b.startControllers()
	return err
}

func (b *Bridge) setProtocols(names []string) (err error) {
	b.versions = 0
	for v := openflow.V10; v <= openflow.AllVersions.Highest(); v++ {
		if slices.Contains(names, v.String()) {
			b.versions |= 1 << v
		}
	}
	for _, name := range names {
		if !slices.Contains(strings.Split(b.versions.String(), ","), name) {
			err = fmt.Errorf("protocol %q is not implemented; choose from %v", name, openflow.AllVersions)
		}
	}
	if b.versions == 0 {
		b.versions = openflow.AllVersions
	}
	return err
}

// Delete removes the bridge with its ports and flows.
func (b *Bridge) Delete() {
	b.disconnect()
	s := b.s
	s.lock()
	defer s.unlock()
	for _, p := range b.ports {
		b.removePort(p)
	}
	txn := b.tables.Begin(s.now())
	txn.Flush()
	b.commit(txn, origin{})
	b.recordRemoval()
	b.pipeline.Remove()
	delete(s.bridges, b.name)
}

// disconnect closes the bridge's sockets and waits for their handlers.
func (b *Bridge) disconnect() {
	b.s.lock()
	remotes := b.sockets
	for _, c := range b.controllers {
		remotes = append(remotes, c.remote)
	}
	b.sockets, b.controllers = nil, nil
	b.s.unlock()
	for _, remote := range remotes {
		remote.Close()
	}
}
