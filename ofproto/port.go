package ofproto

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// port is one OpenFlow port.
type port struct {
	config   PortConfig
	pipeline *xlate.Port
	created  time.Time
	// settings are those of port mods. PortDown is among them only if there is no device to keep it.
	settings openflow.PortConfig
	downed   bool              // a port mod brought its device down
	shown    openflow.PortDesc // as controllers last heard of it
	portLink
	portTunnel
}

// SetPort adds a port, or changes the one that has its number. A port carries nothing, and
// controllers do not hear of a new one, until SetSwitchPort has given it the rest of its settings.
func (b *Bridge) SetPort(config PortConfig) error {
	number := openflow.Port16(config.Number)
	if number == 0 || number >= openflow.MaxPort && number != openflow.PortLocal {
		return fmt.Errorf("port %s: number %d is not from 1 to %d", config.Name, config.Number, openflow.MaxPort-1)
	}
	b.s.lock()
	defer b.s.unlock()
	if err := b.s.checkTunnel(&config); err != nil {
		return err
	}
	p := b.ports[number]
	if p != nil && p.config.Name == config.Name {
		p.config = config
		b.changeLink(p)
		b.refreshPort(p)
		return nil
	}
	if p != nil {
		b.removePort(p)
	}
	p = &port{config: config, pipeline: &xlate.Port{Number: number, Name: config.Name}, created: b.s.now()}
	b.ports[number] = p
	b.recordPort(p)
	b.addLink(p)
	b.refreshPort(p)
	return nil
}

// SetPortStatus follows a change of a port's device.
func (b *Bridge) SetPortStatus(number uint16, status PortStatus) {
	b.s.lock()
	defer b.s.unlock()
	if p := b.ports[openflow.Port16(number)]; p != nil && p.config.Status != status {
		p.config.Status = status
		b.changeLink(p)
		b.refreshPort(p)
	}
}

// RemovePort removes a port, if there is one.
func (b *Bridge) RemovePort(number uint16) {
	b.s.lock()
	defer b.s.unlock()
	if p := b.ports[openflow.Port16(number)]; p != nil {
		b.removePort(p)
	}
}

func (b *Bridge) removePort(p *port) {
	b.removeLink(p)
	delete(b.ports, p.pipeline.Number)
	b.pipeline.RemovePort(p.pipeline.Number)
	if p.announced() {
		b.broadcast(openflow.AsyncPortStatus, uint8(openflow.PortDeleted), &openflow.PortStatus{Reason: openflow.PortDeleted, Desc: p.shown})
	}
}

func (p *port) announced() bool { return p.shown.Port != 0 }

func (p *port) held() bool { return p.bridge.pipeline.Normal.PortOf(p.config.Number) == nil }

// refreshPort tells the pipeline and the controllers what has changed about a port.
func (b *Bridge) refreshPort(p *port) { b.refreshPortFor(p, nil) }

func (b *Bridge) refreshPortFor(p *port, requester *conn) {
	desc, was, x := p.describe(), p.shown, p.pipeline
	device := p.config.Datapath
	if p.config.Device == nil {
		device = datapath.NoPort
	}
	b.pipeline.SetLive(x, desc.State&openflow.PortLive != 0)
	held := p.held() || p.config.Held
	if x.Bridge() == nil || x.Config != desc.Config || x.Device != device || x.Peer != p.config.Peer || x.Held != held {
		x.Config, x.Device, x.Peer, x.Held = desc.Config, device, p.config.Peer, held
		b.pipeline.SetPort(x)
	}
	if desc == was || p.held() && !p.announced() {
		return
	}
	if !p.announced() {
		// Controllers that were written for Open vSwitch hear of a port first, and then that it is live.
		was = desc
		was.State &^= openflow.PortLive
		b.broadcast(openflow.AsyncPortStatus, uint8(openflow.PortAdded), &openflow.PortStatus{Reason: openflow.PortAdded, Desc: was})
	}
	p.shown = desc
	for c := range b.conns {
		// Before OpenFlow 1.5, a requester expects no echo of its port mod.
		v := c.codec.Version
		if c.wants(openflow.AsyncPortStatus, uint8(openflow.PortModified)) && desc.For(v) != was.For(v) && (c != requester || v >= openflow.V15) {
			c.notify(&openflow.PortStatus{Reason: openflow.PortModified, Desc: desc})
		}
	}
}

type linkMode struct {
	mbps uint32
	full bool
}

var linkFeatures = map[linkMode]openflow.PortFeatures{
	{10, false}: openflow.Feature10MHalf, {10, true}: openflow.Feature10MFull,
	{100, false}: openflow.Feature100MHalf, {100, true}: openflow.Feature100MFull,
	{1000, false}: openflow.Feature1GHalf, {1000, true}: openflow.Feature1GFull,
	{10_000, true}: openflow.Feature10GFull, {40_000, true}: openflow.Feature40GFull,
	{100_000, true}: openflow.Feature100GFull, {1_000_000, true}: openflow.Feature1TFull,
}

func (p *port) describe() openflow.PortDesc {
	status := p.config.Status
	desc := openflow.PortDesc{Port: p.pipeline.Number, MAC: status.MAC, Name: p.config.Name, Config: p.settings}
	if !status.AdminUp {
		desc.Config |= openflow.PortDown
	}
	if !status.LinkUp {
		desc.State = openflow.PortLinkDown
	} else if desc.Config&openflow.PortDown == 0 && !p.held() && p.protocolsAgree() {
		desc.State = openflow.PortLive
	}
	if status.Mbps != 0 {
		desc.Current = cmp.Or(linkFeatures[linkMode{status.Mbps, status.FullDuplex}], openflow.FeatureOther)
		desc.CurrentKbps = status.Mbps * 1000
	}
	return desc
}

// selectPorts returns one port, or all in order for PortAny.
func (b *Bridge) selectPorts(number openflow.Port) (ports []*port) {
	if p := b.ports[number]; p != nil && p.announced() {
		return []*port{p}
	}
	if number == openflow.PortAny {
		for _, number := range slices.Sorted(maps.Keys(b.ports)) {
			if p := b.ports[number]; p.announced() {
				ports = append(ports, p)
			}
		}
	}
	return ports
}

func (b *Bridge) describePorts(number openflow.Port) (descs []openflow.PortDesc) {
	for _, p := range b.selectPorts(number) {
		descs = append(descs, p.shown)
	}
	return descs
}

func (b *Bridge) checkPortMod(m *openflow.PortMod) (*port, error) {
	switch p := b.ports[m.Port]; {
	case p == nil:
		return nil, openflow.ErrPortModBadPort
	case p.shown.MAC != m.MAC:
		return nil, openflow.ErrPortModBadAddress
	case m.Advertise != 0:
		return nil, fmt.Errorf("%w: link modes cannot be chosen", openflow.ErrPortModBadAdvertise)
	default:
		return p, nil
	}
}

func (c *conn) portMod(m *openflow.PortMod) error {
	defer c.b.recordSettings()
	p, err := c.b.checkPortMod(m)
	if err != nil {
		return err
	}
	mask, device := m.Mask, p.config.Device
	if up := m.Config&openflow.PortDown == 0; device != nil && mask&openflow.PortDown != 0 {
		mask &^= openflow.PortDown
		c.s.unlocked(func() { err = device.SetAdminUp(up) })
		if err != nil {
			return fmt.Errorf("%w: %w", openflow.ErrPortModBadConfig, err)
		}
		if c.b.ports[m.Port] != p {
			return openflow.ErrPortModBadPort
		}
		p.config.Status.AdminUp, p.downed = up, !up
	}
	p.settings = p.settings&^mask | m.Config&mask
	c.b.changeLink(p)
	c.b.refreshPortFor(p, c)
	return nil
}
