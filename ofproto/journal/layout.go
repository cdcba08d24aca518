package journal

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// A match is stored as words of its writer's flow.Key, which is quick. So that any
// version can read them, a journal begins by saying where in that key each field lies.

// span is the bytes of a key that hold a field. For a tun_metadata field, they hold its presence.
type span struct {
	name       string
	begin, end uint64
}

// tunnelOptions names the bytes in which a flow.TLVMap places the tun_metadata fields.
const tunnelOptions = "tun_options"

func currentLayout() []span {
	options := 8 * uint64(flow.WordTunOpts)
	layout := []span{{tunnelOptions, options, options + uint64(flow.TLVSpace)}}
	for id := range flow.NumFields {
		var mask flow.Key
		id.CoverMasked(&mask, nil, nil)
		s := span{name: id.String()}
		for i, b := range mask.Bytes() {
			if b != 0 && s.end == 0 {
				s.begin = uint64(i)
			}
			if b != 0 {
				s.end = uint64(i) + 1
			}
		}
		layout = append(layout, s)
	}
	return layout
}

func (f *File) writeLayout(layout []span) {
	f.Begin(kindLayout)
	for _, s := range layout {
		f.Bytes([]byte(s.name))
		f.Uint(s.begin, s.end)
	}
}

func (d *Decoder) readLayout() (layout []span) {
	for d.More() {
		layout = append(layout, span{string(d.Bytes()), d.Uint(), d.Uint()})
	}
	return layout
}

// relocation says where each word of a stored key lies in a flow.Key. It has room for
// as many words as a flow.Word can number.
type relocation [256]struct {
	bytes [8]uint16 // counting from 1
	// These bits have stayed together, in this word.
	kept uint64
	word flow.Word
}

func relocate(stored []span) *relocation {
	r, current := new(relocation), currentLayout()
	for _, old := range stored {
		i := slices.IndexFunc(current, func(s span) bool { return s.name == old.name })
		if i < 0 || old.begin > old.end || old.end > 8*uint64(len(r)) {
			continue
		}
		// Fields are big-endian, so one that has grown keeps its last bytes.
		for back := range min(old.end-old.begin, current[i].end-current[i].begin) {
			at := old.end - 1 - back
			to, word := current[i].end-1-back, &r[at/8]
			if word.bytes[at%8] = uint16(to + 1); to%8 == at%8 && (word.kept == 0 || word.word == flow.Word(to/8)) {
				var bits [8]byte
				bits[at%8] = 0xff
				word.kept, word.word = word.kept|binary.NativeEndian.Uint64(bits[:]), flow.Word(to/8)
			}
		}
	}
	return r
}

// MatchWord appends one word of a match.
func (e *Encoder) MatchWord(word flow.Word, mask, value uint64) {
	e.b = binary.LittleEndian.AppendUint64(binary.LittleEndian.AppendUint64(binary.AppendUvarint(e.b, uint64(word)), mask), value)
}

// MatchWord adds to a match what Encoder.MatchWord wrote.
func (r *Reader) MatchWord(m *flow.Match) {
	place, maskWord, valueWord := &r.relocation[flow.Word(r.Uint())], r.Word(), r.Word()
	if maskWord&^place.kept == 0 {
		m.Mask.Words()[place.word] |= maskWord
		m.Key.Words()[place.word] |= valueWord
		return
	}
	var mask, value [8]byte
	binary.NativeEndian.PutUint64(mask[:], maskWord)
	binary.NativeEndian.PutUint64(value[:], valueWord)
	for i, to := range &place.bytes {
		if to != 0 {
			m.Mask.Bytes()[to-1] |= mask[i]
			m.Key.Bytes()[to-1] |= value[i]
		} else if mask[i] != 0 {
			r.Fail(fmt.Errorf("%w: a field that a flow matches", errUnknown))
		}
	}
}
