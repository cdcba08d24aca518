package forwarder

import (
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// ids hands out FlowIDs, so that each block serves one port.
type ids struct {
	blocks  []block
	roomy   map[datapath.PortID][]datapath.BlockID
	empty   []datapath.BlockID
	retired []retiredID
}

type block struct {
	port datapath.PortID
	used int
	// taken has a bit for each ID.
	taken [datapath.BlockSize / 64]uint64
	// place is one more than the block's index in its port's list of roomy ones, or zero.
	place int
}

// retiredID is free once every worker has read the commands up to a position.
type retiredID struct {
	id       datapath.FlowID
	position uint64
}

func newIDs() ids {
	return ids{blocks: make([]block, 1), roomy: map[datapath.PortID][]datapath.BlockID{}}
}

// take returns an ID for a port, or zero if there is none. first reports that its block was empty.
func (s *ids) take(port datapath.PortID) (id datapath.FlowID, first bool) {
	var chosen datapath.BlockID
	switch roomy := s.roomy[port]; {
	case len(roomy) > 0:
		chosen = roomy[len(roomy)-1]
	case len(s.empty) > 0:
		chosen, s.empty = s.empty[len(s.empty)-1], s.empty[:len(s.empty)-1]
	case len(s.blocks) < datapath.MaxBlocks:
		chosen, s.blocks = datapath.BlockID(len(s.blocks)), append(s.blocks, block{})
	default:
		return 0, false
	}
	b := &s.blocks[chosen]
	id = chosen.First()
	for _, taken := range b.taken {
		if id += datapath.FlowID(bits.TrailingZeros64(^taken)); ^taken != 0 {
			break
		}
	}
	b.port = port
	s.mark(id)
	s.file(chosen)
	return id, b.used == 1
}

func (s *ids) mark(id datapath.FlowID) {
	b := &s.blocks[id.Block()]
	b.taken[id%datapath.BlockSize/64] |= 1 << (id % 64)
	b.used++
}

// file puts a block on the list where it now belongs.
func (s *ids) file(id datapath.BlockID) {
	b := &s.blocks[id]
	switch hasRoom := b.used > 0 && b.used < datapath.BlockSize; {
	case hasRoom && b.place == 0:
		s.roomy[b.port] = append(s.roomy[b.port], id)
		b.place = len(s.roomy[b.port])
	case !hasRoom && b.place != 0:
		roomy := s.roomy[b.port]
		last := roomy[len(roomy)-1]
		roomy[b.place-1], s.blocks[last].place = last, b.place
		s.roomy[b.port], b.place = roomy[:len(roomy)-1], 0
	}
	if b.used == 0 {
		s.empty = append(s.empty, id)
	}
}

// inherit enters the next block, with the IDs that are in use.
func (s *ids) inherit(port datapath.PortID, used []datapath.FlowID) {
	s.blocks = append(s.blocks, block{port: port})
	for _, id := range used {
		s.mark(id)
	}
	s.file(datapath.BlockID(len(s.blocks) - 1))
}

// retire ends the use of an ID that workers may go on with until they reach a position in the commands.
func (s *ids) retire(id datapath.FlowID, position uint64) {
	s.retired = append(s.retired, retiredID{id, position})
}

// reclaim frees the IDs that no worker can use once all have reached a position.
func (s *ids) reclaim(reached uint64) {
	for ; len(s.retired) > 0 && s.retired[0].position <= reached; s.retired = s.retired[1:] {
		id := s.retired[0].id
		b := &s.blocks[id.Block()]
		b.taken[id%datapath.BlockSize/64] &^= 1 << (id % 64)
		b.used--
		s.file(id.Block())
	}
}
