package datapath

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/packet"
)

// Program is a compiled list of actions: this header, then ops up to an OpEnd.
// It holds no pointers, and workers run it where it lies in shared memory.
//
// Most megaflows only drop, or else rewrite Ethernet addresses and the TTL, push or
// pop a VLAN tag, and send to one port. The header describes such a program in full,
// so that a burst can be forwarded without interpreting anything.
type Program struct {
	Edits Edits
	TTL   uint8 // to store, unless it is zero
	Pop   bool
	_     byte
	Exit  Exit
	// The first 12 bytes of the frame become (bytes & Keep) | Store.
	KeepLow, StoreLow   uint64
	KeepHigh, StoreHigh uint32
	Push                PushVLAN // unless Pop is set
	_                   uint32
}

// Edits is the set of changes that a program's header asks for.
type Edits uint8

// The edits, in the order in which they are made.
const (
	EditHeaders Edits = 1 << iota // the Ethernet addresses and the TTL
	EditTag                       // a pop or a push
)

// Exit is where a program's header sends a frame: to the port of that ID, or to one of these.
type Exit uint32

// The exits that are no ports. Their headers edit nothing.
const (
	ExitDropped     Exit = MaxPorts + iota // by rule
	ExitInterpreter                        // only the ops tell
	NumExits
)

// Port returns the port that an exit stands for, if it does.
func (e Exit) Port() (PortID, bool) { return PortID(e), e < MaxPorts }

// ProgramOf views compiled code.
func ProgramOf(code []uint64) *Program { return (*Program)(unsafe.Pointer(&code[0])) }

// Ops returns the program's first op.
func (p *Program) Ops() *Op { return (*Op)(unsafe.Add(unsafe.Pointer(p), unsafe.Sizeof(*p))) }

const (
	ttlBits     = 0xff << (8 * (unsafe.Offsetof(flow.Key{}.IPTTL) % 8))
	addressBits = 1<<32 - 1 // of flow.WordEthType
)

func (p *Program) summarize(actions []Action) {
	*p = Program{Exit: ExitDropped, KeepLow: ^uint64(0), KeepHigh: ^uint32(0)}
	if len(actions) == 0 || len(actions) == 1 && actions[0] == (Drop{Reason: DropByRule}) {
		return
	}
	p.Exit = ExitInterpreter
	output, ok := actions[len(actions)-1].(Output)
	if !ok || output.MaxLen != 0 {
		return
	}
	simple := *p
	simple.Exit = Exit(output.Port)
	for _, action := range actions[:len(actions)-1] {
		if !simple.absorb(action) {
			return
		}
	}
	*p = simple
}

// absorb adds an action to the header, and reports whether the header can tell it.
func (p *Program) absorb(action Action) bool {
	retagged := p.Edits&EditTag != 0
	switch a := action.(type) {
	case PushVLAN:
		p.Edits, p.Push = p.Edits|EditTag, PushVLAN{a.TPID, a.TCI &^ flow.VLANPresent}
		return !retagged
	case PopVLAN:
		p.Edits, p.Pop = p.Edits|EditTag, true
		return !retagged
	case Set:
		set := SetOperand{uint64(a.Word), a.Value & a.Mask, a.Mask}
		switch p.Edits |= EditHeaders; {
		case a.Word == flow.WordEthDst:
			p.KeepLow, p.StoreLow = p.KeepLow&^set.Mask, p.StoreLow&^set.Mask|set.Value
		case set.IsAddresses():
			p.KeepHigh, p.StoreHigh = p.KeepHigh&^uint32(set.Mask), p.StoreHigh&^uint32(set.Mask)|uint32(set.Value)
		case set.IsTTL() && set.Value != 0 && !retagged:
			p.TTL = uint8(set.Value / (ttlBits / 0xff))
		default:
			return false
		}
		return true
	}
	return false
}

// Opcode selects what an op does.
type Opcode uint32

// The opcodes. Unless one says otherwise, its operand is the action of that name.
const (
	OpEnd Opcode = iota
	OpOutput
	OpSet // SetOperand
	OpPushVLAN
	OpPopVLAN
	OpPushMPLS // PushMPLSOperand
	OpPopMPLS
	OpPushEthernet
	OpPopEthernet
	OpHash          // the basis, a uint32
	OpSymmetricHash // likewise
	OpRecirculate
	OpClone       // a list of ops
	OpCheckLength // the length, a uint64, then an OpClone for each branch
	OpMeter
	OpUpcall
	OpTunnelPush // TunnelTemplate
	OpTunnelPop
	OpConntrack
	OpConntrackClear
	OpCapture
	OpDrop
)

// Op is the head of a compiled action. Its operand follows it.
type Op struct {
	Code  Opcode
	words uint32
}

// Next returns the op behind this one.
func (o *Op) Next() *Op { return (*Op)(unsafe.Add(unsafe.Pointer(o), uintptr(o.words)*8)) }

// Operand views the operand of an op.
func Operand[T any](o *Op) *T { return (*T)(unsafe.Add(unsafe.Pointer(o), unsafe.Sizeof(*o))) }

// Operands that differ from their action have no padding, so that equal actions
// compile to equal bytes.
type (
	SetOperand      struct{ Word, Value, Mask uint64 }
	PushMPLSOperand struct{ EthType, Entry uint32 }

	CheckLengthOperand struct {
		Length uint64
		Larger Op // followed by the op of the other branch
	}
)

// IsAddresses reports whether only Ethernet addresses are set.
func (s *SetOperand) IsAddresses() bool {
	return s.Word == uint64(flow.WordEthDst) || s.Word == uint64(flow.WordEthType) && s.Mask&^addressBits == 0
}

// IsTTL reports whether only the TTL is set.
func (s *SetOperand) IsTTL() bool { return s.Word == uint64(flow.WordIP) && s.Mask == ttlBits }

// TunnelTemplate is followed by the outer headers.
type TunnelTemplate struct {
	IPSum    packet.Sum // of the IPv4 header, with its length zero
	Len, L4  uint16
	Type     flow.TunnelType
	Checksum bool
	IPv6     bool
	_        byte
	MaxLen   uint32 // of the inner frame; zero for any
	_        uint32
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
