package ovsdb

import (
	"encoding/binary"
	"encoding/hex"
	"math"
	"math/rand/v2"
	"strconv"
	"strings"

	"github.com/google/uuid"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// UUID identifies a row.
type UUID = uuid.UUID

// Atom lists the Go types of OVSDB's atoms.
type Atom interface {
	int64 | float64 | bool | string | UUID
}

// AtomicType is the type of an atom.
type AtomicType uint8

// The atomic types. Void is the value type of a column that is not a map.
const (
	Void AtomicType = iota
	Integer
	Real
	Boolean
	String
	Reference // any UUID, whether or not it refers to a table
)

// Atoms are packed so that comparing their bytes compares their values:
// numbers big-endian with the sign folded in, strings with a closing NUL, which
// no OVSDB string may contain.
var atomicTypes = [...]struct {
	name string
	zero string // the packed default; its length is the type's width, but for strings
}{
	Void:      {"void", ""},
	Integer:   {"integer", string(packInteger(nil, 0))},
	Real:      {"real", string(packReal(nil, 0))},
	Boolean:   {"boolean", "\x00"},
	String:    {"string", "\x00"},
	Reference: {"uuid", string(make([]byte, len(UUID{})))},
}

const signBit = 1 << 63

func (t AtomicType) String() string { return atomicTypes[t].name }

// width returns the length of the atom that packed starts with.
func (t AtomicType) width(packed string) int {
	if t == String {
		return strings.IndexByte(packed, 0) + 1
	}
	return len(atomicTypes[t].zero)
}

func packInteger(out []byte, i int64) []byte {
	return binary.BigEndian.AppendUint64(out, uint64(i)^signBit)
}

func packReal(out []byte, f float64) []byte {
	if f < 0 {
		return binary.BigEndian.AppendUint64(out, ^math.Float64bits(f))
	}
	return binary.BigEndian.AppendUint64(out, math.Float64bits(f)|signBit) // -0 becomes 0
}

func packBoolean(out []byte, b bool) []byte {
	if b {
		return append(out, 1)
	}
	return append(out, 0)
}

func unpackInteger(atom string) int64 {
	return int64(binary.BigEndian.Uint64([]byte(atom[:8])) ^ signBit)
}

func unpackReal(atom string) float64 {
	bits := binary.BigEndian.Uint64([]byte(atom[:8]))
	if bits&signBit == 0 {
		return math.Float64frombits(^bits)
	}
	return math.Float64frombits(bits &^ signBit)
}

func unpackString(atom string) string { return atom[:len(atom)-1] }

func unpackUUID(atom string) (id UUID) {
	copy(id[:], atom)
	return id
}

func typeOf[T Atom]() AtomicType {
	switch any((*T)(nil)).(type) {
	case *int64:
		return Integer
	case *float64:
		return Real
	case *bool:
		return Boolean
	case *string:
		return String
	default:
		return Reference
	}
}

// pack replaces what a string may not hold with U+FFFD.
func pack[T Atom](out []byte, atom T) []byte {
	switch atom := any(&atom).(type) {
	case *int64:
		return packInteger(out, *atom)
	case *float64:
		return packReal(out, *atom)
	case *bool:
		return packBoolean(out, *atom)
	case *string:
		return append(append(out, strings.ReplaceAll(strings.ToValidUTF8(*atom, "\uFFFD"), "\x00", "\uFFFD")...), 0)
	default:
		return append(out, atom.(*UUID)[:]...)
	}
}

func unpack[T Atom](packed string) (atom T) {
	switch into := any(&atom).(type) {
	case *int64:
		*into = unpackInteger(packed)
	case *float64:
		*into = unpackReal(packed)
	case *bool:
		*into = packed[0] != 0
	case *string:
		*into = unpackString(packed)
	case *UUID:
		*into = unpackUUID(packed)
	}
	return atom
}

// NewUUID returns a random UUID. The runtime's generator is ChaCha8, seeded by the kernel.
func NewUUID() (id UUID) {
	binary.LittleEndian.PutUint64(id[:], rand.Uint64())
	binary.LittleEndian.PutUint64(id[8:], rand.Uint64())
	id[6], id[8] = id[6]&0x0f|0x40, id[8]&0x3f|0x80 // version 4, variant 1
	return id
}

const uuidTextBytes = 36

// parseUUID accepts the one spelling that the protocol allows.
func parseUUID(text string) (UUID, bool) {
	id, err := uuid.Parse(text)
	return id, err == nil && len(text) == uuidTextBytes
}

// AppendUUID appends id as a JSON string.
func AppendUUID(out []byte, id UUID) []byte {
	text := [uuidTextBytes + 2]byte{0: '"', 9: '-', 14: '-', 19: '-', 24: '-', 37: '"'}
	hex.Encode(text[1:], id[:4])
	hex.Encode(text[10:], id[4:6])
	hex.Encode(text[15:], id[6:8])
	hex.Encode(text[20:], id[8:10])
	hex.Encode(text[25:], id[10:])
	return append(out, text[:]...)
}

func (t AtomicType) appendJSON(out []byte, atom string) []byte {
	switch t {
	case Integer:
		return strconv.AppendInt(out, unpackInteger(atom), 10)
	case Real:
		return strconv.AppendFloat(out, unpackReal(atom), 'g', -1, 64)
	case Boolean:
		return strconv.AppendBool(out, atom[0] != 0)
	case String:
		return jsonrpc.AppendString(out, unpackString(atom))
	default:
		return append(AppendUUID(append(out, `["uuid",`...), unpackUUID(atom)), ']')
	}
}

// text spells an atom as ovs-vsctl would: a string is bare where that is unambiguous.
func (t AtomicType) text(atom string) string {
	switch t {
	case Reference:
		return unpackUUID(atom).String()
	case String:
		s := unpackString(atom)
		_, isUUID := parseUUID(s)
		if s != "" && s != "true" && s != "false" && !isUUID && IsIdentifier(s[:1]+bareWordMarks.Replace(s[1:])) {
			return s
		}
	}
	return string(t.appendJSON(nil, atom))
}

var bareWordMarks = strings.NewReplacer("-", "_", ".", "_")
