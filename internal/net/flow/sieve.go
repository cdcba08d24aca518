package flow

import "github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"

// Sieve picks a few masked bytes of a key straight out of plain frames, which
// costs half as much as making the key. Its zero value takes no frame.
type Sieve struct {
	// For each byte of a row, its index in one of two windows on the frame, or absent.
	windows [2][rowBytes]byte
	mask    [rowBytes]byte
	usable  bool
}

// Row is what a Sieve makes of a frame.
type Row = [rowBytes / 8]uint64

const (
	rowBytes     = 32
	windowLen    = 16
	secondWindow = plainL3 + 8 // from the TTL to the ports
	absent       = 0x80
)

var plainTCP, plainUDP = NewLayout(packet.EthIPv4, packet.ProtoTCP), NewLayout(packet.EthIPv4, packet.ProtoUDP)

// Reset makes the sieve give rows of zeroes.
func (s *Sieve) Reset() {
	*s = Sieve{usable: useKernel}
	for i := range rowBytes {
		s.windows[0][i], s.windows[1][i] = absent, absent
	}
}

// Pick makes a word of each row the eight bytes at an offset in the key, under a mask.
// If a sieve cannot tell those, it takes no frame until it is reset.
func (s *Sieve) Pick(word int, offset uintptr, mask uint64) {
	for i := range 8 {
		at, place := offset+uintptr(i), word*8+i
		if s.mask[place] = byte(mask >> (8 * i)); s.mask[place] == 0 {
			continue
		}
		switch source := plainTCP.byteSource(at, s.mask[place]); {
		case source == untold || source != plainUDP.byteSource(at, s.mask[place]) || Word(at/8) == WordInPort:
			s.usable = false
		case source == alwaysZero:
		case source < windowLen:
			s.windows[0][place] = byte(source)
		case source >= secondWindow && source < secondWindow+windowLen:
			s.windows[1][place] = byte(source - secondWindow)
		default:
			s.usable = false
		}
	}
}

// Sift makes a row for each frame, as if it had no metadata, and sets its layers.
// It stops at one that is not plain, and returns the number and bytes of those before.
func (s *Sieve) Sift(frames []*packet.Buffer, rows []Row) (count int, bytes uint64) {
	if !s.usable || len(frames) == 0 {
		return 0, 0
	}
	return sift(s, frames, &rows[:len(frames)][0])
}

// LooksPlain reports whether a parsed packet is of the kind that a Sieve takes, or nearly.
func LooksPlain(p *Packet) bool { return p.Buf.Layers.L4 == plainL4 }
