package datapath

import (
	"hash/fnv"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Program is a compiled list of actions: this header, then ops up to an OpEnd.
// It holds no pointers, and workers run it where it lies in shared memory.
//
// Most megaflows only drop, or else rewrite Ethernet addresses and the TTL, edit
// VLAN tags and MPLS labels, and send to one port. The header describes such a
// program, so that its frames need no keys, and need not be sorted by program.
type Program struct {
	Rewrite  Rewrite // comes before the ops
	Edits    Edits
	standsBy bool   // a Standby lies behind the ops
	variant  uint16 // see Variant
	Exit     Exit
	// Programs of one Shape have the same Edits, and the same ops in the same places, so their packets can be interpreted together.
	Shape uint64
}

// Edits is the set of changes that a program's header asks for.
type Edits uint8

// The edits, in the order in which they are made.
const (
	EditHeaders Edits = 1 << iota // the Rewrite
	EditTags                      // the ops before the output
)

// Exit is where a program's header sends a frame: to the port of that ID, or to one of these.
type Exit uint32

// The exits that are no ports.
const (
	ExitDropped     Exit = MaxPorts + iota // by rule
	ExitMissed                             // dropped, as no rule matched
	ExitInterpreter                        // the ops tell
	NumExits
)

// Port returns the port that an exit stands for, if it does.
func (e Exit) Port() (PortID, bool) { return PortID(e), e < MaxPorts }

// ProgramOf views compiled code.
func ProgramOf(code []uint64) *Program { return (*Program)(unsafe.Pointer(&code[0])) }

// ProgramAt is Shared.Program without its check, for a reference that control has vouched for. Code is Shared.Programs.
func ProgramAt(code unsafe.Pointer, ref ProgramRef) *Program {
	return (*Program)(unsafe.Add(code, uintptr(ref)*8))
}

// Ops returns the program's first op.
func (p *Program) Ops() *Op { return (*Op)(unsafe.Add(unsafe.Pointer(p), unsafe.Sizeof(*p))) }

// summarize completes the header of compiled code.
func summarize(code []uint64) {
	p, ops := Split[Program](code)
	if p.Exit = ExitInterpreter; p.Rewrite != noRewrite {
		p.Edits = EditHeaders
	}
	op, edits := p.Ops(), p.Edits
	if op.Code == OpEnd || op.Code == OpDrop && *Operand[Drop](op) == (Drop{Reason: DropByRule}) {
		p.Exit = ExitDropped
		return
	} else if op.Code == OpDrop && *Operand[Drop](op) == (Drop{Reason: DropTableMiss}) {
		p.Exit = ExitMissed
		return
	}
	for ; op.Code.Is(TagEdit); op = op.Next() {
		edits |= EditTags
	}
	if op.Code == OpOutput && op.Next().Code == OpEnd {
		p.Edits, p.Exit = edits, Exit(Operand[Output](op).Port)
		return
	}
	shape := fnv.New64a()
	_, _ = shape.Write([]byte{byte(p.Edits)}) // a hash takes all
	writeShape(shape, ops)
	p.Shape = shape.Sum64()
}

// Operands that differ from their action have no padding, so that equal actions
// compile to equal bytes.
type (
	SetOperand      struct{ Word, Value, Mask uint64 }
	TCIOperand      struct{ Value, Mask uint16 }
	PushMPLSOperand struct{ EthType, Entry uint32 }

	CheckLengthOperand struct {
		Length uint64
		Larger Op // followed by the op of the other branch
	}
)

// ChooseOperand is followed by Hash.Choices.
type ChooseOperand struct{ last uint64 }

// Choice returns that of a hash.
func (c *ChooseOperand) Choice(hash uint32) uint8 {
	return *(*uint8)(unsafe.Add(unsafe.Pointer(c), unsafe.Sizeof(*c)+uintptr(uint64(hash)&c.last)))
}

// TunnelTemplate is followed by the outer headers. The packets of a group agree on all before IPSum.
type TunnelTemplate struct {
	Len, L4  uint16
	Type     flow.TunnelType
	Checksum bool // of UDP or GRE
	IPv6     bool
	Identify bool   // the outer header may be fragmented, and needs an ID
	MaxLen   uint32 // of the inner frame; zero for any
	Numbered bool   // GRE has a sequence number
	_        [3]byte

	IPSum     packet.Sum // of the IPv4 header, with its length zero; folded
	PseudoSum packet.Sum // of UDP's pseudo-header, likewise
}

// TemplateTail is the size of what Tail returns.
const TemplateTail = 64

// Tail returns the bytes that end with the outer headers. Before shorter headers
// lies more of the program.
func (t *TunnelTemplate) Tail() *[TemplateTail]byte {
	return (*[TemplateTail]byte)(unsafe.Add(unsafe.Pointer(t), int(unsafe.Sizeof(*t))+int(t.Len)-TemplateTail))
}

// Header returns the outer headers.
func (t *TunnelTemplate) Header() []byte {
	return unsafe.Slice((*byte)(unsafe.Add(unsafe.Pointer(t), unsafe.Sizeof(*t))), t.Len)
}
