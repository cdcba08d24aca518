// Package pcapfilter runs the classic BPF programs that pcap expressions compile to.
//
// Any sequence of instructions is safe to run: jumps only go forward, and whatever
// is out of range or unknown rejects the frame. Running allocates nothing.
package pcapfilter

// Instruction has the layout of libpcap's struct bpf_insn.
type Instruction struct {
	Op              uint16
	IfTrue, IfFalse uint8
	K               uint32
}

// The parts of an Op.
const (
	classMask                                                           = 0x07
	load, loadX, store, storeX, arithmetic, jump, finish, miscellaneous = 0, 1, 2, 3, 4, 5, 6, 7

	modeMask                                                    = 0xe0
	immediate, absolute, indexed, scratch, length, headerLength = 0x00, 0x20, 0x40, 0x60, 0x80, 0xa0

	operationMask = 0xf0
	operandIsX    = 0x08
	resultIsA     = 0x10
	fromX         = 0x80
)

// Matches reports whether a program accepts a frame. The empty one accepts all.
func Matches(program []Instruction, frame []byte) bool {
	var a, x uint32
	var memory [16]uint32
	for at := uint64(0); at < uint64(len(program)); at++ {
		in, ok := program[at], true
		operand := in.K
		if in.Op&operandIsX != 0 {
			operand = x
		}
		switch in.Op & classMask {
		case load:
			a, ok = fetch(in, x, &memory, frame)
		case loadX:
			x, ok = fetch(in, x, &memory, frame)
		case store:
			memory[in.K%16] = a
		case storeX:
			memory[in.K%16] = x
		case arithmetic:
			a, ok = compute(in.Op&operationMask, a, operand)
		case jump:
			at += distance(in, a, operand)
		case finish:
			return in.Op&resultIsA != 0 && a != 0 || in.Op&resultIsA == 0 && in.K != 0
		case miscellaneous:
			if in.Op&fromX != 0 {
				a = x
			} else {
				x = a
			}
		}
		if !ok {
			return false
		}
	}
	return len(program) == 0
}

func fetch(in Instruction, x uint32, memory *[16]uint32, frame []byte) (value uint32, ok bool) {
	offset, size := uint64(in.K), [4]uint64{4, 2, 1}[in.Op>>3&3]
	switch in.Op & modeMask {
	case immediate:
		return in.K, true
	case scratch:
		return memory[in.K%16], true
	case length:
		return uint32(len(frame)), true
	case indexed:
		offset += uint64(x)
	case absolute, headerLength:
	default:
		return 0, false
	}
	if offset+size > uint64(len(frame)) {
		return 0, false
	}
	for _, b := range frame[offset : offset+size] {
		value = value<<8 | uint32(b)
	}
	if in.Op&modeMask == headerLength {
		value = value & 0xf * 4
	}
	return value, true
}

func compute(operation uint16, a, b uint32) (uint32, bool) {
	const add, subtract, multiply, divide, or, and, left, right, negate, remainder, xor = 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10
	switch operation >> 4 {
	case add:
		return a + b, true
	case subtract:
		return a - b, true
	case multiply:
		return a * b, true
	case divide:
		return a / max(b, 1), b != 0
	case remainder:
		return a % max(b, 1), b != 0
	case or:
		return a | b, true
	case and:
		return a & b, true
	case xor:
		return a ^ b, true
	case left:
		return a << b, true
	case right:
		return a >> b, true
	case negate:
		return -a, true
	}
	return 0, false
}

// distance returns how many instructions a jump skips.
func distance(in Instruction, a, b uint32) uint64 {
	const always, equal, greater, atLeast, overlap = 0, 1, 2, 3, 4
	switch test := in.Op & operationMask >> 4; {
	case test == always:
		return uint64(in.K)
	case test == equal && a == b, test == greater && a > b, test == atLeast && a >= b, test == overlap && a&b != 0:
		return uint64(in.IfTrue)
	}
	return uint64(in.IfFalse)
}
