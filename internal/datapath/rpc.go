package datapath

import (
	"fmt"
	"path/filepath"
	"time"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
)

// Socket returns where the forwarder of a run directory listens. It greets a
// connection with a Greeting and the Files, and then serves net/rpc on it.
func Socket(runDir string) stream.Target {
	return stream.Target{Transport: stream.Unix, Address: filepath.Join(runDir, "forwarder.sock")}
}

// StandbySockets returns where a forwarder listens until it is in charge: for control, and for its own successor.
func StandbySockets(runDir string, pid int) (sockets [2]stream.Target) {
	for i := range sockets {
		sockets[i] = stream.Target{Transport: stream.Unix, Address: filepath.Join(runDir, fmt.Sprintf(".standby.%d.%d", pid, i))}
	}
	return sockets
}

// Greeting has the same layout in every protocol version.
type Greeting struct {
	Protocol uint64
	PID      int64
}

// Bytes views the greeting as it is sent.
func (g *Greeting) Bytes() []byte { return unsafe.Slice((*byte)(unsafe.Pointer(g)), unsafe.Sizeof(*g)) }

// None is the argument or reply of a call that has none.
type None = bool

// State is what control must know of a forwarder that it meets.
type State struct {
	Settings  Settings
	DPDK      DPDKState
	Conntrack conntrack.Settings
	Ports     map[PortID]PortConfig
}

// DPDKState tells how starting EAL went. It can be tried only once in a process.
type DPDKState struct {
	Tried   bool
	With    EALSettings
	Version string // if it started
	Error   string // if it did not
	// Postponed says that it can be tried only once the last forwarder has ended. Ports may be opened all the same.
	Postponed bool
}

// OpenRequest opens a port, or reconfigures the one that has the ID.
type OpenRequest struct {
	ID     PortID
	Config PortConfig
}

// AdminRequest sets a port's administrative state.
type AdminRequest struct {
	ID PortID
	Up bool
}

// InjectRequest makes a port receive a frame.
type InjectRequest struct {
	ID    PortID
	Frame []byte
}

// WorkerStatus describes a running worker.
type WorkerStatus struct {
	Number     int
	Core, Node int // negative for a kernel-port worker
	Isolated   bool
	MaxSleep   time.Duration
	Counters   WorkerCounters
	Queues     []QueueStatus
}

// IsPMD tells a PMD from a kernel-port worker.
func (w WorkerStatus) IsPMD() bool { return w.Core >= 0 }

// QueueStatus describes a receive queue that a worker polls.
type QueueStatus struct {
	Port  PortID
	Queue int
	Load  float64 // the share of a core that it took lately
	// Packets counts what the queue has received, under any PMD.
	Packets uint64
}

// PoolStatus describes a pool of DPDK's buffers.
type PoolStatus struct {
	Number, Node   int // Node is negative if any will do
	FrameRoom      int
	Buffers, InUse int
}
