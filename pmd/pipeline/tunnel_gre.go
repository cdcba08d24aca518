package pipeline

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
	"sync/atomic"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Lengths of the ERSPAN headers, and of the extension that version 2 may announce.
const erspan1Len, erspan2Len, erspanExtensionLen = 8, 12, 8

// sequence fills in the sequence number of a GRE packet, and the time of ERSPAN's version 2.
func (p *Pipeline) sequence(t *datapath.TunnelTemplate, pkt *flow.Packet) {
	const timeUnit = 100_000 // nanoseconds, at the granularity that the header names
	be, gre := binary.BigEndian, pkt.Buf.Bytes()[t.L4:]
	rest := gre[packet.GRELen+4*bits.OnesCount16(be.Uint16(gre)&(packet.GREHasChecksum|packet.GREHasKey)):]
	if be.PutUint32(rest, sequenceOf(t).Add(1)-1); be.Uint16(gre[2:]) == packet.EthERSPAN2 {
		be.PutUint32(rest[8:], uint32(p.now/timeUnit))
	}
}

// sequences holds the next number of each session, for all workers.
var sequences [1 << 14]struct{ session, next atomic.Uint32 }

// sequenceOf returns the counter for a template's addresses and key. Once the table
// is crowded sessions share one, so that their numbers still rise, but with gaps.
func sequenceOf(t *datapath.TunnelTemplate) *atomic.Uint32 {
	const probes, namingLen = 8, packet.GRELen + 8         // up to the end of a key, or of ERSPAN's session
	header, addressesLen := t.Header(), 2*len(flow.IPv4{}) // either kind of IP header ends with them
	if t.IPv6 {
		addressesLen = 2 * len(flow.IPv6{})
	}
	session := crc32.ChecksumIEEE(header[int(t.L4)-addressesLen:min(len(header), int(t.L4)+namingLen)]) | 1<<31
	for probe := uint32(0); ; probe++ {
		s := &sequences[(session+probe)%uint32(len(sequences))]
		if s.session.Load() == 0 {
			s.session.CompareAndSwap(0, session)
		}
		if s.session.Load() == session || probe == probes {
			return &s.next
		}
	}
}

// openERSPAN returns the frame behind an ERSPAN header, or nil.
func openERSPAN(pkt *flow.Packet, protocol uint16, header []byte) []byte {
	const frameType, hasExtension = 0x1f << 10, 1
	if len(header) < erspan2Len+erspanExtensionLen {
		return nil
	}
	be := binary.BigEndian
	first, version := be.Uint32(header), uint32(header[0]>>4)
	pkt.TunType = flow.ERSPAN
	pkt.TunID.Set(uint64(first & packet.ERSPANSessionMask))
	switch last := be.Uint32(header[8:]); {
	case version == 1 && protocol == packet.EthERSPAN1:
		pkt.TunERSPAN.Set(flow.ERSPANVersion.Put(version) | flow.ERSPANIndex.Put(be.Uint32(header[4:])))
		return header[erspan1Len:]
	case version == 2 && protocol == packet.EthERSPAN2 && last&frameType == 0:
		pkt.TunERSPAN.Set(flow.ERSPANVersion.Put(version) | flow.ERSPANHardware.Put(last>>4) | flow.ERSPANDirection.Put(last>>3))
		return header[erspan2Len+erspanExtensionLen*(last&hasExtension):]
	}
	return nil
}
