package xlate

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// port returns a port of the present bridge, or nil.
func (x *translation) port(number openflow.Port) *Port {
	x.depend(x.bridge.tag(tagPort, uint32(number)))
	return x.bridge.ports[number]
}

// ports returns all the ports of the present bridge, in order.
func (x *translation) ports() []*Port {
	x.depend(x.bridge.tag(tagPorts, 0))
	return x.bridge.sortedPorts()
}

// outputTo sends the packet to any OpenFlow port. maxLen is for the controller.
func (x *translation) outputTo(number openflow.Port, maxLen uint16) {
	switch number {
	case openflow.PortController:
		x.controller(&openflow.Controller{MaxLen: maxLen, Reason: x.reason})
	case openflow.PortTable:
		x.gotoTable(0)
	case openflow.PortNormal:
		x.normal()
	case openflow.PortFlood:
		x.flood(openflow.PortNoFlood)
	case openflow.PortAll:
		x.flood(0)
	default:
		if number == openflow.PortInPort && x.inPort() == openflow.PortController {
			x.outputTo(openflow.PortController, openflow.WholePacket)
		} else if port := x.destination(number); port != nil {
			x.output(port)
		}
	}
}

// destination returns the port that an output to one port reaches, or nil.
func (x *translation) destination(number openflow.Port) *Port {
	switch number {
	case openflow.PortInPort:
		number = x.inPort()
	case x.inPort():
		x.note("not sent back to its input port")
		return nil
	}
	port := x.port(number)
	if port == nil {
		x.note("there is no port %d", uint16(number))
	}
	return port
}

func (x *translation) flood(except openflow.PortConfig) {
	for _, port := range x.ports() {
		if port.Number != x.inPort() && port.Config&except == 0 && x.step() {
			x.output(port)
		}
	}
}

// output sends the packet to a port, on which the translation already depends.
func (x *translation) output(port *Port) { x.outputAtMost(port, 0) }

// outputAtMost is output for a copy cut to maxLen bytes, unless that is zero.
func (x *translation) outputAtMost(port *Port, maxLen uint32) {
	if x.member != nil && slices.Contains(x.bond.Members, uint16(port.Number)) {
		x.tellMembersApart()
	}
	switch {
	case port.shut():
		x.note("port %s is down", port.Name)
		return
	case port.Config&openflow.PortNoForward != 0:
		x.note("port %s is configured not to forward", port.Name)
		return
	case port != x.sending && !x.forwards(port):
		x.note("spanning tree blocks port %s", port.Name)
		return
	case x.isolated(port):
		x.note("port %s is protected, as is the input port", port.Name)
		return
	}
	switch x.sampleOutput(port); {
	case port.Host && maxLen == 0 && port.Config&openflow.PortDown == 0 && x.terminate(port):
	case port.Device != datapath.NoPort && maxLen == 0:
		x.send(port, port.output)
	case port.Device != datapath.NoPort:
		x.send(port, datapath.Output{Port: port.Device, MaxLen: maxLen})
	case port.Tunnel != nil:
		x.onCopy(func() { x.encapsulate(port, maxLen) })
	case port.Peer != "" && maxLen != 0:
		x.note("a truncated packet cannot cross patch port %s", port.Name)
		return
	case port.Peer != "":
		x.crossPatch(port)
	}
	x.mirrorAt(port, false)
}

func (x *translation) outputTruncated(number openflow.Port, maxLen uint32) {
	if port := x.destination(number); port != nil {
		x.uses(WithheldTruncate)
		x.outputAtMost(port, maxLen)
	}
}

func (x *translation) enqueue(number openflow.Port, queue uint32) {
	before := read(x, &x.key.Priority)
	x.setQueue(queue)
	x.outputTo(number, 0)
	x.setQueue(before.Get())
}

// crossPatch goes on in the peer's bridge, so that the forwarder never sees a patch port.
func (x *translation) crossPatch(port *Port) {
	x.depend(nameTag(port.Peer))
	peer := x.dp.patches[port.Peer]
	if peer == nil || peer.Peer != port.Name {
		x.note("patch port %s has no peer", port.Name)
		return
	}
	x.capture(port, datapath.Leaves)
	x.effect((*counter)(&port.Tx))
	x.effect((*counter)(&peer.Rx))
	x.onCopy(func() { x.receiveAnew(peer) })
}

// receiveAnew lets the packet enter a bridge with none of its pipeline state. It
// is for use inside onCopy.
func (x *translation) receiveAnew(port *Port) {
	x.clearConntrack()
	clear(x.key.Words()[flow.WordTunID:])
	x.key.ActsetOutput.Set(uint32(openflow.PortUnset))
	x.stack, x.actionSet, x.loose, x.loans = nil, nil, nil, loans{}
	x.carried, x.inActionSet = carried{hashings: x.hashings, searches: x.searches}, false
	x.receive(port)
	x.exited = false
}
