package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// pushNSH returns the packets for which it worked. Nothing looks behind the header for an unfinished checksum.
func (p *Pipeline) pushNSH(operand *datapath.NSHOperand, group []*flow.Packet) []*flow.Packet {
	header := operand[:(*packet.NSH)(operand[:]).Len()]
	group = p.editEach(group, func(b *packet.Buffer) bool { return !b.Offloaded() || b.FinishChecksum() }, datapath.DropBadOffload)
	return p.editEach(group, func(b *packet.Buffer) bool { return b.PushNSH(header) }, datapath.DropNoHeadroom)
}

// storeNSH is the store of the words that NSH shares with MPLS and neighbour discovery.
func storeNSH(pkt *flow.Packet) bool {
	if network(pkt) != packet.EthNSH {
		return false
	}
	pkt.StoreNSH(l3(pkt))
	return true
}
