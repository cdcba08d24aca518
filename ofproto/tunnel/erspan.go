package tunnel

import (
	"encoding/binary"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// ERSPAN holds what an ERSPAN header says beside its session, laid out as flow.Key.TunERSPAN is.
type ERSPAN struct {
	Fixed uint32
	// FromFlow marks the bits that are left to the flow tables.
	FromFlow uint32
}

// For returns the word with which a packet is sent.
func (e ERSPAN) For(k *flow.Key) uint32 { return e.Fixed | k.TunERSPAN.Get()&e.FromFlow }

// erspan returns the GRE and ERSPAN headers, or nil for an unknown version. The
// forwarder fills in the sequence number and the time.
func (h *Header) erspan() []byte {
	be, version := binary.BigEndian, flow.ERSPANVersion.Of(h.ERSPAN)
	start := func(ethType uint16) []byte {
		b := be.AppendUint16(be.AppendUint16(nil, packet.GREHasSequence), ethType)
		return be.AppendUint32(be.AppendUint32(b, 0), version<<28|h.Key&packet.ERSPANSessionMask)
	}
	switch version {
	case 1:
		return be.AppendUint32(start(packet.EthERSPAN1), flow.ERSPANIndex.Of(h.ERSPAN))
	case 2:
		return be.AppendUint64(start(packet.EthERSPAN2), uint64(flow.ERSPANHardware.Of(h.ERSPAN)<<4|flow.ERSPANDirection.Of(h.ERSPAN)<<3))
	}
	return nil
}
