package datapath

import (
	"encoding/binary"
	"fmt"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Listener is a kind of outer packet that some tunnel port may accept.
type Listener struct {
	Type flow.TunnelType
	_    byte
	Port uint16 // zero for GRE and ERSPAN
}

// TunnelReassemble holds an IP fragment until its datagram is whole. If that is for one
// of the listeners, it is taken out of its tunnel as by TunnelPop. The fragments of any
// other go on with the actions that follow, and so does one that cannot be held.
type TunnelReassemble struct{ Listeners []Listener }

func (a TunnelReassemble) compile(c *compiler) {
	at := emit(c, OpTunnelReassemble, ListenersOperand{uint64(len(a.Listeners))})
	c.code = appendSlice(c.code, a.Listeners)
	c.extend(at)
}

// TunnelSocket is the type of a port that no bridge has. It sends and receives the
// outer packets of one Endpoint through the host's IP stack.
const TunnelSocket PortType = "tunnel-socket"

// Endpoint is what one socket of the host listens for. GRE stands for ERSPAN too.
type Endpoint struct {
	Type flow.TunnelType
	Port uint16
	IPv6 bool
}

// String returns a name that no kernel device can have.
func (e Endpoint) String() string {
	family := map[bool]string{false: "ipv4", true: "ipv6"}[e.IPv6]
	switch e.Type {
	case flow.VXLAN:
		return fmt.Sprintf("vxlan/%s:%d", family, e.Port)
	case flow.Geneve:
		return fmt.Sprintf("geneve/%s:%d", family, e.Port)
	}
	return "gre/" + family
}

// Envelope is what a TunnelSocket and the pipeline tell each other of a packet. It lies
// in the addresses of the Ethernet header, for which the host's IP stack has no use.
type Envelope struct {
	Mark uint32
	// These are asked of a packet that is sent.
	MayFragment, Checksum bool
}

// Bits of the destination address's last byte.
const (
	envelopeMayFragment = 1 << iota
	envelopeChecksum
)

// Addresses returns those that stand for the envelope.
func (e Envelope) Addresses() (dst, src flow.MAC) {
	if binary.BigEndian.PutUint32(src[2:], e.Mark); e.MayFragment {
		dst[5] |= envelopeMayFragment
	}
	if e.Checksum {
		dst[5] |= envelopeChecksum
	}
	return dst, src
}

// EnvelopeOf undoes Addresses.
func EnvelopeOf(dst, src flow.MAC) Envelope {
	return Envelope{binary.BigEndian.Uint32(src[2:]), dst[5]&envelopeMayFragment != 0, dst[5]&envelopeChecksum != 0}
}

// ListenersOperand is followed by that many listeners.
type ListenersOperand struct{ count uint64 }

// All returns them.
func (l *ListenersOperand) All() []Listener {
	return unsafe.Slice((*Listener)(unsafe.Add(unsafe.Pointer(l), unsafe.Sizeof(*l))), l.count)
}
