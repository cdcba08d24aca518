package datapath

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/packet"
)

// Program is a compiled list of actions: this header, then ops up to an OpEnd.
// It holds no pointers, and workers run it where it lies in shared memory.
//
// Most megaflows only rewrite Ethernet addresses and the TTL, push or pop a VLAN
// tag, and send to one port. The header describes such a program in full, so that a burst can be
// forwarded without interpreting anything.
type Program struct {
	Shape Shape
	TTL   uint8 // to store, unless it is zero
	Pop   bool
	_     byte
	Port  PortID
	// The first 12 bytes of the frame become (bytes & Keep) | Store.
	KeepLow, StoreLow   uint64
	KeepHigh, StoreHigh uint32
	Push                PushVLAN // unless it is zero
	_                   uint32
}

// Shape says how much of a program its header describes.
type Shape uint8

// The shapes, each of which does more than the one before.
const (
	ShapeOutput  Shape = iota // sends to Port
	ShapeRewrite              // first rewrites the Ethernet addresses and TTL
	ShapeRetag                // and then pops or pushes a tag
	ShapeGeneral              // only the ops tell, and the header edits nothing
)

// ProgramOf views compiled code.
func ProgramOf(code []uint64) *Program { return (*Program)(unsafe.Pointer(&code[0])) }

// Ops returns the program's first op.
func (p *Program) Ops() *Op { return (*Op)(unsafe.Add(unsafe.Pointer(p), unsafe.Sizeof(*p))) }

const (
	ttlBits     = 0xff << (8 * (unsafe.Offsetof(flow.Key{}.IPTTL) % 8))
	addressBits = 1<<32 - 1 // of flow.WordEthType
)

func (p *Program) summarize(actions []Action) {
	*p = Program{Shape: ShapeGeneral, KeepLow: ^uint64(0), KeepHigh: ^uint32(0)}
	if len(actions) == 0 {
		return
	}
	output, ok := actions[len(actions)-1].(Output)
	if !ok || output.MaxLen != 0 {
		return
	}
	simple := Program{Port: output.Port, KeepLow: ^uint64(0), KeepHigh: ^uint32(0)}
	for _, action := range actions[:len(actions)-1] {
		set, isSet := action.(Set)
		push, isPush := action.(PushVLAN)
		_, isPop := action.(PopVLAN)
		switch retagged := simple.Shape == ShapeRetag; {
		case isPush && !retagged && push.TPID != 0:
			simple.Shape, simple.Push = ShapeRetag, PushVLAN{push.TPID, push.TCI &^ flow.VLANPresent}
		case isPop && !retagged:
			simple.Shape, simple.Pop = ShapeRetag, true
		case !isSet:
			return
		case set.Word == flow.WordEthDst:
			simple.KeepLow &^= set.Mask
			simple.StoreLow = simple.StoreLow&^set.Mask | set.Value&set.Mask
		case set.Word == flow.WordEthType && set.Mask&^addressBits == 0:
			simple.KeepHigh &^= uint32(set.Mask)
			simple.StoreHigh = simple.StoreHigh&^uint32(set.Mask) | uint32(set.Value&set.Mask)
		case set.Word == flow.WordIP && set.Mask == ttlBits && set.Value&ttlBits != 0 && !retagged:
			simple.TTL = uint8(set.Value & ttlBits / (ttlBits / 0xff))
		default:
			return
		}
		simple.Shape = max(simple.Shape, ShapeRewrite)
	}
	*p = simple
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
