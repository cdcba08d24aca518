package pktgen

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"math/bits"
	"math/rand/v2"
	"net/netip"
	"slices"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Sizes of frames count the four bytes of the CRC, as RFC 2544 does.
const (
	MinSize, MaxSize = 64, 9216
	crcLen           = 4
	// MaxFlows leaves the higher numbers to new flows.
	MaxFlows = 1 << 30
)

// IMIX is the simple Internet mix: 64, 594 and 1518 bytes, as 7 to 4 to 1.
var IMIX = []int{64, 594, 64, 64, 594, 64, 1518, 64, 594, 64, 594, 64}

// Traffic describes UDP over IPv4. Flow n comes from 10.0.0.0 plus n. Its
// destination and ports are scattered, but always the same.
type Traffic struct {
	Flows int
	// Skew is the exponent of Zipf's law: flow n gets a share of about 1/(n+1)^Skew.
	// With zero, the flows take turns.
	Skew           float64
	Sizes          []int // used in turn
	Destinations   netip.Prefix
	SrcMAC, DstMAC [6]byte
}

// DefaultTraffic is one flow of the shortest frames, to the addresses that RFC 2544 sets aside.
func DefaultTraffic() Traffic {
	return Traffic{
		Flows: 1, Sizes: []int{MinSize}, Destinations: netip.MustParsePrefix("198.18.0.0/15"),
		SrcMAC: [6]byte{2, 0, 0, 0, 0, 1}, DstMAC: [6]byte{2, 0, 0, 0, 0, 2},
	}
}

// Check names the first value that is out of range.
func (t Traffic) Check() error {
	switch {
	case t.Flows < 1 || t.Flows > MaxFlows:
		return fmt.Errorf("the number of flows must be 1 to %d", MaxFlows)
	case !(t.Skew >= 0 && t.Skew <= 10):
		return errors.New("the skew must be 0 to 10; 1 is typical of real traffic")
	case len(t.Sizes) == 0 || slices.Min(t.Sizes) < MinSize || slices.Max(t.Sizes) > MaxSize:
		return fmt.Errorf("sizes must be %d to %d bytes, with the CRC", MinSize, MaxSize)
	case !t.Destinations.Addr().Is4():
		return errors.New("the destinations must be an IPv4 prefix, such as 198.18.0.0/15")
	}
	return nil
}

// Frames returns the first frames of the traffic, for a capture file.
func (t Traffic) Frames(count int) [][]byte {
	c, frames := t.composer(), make([][]byte, count)
	for i := range frames {
		frames[i] = make([]byte, c.nextLength())
		c.writeHeaders(frames[i], c.nextFlow())
	}
	return frames
}

// Source returns the source address of a flow.
func Source(flow int) netip.Addr {
	return netip.AddrFrom4([4]byte(binary.BigEndian.AppendUint32(nil, firstSource+uint32(flow))))
}

const (
	firstSource = 10 << 24
	headersLen  = packet.EthernetLen + packet.IPv4Len + packet.UDPLen
)

// composer makes the frames of a Traffic.
type composer struct {
	start           [2]uint64 // the MAC addresses, the type, and the first two bytes of IP
	network, spread uint32    // of the destinations

	// Flows are taken from a cycle: of all of them, or of draws made beforehand.
	draws       []uint32
	turn, turns uint32
	lengths     []int
	lengthTurn  int
}

func (t Traffic) composer() *composer {
	c := &composer{
		network: binary.BigEndian.Uint32(t.Destinations.Masked().Addr().AsSlice()), spread: math.MaxUint32 >> t.Destinations.Bits(),
		turns: uint32(t.Flows),
	}
	start := slices.Concat(t.DstMAC[:], t.SrcMAC[:], []byte{0x08, 0x00, 0x45, 0})
	c.start = [2]uint64{binary.LittleEndian.Uint64(start), binary.LittleEndian.Uint64(start[8:])}
	for _, size := range t.Sizes {
		c.lengths = append(c.lengths, size-crcLen)
	}
	if t.Skew > 0 {
		c.draws = drawZipf(t.Flows, t.Skew)
		c.turns = uint32(len(c.draws))
	}
	return c
}

// drawZipf inverts the law's continuous form. The library's Zipf takes no exponent up to 1.
func drawZipf(flows int, skew float64) []uint32 {
	rng, end := rand.New(rand.NewPCG(1, 1)), float64(flows+1)
	draws := make([]uint32, min(max(4*flows, 1<<16), 1<<24))
	for i := range draws {
		rank := math.Pow(end, rng.Float64())
		if power := 1 - skew; math.Abs(power) > 1e-6 {
			rank = math.Pow((math.Pow(end, power)-1)*rng.Float64()+1, 1/power)
		}
		draws[i] = uint32(min(max(int(rank), 1), flows) - 1)
	}
	return draws
}

func (c *composer) nextFlow() uint32 {
	flow := c.turn
	if c.turn++; c.turn == c.turns {
		c.turn = 0
	}
	if c.draws != nil {
		return c.draws[flow]
	}
	return flow
}

func (c *composer) nextLength() int {
	length := c.lengths[c.lengthTurn]
	if c.lengthTurn++; c.lengthTurn == len(c.lengths) {
		c.lengthTurn = 0
	}
	return length
}

// writeHeaders stores whole words. The UDP checksum is left out, so the payload need not be read.
func (c *composer) writeHeaders(frame []byte, flow uint32) {
	const ttlAndProto, golden, highPorts = 64<<8 | packet.ProtoUDP, 0x9e3779b97f4a7c15, 0x80008000
	scatter := uint64(flow+1) * golden
	src, dst := uint64(firstSource+flow), uint64(c.network|uint32(scatter>>32)&c.spread)
	ports, total := uint64(uint32(scatter>>8)|highPorts), uint64(len(frame)-packet.EthernetLen)
	checksum := uint64(^packet.Sum(0x4500 + total + ttlAndProto + src + dst).Fold())
	words := (*[6]uint64)(unsafe.Pointer((*[48]byte)(frame)))
	words[0], words[1] = c.start[0], c.start[1]
	words[2] = bits.ReverseBytes64(total<<48 | ttlAndProto)
	words[3] = bits.ReverseBytes64(checksum<<48 | src<<16 | dst>>16)
	words[4] = bits.ReverseBytes64(dst<<48 | ports<<16 | (total - packet.IPv4Len))
	words[5] = 0
}

// stamp ends each frame, where the headers that a switch pushes and pops do not move it.
type stamp [MinSize - crcLen - headersLen]byte

func stampOf(frame []byte) *stamp { return (*stamp)(frame[len(frame)-len(stamp{}):]) }

func (s *stamp) set(trial uint16, flow, serial uint32, sent int64) {
	binary.LittleEndian.PutUint16(s[:], trial)
	binary.LittleEndian.PutUint64(s[2:], uint64(flow)|uint64(serial)<<32)
	binary.LittleEndian.PutUint64(s[10:], uint64(sent))
}

func (s *stamp) trial() uint16  { return binary.LittleEndian.Uint16(s[:]) }
func (s *stamp) flow() uint32   { return binary.LittleEndian.Uint32(s[2:]) }
func (s *stamp) serial() uint32 { return binary.LittleEndian.Uint32(s[6:]) }
func (s *stamp) sent() int64    { return int64(binary.LittleEndian.Uint64(s[10:])) }
