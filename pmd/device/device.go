// Package device drives the things that packets enter and leave by.
//
// A device is either polled by PMDs or served by the kernel-port worker, and
// sees only buffers of that kind of worker: frames cross between the two by
// copy. A receive queue is used by one thread at a time, and so is a transmit
// queue. All other methods belong to the forwarder's manager, and may run
// beside Receive and Send, except Close.
package device

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Thread is a worker's access to buffers, and whatever its devices keep for each thread.
type Thread interface {
	// Alloc returns a buffer for a frame of that length, with its length set,
	// packet.Headroom in front, and no flags; or nil if none is free.
	Alloc(length int) *packet.Buffer
	Free(buffers []*packet.Buffer)
	// Close is called on the worker's own thread.
	Close()
}

// Device is an open port.
type Device interface {
	// Receive fills into, which holds packet.MaxBurst, and returns the number of frames.
	Receive(t Thread, queue int, into []*packet.Buffer) int
	// Send takes as many frames as it returns. It moves those that the device
	// refuses to the end, where they remain the caller's. The frames fit the MTU
	// and ask for no offload that Shape lacks.
	Send(t Thread, queue int, frames []*packet.Buffer) int

	Shape() Shape
	Status() datapath.PortStatus
	// Statistics returns the device's own counters, by their names in Interface.statistics.
	Statistics() map[string]uint64
	// Update applies a changed configuration while traffic flows. It reports
	// false if the device must be closed and opened again instead. After an
	// error the device works as before.
	Update(config datapath.PortConfig) (applied bool, err error)
	SetAdminUp(up bool) error
	// Close releases the device. With keep, a kernel device that it created
	// stays behind, with its addresses, for the next forwarder, and one that it
	// borrowed stays fenced off from the host.
	Close(keep bool) error
}

// Shape is what workers need to know of a device. It may change, as when a
// guest connects; the device then calls its Options.Changed.
type Shape struct {
	RxQueues, TxQueues int
	MTU                int
	MinFrame           int  // it refuses shorter ones
	Node               int  // NUMA node; negative if any will do
	Checksums          bool // it finishes partial checksums
	Segments           bool // it cuts large segments that are Plain
	Trains             bool // it cuts those that packet.Buffer.CutToTrains makes
	AnySegments        bool // it takes large segments of every kind
	Queues             bool // it keeps the port's egress queues itself
	// FD, of a device of the kernel-port worker, is readable while frames
	// wait. It is negative if the device never receives.
	FD int
	// IfIndex is zero unless FD is a packet socket whose frames Receive returns one for one.
	IfIndex int
}

// Options are given to a device when it is opened.
type Options struct {
	Needs
	// MostTxQueues is the most that Needs.TxQueues could become.
	MostTxQueues int
	// OwnJumboPool gives a DPDK device with a large MTU a small pool that goes with it, in place of the shared ones, which stay.
	OwnJumboPool bool
	// RunDir is where a device may leave a note for the next forwarder. It may be empty.
	RunDir string
	// Borrow, unless nil, gives away one of the descriptors that the forwarder in charge has lent,
	// or -1. The two then share the device, and with it the frames that wait. See Lender.
	Borrow func(role string) int
	// Lent is the status that the device has there.
	Lent datapath.PortStatus
	// Suspended leaves a vhost-user port's socket alone until Guests.Resume.
	Suspended bool
	// Changed may be called from any thread when Shape or Status has changed. It does not block.
	Changed func()
	// Carrier is told at once, from any thread, when a NIC's link comes or goes. It does not block.
	Carrier func(up bool)
	// Without calls f while no worker uses the device. Only Update and Tend call it.
	Without func(f func())
}

// Needs are what the rest of the switch asks of a NIC.
type Needs struct {
	TxQueues   int  // that the PMDs could use without sharing
	Unfinished bool // some port may receive partial checksums and large segments in bulk
}

// Tended is a device that must be restarted when it is sick, and when the needs change.
type Tended interface {
	// Tend does what is due, and reports whether that was anything. It stops a healthy device only if it may.
	Tend(needs Needs, mayDisturb bool) bool
}

// frameSet has a bit for each frame of a burst.
type frameSet uint64

func (s frameSet) with(i int) frameSet { return s | 1<<i }

// moveToEnd puts the frames of the set behind the others, which it counts.
func (s frameSet) moveToEnd(frames []*packet.Buffer) (others int) {
	if s == 0 {
		return len(frames)
	}
	for i := range frames {
		if s>>i&1 == 0 {
			frames[others], frames[i] = frames[i], frames[others]
			others++
		}
	}
	return others
}
