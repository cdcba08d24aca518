package xlate

import (
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// Record reports to a journal the packets that the visit was credited with.
func (v *Visit) Record(j *table.Journal, packets, bytes uint64) {
	switch {
	case v.Uncounted:
	case v.Rule == nil:
		j.CountTable(v.Table, packets, 0)
	default:
		j.CountTable(v.Table, packets, packets)
		j.CountRule(v.Rule, packets, v.sizing.of(packets, bytes))
	}
}

// RecordEffect reports to a journal the packets that an effect was credited with,
// if it is one whose work outlasts a restart.
func RecordEffect(j *table.Journal, effect Effect, packets, bytes uint64) {
	switch e := effect.(type) {
	case resized:
		RecordEffect(j, e.Effect, packets, e.of(packets, bytes))
	case groupEffect:
		j.CountGroup(e.group, e.begin, e.end, packets, bytes)
	case *counter:
		j.Count((*openflow.Counter)(e), packets, bytes)
	case *refresher:
		j.CountRule((*table.Rule)(e), 0, 0)
	}
}

// Knows reports whether a recirculation ID is in use.
func (dp *Datapath) Knows(id uint32) bool { return dp.states.byID[id] != nil }

// Secret returns what marks this datapath's continuations. A successor that is
// given the same one can resume packets whose states its megaflows bring back.
func (dp *Datapath) Secret() *[12]byte { return &dp.states.secret }

// StableID hashes names to a number that every control process derives alike.
func StableID(names ...string) uint32 {
	var hash uint64
	for _, name := range names {
		hash = stableMix(hashBytes(hash, []byte(name)), 0)
	}
	return uint32(hash)
}
