package bridge

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/stp"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// Port is one OpenFlow port.
type Port struct {
	Config   PortConfig
	Pipeline *xlate.Port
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
	if err := b.Switch.CheckTunnel(&config); err != nil {
		return err
	}
	p := b.Ports[number]
	if p != nil && p.Config.Name == config.Name {
		p.Config = config
		b.changeLink(p)
		b.refreshPort(p)
		return nil
	}
	if p != nil {
		b.removePort(p)
	}
	p = &Port{Config: config, Pipeline: &xlate.Port{Number: number, Name: config.Name}, created: b.Switch.Now()}
	b.Ports[number] = p
	b.recordPort(p)
	b.addLink(p)
	b.refreshPort(p)
	return nil
}

// SetPortStatus follows a change of a port's device.
func (b *Bridge) SetPortStatus(number uint16, status PortStatus) {
	if p := b.Ports[openflow.Port16(number)]; p != nil && p.Config.Status != status {
		p.Config.Status = status
		b.changeLink(p)
		b.refreshPort(p)
	}
}

// RemovePort removes a port, if there is one.
func (b *Bridge) RemovePort(number uint16) {
	if p := b.Ports[openflow.Port16(number)]; p != nil {
		b.removePort(p)
	}
}

func (b *Bridge) removePort(p *Port) {
	b.removeLink(p)
	delete(b.Ports, p.Pipeline.Number)
	b.Pipeline.RemovePort(p.Pipeline.Number)
	if p.announced() {
		b.Observer.PortStatus(&openflow.PortStatus{Reason: openflow.PortDeleted, Desc: p.shown})
	}
}

func (p *Port) announced() bool { return p.shown.Port != 0 }

func (p *Port) held() bool { return p.Bridge.Pipeline.Normal.PortOf(p.Config.Number) == nil }

// refreshPort tells the pipeline and the controllers what has changed about a port.
func (b *Bridge) refreshPort(p *Port) { b.refreshPortFor(p, Origin{}) }

func (b *Bridge) refreshPortFor(p *Port, by Origin) {
	desc, was, x, device := p.describe(), p.shown, p.Pipeline, p.device()
	b.Pipeline.SetLive(x, desc.State&openflow.PortLive != 0)
	held := p.held() || p.Config.Held
	if x.Bridge() == nil || x.Config != desc.Config || x.Device != device || x.Peer != p.Config.Peer || x.Held != held || !slices.Equal(x.Queues, p.Config.Queues) {
		x.Config, x.Device, x.Peer, x.Held, x.Queues = desc.Config, device, p.Config.Peer, held, p.Config.Queues
		b.Pipeline.SetPort(x)
	}
	b.refreshLink(p)
	if desc == was || p.held() && !p.announced() {
		return
	}
	if !p.announced() {
		// Controllers that were written for Open vSwitch hear of a port first, and then that it is live.
		was = desc
		was.State &^= openflow.PortLive
		b.Observer.PortStatus(&openflow.PortStatus{Reason: openflow.PortAdded, Desc: was})
	}
	p.shown = desc
	b.Observer.PortModified(desc, was, by)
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

var treeStates = map[stp.State]openflow.PortState{
	stp.Blocking: openflow.PortSTPBlock, stp.Learning: openflow.PortSTPLearn, stp.Forwarding: openflow.PortSTPForward,
}

func (p *Port) describe() openflow.PortDesc {
	status := p.Config.Status
	desc := openflow.PortDesc{Port: p.Pipeline.Number, MAC: status.MAC, Name: p.Config.Name, Config: p.settings}
	if !status.AdminUp {
		desc.Config |= openflow.PortDown
	}
	if !status.LinkUp {
		desc.State = openflow.PortLinkDown
	} else if desc.Config&openflow.PortDown == 0 && !p.held() && p.protocolsAgree() {
		desc.State = openflow.PortLive
	}
	if tree := p.treeState(); status.LinkUp && tree != xlate.NoTree && tree != xlate.TreeForwarding {
		desc.State |= openflow.PortBlocked
	}
	if p.inTree() {
		desc.State |= treeStates[p.Heard.Tree.State]
	}
	if status.Mbps != 0 {
		desc.Current = cmp.Or(linkFeatures[linkMode{status.Mbps, status.FullDuplex}], openflow.FeatureOther)
		desc.CurrentKbps = status.Mbps * 1000
	}
	return desc
}

// selectPorts returns one port, or all in order for PortAny.
func (b *Bridge) selectPorts(number openflow.Port) (ports []*Port) {
	if p := b.Ports[number]; p != nil && p.announced() {
		return []*Port{p}
	}
	if number == openflow.PortAny {
		for _, number := range slices.Sorted(maps.Keys(b.Ports)) {
			if p := b.Ports[number]; p.announced() {
				ports = append(ports, p)
			}
		}
	}
	return ports
}

func (b *Bridge) DescribePorts(number openflow.Port) (descs []openflow.PortDesc) {
	for _, p := range b.selectPorts(number) {
		descs = append(descs, p.shown)
	}
	return descs
}

func (b *Bridge) CheckPortMod(m *openflow.PortMod) (*Port, error) {
	switch p := b.Ports[m.Port]; {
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

// PortMod carries out a port mod. It lets go of the lock while it asks the device.
func (b *Bridge) PortMod(m *openflow.PortMod, by Origin) error {
	defer b.RecordSettings()
	p, err := b.CheckPortMod(m)
	if err != nil {
		return err
	}
	mask, device := m.Mask, p.Config.Device
	if up := m.Config&openflow.PortDown == 0; device != nil && mask&openflow.PortDown != 0 {
		mask &^= openflow.PortDown
		b.Switch.Unlocked(func() { err = device.SetAdminUp(up) })
		if err != nil {
			return fmt.Errorf("%w: %w", openflow.ErrPortModBadConfig, err)
		}
		if b.Ports[m.Port] != p {
			return openflow.ErrPortModBadPort
		}
		p.Config.Status.AdminUp, p.downed = up, !up
	}
	p.settings = p.settings&^mask | m.Config&mask
	b.changeLink(p)
	b.refreshPortFor(p, by)
	return nil
}

// PortByName returns the number of a port.
func (b *Bridge) PortByName(name string) (openflow.Port, bool) {
	for number := range b.Ports {
		if b.Pipeline.Port(number).Name == name {
			return number, true
		}
	}
	return 0, false
}

// NumberLabel writes a port's number as operators know it.
func NumberLabel(number uint16) string {
	if number == LocalPort {
		return "LOCAL"
	}
	return strconv.Itoa(int(number))
}
