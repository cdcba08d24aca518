package xlate

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Pipelines save addresses and ports in registers for later tables, which often have no
// use for them. So such a move only lends the bytes: they enter the mask when the register
// is read. If the packet recirculates before that, the forwarder makes the move.

// loans has for each byte of the metadata and the registers its lender, or zero.
type loans struct {
	lenders [flow.WordLeaf - flow.WordMetadata][8]lender
	count   int
}

// lender is one more than the offset of a byte in the key of the packet that arrived.
type lender uint8

const _ = lender(int(flow.WordTunID) * 8)

func (l lender) offset() int { return int(l) - 1 }

const firstBorrower = int(flow.WordMetadata) * 8

// lendable marks the bytes that take many values.
var lendable = func() *[flow.NumWords * 8]byte {
	k := new(flow.Key)
	for _, id := range []flow.FieldID{
		flow.FieldEthSrc, flow.FieldEthDst, flow.FieldIPv4Src, flow.FieldIPv4Dst, flow.FieldIPv6Src, flow.FieldIPv6Dst, flow.FieldUDPSrc, flow.FieldUDPDst,
		flow.FieldCTMark, flow.FieldCTLabel, flow.FieldCTIPv4Src, flow.FieldCTIPv4Dst, flow.FieldCTIPv6Src, flow.FieldCTIPv6Dst, flow.FieldCTL4Src, flow.FieldCTL4Dst,
	} {
		id.CoverMasked(k, nil, nil)
	}
	return k.Bytes()
}()

func byteAt(offset int) (flow.Word, uint64) { return flow.Word(offset / 8), 0xff << (offset % 8 * 8) }

// of returns the lenders of a word's bytes, or nil if it is plain that there are none.
func (l *loans) of(w flow.Word) *[8]lender {
	if l.count == 0 || w < flow.WordMetadata || w >= flow.WordLeaf {
		return nil
	}
	return &l.lenders[w-flow.WordMetadata]
}

// lenderOf returns the lender that a copy of a byte of the key would have, or zero.
func (x *translation) lenderOf(offset int) lender {
	w, bits := byteAt(offset)
	if lenders := x.loans.of(w); lenders != nil {
		return lenders[offset%8]
	}
	if lendable[offset] == 0 || x.arrived(w)&bits != bits || x.result.Mask.Bytes()[offset] == 0xff {
		return 0
	}
	return lender(offset + 1)
}

// plainBytes returns the offset of a subfield that is some bytes of the key, which readWord is enough to read.
func plainBytes(s flow.Subfield) (offset int, ok bool) {
	offset, whole := s.WholeBytes()
	return offset, whole && flow.Word(offset/8) != flow.WordInPort
}

// lend is move, if that goes byte for byte into registers. Otherwise it reports false.
func (x *translation) lend(a *openflow.Move) bool {
	to, whole := a.Dst.WholeBytes()
	if !whole || to < firstBorrower || to >= int(flow.WordLeaf)*8 {
		return false
	}
	from, plain := plainBytes(a.Src)
	if !plain {
		return false
	}
	var buffer [flow.MaxFieldBytes]byte
	var lenders [flow.MaxFieldBytes]lender
	value := buffer[:a.Src.Size()]
	for i := range value {
		if value[i], lenders[i] = x.key.Bytes()[from+i], x.lenderOf(from+i); lenders[i] == 0 {
			x.readWord(byteAt(from + i))
		}
	}
	x.writeField(a.Dst, value)
	for i, l := range lenders[:len(value)] {
		if at := to + i - firstBorrower; l != 0 {
			x.loans.lenders[at/8][at%8] = l
			x.loans.count++
		}
	}
	return true
}

// readLent is readWord for the bits that are lent.
func (x *translation) readLent(lenders *[8]lender, bits uint64) {
	for i, l := range lenders {
		if l != 0 {
			x.result.Mask.Bytes()[l.offset()] |= byte(bits >> (8 * i))
		}
	}
}

// unreadLent reports whether readLent would add to the mask.
func (x *translation) unreadLent(w flow.Word, bits uint64) bool {
	if lenders := x.loans.of(w); lenders != nil {
		for i, l := range lenders {
			if l != 0 && byte(bits>>(8*i))&^x.result.Mask.Bytes()[l.offset()] != 0 {
				return true
			}
		}
	}
	return false
}

// endLoans is overwrite for the bits that are lent. What is left of their bytes is read.
func (x *translation) endLoans(lenders *[8]lender, bits uint64) {
	for i, l := range lenders {
		if written := byte(bits >> (8 * i)); l != 0 && written != 0 {
			x.result.Mask.Bytes()[l.offset()] |= ^written
			lenders[i] = 0
			x.loans.count--
		}
	}
}

// owes ends the loans that the forwarder need not or cannot make, and reports whether any are left.
func (x *translation) owes() bool {
	if x.loans.count == 0 {
		return false
	}
	_, parsesAsKey := x.parsesAsKey()
	for i := range x.loans.lenders {
		for j, l := range x.loans.lenders[i] {
			if l != 0 && (!parsesAsKey || x.lenderOf(l.offset()) == 0) {
				x.result.Mask.Bytes()[l.offset()], x.loans.lenders[i][j] = 0xff, 0
				x.loans.count--
			}
		}
	}
	return x.loans.count > 0
}

// lentBits returns those of a word.
func (l *loans) lentBits(w flow.Word) (bits uint64) {
	if lenders := l.of(w); lenders != nil {
		for i, lender := range lenders {
			if lender != 0 {
				bits |= 0xff << (8 * i)
			}
		}
	}
	return bits
}

// moves returns the loans as the forwarder makes them.
func (l *loans) moves() (moves []datapath.MoveOperand) {
	for at := 0; l.count > 0 && at < 8*len(l.lenders); at++ {
		lender := l.lenders[at/8][at%8]
		if lender == 0 {
			continue
		}
		from, to := uint16(lender.offset()), uint16(firstBorrower+at)
		if last := len(moves) - 1; last >= 0 && moves[last].From+moves[last].Bytes == from && moves[last].To+moves[last].Bytes == to {
			moves[last].Bytes++
		} else {
			moves = append(moves, datapath.MoveOperand{From: from, To: to, Bytes: 1})
		}
	}
	return moves
}
