package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// PortSet is a set of ports.
type PortSet [datapath.MaxPorts / 64]uint64

// Add adds a port.
func (s *PortSet) Add(port datapath.PortID) { s[port%datapath.MaxPorts/64] |= 1 << (port % 64) }

// Remove removes a port.
func (s *PortSet) Remove(port datapath.PortID) { s[port%datapath.MaxPorts/64] &^= 1 << (port % 64) }

// Has reports whether a port is in the set.
func (s *PortSet) Has(port datapath.PortID) bool {
	return s[port%datapath.MaxPorts/64]>>(port%64)&1 != 0
}

// warming brings the holdings in line with the ports that a worker serves. Commands
// bring the megaflows that come later; those that were there already come from
// the catalog, so control is not needed.
type warming struct {
	ports PortSet
	// whole is set for a block that has been taken up, and lacks nothing since.
	whole [datapath.MaxBlocks]bool
	// The IDs below end are still to be looked at, from the top down.
	end    datapath.FlowID
	gained bool // since the last sweep of all parked packets
}

// Serve makes the pipeline hold the megaflows of a port. A packet that misses has the same effect.
func (p *Pipeline) Serve(port datapath.PortID) {
	if h := p.holdings; !h.ports.Has(port) {
		h.ports.Add(port)
		p.beginWarming()
	}
}

// ServeOnly is Serve for some ports, and gives up the megaflows of all other devices.
func (p *Pipeline) ServeOnly(ports *PortSet) {
	h := p.holdings
	tunnels := h.ports.Has(datapath.TunnelPort)
	if h.ports = *ports; tunnels {
		h.ports.Add(datapath.TunnelPort)
	}
	p.beginWarming()
}

func (p *Pipeline) beginWarming() {
	p.holdings.end = datapath.BlockID(p.memory.Catalog.Blocks.Load()).First()
}

// Warm reports whether the pipeline has the megaflows of the ports that it serves, and no others.
func (p *Pipeline) Warm() bool { return p.holdings.end == 0 }

// warm does about as much work as a slice of commands.
func (p *Pipeline) warm() {
	const megaflowCost = 16 // in looks at a block that needs nothing
	h := p.holdings
	for work := 0; h.end > 0 && work < commandSlice*megaflowCost; work++ {
		id := h.end - 1
		block := id.Block()
		switch wanted := h.ports.Has(datapath.PortID(p.memory.Catalog.Ports[block].Load())); {
		case block == 0 || wanted && h.whole[block]:
			h.end = block.First()
		case !wanted:
			if h.blocks[block] != nil {
				work += datapath.BlockSize * megaflowCost
			}
			p.giveUp(block)
			h.end = block.First()
		case !p.hasRoom():
			return
		default:
			if !p.memory.Leases.HasLapsed(id) {
				p.takeUp(id)
			}
			h.whole[block], h.end, work = id == block.First(), id, work+megaflowCost
		}
	}
	if h.end == 0 && h.gained {
		h.gained = false
		p.sweepAll()
	}
}

// takeUp indexes a megaflow from the catalog, if it is installed and not held.
func (p *Pipeline) takeUp(id datapath.FlowID) {
	if p.holdings.megaflow(id) != nil {
		return
	}
	if entry := &p.memory.Catalog.Entries[id]; entry.InForce(p.commands.Position()) {
		var room [flow.NumWords]flow.Term
		p.index(&datapath.InstallMessage{Origin: entry.Origin(), ID: id, Serial: entry.Serial, Program: entry.Program}, p.memory.AppendMatch(room[:0], entry))
		p.parked.forgetSweepsSince(entry.Serial)
		p.holdings.gained = true
	}
}
