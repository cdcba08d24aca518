package table

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// TTLs lists those that any flow of the table has ever asked for.
func (t *Table) TTLs() []uint8 { return t.ttls }

func (t *Table) noteTTLs(r *Rule) {
	for i, bits := range r.Mask() {
		mask, value := uint8(bits.Mask>>flow.TTLShift), uint8(r.Values()[i]>>flow.TTLShift)
		for ttl := int(value); bits.Word == flow.WordIP && mask != 0 && ttl <= int(value|^mask); ttl++ {
			if uint8(ttl)&mask == value && !slices.Contains(t.ttls, uint8(ttl)) {
				t.ttls = append(t.ttls, uint8(ttl))
			}
		}
	}
}
