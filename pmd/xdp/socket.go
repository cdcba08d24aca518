package xdp

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/prefetch"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// A socket has as many chunks for each direction as its rings have entries, so no ring can overflow.
const rxChunks, txChunks = 2048, 1024

// spares are the chunks for sending that the kernel does not hold. The one that came back last is used first.
type spares struct {
	count  uint32
	chunks [txChunks]uint32
}

// Socket serves one queue of a device. One thread at a time may receive, and one may send.
type Socket struct {
	fd     int
	config Config
	chunks []byte
	spares *spares

	rx, tx          ring[unix.XDPDesc]
	fill, completed ring[uint64]

	stalled atomic.Bool // the kernel has left frames in tx
	dropped atomic.Uint64
}

func (s *Socket) option(call uintptr, name int, value unsafe.Pointer, size uintptr) error {
	length := uint32(size)
	var errno unix.Errno
	if call == unix.SYS_GETSOCKOPT {
		_, _, errno = unix.Syscall6(call, uintptr(s.fd), unix.SOL_XDP, uintptr(name), uintptr(value), uintptr(unsafe.Pointer(&length)), 0)
	} else {
		_, _, errno = unix.Syscall6(call, uintptr(s.fd), unix.SOL_XDP, uintptr(name), uintptr(value), size, 0)
	}
	if errno != 0 {
		return errno
	}
	return nil
}

// create makes the socket and its rings, and hands it the chunks.
func (s *Socket) create() (err error) {
	if s.fd, err = unix.Socket(unix.AF_XDP, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0); errors.Is(err, unix.EAFNOSUPPORT) {
		return errors.New("this kernel has no AF_XDP; give the port no type")
	} else if err != nil {
		return fmt.Errorf("open an AF_XDP socket: %w", err)
	}
	area := unix.XDPUmemReg{Addr: uint64(uintptr(unsafe.Pointer(&s.chunks[0]))), Len: uint64(len(s.chunks)), Size: uint32(s.config.Chunk)}
	if err := s.option(unix.SYS_SETSOCKOPT, unix.XDP_UMEM_REG, unsafe.Pointer(&area), unsafe.Sizeof(area)); err != nil {
		return fmt.Errorf("lock %d MiB for a queue: %w; give the switch CAP_IPC_LOCK, or raise its limit of locked memory", len(s.chunks)>>20, err)
	}
	for name, size := range map[int]int{unix.XDP_RX_RING: rxChunks, unix.XDP_UMEM_FILL_RING: rxChunks, unix.XDP_TX_RING: txChunks, unix.XDP_UMEM_COMPLETION_RING: txChunks} {
		if err := unix.SetsockoptInt(s.fd, unix.SOL_XDP, name, size); err != nil {
			return fmt.Errorf("make a ring: %w", err)
		}
	}
	_ = unix.SetsockoptInt(s.fd, unix.SOL_XDP, unix.XDP_MAX_TX_SKB_BUDGET, packet.MaxBurst) // older kernels need two calls for a burst
	if err := s.mapRings(); err != nil {
		return err
	}
	for i := range s.fill.entries {
		s.fill.entries[i] = uint64(i * s.config.Chunk)
	}
	s.fill.producer.Store(rxChunks)
	for i := range s.spares.chunks {
		s.spares.chunks[i] = uint32((rxChunks + i) * s.config.Chunk)
	}
	s.spares.count = txChunks
	return nil
}

func (s *Socket) mapRings() error {
	var at unix.XDPMmapOffsets
	err := s.option(unix.SYS_GETSOCKOPT, unix.XDP_MMAP_OFFSETS, unsafe.Pointer(&at), unsafe.Sizeof(at))
	if err == nil {
		err = errors.Join(
			s.rx.mmap(s.fd, unix.XDP_PGOFF_RX_RING, at.Rx, rxChunks), s.fill.mmap(s.fd, unix.XDP_UMEM_PGOFF_FILL_RING, at.Fr, rxChunks),
			s.tx.mmap(s.fd, unix.XDP_PGOFF_TX_RING, at.Tx, txChunks), s.completed.mmap(s.fd, unix.XDP_UMEM_PGOFF_COMPLETION_RING, at.Cr, txChunks))
	}
	if err != nil {
		return fmt.Errorf("map a socket's rings: %w", err)
	}
	return nil
}

func (s *Socket) close() {
	for _, mapping := range [][]byte{s.rx.mapping, s.tx.mapping, s.fill.mapping, s.completed.mapping} {
		_ = unix.Munmap(mapping) // one that was never made is refused
	}
	_ = unix.Close(s.fd) // likewise
}

// FD is readable while frames wait.
func (s *Socket) FD() int { return s.fd }

// Waiting returns the number of frames that Receive would give.
func (s *Socket) Waiting() int {
	if s.stalled.Load() {
		s.Flush()
	}
	_, count := s.rx.waiting()
	if count == 0 && s.fill.needsWakeup() {
		_, _, _ = unix.RawSyscall6(unix.SYS_RECVFROM, uintptr(s.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0) // the next poll tries again
	}
	return int(count)
}

// NextLen returns the length of the frame that many behind the first that waits.
func (s *Socket) NextLen(behind int) int {
	return int(s.rx.at(s.rx.consumer.Load() + uint32(behind)).Len)
}

// Receive copies waiting frames, one into each buffer. The frame of a nil buffer is dropped.
func (s *Socket) Receive(into []*packet.Buffer) {
	first, filled := s.rx.consumer.Load(), s.fill.producer.Load()
	for i := range into {
		prefetch.Of(&s.chunks[s.rx.at(first+uint32(i)).Addr])
	}
	for i, b := range into {
		frame := s.rx.at(first + uint32(i))
		if *s.fill.at(filled + uint32(i)) = frame.Addr; b != nil {
			b.SetLen(int(frame.Len))
			copy(b.Bytes(), s.chunks[frame.Addr:])
		}
	}
	s.rx.consumer.Store(first + uint32(len(into)))
	s.fill.producer.Store(filled + uint32(len(into)))
}

// Send copies frames, which must fit a chunk, and returns how many there was room for.
func (s *Socket) Send(frames []*packet.Buffer) int {
	first, count := s.completed.waiting()
	spare := s.spares.count
	for i := range count {
		s.spares.chunks[spare+i] = uint32(*s.completed.at(first + i))
	}
	s.completed.consumer.Store(first + count)
	spare += count

	frames, next := frames[:min(len(frames), int(spare))], s.tx.producer.Load()
	for i, b := range frames {
		spare--
		chunk := s.spares.chunks[spare]
		*s.tx.at(next + uint32(i)) = unix.XDPDesc{Addr: uint64(chunk), Len: uint32(copy(s.chunks[chunk:][:s.config.Chunk], b.Bytes()))}
	}
	s.spares.count = spare
	s.tx.producer.Store(next + uint32(len(frames)))
	s.Flush()
	return len(frames)
}

// Flush has the kernel send what it has been given. Any thread may call it.
func (s *Socket) Flush() {
	if s.config.Mode == ZeroCopy {
		if !s.config.NeedWakeup || s.tx.needsWakeup() {
			s.wake()
		}
		return
	}
	// Here the kernel sends within the call, up to its budget or a frame that the device drops.
	for first, left := s.tx.waiting(); left > 0; {
		if s.wake() == unix.EBUSY {
			s.dropped.Add(1)
		}
		before := first
		if first, left = s.tx.waiting(); first == before {
			s.stalled.Store(true)
			return
		}
	}
	if s.stalled.Load() {
		s.stalled.Store(false)
	}
}

func (s *Socket) wake() unix.Errno {
	_, _, errno := unix.RawSyscall6(unix.SYS_SENDTO, uintptr(s.fd), 0, 0, unix.MSG_DONTWAIT, 0, 0)
	return errno
}

// Losses are the frames that a socket has lost.
type Losses struct {
	Missed  uint64 // that found no room on the way in, or were too long
	Dropped uint64 // by the device, on the way out
}

// Plus returns the sum.
func (l Losses) Plus(other Losses) Losses {
	return Losses{l.Missed + other.Missed, l.Dropped + other.Dropped}
}

func (s *Socket) losses() Losses {
	var kernel unix.XDPStatistics
	_ = s.option(unix.SYS_GETSOCKOPT, unix.XDP_STATISTICS, unsafe.Pointer(&kernel), unsafe.Sizeof(kernel)) // fails only on a bad size
	return Losses{kernel.Rx_dropped + kernel.Rx_ring_full, kernel.Tx_invalid_descs + s.dropped.Load()}
}
