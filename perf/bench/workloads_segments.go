package bench

import (
	"encoding/binary"
	"net/netip"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
	"github.com/dpdkswitchd/dpdkswitchd/perf/pktgen"
)

// The workloads here carry the large TCP segments of Linux guests, whose MTU is the 1,442 that OVN leaves them.

const (
	guestMSS         = 1390
	framesPerSegment = 46
	guestHeadersLen  = packet.EthernetLen + packet.IPv4Len + guestTCPLen
	guestTCPLen      = packet.TCPLen + 12 // with time stamps
)

func segmentWorkloads() []Workload {
	workload := func(name, about, ovsSince string, run func(*subject) []float64) Workload {
		return Workload{Name: name, About: about, metrics: []Metric{{Name: "payload", Unit: "Gbit/s"}}, run: run, ovsSince: ovsSince,
			missing: func(m machine) string { return unless(m.root && len(m.cores) > 1, "needs root and two cores") }}
	}
	return []Workload{
		workload("segments-geneve", "a guest's 64 KiB TCP segments into Geneve with checksums, cut for a NIC without offloads", "3.5", segmentsIntoGeneve),
		workload("segments-guests", "the same segments from one guest to another", "", segmentsBetweenGuests),
	}
}

// largeSegments returns one of each of 64 connections, behind the virtio header that Linux gives it.
func largeSegments() (frames [][]byte) {
	const needsChecksum, tcpV4, checksumAt = 1, 1, 16
	le, tcpAt := binary.LittleEndian, guestHeadersLen-guestTCPLen
	header := le.AppendUint16(le.AppendUint16([]byte{needsChecksum, tcpV4}, guestHeadersLen), guestMSS)
	header = le.AppendUint32(le.AppendUint16(header, uint16(tcpAt)), checksumAt)
	tcp := make([]byte, guestTCPLen+framesPerSegment*guestMSS)
	copy(tcp, "\x9c\x40\x14\x51seq.ack.\x80\x10\xff\xff\x00\x00\x00\x00\x01\x01\x08\x0a")
	for n := range 64 {
		ip := packet.IPHeaders{
			SrcMAC: [6]byte{0: 2, 5: 1}, DstMAC: [6]byte{0: 2, 5: 2}, Src: pktgen.Source(n), Dst: netip.MustParseAddr("198.18.0.1"),
			Proto: packet.ProtoTCP, TTL: 64, DontFragment: true,
		}
		le.PutUint16(tcp[checksumAt:], packet.PseudoHeader(append(ip.Src.AsSlice(), ip.Dst.AsSlice()...), packet.ProtoTCP, len(tcp)).Fold())
		frames = append(frames, ip.AppendFrame(header[:virtioHeader:virtioHeader], tcp))
	}
	return frames
}

// gigabits turns millions of wire frames a second into the rate of their payload.
func gigabits(rate float64) []float64 { return []float64{rate * guestMSS * 8 / 1000} }

func segmentsIntoGeneve(s *subject) []float64 {
	s.set(options{"userspace-tso-enable": "true"})
	s.addTunnel("geneve")
	s.apply(client.Mutate("Interface", "options", "insert", client.Map(options{"csum": "true"}), named("tunnel")))
	s.addPorts(underlay, sink(firstSink))
	s.program(underlay, "in_port=LOCAL,udp,actions="+toSink)
	s.program(bridge, "in_port=1,actions=set_field:7->tun_id,output:50")
	s.runGuests(s.addGuest(1, largeSegments(), virtioHeader+guestHeadersLen))
	return gigabits(s.steadyRate(underlay))
}

func segmentsBetweenGuests(s *subject) []float64 {
	s.set(options{"userspace-tso-enable": "true"})
	s.addBridge(bridge)
	s.program(bridge, "in_port=1,actions="+toSink)
	s.runGuests(s.addGuest(firstSink, nil, 0), s.addGuest(1, largeSegments(), virtioHeader+guestHeadersLen))
	return gigabits(s.steadyRate(bridge) * framesPerSegment)
}
