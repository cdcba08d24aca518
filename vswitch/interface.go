package vswitch

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
)

// iface is an Interface row at work, or failing to.
type iface struct {
	interfaceSpec
	owner *bridge

	handle  *device             // nil without an open device
	applied datapath.PortConfig // what the device was last asked for
	refusal error               // why the open device kept its earlier settings
	status  datapath.PortStatus
	faults  datapath.Faults // of all the devices that it has had
	share   share

	ofport     uint16 // zero while it is not in its bridge
	lastOfport uint16 // which it gets back if it can
	awaited    uint16 // a number that it requested, and that another holds

	inTree bool // as last reported

	failure error // for the error column
	logged  error
	retryAt time.Time
	retries backoff.ExponentialBackOff
}

func (s *Switch) addInterface(spec interfaceSpec) *iface {
	i := &iface{interfaceSpec: spec, owner: s.bridges[spec.bridge]}
	if stored := integer(spec.row, "ofport"); stored > 0 && stored <= maxOfport {
		i.lastOfport = uint16(stored)
	}
	s.interfaces[i.name], i.owner.interfaces[i.name] = i, i
	if i.isInternal() {
		i.owner.internals[i.name] = i
	}
	if i.isLocal() {
		s.pending.bridges[i.bridge] = i.owner
	}
	return i
}

func (s *Switch) removeInterface(i *iface) {
	if i == nil {
		return
	}
	s.detach(i)
	s.closeDevice(i)
	for _, index := range []map[string]*iface{s.interfaces, s.failed, s.pending.interfaces, i.owner.interfaces, i.owner.internals} {
		delete(index, i.name)
	}
	s.notePeer(i)
}

// notePeer refreshes the status of a patch port's other end.
func (s *Switch) notePeer(i *iface) {
	if peer := s.interfaces[keyPeer.of(i.row)]; peer != nil && peer.kind == patchType {
		s.pending.interfaces[peer.name] = peer
	}
}

// attach puts an interface into its bridge, or updates it there, or takes it
// out if it has failed.
func (s *Switch) attach(i *iface) {
	if i.failure == nil {
		i.failure = s.join(i)
	}
	if i.failure != nil {
		s.detach(i)
		s.closeDevice(i)
		if !sameError(i.failure, i.logged) {
			s.log.Warn("cannot open interface", zap.String("bridge", i.bridge), zap.String("interface", i.name), zap.Error(i.failure))
		}
	}
	i.logged = i.failure
	s.reportInterface(i)
}

func (s *Switch) join(i *iface) error {
	b := i.owner
	if b.openflow == nil {
		return fmt.Errorf("bridge %s does not work: %w", b.name, b.problem)
	}
	config := ofproto.PortConfig{
		Name: i.name, Status: portStatus(i.status), BFD: bfdConfig(i.row), LLDP: s.lldpConfig(i), Held: isHeld(i.row), Queues: i.queues,
		Host: i.device.Type == datapath.Internal || i.device.Type == datapath.Tap,
	}
	if i.handle != nil {
		config.Device, config.Datapath, config.Dummy = i.handle, i.handle.id, i.device.Type == datapath.Dummy
	} else if i.kind == patchType {
		config.Peer = keyPeer.of(i.row)
	}
	if err := s.describeTunnel(i, &config); err != nil {
		return err
	}
	isNew := i.ofport == 0
	followers, err := s.number(i)
	defer func() {
		for _, follower := range followers {
			s.attach(follower)
		}
	}()
	if err != nil {
		return err
	}
	config.Number, s.pending.sync = i.ofport, true
	if err := b.openflow.SetPort(config); err != nil {
		return err
	}
	if isNew {
		s.log.Info("added interface", zap.String("bridge", b.name), zap.String("interface", i.name), zap.Uint16("ofport", i.ofport))
	}
	s.notePort(i)
	return nil
}

func (s *Switch) notePort(i *iface) {
	if i.portRow != nil {
		s.pending.ports.add(nameOf(i.portRow))
	}
}

// number sets i.ofport. It returns the interfaces whose numbers must change in turn.
func (s *Switch) number(i *iface) (followers []*iface, err error) {
	b := i.owner
	if i.isLocal() {
		i.ofport = ofproto.LocalPort
		return nil, nil
	}
	number, evictedName := b.ofports.take(i.name, i.request, cmp.Or(i.ofport, i.lastOfport))
	if number == 0 {
		return nil, errors.New("the bridge has no free port number; set ofport_request to one above 32767")
	}
	if evicted := b.interfaces[evictedName]; evicted != nil {
		if evicted.request == 0 {
			s.log.Warn("ofport_request takes another interface's number; flows that name that number now apply to the requester",
				zap.String("interface", i.name), zap.Uint16("ofport", number), zap.String("renumbered", evictedName))
		}
		b.openflow.RemovePort(number)
		evicted.ofport = 0
		s.notePort(evicted)
		followers = append(followers, evicted)
	}
	if i.ofport != 0 && i.ofport != number {
		b.openflow.RemovePort(i.ofport)
		if heir := b.waiting[i.ofport]; heir != nil {
			followers = append(followers, heir)
		}
	}
	if heir := b.waiting[number]; heir != nil && heir != i && i.request != number {
		followers = append(followers, heir) // i has withdrawn its request
	}
	i.ofport, i.lastOfport = number, number
	if i.request == number {
		b.await(i, 0)
	} else if i.request != i.awaited {
		if b.await(i, i.request); i.request != 0 {
			s.log.Warn("another interface has requested the same number first", zap.String("interface", i.name),
				zap.Uint16("ofport_request", i.request), zap.Uint16("ofport", number))
		}
	}
	return followers, nil
}

// await makes i the heir to a number, or to none if that is zero.
func (b *bridge) await(i *iface, number uint16) {
	if b.waiting[i.awaited] == i {
		delete(b.waiting, i.awaited)
	}
	if i.awaited = number; number != 0 {
		b.waiting[number] = i
	}
}

func (s *Switch) detach(i *iface) {
	if i.ofport == 0 {
		return
	}
	b := i.owner
	b.openflow.RemovePort(i.ofport)
	b.ofports.release(i.name, i.ofport)
	b.await(i, 0)
	if heir := b.waiting[i.ofport]; heir != nil {
		s.pending.interfaces[heir.name] = heir
	}
	s.log.Info("deleted interface", zap.String("bridge", b.name), zap.String("interface", i.name), zap.Uint16("ofport", i.ofport))
	i.ofport, s.pending.sync = 0, true
	s.notePort(i)
}

func portStatus(status datapath.PortStatus) ofproto.PortStatus {
	return ofproto.PortStatus{
		MAC: status.MAC, AdminUp: status.AdminUp, LinkUp: status.LinkUp,
		Mbps: uint32(status.Speed / 1e6), FullDuplex: status.FullDuplex, MTU: status.MTU,
	}
}
