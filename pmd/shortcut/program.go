package shortcut

import (
	"encoding/binary"
	"math/bits"
	"slices"
	"unsafe"

	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/fence"
)

// note is what the filter tells the tcx program of the frame that their CPU is handling.
type note struct{ verdict, entry uint32 }

// The verdicts.
const (
	noEntry = iota
	toSocket
	toShortcut
)

// Places in the kernel's struct __sk_buff.
const (
	skbLen         = 0
	skbMark        = 8
	skbProtocol    = 16
	skbVLANPresent = 20
	skbIfIndex     = 40
	skbTCIndex     = 44
	skbGSOSize     = 176
)

// Places in our structures.
const (
	noteVerdict = int16(unsafe.Offsetof(note{}.verdict))
	noteEntry   = int16(unsafe.Offsetof(note{}.entry))

	keyIfIndex = int16(unsafe.Offsetof(Key{}.ifIndex))
	keyTuple   = int16(unsafe.Offsetof(Key{}.tuple))
	keyIPv6    = int16(unsafe.Offsetof(Key{}.ipv6))

	slotTaken    = int16(unsafe.Offsetof(slot{}.taken))
	slotSent     = int16(unsafe.Offsetof(slot{}.sent))
	slotRefused  = int16(unsafe.Offsetof(slot{}.refused))
	slotAwaits   = int16(unsafe.Offsetof(slot{}.awaits))
	slotWant     = int16(unsafe.Offsetof(slot{}.want))
	slotMask     = int16(unsafe.Offsetof(slot{}.mask))
	slotBefore   = int16(unsafe.Offsetof(slot{}.before))
	slotAfter    = int16(unsafe.Offsetof(slot{}.after))
	slotIn       = int16(unsafe.Offsetof(slot{}.in))
	slotOut      = int16(unsafe.Offsetof(slot{}.out))
	slotPort     = int16(unsafe.Offsetof(slot{}.port))
	slotLongest  = int16(unsafe.Offsetof(slot{}.longest))
	slotRewrites = int16(unsafe.Offsetof(slot{}.rewrites))
	slotIPv6     = int16(unsafe.Offsetof(slot{}.ipv6))

	rewritableTTL = int16(unsafe.Offsetof(rewritable{}.ttlWord))
	backlogQueued = int16(unsafe.Offsetof(backlog{}.queued))
	backlogServed = int16(unsafe.Offsetof(backlog{}.served))
)

// The stack, from the frame pointer down.
const (
	stackHeaders = -int16(len(headers{}))
	stackKey     = (stackHeaders - int16(unsafe.Sizeof(Key{}))) &^ 7
	stackZero    = stackKey - 8
)

// The registers that keep their meaning throughout.
const (
	rFrame = asm.R6
	rNote  = asm.R7
	rSlot  = asm.R8
	rSaved = asm.R9
)

type code = asm.Instructions

func labelled(label string, c ...asm.Instruction) code {
	c[0] = c[0].WithSymbol(label)
	return c
}

// filterCode is the socket filter. It keeps from the socket the frames that take a short cut, and counts them.
func (t *Table) filterCode() code {
	return slices.Concat(
		t.begin("pass"),
		code{
			asm.StoreImm(rNote, noteVerdict, noEntry, asm.Word),
			asm.LoadMem(asm.R1, rFrame, skbVLANPresent, asm.Word),
			asm.JNE.Imm(asm.R1, 0, "pass"),
			asm.LoadMem(asm.R1, rFrame, skbProtocol, asm.Word),
			asm.JEq.Imm(asm.R1, asLoaded(ipv6.ethType), "ipv6"),
			asm.JNE.Imm(asm.R1, asLoaded(ipv4.ethType), "pass"),
		},
		t.findEntry(ipv4), checkHeaders(ipv4, "ipv4 fits"), checkSequence(ipv4, "in turn"),
		labelled("ipv6", t.findEntry(ipv6)...), checkHeaders(ipv6, "ipv6 fits"), checkSequence(ipv6, "in turn"),

		labelled("in turn", t.findBacklog()...),
		code{
			asm.LoadMem(asm.R1, asm.R1, backlogServed, asm.DWord),
			asm.LoadMem(asm.R2, rSlot, slotAwaits, asm.DWord),
			asm.JGT.Reg(asm.R2, asm.R1, "pass"),
			asm.LoadMem(asm.R1, rSlot, slotTaken, asm.DWord),
			asm.JSLT.Imm(asm.R1, 0, "pass"),
		},
		count(slotTaken),
		code{
			asm.JSLT.Imm(asm.R2, 0, "pass"), // it closed just now
			asm.StoreImm(rNote, noteVerdict, toShortcut, asm.Word),
			asm.Mov.Imm(asm.R0, 0),
			asm.Return(),
		},
		labelled("pass", asm.Mov.Imm32(asm.R0, -1), asm.Return()), // the bytes that the socket gets
	)
}

// asLoaded returns a number in network byte order as the machine loads it.
func asLoaded(n uint16) int32 {
	return int32(binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, n)))
}

// begin sets rFrame and rNote.
func (t *Table) begin(otherwise string) code {
	return slices.Concat(
		code{asm.Mov.Reg(rFrame, asm.R1), asm.StoreImm(asm.RFP, stackZero, 0, asm.Word)},
		lookUp(t.notes.FD(), stackZero, otherwise),
		code{asm.Mov.Reg(rNote, asm.R0)})
}

// lookUp leaves in R0 a map's value for a key on the stack.
func lookUp(fd int, key int16, otherwise string) code {
	return code{
		asm.LoadMapPtr(asm.R1, fd),
		asm.Mov.Reg(asm.R2, asm.RFP), asm.Add.Imm(asm.R2, int32(key)),
		asm.FnMapLookupElem.Call(),
		asm.JEq.Imm(asm.R0, 0, otherwise),
	}
}

// move calls a helper that copies between the frame and memory.
func move(helper asm.BuiltinFunc, at, length int, base asm.Register, offset int16, flags int32) code {
	return code{
		asm.Mov.Reg(asm.R1, rFrame), asm.Mov.Imm(asm.R2, int32(at)),
		asm.Mov.Reg(asm.R3, base), asm.Add.Imm(asm.R3, int32(offset)),
		asm.Mov.Imm(asm.R4, int32(length)), asm.Mov.Imm(asm.R5, flags),
		helper.Call(),
	}
}

// element points a register at the element of an array in shared memory whose index is in R2.
func (t *Table) element(to asm.Register, array, size uintptr, length uint) code {
	return code{
		asm.And.Imm(asm.R2, 1<<bits.Len(length-1)-1), // for the verifier, which refuses a length that is no power of two
		asm.Mul.Imm(asm.R2, int32(size)),
		asm.LoadMapValue(to, t.memory.FD(), uint32(array)),
		asm.Add.Reg(to, asm.R2),
	}
}

// findSlot sets rSlot from the note.
func (t *Table) findSlot() code {
	return append(code{asm.LoadMem(asm.R2, rNote, noteEntry, asm.Word)}, t.element(rSlot, unsafe.Offsetof(shared{}.slots), unsafe.Sizeof(slot{}), MaxEntries)...)
}

// findBacklog points R1 at the backlog of the slot's port.
func (t *Table) findBacklog() code {
	return append(code{asm.LoadMem(asm.R2, rSlot, slotPort, asm.Word)}, t.element(asm.R1, unsafe.Offsetof(shared{}.sockets), unsafe.Sizeof(backlog{}), datapath.MaxPorts)...)
}

// findEntry copies the frame's headers to the stack, notes its entry and sets rSlot.
func (t *Table) findEntry(f *family) code {
	c := code{asm.Mov.Imm(asm.R1, 0)}
	for at := stackKey; at < 0; at += 8 {
		c = append(c, asm.StoreMem(asm.RFP, at, asm.R1, asm.DWord))
	}
	if f == ipv6 {
		c = append(c, asm.StoreImm(asm.RFP, stackKey+keyIPv6, 1, asm.Word))
	}
	return slices.Concat(c,
		code{asm.LoadMem(asm.R1, rFrame, skbIfIndex, asm.Word), asm.StoreMem(asm.RFP, stackKey+keyIfIndex, asm.R1, asm.Word)},
		move(asm.FnSkbLoadBytes, f.tupleAt, f.tupleLen(), asm.RFP, stackKey+keyTuple, 0), // zeroes, if the frame is too short
		lookUp(t.index.FD(), stackKey, "pass"),
		code{
			asm.LoadMem(asm.R1, asm.R0, 0, asm.Word),
			asm.StoreMem(rNote, noteEntry, asm.R1, asm.Word),
			asm.StoreImm(rNote, noteVerdict, toSocket, asm.Word),
		},
		move(asm.FnSkbLoadBytes, 0, f.headersLen(), asm.RFP, stackHeaders, 0),
		code{asm.JNE.Imm(asm.R0, 0, "pass")},
		t.findSlot())
}

// checkHeaders passes a frame that differs from the entry's sample, is cut short, or exceeds the MTU.
func checkHeaders(f *family, label string) (c code) {
	for at := int16(0); int(at) < f.headersLen(); at += 8 {
		c = append(c,
			asm.LoadMem(asm.R1, asm.RFP, stackHeaders+at, asm.DWord),
			asm.LoadMem(asm.R2, rSlot, slotWant+at, asm.DWord), asm.Xor.Reg(asm.R1, asm.R2),
			asm.LoadMem(asm.R2, rSlot, slotMask+at, asm.DWord), asm.And.Reg(asm.R1, asm.R2),
			asm.JNE.Imm(asm.R1, 0, "pass"))
	}
	return append(c,
		asm.LoadMem(asm.R1, asm.RFP, stackHeaders+int16(f.lengthAt), asm.Half), asm.HostTo(asm.BE, asm.R1, asm.Half),
		asm.Add.Imm(asm.R1, int32(f.lengthFrom)),
		asm.JLT.Imm(asm.R1, int32(f.headersLen()), "pass"),
		asm.LoadMem(asm.R2, rFrame, skbLen, asm.Word),
		asm.JGT.Reg(asm.R1, asm.R2, "pass"),

		asm.LoadMem(asm.R1, rFrame, skbGSOSize, asm.Word),
		asm.JEq.Imm(asm.R1, 0, label),
		asm.LoadMem(asm.R2, asm.RFP, stackHeaders+int16(f.l4+tcpOffsetAt), asm.Byte), asm.RSh.Imm(asm.R2, 4), asm.LSh.Imm(asm.R2, 2),
		asm.Add.Imm(asm.R2, int32(f.l4)), asm.Add.Reg(asm.R2, asm.R1),
		asm.LoadMem(asm.R1, rSlot, slotLongest, asm.Word).WithSymbol(label),
		asm.JGT.Reg(asm.R2, asm.R1, "pass"))
}

// fetchAdd adds R2 to a word, and leaves what the word held in R2.
func fetchAdd(base asm.Register, offset int16) asm.Instruction {
	i := asm.FetchAdd.Mem(base, asm.R2, asm.DWord, offset)
	i.Constant = unix.BPF_ADD | unix.BPF_FETCH // the assembler leaves this out
	return i
}

// count adds the frame to a tally of the slot, and leaves what it held in R2.
func count(tally int16) code {
	return code{
		asm.LoadMem(asm.R2, rFrame, skbLen, asm.Word),
		asm.LoadImm(asm.R1, 1<<tallyByteBits, asm.DWord), asm.Add.Reg(asm.R2, asm.R1),
		fetchAdd(rSlot, tally),
	}
}

// forwardCode is the tcx program. It sends a clone, which shares the payload. So it
// learns the frame's fate, and the original goes on to the fence like any other.
func (t *Table) forwardCode() code {
	const next, congested = -1, 2 // TCX_NEXT; NET_XMIT_CN, with which a frame is sent all the same
	return slices.Concat(
		t.begin("next"),
		code{
			asm.LoadMem(rSaved, rNote, noteVerdict, asm.Word),
			asm.JEq.Imm(rSaved, noEntry, "next"),
			asm.StoreImm(rNote, noteVerdict, noEntry, asm.Word),
		},
		t.findSlot(),
		code{
			asm.LoadMem(asm.R1, rFrame, skbIfIndex, asm.Word), asm.LoadMem(asm.R2, rSlot, slotIn, asm.Word),
			asm.JNE.Reg(asm.R1, asm.R2, "next"),
			asm.JEq.Imm(rSaved, toShortcut, "take"),
		},
		// Only now is the frame in the socket, where a worker that reads its number will find it.
		t.findBacklog(),
		code{
			asm.Mov.Imm(asm.R2, 1), fetchAdd(asm.R1, backlogQueued), asm.Add.Imm(asm.R2, 1),
			asm.StoreMem(rSlot, slotAwaits, asm.R2, asm.DWord),
			asm.Ja.Label("next"),
		},

		labelled("take", rewrite(slotBefore, slotAfter, "send", "refused")...),
		labelled("send",
			asm.LoadMem(rSaved, rFrame, skbMark, asm.Word), // which does not cross a switch
			asm.Mov.Imm(asm.R3, 0), asm.StoreMem(rFrame, skbMark, asm.R3, asm.Word),
			asm.Mov.Imm(asm.R1, fence.Pass), asm.StoreMem(rFrame, skbTCIndex, asm.R1, asm.Word),
			asm.Mov.Reg(asm.R1, rFrame), asm.LoadMem(asm.R2, rSlot, slotOut, asm.Word),
			asm.FnCloneRedirect.Call(),
			asm.StoreMem(rFrame, skbMark, rSaved, asm.Word),
			asm.Mov.Reg(rSaved, asm.R0)),
		rewrite(slotAfter, slotBefore, "restored", "restored"),
		labelled("restored", asm.And.Imm32(rSaved, ^congested), asm.JNE.Imm32(rSaved, 0, "refused")),
		count(slotSent),
		code{asm.Ja.Label("next")},
		labelled("refused", count(slotRefused)...),
		labelled("next", asm.Mov.Imm(asm.R0, next), asm.Return()),
	)
}

// rewrite changes a frame from one rewritable of the slot to the other. It ends at the label done.
func rewrite(from, to int16, done, failed string) code {
	storeTTL := func(f *family, flags int32) code {
		return move(asm.FnSkbStoreBytes, f.ttlWordAt(), 2, rSlot, to+rewritableTTL, flags)
	}
	return slices.Concat(
		code{
			asm.LoadMem(asm.R1, rSlot, slotRewrites, asm.Word),
			asm.JEq.Imm(asm.R1, 0, done),
			asm.Mov.Reg(asm.R1, rFrame), asm.Mov.Imm(asm.R2, int32(ipv4.l4)),
			asm.FnSkbPullData.Call(), // after which no store can fail
			asm.JNE.Imm(asm.R0, 0, failed),
		},
		move(asm.FnSkbStoreBytes, 0, addressesLen, rSlot, to, 0),
		code{asm.LoadMem(asm.R1, rSlot, slotIPv6, asm.Word), asm.JEq.Imm(asm.R1, 0, "ipv4 "+done)},
		storeTTL(ipv6, unix.BPF_F_RECOMPUTE_CSUM), // a NIC may have summed the whole packet
		code{asm.Ja.Label(done)},
		labelled("ipv4 "+done, storeTTL(ipv4, 0)...),
		code{
			asm.Mov.Reg(asm.R1, rFrame), asm.Mov.Imm(asm.R2, ipv4ChecksumAt),
			asm.LoadMem(asm.R3, rSlot, from+rewritableTTL, asm.Half), asm.LoadMem(asm.R4, rSlot, to+rewritableTTL, asm.Half),
			asm.Mov.Imm(asm.R5, 2),
			asm.FnL3CsumReplace.Call(),
		})
}
