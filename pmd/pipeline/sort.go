package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// kinship has, for a few bits of each shape, the packets that have such a one. It is empty between uses.
type kinship [1 << 8]burstSet

func (k *kinship) of(shape uint64) *burstSet { return &k[uint8(shape>>32)] }

type sortedBurst struct {
	group  [packet.MaxBurst]*flow.Packet
	shapes [packet.MaxBurst]uint64
}

// fill brings the packets of each shape together, but for rare collisions. No
// packet passes one of the same shape.
func (s *sortedBurst) fill(kin *kinship, group []*flow.Packet, shapes []uint64) ([]*flow.Packet, []uint64) {
	for i, shape := range shapes {
		*kin.of(shape) |= 1 << (i % packet.MaxBurst)
	}
	count := 0
	for _, shape := range shapes {
		for set := kin.of(shape); *set != 0; *set = set.rest() {
			i := set.first()
			s.group[count], s.shapes[count] = group[i], shapes[i]
			count++
		}
	}
	return s.group[:count], s.shapes[:count]
}
