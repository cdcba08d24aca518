// Package shortcut has the kernel forward TCP connections between system ports,
// which spares their frames two copies.
//
// Each frame goes one way only. A port's socket filter decides which, and leaves
// a note for a tcx program, which the kernel runs next and on the same CPU. A
// frame takes the short cut only if the worker has sent every earlier frame of
// its entry. Nothing is pinned, so all of it ends with the process.
//
// A Table and its entries belong to the kernel-port worker; only Attach may be
// called beside it.
package shortcut

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// MaxEntries bounds the entries, each of which is one direction of a connection.
const MaxEntries = 1024

// shared is the memory that the worker and the programs both use.
type shared struct {
	slots   [MaxEntries]slot
	sockets [datapath.MaxPorts]backlog
}

// backlog numbers the frames of a port that have an entry, but went to its socket.
type backlog struct {
	queued, served atomic.Uint64
}

// Table is the programs and their maps.
type Table struct {
	index, notes, memory *ebpf.Map // index finds a slot by its Key
	filter, forward      *ebpf.Program
	mapping              []byte
	shared               *shared
	edit                 mapEdit
}

// Load puts an empty table into the kernel.
func Load() (*Table, error) {
	if _, err := os.Stat("/sys/kernel/realtime"); err == nil {
		return nil, errors.New("a real-time kernel may handle other frames between a socket filter and a tcx program")
	}
	t := new(Table)
	if err := t.load(); err != nil {
		t.Close()
		return nil, explain(err)
	}
	return t, nil
}

func (t *Table) load() (err error) {
	const size = unsafe.Sizeof(shared{})
	for m, spec := range map[**ebpf.Map]*ebpf.MapSpec{
		&t.index:  {Name: "dsd_index", Type: ebpf.Hash, KeySize: uint32(unsafe.Sizeof(Key{})), ValueSize: 4, MaxEntries: MaxEntries},
		&t.notes:  {Name: "dsd_notes", Type: ebpf.PerCPUArray, KeySize: 4, ValueSize: uint32(unsafe.Sizeof(note{})), MaxEntries: 1},
		&t.memory: {Name: "dsd_memory", Type: ebpf.Array, KeySize: 4, ValueSize: uint32(size), MaxEntries: 1, Flags: unix.BPF_F_MMAPABLE},
	} {
		if *m, err = ebpf.NewMap(spec); err != nil {
			return err
		}
	}
	if t.mapping, err = unix.Mmap(t.memory.FD(), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return fmt.Errorf("map the table: %w", err)
	}
	t.shared = (*shared)(unsafe.Pointer(&t.mapping[0]))
	if t.filter, err = ebpf.NewProgram(&ebpf.ProgramSpec{Name: "dsd_filter", Type: ebpf.SocketFilter, Instructions: t.filterCode()}); err != nil {
		return err
	}
	t.forward, err = ebpf.NewProgram(&ebpf.ProgramSpec{Name: "dsd_forward", Type: ebpf.SchedCLS, Instructions: t.forwardCode()})
	return err
}

// explain adds the remedy to an error of the kernel.
func explain(err error) error {
	if errors.Is(err, os.ErrPermission) {
		return fmt.Errorf("%w; run the switch as root, or with CAP_BPF and CAP_NET_ADMIN", unix.EPERM)
	}
	return fmt.Errorf("%w; it needs Linux 6.6 or later, with eBPF", err)
}

// Close frees the table. Its programs last as long as any Attachment.
func (t *Table) Close() {
	_ = errors.Join(unix.Munmap(t.mapping), t.filter.Close(), t.forward.Close(), t.index.Close(), t.notes.Close(), t.memory.Close()) // some may never have been made
}

// Attachment is the programs at work on one port.
type Attachment struct {
	socket int
	hook   link.Link
}

// Attach lets the frames of a device, and of its packet socket, use the table. It takes milliseconds.
func (t *Table) Attach(socket, ifIndex int) (*Attachment, error) {
	// First in line, because the socket too sees frames that other programs will drop or change.
	hook, err := link.AttachTCX(link.TCXOptions{Interface: ifIndex, Program: t.forward, Attach: ebpf.AttachTCXIngress, Anchor: link.Head()})
	if err != nil {
		return nil, explain(err)
	}
	if err := unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_ATTACH_BPF, t.filter.FD()); err != nil {
		return nil, errors.Join(fmt.Errorf("attach a socket filter: %w", err), hook.Close())
	}
	return &Attachment{socket, hook}, nil
}

// Close detaches the programs. The socket must still be open.
func (a *Attachment) Close() {
	// The filter goes at once, lest it judge the frames of a port that is opened anew.
	_ = unix.SetsockoptInt(a.socket, unix.SOL_SOCKET, unix.SO_DETACH_BPF, 0) // it is attached
	go func() { _ = a.hook.Close() }()                                       // this takes a grace period
}

// CatchUp reports whether every frame that a port's entries wait for has left its
// socket, and lets them go ahead if so. The worker must have sent all that it has read.
func (t *Table) CatchUp(port datapath.PortID, socket int) bool {
	b := &t.shared.sockets[port]
	queued := b.queued.Load()
	if queued == b.served.Load() {
		return true
	}
	var next int32 // the length of the next frame
	if _, _, errno := unix.RawSyscall(unix.SYS_IOCTL, uintptr(socket), unix.SIOCINQ, uintptr(unsafe.Pointer(&next))); errno != 0 || next != 0 {
		return false
	}
	b.served.Store(queued)
	return true
}

// mapEdit is the kernel's argument for changing a map, and what it points to.
// The library's calls leave garbage, whose collection would interrupt the PMDs.
type mapEdit struct {
	attr struct{ fd, key, value, flags uint64 }
	key  Key
	slot uint32
}

func (t *Table) editIndex(command uintptr, key *Key, slot uint32) bool {
	e := &t.edit
	e.key, e.slot = *key, slot
	e.attr.fd, e.attr.key, e.attr.value = uint64(t.index.FD()), uint64(uintptr(unsafe.Pointer(&e.key))), 0
	if command == unix.BPF_MAP_UPDATE_ELEM {
		e.attr.value = uint64(uintptr(unsafe.Pointer(&e.slot)))
	}
	_, _, errno := unix.RawSyscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(&e.attr)), unsafe.Sizeof(e.attr))
	return errno == 0
}

// Entry is the number of a place in the table, below MaxEntries.
type Entry uint32

// Open sends frames like the sample along a route, once the worker has caught up.
// The entry must be new or have been closed for long, as a program may have been about to use it.
func (t *Table) Open(e Entry, key *Key, sample []byte, route *Route) bool {
	s := &t.shared.slots[e]
	if !s.describe(key, sample, route) {
		return false
	}
	// Earlier frames have no number, so one more must follow them through the socket.
	t.Hold(e)
	s.taken.Store(0)
	return t.editIndex(unix.BPF_MAP_UPDATE_ELEM, key, uint32(e))
}

// Hold sends an entry's frames to the socket until the worker has caught up with them.
func (t *Table) Hold(e Entry) { t.shared.slots[e].awaits.Store(math.MaxUint64) }

// Taken returns what has taken an open entry since the last call.
func (t *Table) Taken(e Entry) datapath.Counters { return collect(&t.shared.slots[e].taken) }

// Shut closes an entry, and returns the last of what took it. No later frame will.
func (t *Table) Shut(e Entry, key *Key) datapath.Counters {
	last := t.shared.slots[e].taken.Swap(closed)
	t.editIndex(unix.BPF_MAP_DELETE_ELEM, key, 0) // it is there
	return unpack(last)
}

// Fates returns what became of taken frames since the last call. A frame's fate follows it within microseconds.
func (t *Table) Fates(e Entry) (sent, refused datapath.Counters) {
	s := &t.shared.slots[e]
	return collect(&s.sent), collect(&s.refused)
}

// A tally has frames and bytes in one word, so that one atomic step counts a
// frame and learns whether its entry is closed. One that nobody collects
// overflows into closed, and so stays right.
const (
	tallyByteBits = 40
	closed        = 1 << 63
)

func collect(tally *atomic.Uint64) datapath.Counters {
	if tally.Load() == 0 {
		return datapath.Counters{}
	}
	return unpack(tally.Swap(0))
}

func unpack(tally uint64) datapath.Counters {
	return datapath.Counters{Packets: tally >> tallyByteBits, Bytes: tally & (1<<tallyByteBits - 1)}
}
