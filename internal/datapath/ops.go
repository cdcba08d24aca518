package datapath

import (
	"hash"
	"unsafe"
)

// Opcode selects what an op does.
type Opcode uint32

// The opcodes. Unless one says otherwise, its operand is the action of that name.
const (
	OpEnd Opcode = iota
	OpOutput
	OpOutputTruncated // Output
	OpRewrite         // Rewrite
	OpSet             // SetOperand
	OpSetTCI          // TCIOperand
	OpSetQueue
	OpPushVLAN
	OpPopVLAN
	OpPushMPLS // PushMPLSOperand
	OpPopMPLS
	OpPushEthernet
	OpPopEthernet
	OpPushNSH // NSHOperand
	OpPopNSH
	OpHash          // the basis, a uint32
	OpSymmetricHash // likewise
	OpChoose        // ChooseOperand
	OpRecirculate
	OpClone       // a list of ops
	OpCheckLength // CheckLengthOperand
	OpMeter
	OpUpcall
	OpTunnelPush // TunnelTemplate
	OpTunnelPop
	OpTunnelReassemble // ListenersOperand
	OpConntrack
	OpConntrackClear
	OpCapture
	OpSample
	OpDrop
	OpSpill  // SpillOperand
	OpMove   // MoveOperand
	OpSearch // Search
	OpRecipe // RecipeOperand
	OpPick   // PickOperand; it follows an OpRecipe
	NumOps
)

// OpTraits tell which short cuts an op allows. An op with none is always right:
// it gets parsed packets that all have its operand, and only the interpreter runs it.
type OpTraits uint8

// The traits.
const (
	// Blind ops need no keys.
	Blind OpTraits = 1 << iota
	// TagEdit ops change only the front of a frame or its buffer, so a program's header can run them.
	TagEdit
	// ReadsThroughTags ops must find the headers behind any number of pushed VLAN tags.
	ReadsThroughTags
	// OwnOperands ops take a group of packets that each have an operand of their own.
	OwnOperands
	// Nests ops hold other ops behind their operand.
	Nests
)

// ops is the one table of ops.
var ops = [NumOps]struct {
	name   string
	traits OpTraits
	// With OwnOperands or Nests, the words at the start of the operand on which a group must agree.
	common uintptr
}{
	OpEnd:              {"end", Blind, 0},
	OpOutput:           {"output", Blind | OwnOperands, 0},
	OpOutputTruncated:  {"output_truncated", Blind, 0},
	OpRewrite:          {"rewrite", ReadsThroughTags | OwnOperands, 0},
	OpSet:              {"set", ReadsThroughTags | OwnOperands, unsafe.Offsetof(SetOperand{}.Value) / 8},
	OpSetTCI:           {"set_tci", Blind | TagEdit | OwnOperands, 0},
	OpSetQueue:         {"set_queue", Blind | TagEdit | OwnOperands, 0},
	OpPushVLAN:         {"push_vlan", Blind | TagEdit | OwnOperands, 0},
	OpPopVLAN:          {"pop_vlan", Blind | TagEdit, 0},
	OpPushMPLS:         {"push_mpls", Blind | TagEdit | OwnOperands, 0},
	OpPopMPLS:          {"pop_mpls", Blind | TagEdit | OwnOperands, 0},
	OpPushEthernet:     {"push_ethernet", Blind, 0},
	OpPopEthernet:      {"pop_ethernet", Blind, 0},
	OpPushNSH:          {"push_nsh", Blind, 0},
	OpPopNSH:           {"pop_nsh", Blind, 0},
	OpHash:             {"hash", 0, 0},
	OpSymmetricHash:    {"symmetric_hash", 0, 0},
	OpChoose:           {"choose", OwnOperands, 0},
	OpRecirculate:      {"recirculate", OwnOperands, 0},
	OpClone:            {"clone", Blind | Nests, 0},
	OpCheckLength:      {"check_length", Nests, unsafe.Offsetof(CheckLengthOperand{}.Larger) / 8},
	OpMeter:            {"meter", Blind, 0},
	OpUpcall:           {"upcall", 0, 0},
	OpTunnelPush:       {"tunnel_push", OwnOperands, unsafe.Offsetof(TunnelTemplate{}.IPSum) / 8},
	OpTunnelPop:        {"tunnel_pop", 0, 0},
	OpTunnelReassemble: {"tunnel_reassemble", 0, 0},
	OpConntrack:        {"conntrack", ReadsThroughTags | OwnOperands, 0},
	OpConntrackClear:   {"conntrack_clear", Blind, 0},
	OpCapture:          {"capture", Blind, 0},
	OpSample:           {"sample", Blind | OwnOperands, 0},
	OpDrop:             {"drop", Blind, 0},
	OpSpill:            {"spill", Blind | OwnOperands, 0},
	OpMove:             {"move", 0, 0},
	OpSearch:           {"search", OwnOperands, unsafe.Offsetof(Search{}.Next) / 8},
	OpRecipe:           {"recipe", 0, 0},
	OpPick:             {"pick", OwnOperands, 0},
}

// Is reports whether the op has any of the traits.
func (c Opcode) Is(traits OpTraits) bool { return ops[c].traits&traits != 0 }

func (c Opcode) String() string { return ops[c].name }

// Op is the head of a compiled action. Its operand follows it.
type Op struct {
	Code  Opcode
	words uint32
}

// Next returns the op behind this one.
func (o *Op) Next() *Op { return (*Op)(unsafe.Add(unsafe.Pointer(o), uintptr(o.words)*8)) }

// Operand views the operand of an op.
func Operand[T any](o *Op) *T { return (*T)(unsafe.Add(unsafe.Pointer(o), unsafe.Sizeof(*o))) }

// OpOf undoes Operand.
func OpOf[T any](operand *T) *Op {
	return (*Op)(unsafe.Add(unsafe.Pointer(operand), -int(unsafe.Sizeof(Op{}))))
}

// writeShape writes all of some ops but the operands in which the packets of a group may differ.
func writeShape(to hash.Hash64, code []uint64) {
	for len(code) > 0 {
		op, _ := Split[Op](code)
		common, next := uintptr(op.words), uintptr(op.words)
		if op.Code.Is(OwnOperands | Nests) {
			common = 1 + ops[op.Code].common
		}
		if op.Code.Is(Nests) {
			next = common
		}
		_, _ = to.Write(AsBytes(code[:common])) // a hash takes all
		code = code[next:]
	}
}
