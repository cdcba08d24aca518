package xlate

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

const allBits = ^uint64(0)

// readWord notes that bits of the key are about to be used.
func (x *translation) readWord(w flow.Word, bits uint64) {
	x.result.Mask.Words()[w] |= bits & x.arrived(w)
	if lenders := x.loans.of(w); lenders != nil {
		x.readLent(lenders, bits)
	}
}

// span is a range of the words of a key.
type span struct{ begin, end flow.Word }

// prerequisiteSpan holds every word that a prerequisite reads.
var prerequisiteSpan = span{flow.WordEthType, flow.WordCT + 1}

var wholeKey = span{0, flow.Word(flow.NumWords)}

// fieldSpans holds the words that an access to each field may touch.
var fieldSpans = func() (spans [flow.NumFields]span) {
	for id := range flow.NumFields {
		if id.IsTunMetadata() {
			spans[id] = span{flow.WordTunOpts, flow.Word(flow.DatapathWords + 1)}
			continue
		}
		var covered flow.Key
		id.CoverMasked(&covered, nil, nil)
		for w, bits := range covered.Words() {
			if bits != 0 && spans[id].end == 0 {
				spans[id].begin = flow.Word(w)
			}
			if bits != 0 {
				spans[id].end = flow.Word(w + 1)
			}
		}
	}
	return spans
}()

// absorb passes on the bits that were marked in x.reads, and clears them.
func (x *translation) absorb(s span, to func(*translation, flow.Word, uint64)) {
	words := x.reads.Words()
	for w := s.begin; w < s.end; w++ {
		if words[w] != 0 {
			to(x, w, words[w])
			words[w] = 0
		}
	}
}

// shadow returns the place in x.reads of a member of x.key, and its words.
func shadow[T any](x *translation, member *T) ([]byte, span) {
	begin, end := flow.Extent(&x.key, member)
	return x.reads.Bytes()[begin:end], span{flow.Word(begin / 8), flow.Word((end + 7) / 8)}
}

func markAll[T any](x *translation, member *T) span {
	bytes, s := shadow(x, member)
	for i := range bytes {
		bytes[i] = 0xff
	}
	return s
}

// read returns a member of x.key.
func read[T any](x *translation, member *T) T {
	x.absorb(markAll(x, member), (*translation).readWord)
	return *member
}

// read16 returns a 16-bit member of x.key as a number.
func (x *translation) read16(member *flow.U16) uint16 { return x.readBits16(member, 0xffff) }

// readBits16 returns some bits of a 16-bit member of x.key.
func (x *translation) readBits16(member *flow.U16, bits uint16) uint16 {
	return uint16(x.readBits(&member[0], uint8(bits>>8)))<<8 | uint16(x.readBits(&member[1], uint8(bits)))
}

// readBits returns some bits of a byte of x.key.
func (x *translation) readBits(member *uint8, bits uint8) uint8 {
	bytes, s := shadow(x, member)
	bytes[0] = bits
	x.absorb(s, (*translation).readWord)
	return *member & bits
}

// write sets a member of x.key. The packet must have the header.
func write[T any](x *translation, member *T, value T) {
	x.absorb(markAll(x, member), (*translation).willWrite)
	*member = value
}

// has reports whether the packet meets a prerequisite.
func (x *translation) has(p flow.Prereq) bool {
	if p == flow.NeedsNothing {
		return true
	}
	holds := p.Holds(&x.key, &x.reads)
	x.absorb(prerequisiteSpan, (*translation).readWord)
	return holds
}

func (x *translation) hasField(id flow.FieldID) bool { return x.has(id.Field().Needs) }

func (x *translation) willRead(s flow.Subfield) {
	words := fieldSpans[s.Field]
	if words.begin == flow.WordInPort {
		x.tellMembersApart()
	}
	if words.begin < flow.WordTunID || x.followsPipeline() {
		s.Cover(&x.reads, x.bridge.TLV)
		x.absorb(words, (*translation).readWord)
	}
}

// readField fills dst with bits of a field.
func (x *translation) readField(s flow.Subfield, dst []byte) {
	x.willRead(s)
	s.Read(&x.key, x.bridge.TLV, dst)
}

// readUint returns at most 64 bits of a field.
func (x *translation) readUint(s flow.Subfield) uint64 {
	if x.hides(s.Field) {
		return 0
	}
	x.willRead(s)
	return s.Get(&x.key, x.bridge.TLV)
}

// writeField sets bits of a field, if the packet has it.
func (x *translation) writeField(s flow.Subfield, value []byte) {
	if x.prepareWrite(s.Field, func() { s.Cover(&x.reads, x.bridge.TLV) }) {
		s.Write(&x.key, x.bridge.TLV, value)
	}
}

// writeUint is writeField for a value of at most 64 bits.
func (x *translation) writeUint(s flow.Subfield, value uint64) {
	if x.prepareWrite(s.Field, func() { s.Cover(&x.reads, x.bridge.TLV) }) {
		s.Set(&x.key, x.bridge.TLV, value)
	}
}

// writeMasked sets the masked bits of a field, if the packet has it.
func (x *translation) writeMasked(id flow.FieldID, value, mask []byte) {
	if x.prepareWrite(id, func() { id.CoverMasked(&x.reads, x.bridge.TLV, mask) }) {
		id.WriteMasked(&x.key, x.bridge.TLV, value, mask)
	}
}

// prepareWrite reports whether the packet has a field. If so, the bits that cover
// marks in x.reads may be written.
func (x *translation) prepareWrite(id flow.FieldID, cover func()) bool {
	if !x.hasField(id) {
		return false
	}
	switch words := fieldSpans[id]; {
	case id >= flow.FieldVLANTCI && id <= flow.FieldVLANPCP:
		x.ownTags()
	case id.IsTunMetadata():
		x.own(words)
	case words.begin < flow.WordTunID || x.followsPipeline():
		cover()
		x.absorb(words, (*translation).willWrite)
	}
	return true
}

// fixWords makes words of the key zero without touching the packet.
func (x *translation) fixWords(begin, end flow.Word) {
	for w := begin; w < end; w++ {
		x.key.Words()[w], x.fixed[w] = 0, allBits
	}
}

// inPort returns the packet's present input port.
func (x *translation) inPort() openflow.Port { return openflow.Port(x.key.InPort.Get()) }
