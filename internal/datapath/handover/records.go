package handover

import (
	"encoding/binary"
	"iter"
	"reflect"
	"slices"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// records are what is too plentiful for JSON. Each is its length and its members, so that
// members can be added at its end. Numbers are unsigned varints.
type records struct {
	data, next []byte
}

func (r *records) bulk() *[]byte { return &r.data }

func (r *records) number(values ...uint64) {
	for _, v := range values {
		r.next = binary.AppendUvarint(r.next, v)
	}
}

func (r *records) end() {
	r.data, r.next = append(binary.AppendUvarint(r.data, uint64(len(r.next))), r.next...), r.next[:0]
}

func (r *records) all() iter.Seq[*reader] {
	return func(yield func(*reader) bool) {
		var record reader
		for rest := reader(r.data); len(rest) > 0; {
			if record = rest.bytes(rest.number()); !yield(&record) {
				return
			}
		}
	}
}

// reader gives zeros, and no bytes, once it has come to its end.
type reader []byte

func (r *reader) number() uint64 {
	v, n := binary.Uvarint(*r)
	if n <= 0 {
		*r = nil
		return 0
	}
	*r = (*r)[n:]
	return v
}

func (r *reader) bytes(n uint64) (b []byte) {
	n = min(n, uint64(len(*r)))
	b, *r = (*r)[:n], (*r)[n:]
	return b
}

// Part says where a part of a flow.Key lies, in bytes.
type Part struct {
	Name   string `json:"name"`
	Offset uint16 `json:"offset"`
	Size   uint16 `json:"size"`
}

var ourParts = sync.OnceValue(func() (parts []Part) {
	for field := range reflect.TypeFor[flow.Key]().Fields() {
		if name := field.Tag.Get("part"); name != "" {
			parts = append(parts, Part{name, uint16(field.Offset), uint16(field.Type.Size())})
		}
	}
	return parts
})

// keyed are records that hold keys. A key is the class that a resident table has given it,
// and a string of those of its words that are not zero, each behind a byte with its index.
type keyed struct {
	Layout []Part `json:"layout"`
	records
}

const wordSize = 8

func (k *keyed) key(key *flow.Key) {
	var room [flow.NumWords * (1 + wordSize)]byte
	words := room[:0]
	for i, word := range key.Words() {
		if word != 0 {
			words = binary.NativeEndian.AppendUint64(append(words, byte(i)), word)
		}
	}
	k.number(uint64(resident.Leaf(key.Words()[flow.WordLeaf]).Class()), uint64(len(words)))
	k.Layout, k.next = ourParts(), append(k.next, words...)
}

// keyReader returns what reads a key into this version's layout. A part that the writer lacked is zero.
func (k *keyed) keyReader() func(*reader, *flow.Key) {
	var theirs [256 * wordSize]byte
	type move struct{ from, to, size int }
	var moves []move
	for _, our := range ourParts() {
		at := slices.IndexFunc(k.Layout, func(p Part) bool { return p.Name == our.Name && int(p.Offset)+int(p.Size) <= len(theirs) })
		if at < 0 {
			continue
		}
		m := move{int(k.Layout[at].Offset), int(our.Offset), int(min(k.Layout[at].Size, our.Size))}
		if last := len(moves) - 1; last >= 0 && moves[last].from+moves[last].size == m.from && moves[last].to+moves[last].size == m.to {
			moves[last].size += m.size
		} else {
			moves = append(moves, m)
		}
	}
	return func(r *reader, key *flow.Key) {
		class := resident.Class(r.number() % resident.MaxClasses)
		clear(theirs[:])
		for word := range slices.Chunk(r.bytes(r.number()), 1+wordSize) {
			copy(theirs[int(word[0])*wordSize:], word[1:])
		}
		*key = flow.Key{}
		for _, m := range moves {
			copy(key.Bytes()[m.to:], theirs[m.from:][:m.size])
		}
		key.Words()[flow.WordLeaf] = uint64(resident.NewLeaf(0, class, 0) & resident.ClassMask)
	}
}

func bit(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

// Megaflows are those that a forwarder has.
type Megaflows struct{ keyed }

// Add adds one.
func (m *Megaflows) Add(b datapath.Bequest) {
	m.number(uint64(b.ID), uint64(b.Serial), bit(b.Lapsed))
	m.key(b.Key)
	m.end()
}

// All yields them in their order.
func (m *Megaflows) All() iter.Seq[datapath.Bequest] {
	return func(yield func(datapath.Bequest) bool) {
		readKey, key := m.keyReader(), new(flow.Key)
		for r := range m.all() {
			b := datapath.Bequest{MegaflowName: readName(r), Lapsed: r.number() != 0, Key: key}
			if readKey(r, key); !yield(b) {
				return
			}
		}
	}
}

func readName(r *reader) datapath.MegaflowName {
	return datapath.MegaflowName{ID: datapath.FlowID(r.number()), Serial: uint32(r.number())}
}

// Parked are the packets that wait for control, the oldest of each worker first.
type Parked struct{ keyed }

// Add adds one.
func (p *Parked) Add(packet *datapath.ParkedPacket) {
	p.number(bit(packet.Polled), uint64(packet.Recirculations), uint64(packet.Searches), uint64(packet.Queue),
		uint64(packet.ChecksumStart), uint64(packet.ChecksumOffset), uint64(packet.SegmentSize))
	p.key(&packet.Key)
	p.number(uint64(len(packet.Frame)))
	p.next = append(p.next, packet.Frame...)
	p.end()
}

// Packets returns them in their order.
func (p *Parked) Packets() (packets []*datapath.ParkedPacket) {
	readKey := p.keyReader()
	for r := range p.all() {
		packet := &datapath.ParkedPacket{
			Polled: r.number() != 0, Recirculations: uint8(r.number()), Searches: uint8(r.number()), Queue: uint16(r.number()),
			ChecksumStart: uint16(r.number()), ChecksumOffset: uint16(r.number()), SegmentSize: uint16(r.number()),
		}
		readKey(r, &packet.Key)
		packet.Frame = r.bytes(r.number())
		packets = append(packets, packet)
	}
	return packets
}

// Tallies are what megaflows and the slots of resident tables have counted. Those of one name add up.
type Tallies struct{ records }

// The kinds of tally.
const ofMegaflow, ofSlot = 0, 1

// AddMegaflow adds what a worker has counted for a megaflow.
func (t *Tallies) AddMegaflow(name datapath.MegaflowName, c datapath.Counters) {
	t.number(ofMegaflow, c.Packets, c.Bytes, uint64(name.ID), uint64(name.Serial))
	t.end()
}

// AddSlot adds what a slot has counted.
func (t *Tallies) AddSlot(slot resident.Slot, c resident.Count) {
	t.number(ofSlot, c.Packets, c.Bytes, uint64(slot))
	t.end()
}

// Legacy returns their sums.
func (t *Tallies) Legacy() datapath.Legacy {
	legacy := datapath.Legacy{Megaflows: map[datapath.MegaflowName]datapath.Counters{}, Slots: map[resident.Slot]datapath.Counters{}}
	for r := range t.all() {
		switch kind, c := r.number(), (datapath.Counters{Packets: r.number(), Bytes: r.number()}); kind {
		case ofMegaflow:
			name := readName(r)
			c.Add(legacy.Megaflows[name])
			legacy.Megaflows[name] = c
		case ofSlot:
			slot := resident.Slot(r.number())
			c.Add(legacy.Slots[slot])
			legacy.Slots[slot] = c
		}
	}
	return legacy
}
