package datapath

import "sync/atomic"

// Ticket names a parked packet: the number of a worker, and the count of packets that it had parked before.
type Ticket uint64

const ticketWorkerShift = 56

// NewTicket names a worker's nth parked packet.
func NewTicket(worker int, n uint64) Ticket { return Ticket(uint64(worker)<<ticketWorkerShift | n) }

// Split returns the arguments of NewTicket.
func (t Ticket) Split() (worker int, n uint64) {
	return int(t >> ticketWorkerShift), uint64(t) & (1<<ticketWorkerShift - 1)
}

// ParkingSlots bounds the difference between the tickets of one worker's parked packets.
const ParkingSlots = 8192

// Claim settles who counts a parked packet. The worker may let it go by a megaflow at
// any time, while control counts it for actions that are not cached: only one of them wins.
type Claim struct{ state atomic.Uint64 }

func unclaimed(n uint64) uint64 { return (n<<1 | 1) << 32 }

// Open is for the worker, as it reports its nth packet.
func (c *Claim) Open(n uint64) { c.state.Store(unclaimed(n)) }

// Make is for control. It reports whether the packet still waits, and then binds it to a program.
func (c *Claim) Make(n uint64, program ProgramRef) bool {
	return c.state.CompareAndSwap(unclaimed(n), unclaimed(n)|uint64(program))
}

// Close is for the worker, as the packet leaves. It returns the program that control has counted it for, or zero.
func (c *Claim) Close() ProgramRef { return ProgramRef(c.state.Swap(0)) }
