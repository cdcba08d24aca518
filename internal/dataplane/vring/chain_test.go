package vring

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func newFrame(length int) *packet.Buffer { return packet.NewBuffer(make([]byte, length)) }

// layout hands out a driver's memory and descriptors.
type layout struct {
	*driver
	rng        *rand.Rand
	taken      [2]int
	descriptor uint16
}

func (l *layout) place(length int) (address uint64, memory []byte) {
	region := l.rng.IntN(2)
	at := l.taken[region]
	l.taken[region] += (length + 15) &^ 7
	return uint64((region+1)*regionSize + at), l.memory[region][at:][:length]
}

// offer makes a buffer of that length in up to three pieces, chained in the ring or in a table of their own.
func (l *layout) offer(length int, flags uint16) (head uint16, pieces [][]byte) {
	count := 1 + l.rng.IntN(3)
	head = l.descriptor
	table, first := l.descriptors[:], head
	if l.descriptor += uint16(count); l.rng.IntN(2) == 0 {
		address, memory := l.place(count * int(unsafe.Sizeof(descriptor{})))
		l.descriptors[head] = descriptor{address: address, length: uint32(len(memory)), flags: indirect}
		table, first = unsafe.Slice((*descriptor)(unsafe.Pointer(&memory[0])), count), 0
	}
	for i := range uint16(count) {
		size, link := length, uint16(0)
		if int(i) < count-1 {
			size, link = l.rng.IntN(1+min(length, 8<<l.rng.IntN(9))), chained
		}
		address, memory := l.place(size)
		table[first+i], pieces, length = descriptor{address, uint32(size), flags | link, first + i + 1}, append(pieces, memory), length-size
	}
	l.available.heads[l.available.index%ringSize] = head
	l.available.index++
	return head, pieces
}

// segment returns a frame of TCP, and the header that makes it finished, unfinished or large.
func segment(rng *rand.Rand) (frame, head []byte) {
	tcp := make([]byte, packet.TCPLen+200+rng.IntN(3000))
	for i := range tcp {
		tcp[i] = byte(rng.Uint32())
	}
	tcp[12], tcp[13] = 5<<4, 0x10
	frame = (&packet.IPHeaders{Src: netip.MustParseAddr("10.0.0.1"), Dst: netip.MustParseAddr("10.0.0.2"), Proto: packet.ProtoTCP}).Frame(tcp)
	binary.LittleEndian.PutUint16(frame[50:], packet.PseudoHeader(frame[26:34], packet.ProtoTCP, len(tcp)).Fold())
	return frame, [][]byte{{9: 0}, {1, 0, 54, 0, 0, 0, 34, 0, 16, 0}, {1, 1, 54, 0, 100, 0, 34, 0, 16, 0}}[rng.IntN(3)]
}

func TestFramesInPiecesAreTaken(t *testing.T) {
	d, rng, burst := newDriver(t), rand.New(rand.NewPCG(3, 0)), new(Burst)
	d.used.flags, d.used.index, d.available.index = 1, 1<<16-100, 1<<16-100
	for range 1000 {
		l, from := layout{driver: d, rng: rng}, d.used.index
		var want []usedElement
		var sent [][2][]byte
		for range rng.IntN(6) {
			frame, head := segment(rng)
			content := slices.Concat(head, []byte{0, 0}, frame)
			id, pieces := l.offer(len(content), 0)
			for _, piece := range pieces {
				content = content[copy(piece, content):]
			}
			want, sent = append(want, usedElement{id: uint32(id)}), append(sent, [2][]byte{frame, head})
		}
		frames := make([]*packet.Buffer, ringSize)
		count, bad, stuck := d.TakeChains(burst, frames, newFrame)
		if d.expectUsed(t, from, want); count != len(want) || bad != 0 || stuck {
			t.Fatalf("TakeChains = %d, %b, %v; want %d", count, bad, stuck, len(want))
		}
		for i, b := range frames[:count] {
			if frame, head := sent[i][0], sent[i][1]; !bytes.Equal(b.Bytes(), frame) || b.Offloaded() != (head[0] != 0) || b.IsLargeSegment() != (head[1] != 0) {
				t.Fatalf("the frame with the header %x arrived as %x with %+v", head, b.Bytes(), b.Offload())
			}
		}
	}
}

func TestFramesArePutInPieces(t *testing.T) {
	d, rng, burst := newDriver(t), rand.New(rand.NewPCG(4, 0)), new(Burst)
	d.used.flags, d.used.index = 1, 1<<16-100
	for range 2000 {
		l, from, merges := layout{driver: d, rng: rng}, d.used.index, rng.IntN(2) == 0
		d.available.index, d.Features = from, map[bool]uint64{true: featureMerging}[merges]
		var heads []uint16
		var buffers [][][]byte
		for range rng.IntN(6) {
			head, pieces := l.offer(500+rng.IntN(4000), writable)
			heads, buffers = append(heads, head), append(buffers, pieces)
		}
		var frames []*packet.Buffer
		var contents [][]byte
		for range 4 {
			frame, head := segment(rng)
			b := packet.NewBuffer(frame)
			if head[0] != 0 {
				b.AcceptOffload(int(head[4]))
			}
			frames, contents = append(frames, b), append(contents, slices.Concat(head, []byte{0, 0}, frame))
		}
		count, _ := d.PutChains(burst, frames)
		var want []usedElement
		fitted := 0
		for _, content := range contents {
			var got []byte
			elements := want
			for len(got) < len(content) && len(elements) < len(heads) && (merges || got == nil) {
				memory := slices.Concat(buffers[len(elements)]...)
				memory = memory[:min(len(memory), len(content)-len(got))]
				got, elements = append(got, memory...), append(elements, usedElement{uint32(heads[len(elements)]), uint32(len(memory))})
			}
			if len(got) < len(content) {
				break
			}
			if content[10] = byte(len(elements) - len(want)); !bytes.Equal(got, content) {
				t.Fatalf("the guest has %x, want %x", got, content)
			}
			want, fitted = elements, fitted+1
		}
		if d.expectUsed(t, from, want); count != fitted {
			t.Fatalf("PutChains = %d, want %d", count, fitted)
		}
	}
}

func TestUnsoundChainsAreLeftAlone(t *testing.T) {
	const table = 2 * regionSize
	for name, c := range map[string]struct{ first, inTable descriptor }{
		"a loop":                {first: descriptor{regionSize, 100, chained, 0}},
		"a link past the ring":  {first: descriptor{regionSize, 100, chained, ringSize}},
		"a link past the table": {descriptor{table, 16, indirect, 0}, descriptor{regionSize, 100, chained, 1}},
		"a table in a table":    {descriptor{table, 16, indirect, 0}, descriptor{table, 16, indirect, 0}},
		"a short table":         {descriptor{table, 15, indirect, 0}, descriptor{regionSize, 100, 0, 0}},
		"a crooked table":       {first: descriptor{table + 1, 16, indirect, 0}},
		"beyond the memory":     {descriptor{table, 16, indirect, 0}, descriptor{3*regionSize - 99, 100, 0, 0}},
		"the wrong direction":   {descriptor{table, 16, indirect, 0}, descriptor{regionSize, 100, writable, 0}},
		"only a header":         {first: descriptor{regionSize, headerLen, 0, 0}},
	} {
		d := newDriver(t)
		d.descriptors[0], *(*descriptor)(unsafe.Pointer(&d.memory[1][0])), d.available.index = c.first, c.inTable, 1
		if count, _, stuck := d.TakeChains(new(Burst), make([]*packet.Buffer, 1), newFrame); count != 0 || !stuck || d.used.index != 0 {
			t.Errorf("%s was taken", name)
		}
	}
}
