package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// joinTrains makes one large segment of each run of TCP that came as merged tunnel datagrams.
// It reports false if a parsed packet is left that holds many tunnel headers.
func (p *Pipeline) joinTrains(group []*flow.Packet) (all bool) {
	all = true
	for i, pkt := range group {
		if !holdsManyTunnelHeaders(pkt) {
			continue
		}
		switch whole := p.io.Alloc(pkt.Buf.Len()); {
		case whole == nil:
			all = false
		case pkt.Buf.Join(whole):
			p.free(pkt.Buf)
			packet.Store(&pkt.Buf, whole)
			flow.Parse(group[i:i+1], p.VLANs)
		default:
			p.free(whole)
			all = false
		}
	}
	return all
}
