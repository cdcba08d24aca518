package openflow

// IPFIXStatsRequest asks about a bridge's own IPFIX exporter, or about its collector sets.
type IPFIXStatsRequest struct{ OfSets bool }

// IPFIXStats is the counters of an IPFIX exporter.
type IPFIXStats struct {
	Set                               uint32
	TotalFlows, CurrentFlows          uint64
	Packets, IPv4Packets, IPv6Packets uint64 // that were sampled
	Sent, Failed                      uint64 // datagrams
}

// IPFIXStatsReply answers an IPFIXStatsRequest.
type IPFIXStatsReply struct{ Exporters []IPFIXStats }

func init() {
	defineMessage(nxst(3), AllVersions, func(*request) Message { return &IPFIXStatsRequest{} })
	defineMessage(nxst(4), AllVersions, func(*request) Message { return &IPFIXStatsRequest{OfSets: true} })
}

func (m *IPFIXStatsReply) encode(e *encoder) {
	replyWith(e, m.Exporters, func(s *IPFIXStats, e *encoder, _ int) {
		e.u64(s.TotalFlows).u64(s.CurrentFlows).u64(s.Packets).u64(s.IPv4Packets).u64(s.IPv6Packets)
		e.pad(3 * 8) // errors are not told apart by packet
		e.u64(s.Sent + s.Failed).u64(s.Failed).u32(s.Set).pad(4)
	})
}
