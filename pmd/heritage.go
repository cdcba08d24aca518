package pmd

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/handover"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/vhostuser"
)

// linkGrace is how long a device that was opened anew may take to find its link again, before anybody hears that it has none.
const linkGrace = 5 * time.Second

// heritage lets a port go on from where its last device stopped, which was usually another forwarder's.
type heritage struct {
	was handover.Port
	// dormant is set until the device is at work here. The port shows what it was.
	dormant bool
	guests  vhostuser.Session // that wait for that
	grace   time.Time

	// What is added to the device's own counts. The first is nil until its link has settled.
	resets     *uint64
	statistics map[string]uint64
}

// absent stands in for a device that this process cannot have open now.
type absent struct{ status datapath.PortStatus }

func (*absent) Receive(device.Thread, int, []*packet.Buffer) int { return 0 }
func (*absent) Send(device.Thread, int, []*packet.Buffer) int    { return 0 }
func (a *absent) Shape() device.Shape                            { return device.Shape{MTU: a.status.MTU, Node: anywhere, FD: -1} }
func (a *absent) Status() datapath.PortStatus                    { return a.status }
func (*absent) Statistics() map[string]uint64                    { return nil }
func (*absent) Update(datapath.PortConfig) (bool, error)         { return true, nil }
func (*absent) Close(bool) error                                 { return nil }

func (a *absent) SetAdminUp(up bool) error {
	a.status.AdminUp = up
	return nil
}

func newAbsent(was handover.Port) (*absent, *heritage) {
	return &absent{was.Status()}, &heritage{was: was, dormant: true, statistics: was.Statistics}
}

func (p *port) isAbsent() bool {
	_, is := p.device.(*absent)
	return is
}

// begin is called when the device is at work.
func (h *heritage) begin(d device.Device) {
	own := d.Statistics()
	h.dormant, h.statistics = false, map[string]uint64{}
	for name, count := range h.was.Statistics {
		h.statistics[name] = count - min(own[name], count) // the kernel's, and some NICs', have gone on by themselves
	}
}

func (p *port) presentStatus() datapath.PortStatus {
	status, h := p.device.Status(), p.heritage
	switch {
	case h == nil || status.Gone:
	case h.dormant || h.resets == nil && h.was.LinkUp && !status.LinkUp && time.Now().Before(h.grace):
		adminUp := status.AdminUp
		status = h.was.Status()
		status.AdminUp, status.LinkUp = adminUp, adminUp && status.LinkUp
	default:
		if h.resets == nil {
			h.resets = new(h.was.LinkResets - status.LinkResets)
		}
		if status.LinkResets += *h.resets; status.Faults.Count == 0 {
			status.Faults = h.was.Status().Faults
		} else {
			status.Faults.Count += h.was.Faults
		}
	}
	return status
}

// presentShape gives a dormant port the queues that it had, so that their PMDs are warm.
func (p *port) presentShape() device.Shape {
	shape := p.device.Shape()
	if h := p.heritage; h != nil && h.dormant {
		shape.RxQueues, shape.Node = h.was.RxQueues, h.was.Node
	}
	return shape
}

// statistics returns the device's own counters.
func (p *port) statistics() map[string]uint64 {
	all := map[string]uint64{}
	maps.Copy(all, p.device.Statistics())
	if p.shortcut.attachment != nil {
		all["rx_shortcut_packets"] = p.shortcut.packets.Load()
	}
	if p.heritage != nil {
		for name, count := range p.heritage.statistics {
			all[name] += count
		}
	}
	return all
}

func (p *port) describe() handover.Port {
	was, shape := handover.PortOf(p.presentStatus()), p.presentShape()
	was.Statistics, was.RxQueues, was.Node = p.statistics(), shape.RxQueues, shape.Node
	return was
}

func (m *manager) portsInOrder() (ports []*port) {
	for _, id := range slices.Sorted(maps.Keys(m.ports)) {
		ports = append(ports, m.ports[id])
	}
	return ports
}

// awaken opens the device of an absent port.
func (m *manager) awaken(p *port) error {
	h, options := p.heritage, m.deviceOptions(p.id)
	options.Suspended = true
	opened, err := device.Open(p.config, options)
	if err != nil {
		return fmt.Errorf("port %q: %w", p.config.Name, err)
	}
	if !p.device.Status().AdminUp && !p.config.Type.InKernel() {
		err = opened.SetAdminUp(false)
	}
	if p.device = opened; !m.wakeGuests(p) {
		h.grace = time.Now().Add(linkGrace)
		time.AfterFunc(linkGrace, func() { m.stale.add(p.id) })
		h.begin(opened)
	}
	m.changed.add(p.id)
	return errors.Join(err, m.publish(p))
}

// awakenAll reports each device that fails as gone, and control then tries it again.
func (m *manager) awakenAll() {
	for _, p := range m.portsInOrder() {
		if !p.isAbsent() || p.config.Type.NeedsDPDK() && !m.dpdk.Tried {
			continue
		}
		if err := m.awaken(p); err != nil {
			m.log.Error("cannot open a device again", zap.Error(err))
			if stub, is := p.device.(*absent); is {
				stub.status.Gone = true
				p.heritage.guests.Close()
				p.heritage.guests = vhostuser.Session{}
				m.stale.add(p.id)
			}
		}
	}
}

// wakeGuests serves those of a dormant port, and reports whether it is a port for guests. Ports may do so side by side.
func (m *manager) wakeGuests(p *port) bool {
	d, hasGuests := p.device.(device.Guests)
	if !hasGuests {
		return false
	}
	var waiting vhostuser.Session
	if h := p.heritage; h != nil && h.dormant {
		waiting, h.guests = h.guests, vhostuser.Session{}
		defer h.begin(p.device)
	}
	if err := d.Resume(waiting); err != nil {
		m.log.Error("cannot serve a port's guests", zap.String("port", p.config.Name), zap.Error(err))
	}
	m.stale.add(p.id)
	return true
}
