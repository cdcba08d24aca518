package openflow

import "time"

// Counter counts traffic.
type Counter struct{ Packets, Bytes uint64 }

// GroupStatsRequest asks about one group, or GroupAll.
type GroupStatsRequest struct{ ID uint32 }

// GroupStats is a group's counters.
type GroupStats struct {
	ID         uint32
	References uint32
	Counter
	Duration time.Duration
	Buckets  []Counter
}

// GroupStatsReply answers a GroupStatsRequest.
type GroupStatsReply struct{ Groups []GroupStats }

// GroupFeaturesRequest asks what groups can do.
type GroupFeaturesRequest struct{}

// GroupFeaturesReply answers a GroupFeaturesRequest. The codec adds the types and actions.
type GroupFeaturesReply struct{ MaxGroups uint32 }

func init() {
	stats := func(r *request) Message { return &GroupStatsRequest{r.paddedID()} }
	defineMessage(multipart(6), since(V11), stats)
	defineMessage(nxst(7), between(V10, V10), stats)
	defineMessage(multipart(8), since(V12), bare[GroupFeaturesRequest])
	defineMessage(nxst(9), between(V10, V11), bare[GroupFeaturesRequest])
}

func (e *encoder) counter(c Counter) *encoder { return e.u64(c.Packets).u64(c.Bytes) }

// encode repeats a group that has more buckets than an item can hold.
func (m *GroupStatsReply) encode(e *encoder) {
	const most = (maxItemLen - 40) / 16
	var items []GroupStats
	for _, g := range m.Groups {
		for ; len(g.Buckets) > most; g.Buckets = g.Buckets[most:] {
			items = append(items, g)
			items[len(items)-1].Buckets = g.Buckets[:most]
		}
		items = append(items, g)
	}
	replyWith(e, items, func(g *GroupStats, e *encoder, start int) {
		if e.pad(4).u32(g.ID).u32(g.References).pad(4).counter(g.Counter); e.version == V10 || e.version >= V13 {
			e.duration(g.Duration)
		}
		for _, c := range g.Buckets {
			e.counter(c)
		}
		e.setLength(start, start)
	})
}

func (m *GroupFeaturesReply) encode(e *encoder) {
	const types, weightsLivenessChaining = 4, 7
	e.startReply().u32(1<<types - 1).u32(weightsLivenessChaining)
	for range types {
		e.u32(m.MaxGroups)
	}
	for range types {
		e.u32(standardActions(e.version) &^ (1 << opMeter.v11.kind))
	}
	e.finish()
}
