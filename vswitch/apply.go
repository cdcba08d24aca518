package vswitch

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
)

// work is what is out of step with its configuration, until the next settle.
type work struct {
	bridges    map[string]*bridge
	ports      set[string]
	interfaces map[string]*iface
	opened     []datapath.PortID // receive nothing until ofproto knows them
	closing    []datapath.PortID // stay open until ofproto has forgotten them
	sync       bool              // ofproto was changed
}

func newWork() work {
	return work{bridges: map[string]*bridge{}, ports: set[string]{}, interfaces: map[string]*iface{}}
}

// apply carries out a plan's removals, and leaves the rest as pending work.
func (s *Switch) apply(p *plan) {
	for _, f := range p.findings {
		if f.harmless {
			s.log.Info(f.text)
		} else {
			s.log.Warn(f.text)
		}
	}
	s.applyRemovals(p)
	if p.global {
		s.applySettings()
		s.takeDeviceChanges() // a new forwarder may have lost some
		s.retryDPDK()
		for name, b := range s.bridges {
			s.pending.bridges[name] = b
		}
	}
	for _, r := range p.bridges {
		name := nameOf(r)
		if s.bridges[name] == nil {
			s.bridges[name] = newBridge(r)
		}
		s.bridges[name].row = r
		s.pending.bridges[name] = s.bridges[name]
	}
	for _, r := range p.ports {
		s.pending.ports.add(nameOf(r))
	}
	for _, spec := range p.interfaces {
		i := s.interfaces[spec.name]
		if i == nil {
			i = s.addInterface(spec)
		}
		s.notePeer(i)
		if spec.request != i.ofport {
			i.owner.ofports.withdraw(i.name, i.ofport) // before anyone else in this batch asks for it
		}
		i.interfaceSpec, i.retries = spec, deviceRetries
		s.notePeer(i)
		s.pending.interfaces[i.name] = i
	}
}

func (s *Switch) applyRemovals(p *plan) {
	for _, name := range p.removedInterfaces {
		s.removeInterface(s.interfaces[name])
	}
	for _, spec := range p.interfaces {
		if i := s.interfaces[spec.name]; i != nil && (i.bridge != spec.bridge || i.kind != spec.kind || i.device.Type != spec.device.Type) {
			s.removeInterface(i)
		}
	}
	for _, name := range p.removedPorts {
		s.placePort(name, nil)
	}
	for _, name := range p.removedBridges {
		s.removeBridge(s.bridges[name])
	}
	if len(s.pending.closing) > 0 {
		s.closeDevices()
		s.retryDPDK() // one of them may have held the device, socket or memory that another lacks
	}
}

func (s *Switch) applySettings() {
	settings, maskErr := forwarderSettings(s.snapshot.root, s.settings.Cores)
	err := s.Forwarder.Configure(settings)
	if err == nil {
		s.settings = settings
	} else if s.settingsErr == nil || s.settingsErr.Error() != errors.Join(maskErr, err).Error() {
		s.log.Error("cannot apply the forwarder's settings", zap.Error(err))
	}
	s.settingsErr = errors.Join(maskErr, err)
	s.OpenFlow.SetKernelUnderlay(kernelUnderlay(s.snapshot.root))
	s.OpenFlow.SetVLANLimit(settings.VLANs)
	s.OpenFlow.SetLimits(ofproto.Limits{
		FlowLimit:   keyFlowLimit.of(s.snapshot.root),
		MaxIdle:     time.Duration(keyMaxIdle.of(s.snapshot.root)) * time.Millisecond,
		RestoreWait: keyRestoreWait.of(s.snapshot.root),
	})
	s.reportSwitch()
}

// settle does the pending work, in the order of its dependencies: a bridge
// takes its address and MTU from its devices, and its internal ports from it.
func (s *Switch) settle() {
	if len(s.pending.closing) > 0 {
		s.closeDevices()
	}
	for _, i := range s.pendingInterfaces() {
		if !i.isInternal() {
			s.open(i)
		}
	}
	for _, name := range inNaturalOrder(s.pending.bridges) {
		s.configureBridge(s.pending.bridges[name])
	}
	for _, i := range s.pendingInterfaces() {
		if i.isInternal() {
			s.open(i)
		}
		s.attach(i)
	}
	if s.pending.sync {
		s.retryClashing()
	}
	for _, b := range s.pending.bridges {
		if b.openflow != nil {
			s.configureSwitching(b)
		}
		s.reportBridge(b)
	}
	s.nameSampledPorts()
	s.placePorts()
	s.settleSockets()
	s.closeDevices()
	if len(s.pending.opened) > 0 {
		s.logFailure("cannot start new devices", s.Forwarder.StartPorts(s.pending.opened...))
		s.reportSwitch() // the first DPDK port starts EAL
	}
	s.reportLinks()
	s.pending = newWork()
}

// pendingInterfaces puts first those with a claim to a number.
func (s *Switch) pendingInterfaces() []*iface {
	rank := func(i *iface) int {
		switch {
		case i.request != 0:
			return 0
		case i.lastOfport != 0:
			return 1
		}
		return 2
	}
	return slices.SortedFunc(maps.Values(s.pending.interfaces), func(a, b *iface) int {
		return cmp.Or(rank(a)-rank(b), naturally(a.name, b.name))
	})
}

// closeDevices waits until packets see what ofproto was told, so that no
// megaflow names a device whose number is about to be used again.
func (s *Switch) closeDevices() {
	if s.pending.sync {
		s.logFailure("the forwarder did not confirm a change", s.OpenFlow.Sync())
	}
	for _, id := range s.pending.closing {
		s.logFailure("cannot close a device", s.Forwarder.ClosePort(id))
	}
	s.pending.opened = slices.DeleteFunc(s.pending.opened, func(id datapath.PortID) bool { return s.handleOf(id) == nil })
	s.pending.closing, s.pending.sync = nil, false
}

// placePorts comes last, and takes new ports last, for an interface carries frames from when it is placed.
func (s *Switch) placePorts() {
	var changed, added []string
	for _, name := range inNaturalOrder(s.pending.ports) {
		if s.ports[name] != nil {
			changed = append(changed, name)
		} else {
			added = append(added, name)
		}
	}
	for _, name := range append(changed, added...) {
		s.placePort(name, s.snapshot.find(portTable, name))
	}
}

// placePort passes on a Port row, or its removal, with those of its interfaces that work.
func (s *Switch) placePort(name string, r row) {
	b := s.bridges[nameOf(s.snapshot.owner(r))]
	var members []*iface
	for _, member := range s.snapshot.followAll(r, "interfaces") {
		if i := s.interfaces[nameOf(member)]; i != nil && i.ofport != 0 && idOf(i.portRow) == idOf(r) {
			members = append(members, i)
		}
	}
	slices.SortFunc(members, func(a, b *iface) int { return naturally(a.name, b.name) })
	if before := s.ports[name]; before != nil && (before != b || len(members) == 0) {
		delete(s.ports, name)
		if before.openflow != nil {
			before.openflow.RemoveSwitchPort(name)
		}
	}
	if len(members) > 0 {
		s.ports[name] = b
		s.configureSwitchPort(b, r, members)
	}
	s.pending.sync = true
}
