package ofproto

import (
	"errors"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/session"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
)

// Bridge is one OpenFlow switch. AddBridge, Configure and Delete must not be
// called concurrently for one bridge; every other method may.
type Bridge struct {
	s        *Switch
	core     *bridge.Bridge
	sessions *session.Bridge
}

// AddBridge creates a bridge. If some of the settings are refused, it returns
// both the bridge and an error.
func (s *Switch) AddBridge(name string, config BridgeConfig) (*Bridge, error) {
	defer s.lock()()
	core, err := s.core.AddBridge(name)
	if err != nil {
		return nil, err
	}
	b := &Bridge{s, core, session.Attach(core, s.options.FlushConntrack)}
	err = b.configure(config)
	s.core.Unlocked(func() { err = errors.Join(err, b.sessions.Listen()) })
	return b, err
}

// Configure changes what differs. An error lists the settings that were refused; the rest apply.
func (b *Bridge) Configure(config BridgeConfig) error {
	defer b.s.lock()()
	return b.configure(config)
}

func (b *Bridge) configure(c BridgeConfig) error {
	return errors.Join(
		b.core.Configure(bridge.Config{DatapathID: c.DatapathID, Tables: c.Tables, Description: c.Description, Sampling: c.Sampling}),
		b.sessions.Configure(session.Config{
			Protocols: c.Protocols, Secure: c.Secure, NoDefaultFlow: c.NoDefaultFlow, Controllers: c.Controllers, BundleIdleTimeout: c.BundleIdleTimeout,
		}))
}

// Delete removes the bridge with its ports and flows.
func (b *Bridge) Delete() {
	b.sessions.Disconnect()
	defer b.s.lock()()
	b.core.Delete()
}

// RemoveSwitchPort undoes SetSwitchPort.
func (b *Bridge) RemoveSwitchPort(name string) { b.SetSwitchPort(SwitchPortConfig{Name: name}) }

// The rest only take the lock for the methods of their names.

func (b *Bridge) SetPort(config PortConfig) error {
	defer b.s.lock()()
	return b.core.SetPort(config)
}

func (b *Bridge) SetPortStatus(number uint16, status PortStatus) {
	defer b.s.lock()()
	b.core.SetPortStatus(number, status)
}

func (b *Bridge) RemovePort(number uint16) {
	defer b.s.lock()()
	b.core.RemovePort(number)
}

func (b *Bridge) PortCounters(number uint16) PortCounters {
	defer b.s.lock()()
	return b.core.PortCounters(number)
}

func (b *Bridge) LinkStatus(number uint16) bridge.LinkStatus {
	defer b.s.lock()()
	return b.core.LinkStatus(number)
}

func (b *Bridge) TreeStatus() stp.Status {
	defer b.s.lock()()
	return b.core.TreeStatus()
}

func (b *Bridge) ConfigureSwitching(config SwitchingConfig) error {
	defer b.s.lock()()
	return b.core.ConfigureSwitching(config)
}

func (b *Bridge) SetSwitchPort(config SwitchPortConfig) {
	defer b.s.lock()()
	b.core.SetSwitchPort(config)
}

func (b *Bridge) MirrorCounters() map[string]datapath.Counters {
	defer b.s.lock()()
	return b.core.MirrorCounters()
}

func (b *Bridge) Watch(number uint16) (place datapath.Place, unwatch func()) {
	defer b.s.lock()()
	return b.core.Watch(number)
}

func (b *Bridge) DeadEnds() []bridge.DeadEnd {
	defer b.s.lock()()
	return b.core.DeadEnds()
}

func (b *Bridge) ControllerStatus() map[string]session.ControllerStatus {
	defer b.s.lock()()
	return b.sessions.ControllerStatus()
}

func (b *Bridge) Refusals() []session.Refusal {
	defer b.s.lock()()
	return b.sessions.Refusals()
}
