package pipeline

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// operands are those of one op, for each packet of a group. Programs of one shape
// have each operand at the same distance from their start.
type operands[T any] struct {
	// first is the operand of all packets, or else that of a program at place zero.
	first *T
	mask  uint32 // of flow.Packet.Program; zero if all have one program
}

// operandsOf is for an op that has datapath.OwnOperands.
func operandsOf[T any](op *datapath.Op, state *progress) operands[T] {
	first := unsafe.Add(unsafe.Pointer(datapath.Operand[T](op)), -int(state.leader)*8)
	if state.leader == noProgram {
		return operands[T]{first: (*T)(first)}
	}
	return operands[T]{(*T)(first), ^uint32(0)}
}

func (o operands[T]) of(pkt *flow.Packet) *T {
	return (*T)(unsafe.Add(unsafe.Pointer(o.first), uintptr(pkt.Program&o.mask)*8))
}

// alike reports whether it is known that all packets have the first.
func (o operands[T]) alike() bool { return o.mask == 0 }

// operandsAt returns a member of operands, which lies at an offset in them.
func operandsAt[Member, T any](o operands[T], offset uintptr) operands[Member] {
	return operands[Member]{(*Member)(unsafe.Add(unsafe.Pointer(o.first), offset)), o.mask}
}
