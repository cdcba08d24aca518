package cable

import (
	"bytes"
	"encoding/binary"
	"net/netip"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// sourceMAC marks our frames among those that a cable may carry anyway.
var sourceMAC = [6]byte{0x02, 0xca, 0xb1, 0xe0, 0, 0}

func isOurs(frame []byte) bool {
	return len(frame) >= packet.EthernetLen && bytes.Equal(frame[6:12], sourceMAC[:])
}

// traffic describes a frame.
type traffic struct {
	length    int
	ipv6, tcp bool
	flow      uint16
}

// frame has right checksums, and is addressed to the far end.
func (t *tester) frame(from int, kind traffic) []byte {
	headers := packet.IPHeaders{
		SrcMAC: sourceMAC, DstMAC: t.ends[1-from].mac, Proto: packet.ProtoUDP, TTL: 64, DontFragment: true,
		Src: netip.AddrFrom4([4]byte{198, 18, byte(kind.flow >> 8), byte(kind.flow)}), Dst: netip.MustParseAddr("198.19.0.1"),
	}
	ipLen := packet.IPv4Len
	if kind.ipv6 {
		headers.Src, headers.Dst, ipLen = netip.MustParseAddr("2001:2::1"), netip.MustParseAddr("2001:2::2"), packet.IPv6Len
	}
	segment := make([]byte, kind.length-packet.EthernetLen-ipLen)
	for i := range segment {
		segment[i] = byte(i % 251)
	}
	binary.BigEndian.PutUint16(segment, 1024+kind.flow)
	if kind.tcp {
		const fiveWords, ack = 5 << 4, 0x10
		headers.Proto, segment[12], segment[13], segment[18], segment[19] = packet.ProtoTCP, fiveWords, ack, 0, 0
	} else {
		binary.BigEndian.PutUint16(segment[4:], uint16(len(segment)))
	}
	b := packet.NewBuffer(headers.Frame(segment))
	if b.AcceptOffload(0) {
		b.FinishChecksum()
	}
	return b.Bytes()
}

// wireFrames returns what a frame should look like when it arrives.
func wireFrames(b *packet.Buffer) (frames [][]byte) {
	alloc := func(length int) *packet.Buffer { return packet.NewBuffer(make([]byte, length)) }
	if b.Cut(alloc, func(piece *packet.Buffer) { frames = append(frames, piece.Bytes()) }) != nil {
		return [][]byte{bytes.Clone(b.Bytes())}
	}
	return frames
}

// alike allows for padding, and for a NIC that numbers IPv4 packets in its own way.
func alike(got, want []byte) bool {
	const least, idAt = 64, packet.EthernetLen + 4
	if len(got) < len(want) || len(got) > max(len(want), least) {
		return false
	}
	if binary.BigEndian.Uint16(want[packet.EthernetLen-2:]) == packet.EthIPv4 && len(want) > least {
		want = bytes.Clone(want)
		(*packet.IPv4)(want[packet.EthernetLen:]).Checksum().Update(packet.Replace(want[idAt:][:2], got[idAt:][:2]))
	}
	return bytes.HasPrefix(got, want)
}
