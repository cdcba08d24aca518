package xlate

import "github.com/dpdkswitchd/dpdkswitchd/ofproto/table"

// Inherit gives a bridge, on which no megaflow depends yet, the set of an earlier process.
func (b *Bridge) Inherit(set *table.Set) { b.Set, b.turnovers = set, nil }
