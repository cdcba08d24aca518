package table

import (
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// LowestJump returns the lowest table that the actions of some table name to go on in, or else openflow.TableAll.
func LowestJump(list []openflow.Action, own uint8) uint8 {
	lowest := openflow.TableAll
	for action := range openflow.Walk(list) {
		switch a := action.(type) {
		case *openflow.GotoTable:
			lowest = min(lowest, a.Table)
		case *openflow.Resubmit:
			if lowest = min(lowest, a.Table); a.Table == openflow.TableAll {
				lowest = min(lowest, own)
			}
		case *openflow.CT:
			lowest = min(lowest, a.Table)
		case *openflow.OutputReg, *openflow.Bundle: // the port may be TABLE
			return 0
		default:
			if port, outputs := openflow.OutputPort(action); outputs && port == openflow.PortTable {
				return 0
			}
		}
	}
	return lowest
}

// LowestReach returns a table below which a packet cannot get from the given one,
// in any version so far, unless it enters the bridge anew.
func (s *Set) LowestReach(from uint8) uint8 {
	lowest := min(from, s.groupsJumpTo)
	for id := len(s.Tables) - 1; id >= int(lowest); id-- {
		lowest = min(lowest, s.Tables[id].jumpsTo)
	}
	return lowest
}

func (s *Set) noteJumps(g *Group) {
	for _, b := range g.Buckets {
		s.groupsJumpTo = min(s.groupsJumpTo, LowestJump(b.Actions, 0))
	}
}

// TableSet is a set of table numbers.
type TableSet [4]uint64

// Add adds a table.
func (s *TableSet) Add(id uint8) { s[id/64] |= 1 << (id % 64) }

// All yields the tables in order.
func (s *TableSet) All(yield func(uint8) bool) {
	for i, word := range s {
		for ; word != 0; word &= word - 1 {
			if !yield(uint8(i*64 + bits.TrailingZeros64(word))) {
				return
			}
		}
	}
}
