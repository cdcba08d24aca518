package shortcut

import (
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf/asm"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// sequence stands in for the connection tracker's windows. The filter moves seq and ack
// on with each frame that it takes, and the worker with those that came to it.
type sequence struct {
	seq, ack           atomic.Uint32
	seqSlack, ackSlack atomic.Uint32
	last               atomic.Uint64 // a frame's acknowledgement, fresh and its window; zero once it has been read
}

const fresh = 1 << 16

// Places in a slot.
const (
	slotTracked  = int16(unsafe.Offsetof(slot{}.tracked))
	slotSequence = int16(unsafe.Offsetof(slot{}.sequence))
	slotSeq      = slotSequence + int16(unsafe.Offsetof(sequence{}.seq))
	slotAck      = slotSequence + int16(unsafe.Offsetof(sequence{}.ack))
	slotSeqSlack = slotSequence + int16(unsafe.Offsetof(sequence{}.seqSlack))
	slotAckSlack = slotSequence + int16(unsafe.Offsetof(sequence{}.ackSlack))
	slotLast     = slotSequence + int16(unsafe.Offsetof(sequence{}.last))
)

// Places in TCP's header, and the flags that the tracker reads.
const (
	tcpSeqAt, tcpAckAt, tcpFlagsAt, tcpWindowAt = 4, 8, 13, 14
	tcpControl                                  = 0x17
)

func (s *sequence) start(bounds *conntrack.Bounds) {
	s.seq.Store(bounds.Seq)
	s.ack.Store(bounds.Ack)
	s.last.Store(0)
	s.widen(bounds)
}

func (s *sequence) widen(bounds *conntrack.Bounds) {
	raise := func(number *atomic.Uint32, to uint32) {
		if old := number.Load(); int32(to-old) > 0 {
			number.CompareAndSwap(old, to) // or else a frame has just moved it
		}
	}
	raise(&s.seq, bounds.Seq)
	raise(&s.ack, bounds.Ack)
	s.seqSlack.Store(bounds.SeqSlack)
	s.ackSlack.Store(bounds.AckSlack)
}

// Bound brings a tracked entry up to date with the tracker.
func (t *Table) Bound(e Entry, bounds *conntrack.Bounds) { t.shared.slots[e].sequence.widen(bounds) }

// Progress returns what a tracked entry's frames have shown, and whether any has taken it since the last call.
func (t *Table) Progress(e Entry) (_ conntrack.Progress, moved bool) {
	s := &t.shared.slots[e].sequence
	last := s.last.Swap(0)
	return conntrack.Progress{End: s.seq.Load(), Ack: uint32(last >> 32), Window: uint16(last)}, last != 0
}

// checkSequence passes a frame of a tracked entry that is out of bounds, or whose TCP header
// does not fit. Otherwise it moves the bounds on. It ends at the label done.
func checkSequence(f *family, done string) (c code) {
	// The headers are not aligned on the stack.
	load := func(to asm.Register, at, length int) {
		c = append(c, asm.Mov.Imm(to, 0))
		for half := at; half < at+length; half += 2 {
			c = append(c, asm.LoadMem(asm.R0, asm.RFP, stackHeaders+int16(half), asm.Half), asm.HostTo(asm.BE, asm.R0, asm.Half),
				asm.LSh.Imm(to, 16), asm.Or.Reg(to, asm.R0))
		}
	}
	near := func(number asm.Register, centre, slack int16) {
		c = append(c, asm.Mov.Reg32(asm.R0, number), asm.LoadMem(asm.R1, rSlot, centre, asm.Word), asm.Sub.Reg32(asm.R0, asm.R1),
			asm.LoadMem(asm.R1, rSlot, slack, asm.Word), asm.Add.Reg32(asm.R0, asm.R1), asm.Add.Reg(asm.R1, asm.R1),
			asm.JGT.Reg(asm.R0, asm.R1, "pass"))
	}
	raise := func(centre int16, to asm.Register, label string) {
		c = append(c, asm.LoadMem(asm.R1, rSlot, centre, asm.Word), asm.Mov.Reg32(asm.R0, to), asm.Sub.Reg32(asm.R0, asm.R1),
			asm.JSLE.Imm32(asm.R0, 0, label), asm.StoreMem(rSlot, centre, to, asm.Word), asm.Mov.Imm(asm.R0, 0).WithSymbol(label))
	}
	const seq, ack, payload, window = asm.R2, asm.R3, asm.R4, asm.R5
	c = code{asm.LoadMem(asm.R1, rSlot, slotTracked, asm.Word), asm.JEq.Imm(asm.R1, 0, done)}
	load(seq, f.l4+tcpSeqAt, 4)
	load(ack, f.l4+tcpAckAt, 4)
	load(window, f.l4+tcpWindowAt, 2)
	load(payload, f.lengthAt, 2)
	c = append(c,
		asm.LoadMem(asm.R1, asm.RFP, stackHeaders+int16(f.l4+tcpOffsetAt), asm.Byte), asm.RSh.Imm(asm.R1, 4), asm.LSh.Imm(asm.R1, 2),
		asm.JLT.Imm(asm.R1, packet.TCPLen, "pass"),
		asm.Add.Imm(payload, int32(f.lengthFrom-f.l4)), asm.Sub.Reg(payload, asm.R1),
		asm.JSLT.Imm(payload, 0, "pass"))
	near(seq, slotSeq, slotSeqSlack)
	near(ack, slotAck, slotAckSlack)
	c = append(c, asm.Add.Reg32(seq, payload))
	raise(slotSeq, seq, f.name+" seq raised")
	raise(slotAck, ack, f.name+" ack raised")
	return append(c, asm.LSh.Imm(ack, 32), asm.Or.Reg(ack, window), asm.Or.Imm(ack, fresh), asm.StoreMem(rSlot, slotLast, ack, asm.DWord), asm.Ja.Label(done))
}
