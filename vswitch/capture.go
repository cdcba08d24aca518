package vswitch

import (
	"bytes"
	"cmp"
	"fmt"
	"maps"
	"net"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/forwarder"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch/capture"
)

// serveCaptures listens for "dpdkswitchd capture" until the result is closed.
func (s *Switch) serveCaptures() *stream.Remote {
	return stream.Start(capture.Socket(s.RunDir, true), stream.Options{}, func(conn net.Conn) error { return capture.Serve(conn, s.openCapture) })
}

// tap is a capture that is on.
type tap struct {
	s       *Switch
	frames  *forwarder.Capture
	names   map[datapath.Place]string
	unwatch []func()
	blamed  map[datapath.Culprit]string
}

func (s *Switch) openCapture(request capture.Request) (_ capture.Source, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	t := &tap{s: s, names: map[datapath.Place]string{}, blamed: map[datapath.Culprit]string{0: ""}}
	defer func() {
		if err != nil {
			t.Close()
		}
	}()
	for _, name := range request.Ports {
		members, err := s.interfacesNamed(name)
		if err != nil {
			return nil, err
		}
		for _, i := range members {
			t.watch(i, request.Events)
		}
	}
	places := slices.Collect(maps.Keys(t.names))
	t.names[datapath.Place(datapath.NoPort)], t.names[datapath.Place(datapath.TunnelPort)] = "(control)", "(tunnels)"
	if request.Events&datapath.IsDropped != 0 {
		t.unwatch = append(t.unwatch, s.OpenFlow.NameCulprits())
	}
	t.frames, err = s.Forwarder.StartCapture(places, request.Events, request.SnapLen, request.Filter)
	return t, err
}

// interfacesNamed returns an interface, or the members of a bond.
func (s *Switch) interfacesNamed(name string) (members []*iface, err error) {
	if i := s.interfaces[name]; i != nil {
		members = append(members, i)
	} else {
		for _, r := range s.snapshot.followAll(s.snapshot.find(portTable, name), "interfaces") {
			members = append(members, s.interfaces[nameOf(r)])
		}
	}
	if len(members) == 0 {
		return nil, fmt.Errorf("there is no interface or port %q%s", name, suggestion(name, inNaturalOrder(s.interfaces)))
	}
	if members = slices.DeleteFunc(members, func(i *iface) bool { return i == nil || i.ofport == 0 }); len(members) == 0 {
		return nil, fmt.Errorf("%q does not work; \"dpdkswitchd doctor\" says why", name)
	}
	return members, nil
}

func (t *tap) watch(i *iface, events datapath.Event) {
	if i.handle != nil {
		t.names[datapath.Place(i.handle.id)] = i.name
		return
	}
	place, unwatch := i.owner.openflow.Watch(i.ofport)
	t.names[place], t.unwatch = i.name, append(t.unwatch, unwatch)
	if i.kind != patchType && events&datapath.IsDropped != 0 { // the forwarder does not tell tunnels apart
		t.names[datapath.Place(datapath.TunnelPort)] = i.name
	}
}

func (t *tap) name(place datapath.Place) string {
	if t.names[place] == "" {
		t.s.mu.Lock()
		defer t.s.mu.Unlock()
		if i := t.s.devices[datapath.PortID(place)]; i != nil {
			t.names[place] = i.name
		} else if endpoint, socket := t.s.socketAt(datapath.PortID(place)); socket != nil {
			t.names[place] = endpoint.String()
		} else {
			t.names[place] = fmt.Sprintf("(port %d)", place)
		}
	}
	return t.names[place]
}

func (t *tap) reason(drop datapath.Drop) string {
	rule, known := t.blamed[drop.Culprit]
	if !known {
		rule = t.s.OpenFlow.Blame(drop.Culprit)
		t.blamed[drop.Culprit] = rule
	}
	if rule == "" {
		return drop.Reason.String()
	}
	return drop.Reason.String() + ": " + rule
}

func (t *tap) Read() (batch capture.Batch, err error) {
	batch.Lost, err = t.frames.Read(func(m *datapath.CaptureMessage, data []byte) {
		frame := capture.Frame{Time: m.Time, Interface: t.name(m.Place), Event: m.Event, Length: int(m.Length), Data: bytes.Clone(data)}
		if m.Event == datapath.IsDropped {
			frame.Reason = t.reason(m.Drop)
		}
		batch.Frames = append(batch.Frames, frame)
	})
	// Each worker has a ring of its own.
	slices.SortStableFunc(batch.Frames, func(a, b capture.Frame) int { return cmp.Compare(a.Time, b.Time) })
	return batch, err
}

func (t *tap) Close() {
	if t.frames != nil {
		t.frames.Stop()
	}
	for _, unwatch := range t.unwatch {
		unwatch()
	}
}
