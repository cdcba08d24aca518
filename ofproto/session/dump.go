package session

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// dumpSlice is how many flows a dump encodes in one hold of the lock.
const dumpSlice = 1024

const typicalFlowLen = 128

// dumpFlows lists the flows that exist now, with the actions that they have now.
// It encodes them as fast as the peer reads, and lets others have the lock meanwhile.
func (c *conn) dumpFlows(filter *openflow.FlowFilter) {
	flows := c.b.ListFlows(filter)
	w := c.codec.FlowStatsReply(make([]byte, 0, min(len(flows), 2*dumpSlice)*typicalFlowLen), c.request)
	stats, encode := openflow.FlowStats{Match: new(flow.Match)}, c.codec.AppendInstructions
	for slice := range slices.Chunk(flows, dumpSlice) {
		for _, f := range slice {
			f.Rule.Describe(&stats, c.s.Now())
			stats.Actions, stats.Encoded = f.Actions.List, f.Actions.Encoded(c.codec.Version, encode)
			w.AddFlow(&stats)
		}
		if w.Flush(func(parts []byte) { c.send(parts) }); !c.waitForPeer() {
			return
		}
		c.s.Pause()
	}
	c.send(w.Finish())
}
