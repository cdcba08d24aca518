package openflow

import (
	"encoding/binary"
	"iter"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// decoder reads big-endian values. After the first failure it reads zeros and
// keeps that error, so that callers look only once, at the end.
type decoder struct {
	b        []byte
	err      error
	tooShort Error // the failure of a read past the end
	version  Version
	tlv      *flow.TLVMap
	depth    int // of nested action lists
	// contextual is set by an action that records facts about its flow's match.
	contextual bool
	has10      bool // an action came as opAs10
}

func (d *decoder) fail(err error) {
	if d.err == nil && err != nil {
		d.err, d.b = err, nil
	}
}

func (d *decoder) require(ok bool, err Error) {
	if !ok {
		d.fail(err)
	}
}

var zeros [2 * flow.MaxFieldBytes]byte

// take returns the next n bytes. On failure they are zeros, of which there may be fewer.
func (d *decoder) take(n int) []byte {
	if uint(n) > uint(len(d.b)) {
		d.fail(d.tooShort)
		return zeros[:min(uint(n), uint(len(zeros)))]
	}
	b := d.b[:n]
	d.b = d.b[n:]
	return b
}

func (d *decoder) more() bool   { return len(d.b) > 0 }
func (d *decoder) rest() []byte { return d.take(len(d.b)) }
func (d *decoder) skip(n int)   { d.take(n) }
func (d *decoder) u8() uint8    { return d.take(1)[0] }
func (d *decoder) u16() uint16  { return binary.BigEndian.Uint16(d.take(2)) }
func (d *decoder) u32() uint32  { return binary.BigEndian.Uint32(d.take(4)) }
func (d *decoder) u64() uint64  { return binary.BigEndian.Uint64(d.take(8)) }

// zero reads n bytes that are reserved.
func (d *decoder) zero(n int, otherwise Error) { d.require(allZero(d.take(n)), otherwise) }

func (d *decoder) port16() Port { return Port16(d.u16()) }

// port32 reads a port number, and fails on one that no port can have.
func (d *decoder) port32(invalid Error) Port {
	p := Port(d.u32())
	d.require(p.representable(), invalid)
	return p
}

// port reads a port number of the version's width.
func (d *decoder) port(invalid Error) Port {
	if d.version == V10 {
		return d.port16()
	}
	return d.port32(invalid)
}

func (p Port) representable() bool { return p == Port16(uint16(p)) }

// scope is what surrounds the part to which a decoder is confined.
type scope struct {
	rest     []byte
	tooShort Error
}

// enter confines the decoder to its next n bytes, until leave.
func (d *decoder) enter(n int, tooShort Error) scope {
	outer := scope{tooShort: d.tooShort}
	d.tooShort = tooShort
	inner := d.take(n)
	if d.err == nil {
		outer.rest, d.b = d.b, inner
	}
	return outer
}

// leave skips what is left of the part.
func (d *decoder) leave(outer scope) {
	if d.err == nil {
		d.b, d.tooShort = outer.rest, outer.tooShort
	}
}

// properties yields the type of each remaining property, with the decoder confined to its value.
func (d *decoder) properties() iter.Seq[uint16] {
	return func(yield func(uint16) bool) {
		all := d.enter(len(d.b), ErrBadPropertyLen)
		for d.more() {
			kind, length := d.u16(), int(d.u16())
			value := d.enter(length-4, ErrBadPropertyLen)
			if d.err != nil || !yield(kind) {
				return
			}
			d.zero(len(d.b), ErrBadPropertyLen) // some senders count their padding
			d.leave(value)
			d.skip(min(padding(length), len(d.b)))
		}
		d.leave(all)
	}
}

const propertyExperimenter = 0xffff

func (d *decoder) unknownProperty(kind uint16) {
	d.require(kind != propertyExperimenter, ErrBadPropertyVendor)
	d.fail(ErrBadPropertyType)
}

// padding returns the bytes from a length to the next multiple of 8.
func padding(length int) int { return -length & 7 }

func allZero(b []byte) bool { return !slices.ContainsFunc(b, func(c byte) bool { return c != 0 }) }
func allOnes(b []byte) bool { return !slices.ContainsFunc(b, func(c byte) bool { return c != 0xff }) }

// number returns the low 64 bits of a big-endian value.
func number(b []byte) (n uint64) {
	for _, c := range b {
		n = n<<8 | uint64(c)
	}
	return n
}

func bigEndian(n uint64, size int) []byte { return binary.BigEndian.AppendUint64(nil, n)[8-size:] }

// bit returns value if on, and otherwise 0.
func bit[T ~uint8 | ~uint16 | ~uint32](on bool, value T) T {
	if on {
		return value
	}
	return 0
}

// encoder appends big-endian values.
type encoder struct {
	template *matchTemplate // in a long list of matches
	b        []byte
	version  Version
	tlv      *flow.TLVMap
	forKey   bool // the output identifies actions, and is not for a peer
	keep10   bool

	codec   *Codec
	kind    kind // of the message being written
	xid     uint32
	message int // where it starts
}

func (e *encoder) u8(n uint8) *encoder   { e.b = append(e.b, n); return e }
func (e *encoder) u16(n uint16) *encoder { e.b = binary.BigEndian.AppendUint16(e.b, n); return e }
func (e *encoder) u32(n uint32) *encoder { e.b = binary.BigEndian.AppendUint32(e.b, n); return e }
func (e *encoder) u64(n uint64) *encoder { e.b = binary.BigEndian.AppendUint64(e.b, n); return e }
func (e *encoder) pad(n int) *encoder    { return e.bytes(zeros[:n]) }

func (e *encoder) bytes(b []byte) *encoder { e.b = append(e.b, b...); return e }

// extend writes n zeros, and returns them to be filled in.
func (e *encoder) extend(n int) []byte {
	e.pad(n)
	return e.b[len(e.b)-n:]
}

// name writes a string in size bytes, the last of which is always zero.
func (e *encoder) name(s string, size int) *encoder {
	s = s[:min(len(s), size-1)]
	e.b = append(append(e.b, s...), make([]byte, size-len(s))...)
	return e
}

func (e *encoder) port(p Port) *encoder {
	if e.version == V10 {
		return e.u16(uint16(p))
	}
	return e.u32(uint32(p))
}

func (e *encoder) duration(d time.Duration) *encoder {
	return e.u32(uint32(d / time.Second)).u32(uint32(d % time.Second))
}

// align pads what was written since start to a multiple of 8 bytes.
func (e *encoder) align(start int) *encoder { return e.pad(padding(len(e.b) - start)) }

// setLength stores at an offset the number of bytes written since start.
func (e *encoder) setLength(at, start int) *encoder {
	binary.BigEndian.PutUint16(e.b[at:], uint16(len(e.b)-start))
	return e
}

// openTLV starts something that begins with a 16-bit type and length.
func (e *encoder) openTLV(kind uint16) (start int) {
	e.u16(kind).u16(0)
	return len(e.b) - 4
}

// closeProperty ends a TLV whose length leaves out its padding.
func (e *encoder) closeProperty(start int) { e.setLength(start+2, start).align(start) }

// closePadded ends a TLV whose length includes its padding.
func (e *encoder) closePadded(start int) { e.align(start).setLength(start+2, start) }

func (e *encoder) property(kind uint16, value []byte) {
	start := e.openTLV(kind)
	e.bytes(value).closeProperty(start)
}

func (e *encoder) property8(kind uint16, n uint8)   { e.u16(kind).u16(5).u8(n).pad(3) }
func (e *encoder) property16(kind, n uint16)        { e.u16(kind).u16(8).u16(n).pad(2) }
func (e *encoder) property32(kind uint16, n uint32) { e.u16(kind).u16(8).u32(n) }
func (e *encoder) property64(kind uint16, n uint64) { e.u16(kind).u16(16).pad(4).u64(n) }
