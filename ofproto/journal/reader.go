package journal

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"iter"
	"os"
	"slices"
)

// Reader reads the records of a journal, of this format or an earlier one.
type Reader struct {
	Decoder    // of the current record
	all, rest  []byte
	later      [][]byte // what follows rest, the last first
	held       map[uint64][][]byte
	relocation *relocation
	first      bool // the journal has the first format
}

// Read returns a reader of all that was committed to a journal.
func Read(path string) (*Reader, error) {
	if _, err := os.Readlink(path); err == nil && refugeOf(path) == "" {
		return nil, ErrForeign
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return parse(data)
}

func parse(data []byte) (*Reader, error) {
	r := &Reader{relocation: new(relocation), held: map[uint64][][]byte{}}
	chunks, ours := bytes.CutPrefix(data, header(format))
	if !ours {
		if chunks, r.first = bytes.CutPrefix(data, header(firstFormat)); !r.first {
			return nil, ErrForeign
		}
		r.relocation = relocate(firstLayout())
	}
	payloads, committed := data[:0], 0
	for len(chunks) >= chunkHeaderLen {
		word, sum := binary.LittleEndian.Uint32(chunks), binary.LittleEndian.Uint32(chunks[4:])
		end := chunkHeaderLen + int(word&^endsCommit)
		if end > len(chunks) { // the writer died in the middle of it
			break
		}
		if crc32.Checksum(chunks[chunkHeaderLen:end], castagnoli) != sum {
			return nil, fmt.Errorf("the journal is damaged at offset %d", len(data)-len(chunks))
		}
		if payloads, chunks = append(payloads, chunks[chunkHeaderLen:end]...), chunks[end:]; word&endsCommit != 0 {
			committed = len(payloads)
		}
	}
	r.all, r.rest = payloads[:committed], payloads[:committed]
	return r, nil
}

// Skips reports whether a record may be left unread, as it may in all formats but the first.
func (r *Reader) Skips() bool { return !r.first }

// Again returns another reader of a journal that Skips, from its start.
func (r *Reader) Again() *Reader {
	return &Reader{all: r.all, rest: r.all, relocation: new(relocation), held: map[uint64][][]byte{}}
}

// Records yields the kind of each record, while the reader stands at its members.
// What is not read of a record is skipped. It ends at the first failure.
func (r *Reader) Records() iter.Seq[Kind] {
	return func(yield func(Kind) bool) {
		for r.refill() && r.err == nil {
			r.b = r.rest
			kind := Kind(r.Uint())
			if r.first { // whose records have no length, and end where the reading does
				if !yield(kind) {
					return
				}
				r.rest = r.b
				continue
			}
			record := r.Bytes()
			switch r.b, r.rest = record, r.b; kind {
			case kindLayout:
				r.relocation = relocate(r.readLayout())
			case kindHold:
				r.hold(r.Uint())
			case kindRelease:
				number := r.Uint()
				slices.Reverse(r.held[number])
				r.rest, r.later = nil, append(append(r.later, r.rest), r.held[number]...)
				delete(r.held, number)
			default:
				if r.err == nil && !yield(kind) {
					return
				}
			}
		}
	}
}

func (r *Reader) refill() bool {
	for len(r.rest) == 0 && len(r.later) > 0 {
		r.rest, r.later = r.later[len(r.later)-1], r.later[:len(r.later)-1]
	}
	return len(r.rest) > 0
}

// hold sets the records up to the next kindUnhold aside.
func (r *Reader) hold(number uint64) {
	for r.b = r.rest; r.Decoder.More(); {
		length := len(r.rest) - len(r.b)
		kind := Kind(r.Uint())
		if r.Bytes(); kind == kindUnhold {
			r.held[number] = append(r.held[number], r.rest[:length])
			break
		}
	}
	r.rest = r.b
}

// More reports whether the record goes on, with members that earlier versions did not write.
func (r *Reader) More() bool { return !r.first && r.Decoder.More() }

// Value reads what Encoder.Value wrote into a zero value.
func (r *Reader) Value(pointer any) {
	if !r.first {
		r.Decoder.Value(pointer)
		return
	}
	r.Fail(Unmarshal(upgradeValue(&r.Decoder), pointer))
}

// Marshalled reads, for Unmarshal, what Marshal made and Encoder.Bytes wrote.
func (r *Reader) Marshalled() []byte {
	b := r.Bytes()
	if r.first {
		d := Decoder{b: b}
		b = upgradeValue(&d)
		r.Fail(d.err)
	}
	return b
}
