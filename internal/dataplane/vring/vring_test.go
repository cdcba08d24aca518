package vring

import (
	"bytes"
	"math/rand/v2"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const (
	ringSize   = 16
	regionSize = 1 << 16
	room       = 300
)

// driver is a guest with two regions of memory, each between pages that fault.
type driver struct {
	Ring
	memory      [2][]byte
	descriptors [ringSize]descriptor
	available   struct {
		_            [0]uint32
		flags, index uint16
		heads        [ringSize]uint16
	}
	used struct {
		flags, index uint16
		elements     [ringSize]usedElement
	}
}

func newDriver(t testing.TB) *driver {
	d := new(driver)
	d.Ring = Ring{Descriptors: unsafe.Pointer(&d.descriptors), Available: unsafe.Pointer(&d.available), Used: unsafe.Pointer(&d.used), Size: ringSize, Features: featureChecksums | featureMerging}
	for i := range d.memory {
		all, err := unix.Mmap(-1, 0, 3*regionSize, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
		if err == nil {
			d.memory[i] = all[regionSize : 2*regionSize]
			err = unix.Mprotect(d.memory[i], unix.PROT_READ|unix.PROT_WRITE)
		}
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = unix.Munmap(all) })
		d.Regions[i] = Region{uint64(i+1) * regionSize, regionSize, unsafe.Pointer(&d.memory[i][0])}
	}
	return d
}

// buffer returns what a descriptor names, or nil if that is not for the device to use.
func (d *driver) buffer(head, flags uint16) []byte {
	if head >= ringSize {
		return nil
	}
	desc := d.descriptors[head]
	region, at := desc.address/regionSize-1, desc.address%regionSize
	if desc.flags != flags || desc.length <= headerLen || region >= 2 || at+uint64(desc.length) > regionSize {
		return nil
	}
	return d.memory[region][at:][:desc.length]
}

// offer replaces the waiting buffers with new ones, a few of them unusual or unsound.
func (d *driver) offer(rng *rand.Rand, flags uint16) (heads []uint16) {
	d.available.index = d.used.index
	for _, head := range rng.Perm(ringSize)[:rng.IntN(ringSize+1)] {
		desc := &d.descriptors[head]
		*desc = descriptor{address: uint64(1+rng.IntN(2))*regionSize + uint64(head)*1024, length: uint32(headerLen + 1 + rng.IntN(room)), flags: flags}
		buffer := d.buffer(uint16(head), flags)
		for i := range buffer {
			buffer[i] = byte(rng.Uint32())
		}
		buffer[0], buffer[1] = 0, 0
		switch rng.IntN(100) {
		case 0:
			head += ringSize << rng.IntN(12)
		case 1:
			desc.flags ^= 1 << rng.IntN(3)
		case 2:
			desc.address = []uint64{regionSize - 1, 2*regionSize - headerLen, 3*regionSize - headerLen, 3 * regionSize, 1<<64 - 1}[rng.IntN(5)]
		case 3:
			desc.length = []uint32{0, headerLen, headerLen + room + 1, regionSize + 1, 1<<32 - 1}[rng.IntN(5)]
		case 4:
			buffer[1] = 2 // there is no such segmentation
		}
		d.available.heads[d.available.index%ringSize] = uint16(head)
		d.available.index++
		heads = append(heads, uint16(head))
	}
	return heads
}

func (d *driver) expectUsed(t *testing.T, from uint16, want []usedElement) {
	t.Helper()
	if got := int(d.used.index - from); got != len(want) || d.used.flags != 1 {
		t.Fatalf("%d buffers were used, and the flags are %d; want %d and 1", got, d.used.flags, len(want))
	}
	for i, element := range want {
		if got := d.used.elements[(from+uint16(i))%ringSize]; got != element {
			t.Fatalf("used element %d is %v, want %v", i, got, element)
		}
	}
}

func TestPutAgreesWithOneFrameAtATime(t *testing.T) {
	d, rng, burst := newDriver(t), rand.New(rand.NewPCG(1, 0)), new(Burst)
	d.used.flags, d.used.index = 1, 1<<16-100
	for range 3000 {
		heads, from := d.offer(rng, writable), d.used.index
		frames := make([]*packet.Buffer, rng.IntN(2*ringSize))
		for i := range frames {
			frames[i] = packet.NewBuffer(bytes.Repeat([]byte{byte(i)}, 14+rng.IntN(20)))
		}
		count := d.Put(burst, frames)
		var want []usedElement
		for i, head := range heads[:min(len(heads), len(frames))] {
			content := append([]byte{10: 1, 11: 0}, frames[i].Bytes()...)
			buffer := d.buffer(head, writable)
			if len(buffer) < len(content) {
				break
			}
			if want = append(want, usedElement{uint32(head), uint32(len(content))}); !bytes.HasPrefix(buffer, content) {
				t.Fatalf("buffer %d holds %x, want %x", i, buffer, content)
			}
		}
		if d.expectUsed(t, from, want); count != len(want) {
			t.Fatalf("Put = %d, want %d", count, len(want))
		}
	}
}

func TestTakeAgreesWithOneFrameAtATime(t *testing.T) {
	d, rng, burst := newDriver(t), rand.New(rand.NewPCG(2, 0)), new(Burst)
	d.used.flags, d.used.index = 1, 1<<16-100
	for range 3000 {
		heads, from, limit := d.offer(rng, 0), d.used.index, rng.IntN(2*ringSize)
		frames := make([]*packet.Buffer, d.Peek(burst, limit, room))
		for i := range frames {
			frames[i] = packet.NewBuffer(nil)
		}
		bad := d.Take(burst, frames)
		var want []usedElement
		for i, head := range heads[:min(len(heads), limit)] {
			buffer := d.buffer(head, 0)
			if buffer == nil || len(buffer) > headerLen+room {
				break
			}
			if (bad>>i&1 != 0) != (buffer[1] != 0) {
				t.Fatalf("frame %d has the header %x, and the bad ones are %b", i, buffer[:headerLen], bad)
			}
			if want = append(want, usedElement{id: uint32(head)}); i < len(frames) && !bytes.Equal(frames[i].Bytes(), buffer[headerLen:]) {
				t.Fatalf("frame %d is %x, want %x", i, frames[i].Bytes(), buffer[headerLen:])
			}
		}
		d.expectUsed(t, from, want)
	}
}

// FuzzRings lets the guest write anything to its rings. A stray access faults.
func FuzzRings(f *testing.F) {
	d, burst := newDriver(f), new(Burst)
	descriptors := unsafe.Slice((*byte)(d.Descriptors), unsafe.Sizeof(d.descriptors))
	available := unsafe.Slice((*byte)(d.Available), unsafe.Sizeof(d.available))
	for seed := range uint64(8) {
		d.offer(rand.New(rand.NewPCG(seed, 0)), uint16(seed%2*writable))
		f.Add(bytes.Clone(descriptors), bytes.Clone(available))
	}
	frames := make([]*packet.Buffer, packet.MaxBurst)
	for i := range frames {
		frames[i] = packet.NewBuffer(make([]byte, room))
	}
	f.Fuzz(func(t *testing.T, newDescriptors, newAvailable []byte) {
		copy(descriptors, newDescriptors)
		copy(available, newAvailable)
		d.used.index = 0
		d.Take(burst, frames[:d.Peek(burst, packet.MaxBurst, room)])
		d.TakeChains(burst, make([]*packet.Buffer, 4), newFrame)
		d.Put(burst, frames[:4])
		if d.PutChains(burst, frames); d.used.index > d.available.index {
			t.Fatalf("%d buffers were used, of %d", d.used.index, d.available.index)
		}
	})
}
