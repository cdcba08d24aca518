package datapath

import (
	"math"
	"math/bits"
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
// The header of any other program describes only the rewrites at its start.
type Program struct {
	Edits Edits
	TTL   TTLEdit
	rest  uint8 // in words; see Rest
	Exit  Exit
	// The first 12 bytes of the frame become (bytes & Keep) | Store.
	KeepLow, StoreLow   uint64
	KeepHigh, StoreHigh uint32
}

// TTLEdit is a change to the TTL. Its zero value is none.
type TTLEdit struct{ clear, add uint8 }

// Of returns what becomes of a TTL.
func (e TTLEdit) Of(ttl uint8) uint8 { return ttl&^e.clear + e.add }

// Edits is the set of changes that a program's header asks for.
type Edits uint8

// The edits, in the order in which they are made.
const (
	EditHeaders Edits = 1 << iota // the Ethernet addresses and the TTL
	EditTags                      // the ops from Rest on
)

// Exit is where a program's header sends a frame: to the port of that ID, or to one of these.
type Exit uint32

// The exits that are no ports.
const (
	ExitDropped     Exit = MaxPorts + iota // by rule
	ExitInterpreter                        // the ops from Rest on tell
	NumExits
)

// Port returns the port that an exit stands for, if it does.
func (e Exit) Port() (PortID, bool) { return PortID(e), e < MaxPorts }

// ProgramOf views compiled code.
func ProgramOf(code []uint64) *Program { return (*Program)(unsafe.Pointer(&code[0])) }

// Ops returns the program's first op.
func (p *Program) Ops() *Op { return (*Op)(unsafe.Add(unsafe.Pointer(p), unsafe.Sizeof(*p))) }

// Rest returns the first op behind those that EditHeaders stands for.
func (p *Program) Rest() *Op { return (*Op)(unsafe.Add(unsafe.Pointer(p.Ops()), uintptr(p.rest)*8)) }

const (
	ttlBits = 0xff << (8 * (unsafe.Offsetof(flow.Key{}.IPTTL) % 8))
	// Of flow.WordEthType.
	addressBits = 1<<32 - 1
	tciShift    = 8 * (unsafe.Offsetof(flow.Key{}.VLANTCI) % 8)
)

// summarize writes the header of a program whose ops are complete.
func (p *Program) summarize() {
	*p = Program{Exit: ExitInterpreter, KeepLow: ^uint64(0), KeepHigh: ^uint32(0)}
	op := p.Ops()
	if op.Code == OpEnd || op.Code == OpDrop && Operand[Drop](op).Reason == DropByRule {
		p.Exit = ExitDropped
		return
	}
	for ; op.Code == OpSet && p.rest < math.MaxInt8 && p.absorb(Operand[SetOperand](op)); op = op.Next() {
		p.Edits, p.rest = EditHeaders, p.rest+uint8(op.words)
	}
	edits := p.Edits
	for ; op.editsTags(); op = op.Next() {
		edits |= EditTags
	}
	if op.Code == OpOutput && op.Next().Code == OpEnd && Operand[Output](op).MaxLen == 0 {
		p.Edits, p.Exit = edits, Exit(Operand[Output](op).Port)
	}
}

// absorb adds a write to the header, and reports whether the header can tell it.
func (p *Program) absorb(set *SetOperand) bool {
	switch {
	case set.Word == uint64(flow.WordEthDst):
		p.KeepLow, p.StoreLow = p.KeepLow&^set.Mask, p.StoreLow&^set.Mask|set.Value
	case set.IsAddresses():
		p.KeepHigh, p.StoreHigh = p.KeepHigh&^uint32(set.Mask), p.StoreHigh&^uint32(set.Mask)|uint32(set.Value)
	case set.IsTTL():
		edit := set.TTL()
		p.TTL = TTLEdit{p.TTL.clear | edit.clear, edit.Of(p.TTL.add)}
	default:
		return false
	}
	return true
}

func (o *Op) editsTags() bool {
	const tagOps = 1<<OpPushVLAN | 1<<OpPopVLAN | 1<<OpPushMPLS | 1<<OpPopMPLS
	return tagOps>>o.Code&1 != 0 || o.Code == OpSet && Operand[SetOperand](o).isTCI()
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
	SetOperand      struct{ Word, Value, Mask, LowerTTL uint64 } // the last is for DecTTL alone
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
func (s *SetOperand) IsTTL() bool {
	return s.Word == uint64(flow.WordIP) && s.Mask == ttlBits || s.LowerTTL != 0
}

// TTL returns the change, if IsTTL.
func (s *SetOperand) TTL() TTLEdit {
	const unit = ttlBits / 0xff
	return TTLEdit{uint8(s.Mask / unit), uint8(s.Value/unit - s.LowerTTL)}
}

func (s *SetOperand) isTCI() bool {
	return s.Word == uint64(flow.WordEthType) && s.Mask&^(0xffff<<tciShift) == 0
}

// TCI returns what is set of the outer VLAN tag, if Word is flow.WordEthType.
func (s *SetOperand) TCI() (value, mask uint16) {
	return bits.ReverseBytes16(uint16(s.Value >> tciShift)), bits.ReverseBytes16(uint16(s.Mask >> tciShift))
}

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
