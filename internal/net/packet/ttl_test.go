package packet

import (
	"encoding/binary"
	"testing"
)

func TestSetTTLUpdatesEveryChecksumAsRFC1624Does(t *testing.T) {
	for _, ttls := range [][2]uint8{{64, 63}, {1, 255}, {255, 0}, {7, 7}} {
		for checksum := range 1 << 16 {
			h := IPv4{8: ttls[0]}
			binary.LittleEndian.PutUint16(h[10:], uint16(checksum))
			want := *h.Checksum()
			want.Update(Sum(0).Replace(uint64(ttls[0]), uint64(ttls[1])))
			if h.SetTTL(ttls[1]); *h.Checksum() != want || h.TTL() != ttls[1] {
				t.Fatalf("from TTL %d to %d, checksum %#x became %x; want %x", ttls[0], ttls[1], checksum, *h.Checksum(), want)
			}
		}
	}
}
