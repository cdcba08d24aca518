package packet

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"slices"
	"testing"
)

// stack is the naive twin of a frame's front.
type stack struct {
	tags, labels []uint32
	ethType      uint16
	payload      []byte
}

func (s *stack) frame() []byte {
	frame := []byte{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12}
	for _, tag := range s.tags {
		frame = binary.BigEndian.AppendUint32(frame, tag)
	}
	frame = binary.BigEndian.AppendUint16(frame, s.ethType)
	for _, label := range s.labels {
		frame = binary.BigEndian.AppendUint32(frame, label)
	}
	return append(frame, s.payload...)
}

// edit makes one random change to both the stack and the buffer. It reports false if a push failed.
func (s *stack) edit(rng *rand.Rand, b *Buffer) bool {
	switch rng.IntN(4) {
	case 0:
		tpid, tci := []uint16{EthVLAN, EthQinQ}[rng.IntN(2)], uint16(rng.Uint32())
		s.tags = slices.Insert(s.tags, 0, uint32(tpid)<<16|uint32(tci))
		return b.PushVLAN(tpid, tci)
	case 1:
		s.ethType = []uint16{EthMPLS, EthMPLSMulticast}[rng.IntN(2)]
		s.labels = slices.Insert(s.labels, 0, rng.Uint32())
		return b.PushMPLS(s.ethType, s.labels[0])
	case 2:
		s.tags = s.tags[min(1, len(s.tags)):]
		b.PopVLAN()
	default:
		if s.labels = s.labels[min(1, len(s.labels)):]; len(s.labels) == 0 {
			s.ethType = EthIPv4
		}
		b.PopMPLS(s.ethType)
	}
	return true
}

func TestTagsAndLabelsComeAndGoInAnyOrder(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 0))
	for round := range 2000 {
		s := stack{ethType: EthIPv4, payload: []byte("payload")[:rng.IntN(8)]}
		b := NewBuffer(s.frame())
		if round%2 == 0 {
			b.makeHeadroom(rng.IntN(2 * VLANLen))
		}
		for step := range 20 {
			if ok := s.edit(rng, b); !ok || !bytes.Equal(b.Bytes(), s.frame()) {
				t.Fatalf("round %d, step %d: got %x (%v), want %x", round, step, b.Bytes(), ok, s.frame())
			}
			if got, want := b.LinkHeaderLen(), EthernetLen+VLANLen*min(2, len(s.tags)); got != want {
				t.Fatalf("round %d, step %d: the link header of %x has %d bytes, not %d", round, step, b.Bytes(), want, got)
			}
		}
	}
}

func TestATagOrLabelThatIsCutShortStays(t *testing.T) {
	for _, s := range []stack{{tags: []uint32{EthVLAN<<16 | 5}, ethType: EthIPv4}, {ethType: EthMPLS, labels: []uint32{0x5140}}} {
		whole := s.frame()
		for length := EthernetLen; length < len(whole); length++ {
			b := NewBuffer(whole)
			b.SetLen(length)
			b.PopVLAN()
			if b.PopMPLS(EthIPv4); !bytes.Equal(b.Bytes(), whole[:length]) {
				t.Errorf("%x became %x", whole[:length], b.Bytes())
			}
		}
	}
}
