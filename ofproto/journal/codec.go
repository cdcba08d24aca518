package journal

import (
	"encoding/binary"
	"errors"
	"slices"
)

// Encoder appends values to a buffer.
type Encoder struct{ b []byte }

// Uint appends numbers, of which small ones take little room.
func (e *Encoder) Uint(values ...uint64) {
	for _, v := range values {
		e.b = binary.AppendUvarint(e.b, v)
	}
}

// Word appends a number in eight bytes.
func (e *Encoder) Word(v uint64) { e.b = binary.LittleEndian.AppendUint64(e.b, v) }

// Bytes appends a string of bytes.
func (e *Encoder) Bytes(b []byte) {
	e.Uint(uint64(len(b)))
	e.b = append(e.b, b...)
}

// open begins a string of bytes whose length close fills in.
func (e *Encoder) open() (start int) {
	e.b = append(e.b, 0)
	return len(e.b)
}

func (e *Encoder) close(start int) {
	if n := len(e.b) - start; n < 0x80 {
		e.b[start-1] = byte(n)
	} else {
		var length [binary.MaxVarintLen64]byte
		e.b = slices.Replace(e.b, start-1, start, binary.AppendUvarint(length[:0], uint64(n))...)
	}
}

// Decoder reads what an Encoder wrote. After a failure it reads zeros.
type Decoder struct {
	b     []byte
	err   error
	depth int
}

var errShort = errors.New("a record of the journal is cut short")

// More reports whether there is more to read.
func (d *Decoder) More() bool { return len(d.b) > 0 }

// Err returns the first failure.
func (d *Decoder) Err() error { return d.err }

// Fail ends the reading, unless err is nil.
func (d *Decoder) Fail(err error) {
	if d.err == nil && err != nil {
		d.b, d.err = nil, err
	}
}

// Uint reads one number of Encoder.Uint.
func (d *Decoder) Uint() uint64 {
	v, n := binary.Uvarint(d.b)
	if n <= 0 {
		d.Fail(errShort)
		return 0
	}
	d.b = d.b[n:]
	return v
}

// Count reads the number of some things that follow, each of at least one byte.
func (d *Decoder) Count() int {
	n := d.Uint()
	if n > uint64(len(d.b)) {
		d.Fail(errShort)
		return 0
	}
	return int(n)
}

// Word reads what Encoder.Word wrote.
func (d *Decoder) Word() (v uint64) {
	if len(d.b) < 8 {
		d.Fail(errShort)
		return 0
	}
	v, d.b = binary.LittleEndian.Uint64(d.b), d.b[8:]
	return v
}

// Bytes reads a string of bytes, which it borrows.
func (d *Decoder) Bytes() (b []byte) {
	n := d.Count()
	b, d.b = d.b[:n:n], d.b[n:]
	return b
}
