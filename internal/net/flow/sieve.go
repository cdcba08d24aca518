package flow

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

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

// plainSources has the offset in a plain frame of each byte of its key that is not always zero.
var plainSources = func() map[uintptr]int {
	var k Key
	sources := map[uintptr]int{}
	for _, run := range []struct {
		key        uintptr
		frame, len int
	}{
		{unsafe.Offsetof(k.EthDst), 0, packet.EthernetLen},
		{unsafe.Offsetof(k.IPTOS), plainL3 + 1, 1},
		{unsafe.Offsetof(k.IPTTL), plainL3 + 8, 1},
		{unsafe.Offsetof(k.IPProto), plainL3 + 9, 1},
		{unsafe.Offsetof(k.IPv4Src), plainL3 + 12, 12}, // and the other address, and the ports
	} {
		for i := range run.len {
			sources[run.key+uintptr(i)] = run.frame + i
		}
	}
	return sources
}()

// Reset makes the sieve give rows of zeroes.
func (s *Sieve) Reset() {
	*s = Sieve{usable: hasSieve()}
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
		switch source, ok := plainSources[at]; {
		case ok && source < windowLen:
			s.windows[0][place] = byte(source)
		case ok:
			s.windows[1][place] = byte(source - secondWindow)
		case at >= unsafe.Offsetof(Key{}.TCPFlags) && at < unsafe.Offsetof(Key{}.CTState): // or the origin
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
