package bench

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/rights"
)

// linuxGuest stands in for a virtual machine in a bulk transfer. It lays its rings out as Linux's
// virtio_net does, and offers each buffer again as soon as it was used, so only the switch does any work.
type linuxGuest struct {
	memory []byte
	taken  int
	rings  [2]guestRing // it receives on the first, and sends on the second
}

// guestRing holds the guest addresses of a split ring's parts.
type guestRing struct{ size, descriptors, available, used int }

const (
	guestMemory    = 32 << 20
	guestPage      = 4096
	descriptorLen  = 16
	virtioHeader   = 12
	flagNext       = 1
	flagWritable   = 2
	flagIndirect   = 4
	guestRingIndex = 2 // where the available and the used ring have their index
)

func (g *linuxGuest) take(length int) (address int) {
	const line = 64
	address, g.taken = g.taken, g.taken+(length+line-1)&^(line-1)
	return address
}

func (g *linuxGuest) newRing(size int) guestRing {
	const noInterrupt = 1 // as while NAPI polls
	r := guestRing{size, g.take(size * descriptorLen), g.take(6 + 2*size), g.take(6 + 8*size)}
	g.memory[r.available] = noInterrupt
	for i := range size {
		binary.LittleEndian.PutUint16(g.memory[r.available+4+2*i:], uint16(i))
	}
	return r
}

func (g *linuxGuest) describe(table, index, address, length int, flags uint16) {
	le, d := binary.LittleEndian, g.memory[table+index*descriptorLen:][:0]
	le.AppendUint16(le.AppendUint16(le.AppendUint32(le.AppendUint64(d, uint64(address)), uint32(length)), flags), uint16(index+1))
}

// fill gives the receiving ring pages to merge, and the sending ring the frames over and over, each behind its
// header. A frame's first headersLen bytes lie apart from its payload, which is in pieces as TCP's pages are.
func (g *linuxGuest) fill(frames [][]byte, headersLen int) {
	const receiving, sending, pagePiece = 1024, 256, 32 << 10
	g.rings = [...]guestRing{g.newRing(receiving), g.newRing(sending)}
	for i := range receiving {
		g.describe(g.rings[0].descriptors, i, g.take(guestPage), guestPage, flagWritable)
	}
	for i := 0; i < sending && len(frames) > 0; i++ {
		rest, size := frames[i%len(frames)], headersLen
		table, pieces := g.take((2+len(rest)/pagePiece)*descriptorLen), 0
		for ; len(rest) > 0; pieces, size = pieces+1, min(len(rest), pagePiece) {
			address, flags := g.take(size), uint16(flagNext)
			if rest = rest[copy(g.memory[address:], rest[:size]):]; len(rest) == 0 {
				flags = 0
			}
			g.describe(table, pieces, address, size, flags)
		}
		g.describe(g.rings[1].descriptors, i, table, pieces*descriptorLen, flagIndirect)
	}
}

// setUp speaks QEMU's part of vhost-user. The switch answers none of these messages.
func (g *linuxGuest) setUp(conn *net.UnixConn, memory int) (err error) {
	const (
		setFeatures, setOwner, setMemTable, setSize, setAddresses, setBase, setKick, setCall = 2, 3, 5, 8, 9, 10, 12, 13
		// CSUM, GUEST_CSUM, GUEST_TSO4 and 6, HOST_TSO4 and 6, MRG_RXBUF, INDIRECT_DESC and VERSION_1.
		features = 1<<0 | 1<<1 | 1<<7 | 1<<8 | 1<<11 | 1<<12 | 1<<15 | 1<<28 | 1<<32
		mappedAt = 1 << 32 // any address will do for QEMU's own
	)
	send := func(request uint32, files []int, words ...int) {
		native := binary.NativeEndian
		message := native.AppendUint32(native.AppendUint32(native.AppendUint32(nil, request), 1), uint32(8*len(words)))
		for _, word := range words {
			message = native.AppendUint64(message, uint64(word))
		}
		if err == nil {
			err = rights.Send(conn, message, files)
		}
	}
	send(setOwner, nil)
	send(setFeatures, nil, features)
	send(setMemTable, []int{memory}, 1, 0, guestMemory, mappedAt, 0)
	for index, r := range g.rings {
		send(setSize, nil, index|r.size<<32)
		send(setBase, nil, index)
		send(setAddresses, nil, index, mappedAt+r.descriptors, mappedAt+r.used, mappedAt+r.available, 0)
		for _, request := range []uint32{setCall, setKick} {
			bell, bellErr := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
			send(request, []int{bell}, index)
			err = errors.Join(err, bellErr, unix.Close(bell))
		}
	}
	return err
}

// replenish offers all of a ring's buffers that the switch does not hold.
func (g *linuxGuest) replenish(r guestRing) {
	le := binary.LittleEndian
	if next, index := le.Uint16(g.memory[r.used+guestRingIndex:])+uint16(r.size), g.memory[r.available+guestRingIndex:]; le.Uint16(index) != next {
		le.PutUint16(index, next)
	}
}

// addGuest adds a vhost-user port with a guest behind it, which sends the frames, if any. It returns what keeps that going.
func (s *subject) addGuest(number int, frames [][]byte, headersLen int) (poll func()) {
	memory, err := unix.MemfdCreate("guest", unix.MFD_CLOEXEC)
	if !s.check(err) {
		return func() {}
	}
	defer unix.Close(memory)
	g := new(linuxGuest)
	if s.check(unix.Ftruncate(memory, guestMemory)) {
		g.memory, err = unix.Mmap(memory, 0, guestMemory, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if !s.check(err) {
		return func() {}
	}
	s.cleanups = append(s.cleanups, func() { _ = unix.Munmap(g.memory) }) // it fails only on a bad range
	g.fill(frames, headersLen)
	if conn := s.acceptSwitch(number); conn != nil {
		s.check(g.setUp(conn, memory))
	}
	return func() {
		if g.replenish(g.rings[0]); len(frames) > 0 {
			g.replenish(g.rings[1])
		}
	}
}

// acceptSwitch adds a vhost-user client port, which is the only kind that Open vSwitch gives large segments, and returns its connection or nil.
func (s *subject) acceptSwitch(number int) *net.UnixConn {
	name := fmt.Sprint("guest", number)
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: s.path(name)})
	if !s.check(err) {
		return nil
	}
	defer listener.Close()
	s.addPorts(bridge, iface{name: name, kind: "dpdkvhostuserclient", number: number, options: options{"vhost-server-path": s.path(name)}})
	if !s.check(listener.SetDeadline(time.Now().Add(10 * time.Second))) {
		return nil
	}
	conn, err := listener.AcceptUnix()
	if s.check(err) {
		s.cleanups = append(s.cleanups, func() { conn.Close() })
	}
	return conn
}

// runGuests polls them on the generator's core until the measurement ends.
func (s *subject) runGuests(polls ...func()) {
	var stopped atomic.Bool
	var running sync.WaitGroup
	s.cleanups = append(s.cleanups, func() { stopped.Store(true); running.Wait() })
	running.Go(func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread() // a thread that ends takes the switches that it started with it
		var before, core unix.CPUSet
		core.Set(s.generator)
		if unix.SchedGetaffinity(0, &before) == nil && unix.SchedSetaffinity(0, &core) == nil { // or else it stays beside control
			defer func() { _ = unix.SchedSetaffinity(0, &before) }() // it was allowed a moment ago
		}
		for !stopped.Load() {
			for _, poll := range polls {
				poll()
			}
		}
	})
}
