package tunnel

import (
	"encoding/binary"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// The values of the ECN field, which ECNMask selects from a TOS byte.
const (
	NotECT  = 0
	ECT0    = 2
	CE      = 3
	ECNMask = 3
)

// OuterECN returns the ECN field of the header around a packet that has inner.
// Congestion is not copied, so that it is not reported twice (RFC 3168).
func OuterECN(inner uint8) uint8 {
	if inner&ECNMask == CE {
		return ECT0
	}
	return inner & ECNMask
}

// Header describes what a packet is wrapped in.
type Header struct {
	Listener
	packet.IPHeaders // but for Proto

	Key           uint32
	HasKey        bool // GRE can do without
	Checksum, OAM bool
	Sequence      bool   // of GRE
	ERSPAN        uint32 // as flow.Key.TunERSPAN
	Options       []byte // of Geneve
}

// Sendable reports false if the flows chose an ERSPAN version that does not exist.
func (h *Header) Sendable() bool { return h.Type != flow.ERSPAN || h.erspan() != nil }

// Bytes returns the headers, as datapath.TunnelPush takes them.
func (h *Header) Bytes() []byte {
	be := binary.BigEndian
	ip := h.IPHeaders
	if h.Type == flow.GRE {
		ip.Proto = packet.ProtoGRE
		return ip.Frame(h.gre())
	}
	if h.Type == flow.ERSPAN {
		ip.Proto = packet.ProtoGRE
		return ip.Frame(h.erspan())
	}
	ip.Proto = packet.ProtoUDP
	b := make([]byte, packet.UDPLen, packet.UDPLen+8+len(h.Options))
	be.PutUint16(b[2:], h.Port)
	if h.Type == flow.VXLAN {
		const validVNI = 0x08
		return ip.Frame(be.AppendUint32(append(b, validVNI, 0, 0, 0), h.Key<<8))
	}
	b = be.AppendUint16(append(b, uint8(len(h.Options)/4), h.geneveFlags()), packet.EthBridging)
	return ip.Frame(append(be.AppendUint32(b, h.Key<<8), h.Options...))
}

func (h *Header) geneveFlags() (flags uint8) {
	const oam, hasCritical = 0x80, 0x40
	if h.OAM {
		flags |= oam
	}
	for _, o := range options(h.Options) {
		if o.critical() {
			flags |= hasCritical
		}
	}
	return flags
}

func (h *Header) gre() []byte {
	const hasChecksum, hasKey, hasSequence = packet.GREHasChecksum >> 8, packet.GREHasKey >> 8, packet.GREHasSequence >> 8
	b := binary.BigEndian.AppendUint16([]byte{0, 0}, packet.EthBridging)
	if h.Checksum {
		b[0] |= hasChecksum
		b = append(b, 0, 0, 0, 0)
	}
	if h.HasKey {
		b[0] |= hasKey
		b = binary.BigEndian.AppendUint32(b, h.Key)
	}
	if h.Sequence {
		b[0] |= hasSequence
		b = append(b, 0, 0, 0, 0)
	}
	return b
}
