package vswitch

import (
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/tunnel"
)

var keyKernelUnderlay = declare(switchConfig, "kernel-underlay", oneOf("auto", "always", "never"))

func kernelUnderlay(root row) ofproto.KernelUnderlay {
	return map[string]ofproto.KernelUnderlay{"always": ofproto.KernelAlways, "never": ofproto.KernelNever}[keyKernelUnderlay.of(root)]
}

// tunnelSocket is a port of the forwarder that no row describes. It is there while some tunnel goes through the kernel.
type tunnelSocket struct {
	handle  *device // nil while it has failed
	failure error
	retries backoff.ExponentialBackOff
	retryAt time.Time
}

// settleSockets opens those that tunnels need, and closes the others.
func (s *Switch) settleSockets() {
	needed := s.OpenFlow.NeededSockets()
	for endpoint, socket := range s.sockets {
		if !slices.Contains(needed, endpoint) {
			s.closeSocket(endpoint, socket, nil)
			delete(s.sockets, endpoint)
		}
	}
	if len(s.pending.closing) > 0 { // one of them may hold the UDP port of a new one
		s.closeDevices()
	}
	for _, endpoint := range needed {
		if s.sockets[endpoint] == nil {
			s.sockets[endpoint] = &tunnelSocket{retries: deviceRetries}
		}
		if socket := s.sockets[endpoint]; socket.handle == nil && !time.Now().Before(socket.retryAt) {
			s.openSocket(endpoint, socket)
		}
	}
}

func (s *Switch) openSocket(endpoint datapath.Endpoint, socket *tunnelSocket) {
	id, _, err := s.Forwarder.OpenPort(datapath.PortConfig{Name: endpoint.String(), Type: datapath.TunnelSocket, Endpoint: endpoint})
	if socket.failure = err; err != nil {
		socket.retryAt = time.Now().Add(socket.retries.NextBackOff())
	} else {
		socket.handle, socket.retries = &device{forwarder: s.Forwarder, id: id}, deviceRetries
		s.pending.opened, s.pending.sync = append(s.pending.opened, id), true
	}
	s.OpenFlow.SetSocket(endpoint, tunnel.Socket{Device: id, Err: err})
}

func (s *Switch) closeSocket(endpoint datapath.Endpoint, socket *tunnelSocket, failure error) {
	s.OpenFlow.SetSocket(endpoint, tunnel.Socket{Err: failure})
	if socket.handle != nil {
		s.pending.closing, s.pending.sync = append(s.pending.closing, socket.handle.id), true
	}
	socket.handle, socket.failure = nil, failure
}

// socketAt returns the open socket that a port of the forwarder is, or nil.
func (s *Switch) socketAt(id datapath.PortID) (datapath.Endpoint, *tunnelSocket) {
	for endpoint, socket := range s.sockets {
		if socket.handle != nil && socket.handle.id == id {
			return endpoint, socket
		}
	}
	return datapath.Endpoint{}, nil
}

// socketChanged gives up a socket that a new forwarder could not open, for settleSockets to try again.
func (s *Switch) socketChanged(id datapath.PortID, status datapath.PortStatus) {
	if endpoint, socket := s.socketAt(id); socket != nil && status.Gone {
		s.closeSocket(endpoint, socket, errors.New("its socket was lost with the forwarder"))
	}
}

// SocketState describes a socket through which tunnels cross the host's IP stack.
type SocketState struct {
	Name   string
	Error  string // why it is not open
	Rx, Tx datapath.Counters
	// Missed counts the datagrams that found its queue full, or that the switch could not take.
	Missed uint64
	Drops  Drops
}

func (s *Switch) socketStates() (states []SocketState) {
	for _, endpoint := range slices.SortedFunc(maps.Keys(s.sockets), func(a, b datapath.Endpoint) int { return strings.Compare(a.String(), b.String()) }) {
		socket := s.sockets[endpoint]
		state := SocketState{Name: endpoint.String(), Error: errorText(socket.failure)}
		if d := socket.handle; d != nil {
			counted := s.Forwarder.PortCounters(d.id)
			state.Rx, state.Tx, state.Drops, state.Missed = counted.Rx, counted.Tx, dropsOf(counted), d.lostOnReceipt()+d.statistics()["rx_errors"]
		}
		states = append(states, state)
	}
	return states
}
