package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// kinship has, for each hash of a program, the packets that have such a one. It is empty between uses.
type kinship [1 << 8]burstSet

func (k *kinship) of(program datapath.ProgramRef) *burstSet {
	const goldenRatio = 0x9e3779b1
	return &k[uint32(program)*goldenRatio>>24]
}

type sortedBurst struct {
	group    [MaxBurst]*flow.Packet
	programs [MaxBurst]datapath.ProgramRef
}

// fill brings the packets of each program together, but for rare collisions. No
// packet passes one with the same program.
func (s *sortedBurst) fill(kin *kinship, group []*flow.Packet, programs []datapath.ProgramRef) ([]*flow.Packet, []datapath.ProgramRef) {
	for i, program := range programs {
		*kin.of(program) |= 1 << (i % MaxBurst)
	}
	count := 0
	for _, program := range programs {
		for set := kin.of(program); *set != 0; *set = set.rest() {
			i := set.first()
			s.group[count], s.programs[count] = group[i], programs[i]
			count++
		}
	}
	return s.group[:count], s.programs[:count]
}
