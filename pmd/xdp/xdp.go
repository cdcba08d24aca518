// Package xdp takes the frames of a kernel device through AF_XDP sockets.
//
// A program on the device sends every frame to the socket of its queue. Frames are
// copied between a socket's chunks and the switch's buffers, so no chunk is ever
// held by anybody else. All state lies in memory that the descriptors lead to, and
// so a process that is given them can carry on where another has stopped.
package xdp

import (
	"errors"
	"fmt"
	"strconv"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Mode is where the program runs, and whether the device itself reads and writes the chunks.
type Mode uint8

// The modes, the fastest first.
const (
	ZeroCopy Mode = iota
	Native
	Generic
)

// ModeNames are those of options:xdp-mode.
var ModeNames = []string{ZeroCopy: "native-with-zerocopy", Native: "native", Generic: "generic"}

func (m Mode) String() string { return ModeNames[m] }

// The sizes that a chunk can have, and how much of one the kernel keeps for itself.
const (
	SmallChunk, LargeChunk = 2048, 4096
	Headroom               = unix.XDP_PACKET_HEADROOM
)

// MaxQueues is the most that a device may have.
const MaxQueues = 128

// Config is all that cannot change while the sockets are open.
type Config struct {
	Mode       Mode
	NeedWakeup bool
	Queues     int
	Chunk      int
}

// ledger begins the memory of a Sockets. The chunks follow. Later versions read both, so their layout must stay.
type ledger struct {
	config Config
	spares [MaxQueues]spares
}

// ledgerBytes is a multiple of every size of page.
const ledgerBytes = 1 << 20

var _ [ledgerBytes - unsafe.Sizeof(ledger{})]byte

// Sockets are those of all queues of a device.
type Sockets struct {
	Config
	Queue []*Socket

	file, program int // the memory, and the program's link to the device
	memory        []byte
}

func (c Config) queueBytes() int { return (rxChunks + txChunks) * c.Chunk }

// Open attaches to a device. The memory comes from a NUMA node, unless that is negative.
func Open(ifIndex, node int, config Config) (_ *Sockets, err error) {
	if hasForeignProgram(ifIndex) {
		return nil, ErrTaken
	}
	s := &Sockets{Config: config, program: -1}
	defer s.closeIfFailed(&err)
	if s.file, err = unix.MemfdCreate("dpdkswitchd-afxdp", unix.MFD_CLOEXEC); err == nil {
		err = unix.Ftruncate(s.file, int64(ledgerBytes+config.Queues*config.queueBytes()))
	}
	if err != nil {
		return nil, fmt.Errorf("make memory for frames: %w", err)
	}
	if err := s.mapMemory(); err != nil {
		return nil, err
	}
	preferNode(s.memory, node)
	s.ledger().config = config

	byQueue, err := ebpf.NewMap(&ebpf.MapSpec{Name: "dsd_sockets", Type: ebpf.XSKMap, KeySize: 4, ValueSize: 4, MaxEntries: uint32(config.Queues)})
	if errors.Is(err, unix.EPERM) {
		return nil, errors.New("the switch may load no eBPF; run it as root, or with CAP_BPF")
	} else if err != nil {
		return nil, fmt.Errorf("make a map of sockets: %w", err)
	}
	defer byQueue.Close()
	for queue := range config.Queues {
		socket := s.addSocket(-1)
		if err := socket.create(); err != nil {
			return nil, err
		}
		if err := socket.bind(ifIndex, queue); err != nil {
			return nil, fmt.Errorf("bind to queue %d: %w", queue, err)
		}
		if err := byQueue.Put(uint32(queue), uint32(socket.fd)); err != nil {
			return nil, fmt.Errorf("list the socket of queue %d: %w", queue, err)
		}
	}
	// This comes last, as many a NIC restarts for it.
	if s.program, err = attachProgram(ifIndex, config.Mode, byQueue); err != nil {
		return nil, err
	}
	return s, nil
}

// The roles of the descriptors that one forwarder lends the next.
const memoryRole, programRole, socketRole = "xdp-memory", "xdp-program", "xdp-socket-"

// Lend returns the descriptors that Adopt needs, by role. They remain the Sockets'.
func (s *Sockets) Lend() map[string]int {
	files := map[string]int{memoryRole: s.file, programRole: s.program}
	for queue, socket := range s.Queue {
		files[socketRole+strconv.Itoa(queue)] = socket.fd
	}
	return files
}

// Adopt shares the sockets that another process lends, and returns nil if it lends none. Only one of the two may use a socket at a time.
func Adopt(borrow func(role string) int) (_ *Sockets, err error) {
	s := &Sockets{file: borrow(memoryRole)}
	if s.file < 0 {
		return nil, nil
	}
	s.program = borrow(programRole)
	defer s.closeIfFailed(&err)
	if err := s.mapMemory(); err != nil {
		return nil, err
	}
	s.Config = s.ledger().config
	for queue := range s.Queues {
		if err := s.addSocket(borrow(socketRole + strconv.Itoa(queue))).mapRings(); err != nil {
			return nil, err
		}
	}
	return s, nil
}

func (s *Sockets) mapMemory() error {
	var stat unix.Stat_t
	err := unix.Fstat(s.file, &stat)
	if err == nil {
		s.memory, err = unix.Mmap(s.file, 0, int(stat.Size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	}
	if err != nil {
		return fmt.Errorf("map the memory for frames: %w", err)
	}
	return nil
}

func (s *Sockets) ledger() *ledger { return (*ledger)(unsafe.Pointer(&s.memory[0])) }

func (s *Sockets) addSocket(fd int) *Socket {
	queue := len(s.Queue)
	s.Queue = append(s.Queue, &Socket{
		fd: fd, config: s.Config, spares: &s.ledger().spares[queue], chunks: s.memory[ledgerBytes+queue*s.queueBytes():][:s.queueBytes()],
	})
	return s.Queue[queue]
}

func preferNode(memory []byte, node int) {
	if nodes := uint64(1) << uint(node); nodes != 0 { // the kernel reads one bit fewer than it is told
		_, _, _ = unix.Syscall6(unix.SYS_MBIND, uintptr(unsafe.Pointer(&memory[0])), uintptr(len(memory)), unix.MPOL_PREFERRED, uintptr(unsafe.Pointer(&nodes)), 65, 0) // only advice
	}
}

// ErrTaken says that another program uses the device, so that no other mode would help.
var ErrTaken = errors.New("another program uses XDP on the device")

const programName = "dsd_afxdp"

// hasForeignProgram spares the wait for a program that will not go.
func hasForeignProgram(ifIndex int) bool {
	device, err := netlink.LinkByIndex(ifIndex)
	if err != nil || device.Attrs().Xdp == nil {
		return false
	}
	program, err := ebpf.NewProgramFromID(ebpf.ProgramID(device.Attrs().Xdp.ProgId))
	if err != nil {
		return false
	}
	defer program.Close()
	info, err := program.Info()
	return err == nil && info.Name != programName
}

// onceFree repeats a call while the device is busy. The kernel lets go of the last forwarder's sockets in its own time.
func onceFree(call func() error) error {
	const patience, pause = 3 * time.Second, 2 * time.Millisecond
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(pause) {
		if err := call(); !errors.Is(err, unix.EBUSY) && !errors.Is(err, unix.EEXIST) {
			return err
		}
	}
	return ErrTaken
}

// attachProgram returns the descriptor that keeps the program on the device.
func attachProgram(ifIndex int, mode Mode, byQueue *ebpf.Map) (int, error) {
	const rxQueueIndex, xdpDrop = 16, 1 // in struct xdp_md; for a queue that has no socket
	program, err := ebpf.NewProgram(&ebpf.ProgramSpec{Name: programName, Type: ebpf.XDP, AttachType: ebpf.AttachXDP, Instructions: asm.Instructions{
		asm.LoadMem(asm.R2, asm.R1, rxQueueIndex, asm.Word),
		asm.LoadMapPtr(asm.R1, byQueue.FD()),
		asm.Mov.Imm(asm.R3, xdpDrop),
		asm.FnRedirectMap.Call(),
		asm.Return(),
	}})
	if err != nil {
		return -1, fmt.Errorf("load an XDP program: %w", err)
	}
	defer program.Close()
	place := link.XDPDriverMode
	if mode == Generic {
		place = link.XDPGenericMode
	}
	var attached *link.RawLink
	err = onceFree(func() (err error) {
		attached, err = link.AttachRawLink(link.RawLinkOptions{Program: program, Attach: ebpf.AttachXDP, Target: ifIndex, Flags: uint32(place)})
		return err
	})
	if err != nil {
		return -1, fmt.Errorf("attach an XDP program: %w", err)
	}
	defer attached.Close()
	return unix.FcntlInt(uintptr(attached.FD()), unix.F_DUPFD_CLOEXEC, 0)
}

func (s *Socket) bind(ifIndex, queue int) error {
	address := unix.SockaddrXDP{Flags: unix.XDP_COPY, Ifindex: uint32(ifIndex), QueueID: uint32(queue)}
	if s.config.Mode == ZeroCopy {
		address.Flags = unix.XDP_ZEROCOPY
	}
	if s.config.NeedWakeup {
		address.Flags |= unix.XDP_USE_NEED_WAKEUP
	}
	return onceFree(func() error { return unix.Bind(s.fd, &address) })
}

// Losses sums those of all queues.
func (s *Sockets) Losses() (all Losses) {
	for _, socket := range s.Queue {
		all = all.Plus(socket.losses())
	}
	return all
}

// Close leaves the device, unless another process has borrowed the sockets.
func (s *Sockets) Close() {
	_ = unix.Close(s.program) // one that was never made is refused
	for _, socket := range s.Queue {
		socket.close()
	}
	_, _ = unix.Munmap(s.memory), unix.Close(s.file) // likewise
}

func (s *Sockets) closeIfFailed(err *error) {
	if *err != nil {
		s.Close()
	}
}
