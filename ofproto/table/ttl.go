package table

import "github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"

// TTLsBelow returns a TTL from which on no flow that the table has ever had matches, if it asks for the TTL at all.
func (t *Table) TTLsBelow() int { return int(t.ttlsBelow) }

func (t *Table) noteTTL(r *Rule) {
	for i, bits := range r.Mask() {
		if mask := uint8(bits.Mask >> flow.TTLShift); bits.Word == flow.WordIP && mask != 0 {
			t.ttlsBelow = max(t.ttlsBelow, uint16(uint8(r.Values()[i]>>flow.TTLShift)|^mask)+1)
		}
	}
}
