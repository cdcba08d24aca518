package datapath

import (
	"encoding/binary"
	"fmt"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/resident"
)

// Workers are numbered from the first kernel-port worker on.
const (
	KernelWorker = 0
	MaxWorkers   = resident.MaxWorkers
)

// Sizes of the rings and of the room for programs, in words.
const (
	commandWords = 1 << 18
	missWords    = 1 << 17
	upcallWords  = 1 << 19
	linkWords    = 1 << 16
	ProgramWords = 1 << 27
)

// Shared is the memory that both processes map. It is sparse: only the pages
// that are touched exist.
type Shared struct {
	// Control writes these.
	CommandHead Position
	Serial      Position // of the newest megaflow
	SampleRate  Position // workers pick one packet in so many, or none for zero; see SamplePacket
	Captures    Captures
	Commands    [commandWords]uint64
	Programs    [ProgramWords]uint64
	Catalog     Catalog
	Leases      Leases
	Ledger      Ledger

	// Each is set by the thread that is about to sleep on the bell of that name.
	KernelAsleep, PollAsleep, SyncAsleep Position

	// The forwarder writes these.
	WorkersUsed Position // every worker that ever ran has a lower number
	Meters      [MaxMeters]MeterState
}

// WorkerShared is the part of the shared memory that one worker writes, but for
// the tails of its two rings. A worker that takes over a number goes on counting
// where the last one stopped.
type WorkerShared struct {
	Running     Position // WorkerStarts or WorkerWorks while control must wait for CommandTail, and else zero
	CommandTail Position
	// Tickets below OldestParked need no answer.
	OldestParked           Position
	MissHead, MissTail     Position
	UpcallHead, UpcallTail Position
	LinkHead, LinkTail     Position
	Counters               WorkerCounters
	_                      [cacheLine - unsafe.Sizeof(WorkerCounters{})%cacheLine]byte

	Records    Records
	Ports      [MaxPorts]PortCounters
	Claims     [ParkingSlots]Claim // which control writes too
	Misses     [missWords]uint64
	Upcalls    [upcallWords]uint64
	LinkFrames [linkWords]uint64 // for the link part
	Captures   [MaxCaptures]CaptureRing
	Samples    SampleRing
}

// The values of WorkerShared.Running. A worker that works and does not read its clock is hung.
const (
	WorkerStarts = 1
	WorkerWorks  = 2
)

const cacheLine = 64

// WorkerCounters count a worker's work since it first ran.
type WorkerCounters struct {
	Packets        uint64 // received
	Bursts         uint64
	Recirculations uint64
	EMCHits        uint64
	DpclsHits      uint64
	SubtableVisits uint64
	Misses         uint64
	Upcalls        uint64 // packets that an action sent to the control process
	Injected       uint64 // packets that the control process sent
	BusyNanos      uint64 // in rounds that moved packets
	IdleNanos      uint64
	SleepNanos     uint64 // a part of IdleNanos
	BusyRounds     uint64 // of a PMD over all its queues
	IdleRounds     uint64
	// BurstSizes[i] counts the bursts of more than 1<<(i-1) and at most 1<<i packets.
	BurstSizes [7]uint64
	// MissWaits[i] counts the packets that were parked for at most MissWaitBound(i),
	// and longer than the bound before. The last has no bound.
	MissWaits     [12]uint64
	MissWaitNanos uint64
	// ColdVisits counts the subtable visits that emc was asked to save and did not,
	// and as many as would take the time of its lookups in main memory.
	ColdVisits uint64
	// LongestGapNanos is the longest that a PMD took to poll a queue again, sleep
	// included, in the last one or two GapWindows. It alone is no running total.
	LongestGapNanos uint64
}

// Words views the counters, which are all uint64.
func (c *WorkerCounters) Words() []uint64 {
	return unsafe.Slice((*uint64)(unsafe.Pointer(c)), WordsOf[WorkerCounters](1))
}

// GapWindow is the time after which a PMD begins to forget a gap.
const GapWindow = 30 * time.Second

// MissWaitBound returns the upper bound of WorkerCounters.MissWaits[i].
func MissWaitBound(i int) time.Duration { return 4 * time.Microsecond << (2 * i) }

// Files are the descriptors that the forwarder hands to control.
type Files struct {
	Memory int
	// Kernel wakes the kernel-port worker; Poll and Sync wake control.
	Kernel, Poll, Sync int
}

// Memory is one process's view of what the two share.
type Memory struct {
	*Shared
	Workers   *[MaxWorkers]WorkerShared
	Residents *resident.Shared
	Files     Files

	KernelBell, PollBell, SyncBell Bell
	// These are of use only within the forwarder.
	LinkBell Bell
	LinkNews atomic.Pointer[LinkNews]

	mapping        []byte
	unmapResidents func()
}

const (
	workersOffset = (unsafe.Sizeof(Shared{}) + cacheLine - 1) &^ (cacheLine - 1)
	memorySize    = workersOffset + MaxWorkers*unsafe.Sizeof(WorkerShared{})
	// Resident tables follow, in a mapping of their own.
	residentOffset = (memorySize + resident.Alignment - 1) &^ (resident.Alignment - 1)
)

// NewMemory creates the shared memory. It has no name, so no other user can open it.
func NewMemory() (*Memory, error) {
	var files Files
	var err error
	if files.Memory, err = unix.MemfdCreate("dpdkswitchd", unix.MFD_CLOEXEC); err != nil {
		return nil, fmt.Errorf("create shared memory: %w", err)
	}
	if err := unix.Ftruncate(files.Memory, int64(residentOffset+resident.Size)); err != nil {
		return nil, fmt.Errorf("size shared memory: %w", err)
	}
	for _, fd := range []*int{&files.Kernel, &files.Poll, &files.Sync} {
		if *fd, err = unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK); err != nil {
			return nil, fmt.Errorf("create an eventfd: %w", err)
		}
	}
	return MapMemory(files)
}

// MapMemory maps the memory of another process, and takes over the files.
func MapMemory(files Files) (*Memory, error) {
	mapping, err := unix.Mmap(files.Memory, 0, int(memorySize), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("map shared memory: %w", err)
	}
	// A core dump would otherwise fill in every page.
	if err := unix.Madvise(mapping, unix.MADV_DONTDUMP); err != nil {
		return nil, fmt.Errorf("keep shared memory out of core dumps: %w", err)
	}
	residents, unmapResidents, err := resident.Map(files.Memory, int64(residentOffset))
	if err != nil {
		return nil, err
	}
	shared := (*Shared)(unsafe.Pointer(&mapping[0]))
	return &Memory{
		Residents: residents, unmapResidents: unmapResidents,
		Shared: shared, Workers: (*[MaxWorkers]WorkerShared)(unsafe.Pointer(&mapping[workersOffset])), Files: files, mapping: mapping,
		LinkBell:   NewBell(-1),
		KernelBell: Bell{&shared.KernelAsleep, files.Kernel},
		PollBell:   Bell{&shared.PollAsleep, files.Poll},
		SyncBell:   Bell{&shared.SyncAsleep, files.Sync},
	}, nil
}

// List returns the descriptors in the order of their fields.
func (f Files) List() []int { return []int{f.Memory, f.Kernel, f.Poll, f.Sync} }

// Close unmaps the memory and closes its files.
func (m *Memory) Close() {
	_ = unix.Munmap(m.mapping) // fails only on a bad range
	m.unmapResidents()
	for _, fd := range m.Files.List() {
		_ = unix.Close(fd) // nothing was written through them
	}
}

// UsedWorkers returns the part of every worker that ever ran.
func (m *Memory) UsedWorkers() []WorkerShared { return m.Workers[:m.WorkersUsed.Load()] }

// CommitCommands gives the command ring its pages now. Else the first flood of misses would pay for them.
func (m *Memory) CommitCommands() { offheap.FaultIn(m.Commands[:]) }

// Program views a program.
func (s *Shared) Program(ref ProgramRef) *Program {
	return (*Program)(unsafe.Pointer(&s.Programs[ref%ProgramWords]))
}

// Bell wakes a thread, at the cost of a system call only if it sleeps. The
// sleeper arms the bell, looks for work once more, and waits for FD.
type Bell struct {
	asleep *Position
	FD     int
}

// NewBell returns a bell within one process, on an eventfd.
func NewBell(fd int) Bell { return Bell{new(Position), fd} }

// Arm asks for a ring.
func (b Bell) Arm() { b.asleep.Store(1) }

// Disarm takes the request back.
func (b Bell) Disarm() { b.asleep.Store(0) }

// Drain makes FD unreadable again after a ring.
func (b Bell) Drain() {
	var count [8]byte
	_, _, _ = unix.RawSyscall(unix.SYS_READ, uintptr(b.FD), uintptr(unsafe.Pointer(&count)), 8) // fails only if it did not ring
}

// Ring wakes the sleeper, if there is one. It does not enter the Go scheduler.
func (b Bell) Ring() {
	if b.asleep.Load() == 0 || b.asleep.Swap(0) == 0 {
		return
	}
	var one [8]byte
	binary.NativeEndian.PutUint64(one[:], 1)
	_, _, _ = unix.RawSyscall(unix.SYS_WRITE, uintptr(b.FD), uintptr(unsafe.Pointer(&one)), 8) // fails only if it rings already
}
