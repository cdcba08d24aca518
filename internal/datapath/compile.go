package datapath

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Limits of one list of actions.
const (
	MaxProgramBytes = 1 << 20
	MaxNesting      = 64
)

// ErrTooManyActions refuses a list of actions that passes a limit.
var ErrTooManyActions = errors.New("too many actions")

type compiler struct {
	code  []uint64
	depth int
	err   error
	// The writes in a row so far, as far as these can tell them. They commute with all other writes.
	rewrite Rewrite
	tci     TCIOperand
	// Unless it is forPicked packets, the program leaves their samples out.
	forPicked, leftOut bool
}

// Compiler compiles one list of actions after another, in the same memory.
type Compiler struct {
	compiler
	variant compiler
	ways    *Compiler // of a Standby
}

// Compile returns the program for actions, which is valid until the next call.
func (c *Compiler) Compile(actions []Action) ([]uint64, error) {
	actions, standby, standsBy := splitStandby(actions)
	if c.program(actions); c.leftOut && c.err == nil {
		c.variant.forPicked = true
		c.variant.program(actions)
		c.code = append(c.code, make([]uint64, -len(c.code)&(variantAlignment-1))...)
		ProgramOf(c.code).variant = uint16(len(c.code) / variantAlignment)
		c.code = append(c.code, c.variant.code...)
	}
	if len(c.code)*8 > MaxProgramBytes {
		c.err = fmt.Errorf("%w: they compile to more than %d bytes", ErrTooManyActions, MaxProgramBytes)
	}
	if standsBy && c.err == nil {
		c.appendStandby(standby)
	}
	return c.code, c.err
}

func (c *compiler) program(actions []Action) {
	c.code, c.err = appendWords(c.code[:0], &Program{Rewrite: noRewrite}), nil
	c.rewrite, c.leftOut = noRewrite, false
	c.list(actions)
	summarize(c.code)
}

// appendWords appends the memory of a value that holds no pointers.
func appendWords[T any](code []uint64, value *T) []uint64 {
	at, words := len(code), WordsOf[T](1)
	if words == 0 {
		return code
	}
	code = slices.Grow(code, words)[:at+words]
	code[len(code)-1] = 0 // the value may not fill it
	*(*T)(unsafe.Pointer(&code[at])) = *value
	return code
}

func appendBytes(code []uint64, data []byte) []uint64 {
	at := len(code)
	code = append(code, make([]uint64, (len(data)+7)/8)...)
	copy(AsBytes(code[at:]), data)
	return code
}

// AsBytes views words as bytes.
func AsBytes(words []uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(words))), len(words)*8)
}

func (c *compiler) list(actions []Action) {
	if c.depth++; c.depth > MaxNesting {
		c.err = fmt.Errorf("%w: they nest more than %d deep", ErrTooManyActions, MaxNesting)
	} else {
		for len(actions) > 0 {
			actions = c.writes(actions)
			if len(actions) > 0 {
				var action Action
				action, actions = foldLabel(actions)
				action.compile(c)
			}
		}
	}
	c.depth--
	emit(c, OpEnd, struct{}{})
}

// writes compiles the writes to headers with which a list begins, and returns the rest of it.
func (c *compiler) writes(actions []Action) []Action {
	first := len(c.code) == WordsOf[Program](1)
	for ; len(actions) > 0; actions = actions[1:] {
		if isPicked(actions[0]) && !c.forPicked {
			c.leftOut = true
			continue
		}
		set, isSet := actions[0].(Set)
		if _, isDec := actions[0].(DecTTL); !isSet && !isDec {
			break
		}
		if isSet && set.Word == flow.WordIP && uint8(set.Mask>>flow.TTLShift)%0xff != 0 {
			c.endRewrite(first) // a write of some bits of the TTL must keep its place
			first = false
		}
		actions[0].compile(c)
	}
	if c.endRewrite(first); c.tci.Mask != 0 {
		emit(c, OpSetTCI, c.tci)
		c.tci = TCIOperand{}
	}
	return actions
}

// endRewrite emits the rewrite so far. If it may come first, it goes in the program's header.
func (c *compiler) endRewrite(first bool) {
	if first {
		ProgramOf(c.code).Rewrite = c.rewrite
	} else if c.rewrite != noRewrite {
		emit(c, OpRewrite, c.rewrite)
	}
	c.rewrite = noRewrite
}

// foldLabel returns the first action and the rest. A label that is set right
// after its push is pushed as it will be, which spares a parse.
func foldLabel(actions []Action) (first Action, rest []Action) {
	if push, isPush := actions[0].(PushMPLS); isPush && len(actions) > 1 {
		if set, isSet := actions[1].(Set); isSet && set.Word == flow.WordMPLS && (push.EthType == packet.EthMPLS || push.EthType == packet.EthMPLSMulticast) {
			mask := bits.ReverseBytes32(uint32(set.Mask))
			push.Entry = push.Entry&^mask | bits.ReverseBytes32(uint32(set.Value))&mask
			return push, actions[2:]
		}
	}
	return actions[0], actions[1:]
}

// emit appends an op with its operand, and returns the op's place.
func emit[T any](c *compiler, code Opcode, operand T) int {
	at := len(c.code)
	c.code = appendWords(append(c.code, 0), &operand)
	*(*Op)(unsafe.Pointer(&c.code[at])) = Op{code, uint32(len(c.code) - at)}
	return at
}

// extend makes the op at that place include all that was appended since.
func (c *compiler) extend(at int) {
	(*Op)(unsafe.Pointer(&c.code[at])).words = uint32(len(c.code) - at)
}

func (a Output) compile(c *compiler) {
	if a.Port >= MaxPorts {
		c.err = fmt.Errorf("output to port %d, which no datapath has", a.Port)
	}
	if a.MaxLen == 0 {
		emit(c, OpOutput, a)
	} else {
		emit(c, OpOutputTruncated, a)
	}
}

func (a Set) compile(c *compiler) {
	if a.Word > flow.WordPriority {
		c.err = fmt.Errorf("word %d of the flow key cannot be set in a packet", a.Word)
	}
	if a = c.rewrite.absorb(a); a.Word == flow.WordEthType {
		tci := a.tci()
		c.tci = TCIOperand{c.tci.Value&^tci.Mask | tci.Value, c.tci.Mask | tci.Mask}
	} else if a.Mask != 0 {
		emit(c, OpSet, SetOperand{Word: uint64(a.Word), Value: a.Value & a.Mask, Mask: a.Mask})
	}
}

func (a PushNSH) compile(c *compiler) {
	var operand NSHOperand
	copy(operand[:], a.Header)
	emit(c, OpPushNSH, operand)
}

func (a DecTTL) compile(c *compiler) { c.rewrite.ttlAdd -= a.By }

func (a Hash) compile(c *compiler) {
	if a.Symmetric {
		emit(c, OpSymmetricHash, a.Basis)
	} else {
		emit(c, OpHash, a.Basis)
	}
	if a.Choices != "" {
		at := emit(c, OpChoose, ChooseOperand{uint64(len(a.Choices) - 1)})
		c.code = appendBytes(c.code, []byte(a.Choices))
		c.extend(at)
	}
}

func (a PushMPLS) compile(c *compiler) {
	emit(c, OpPushMPLS, PushMPLSOperand{EthType: uint32(a.EthType), Entry: a.Entry})
}

func (a Meter) compile(c *compiler) {
	if a.ID >= MaxMeters {
		c.err = fmt.Errorf("meter %d is past the limit of %d", a.ID, MaxMeters)
	}
	emit(c, OpMeter, a)
}

func (a PushVLAN) compile(c *compiler) {
	emit(c, OpPushVLAN, PushVLAN{a.TPID, a.TCI &^ flow.VLANPresent})
}

func (PopVLAN) compile(c *compiler)        { emit(c, OpPopVLAN, struct{}{}) }
func (a PopMPLS) compile(c *compiler)      { emit(c, OpPopMPLS, a) }
func (PopNSH) compile(c *compiler)         { emit(c, OpPopNSH, struct{}{}) }
func (PushEthernet) compile(c *compiler)   { emit(c, OpPushEthernet, struct{}{}) }
func (PopEthernet) compile(c *compiler)    { emit(c, OpPopEthernet, struct{}{}) }
func (a Recirculate) compile(c *compiler)  { emit(c, OpRecirculate, a) }
func (a Upcall) compile(c *compiler)       { emit(c, OpUpcall, a) }
func (a TunnelPop) compile(c *compiler)    { emit(c, OpTunnelPop, a) }
func (ConntrackClear) compile(c *compiler) { emit(c, OpConntrackClear, struct{}{}) }
func (a Drop) compile(c *compiler)         { emit(c, OpDrop, a) }

func (a Clone) compile(c *compiler) {
	at := emit(c, OpClone, struct{}{})
	c.list(a.Actions)
	c.extend(at)
}

func (a CheckLength) compile(c *compiler) {
	at := emit(c, OpCheckLength, uint64(a.Length))
	Clone{a.Larger}.compile(c)
	Clone{a.NotLarger}.compile(c)
	c.extend(at)
}

func (a TunnelPush) compile(c *compiler) {
	template := TunnelTemplate{Type: a.Type, Checksum: a.Checksum, MaxLen: a.MaxLen, Len: uint16(len(a.Header))}
	header := append([]byte(nil), a.Header...)
	l3 := header[packet.EthernetLen:]
	if binary.BigEndian.Uint16(header[packet.EthernetLen-2:]) == packet.EthIPv6 {
		template.IPv6, template.L4 = true, packet.EthernetLen+packet.IPv6Len
		template.PseudoSum = packet.PseudoHeader((*packet.IPv6)(l3).Addresses(), packet.ProtoUDP, 0)
	} else {
		ip := (*packet.IPv4)(l3)
		ip.SetTotalLen(0)
		*ip.Checksum() = packet.Checksum{}
		template.IPSum, template.L4 = packet.Sum(packet.Sum(0).AddBytes(ip[:]).Fold()), packet.EthernetLen+packet.IPv4Len
		template.PseudoSum, template.Identify = packet.PseudoHeader(ip.Addresses(), packet.ProtoUDP, 0), !ip.DontFragment()
	}
	if !a.Type.OverUDP() {
		present := binary.BigEndian.Uint16(header[template.L4:])
		template.Checksum, template.Numbered = present&packet.GREHasChecksum != 0, present&packet.GREHasSequence != 0
	}
	at := emit(c, OpTunnelPush, template)
	c.code = appendBytes(c.code, header)
	c.extend(at)
}
