package datapath

import (
	"math/bits"
	"slices"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Exits gathers a worker's frames by where they leave.
type Exits struct {
	queues    [NumExits]ExitQueue
	listed    [NumExits]Exit
	numListed int
}

// ExitQueue has room for a burst on top of another.
type ExitQueue struct {
	count  uint32
	listed bool
	frames [2 * packet.MaxBurst]*packet.Buffer
}

// Len counts the frames.
func (q *ExitQueue) Len() int { return int(q.count) }

// Add adds a frame for which there is room.
func (q *ExitQueue) Add(b *packet.Buffer) {
	packet.Store(&q.frames[q.count%uint32(len(q.frames))], b)
	q.count++
}

// Extend adds so many places, which the caller fills.
func (q *ExitQueue) Extend(by int) []*packet.Buffer {
	q.count += uint32(by)
	return q.frames[int(q.count)-by : q.count]
}

// Remove takes out a frame that is there.
func (q *ExitQueue) Remove(b *packet.Buffer) {
	at := slices.Index(q.frames[:q.count], b)
	copy(q.frames[at:], q.frames[at+1:q.count])
	q.count--
}

// Take empties the queue. The frames are valid until one is added.
func (q *ExitQueue) Take() []*packet.Buffer {
	frames := q.frames[:q.count]
	q.count = 0
	return frames
}

// Queue returns the queue of an exit, and lists that.
func (x *Exits) Queue(exit Exit) *ExitQueue {
	q := &x.queues[exit]
	if !q.listed {
		q.listed, x.listed[x.numListed] = true, exit
		x.numListed++
	}
	return q
}

// Listed returns the exits that may have frames.
func (x *Exits) Listed() []Exit { return x.listed[:x.numListed] }

// Unlist is for when all queues are empty.
func (x *Exits) Unlist() {
	for _, exit := range x.Listed() {
		x.queues[exit].listed = false
	}
	x.numListed = 0
}

// Sort makes the Rewrite of each frame's program, and queues the frame at that program's exit. Code is
// Shared.Programs. The frames must have their layers, and no queue more than a burst.
//
// It returns all the programs' edits, and a bit for each frame whose exit is ExitInterpreter: those are not queued.
func (x *Exits) Sort(code unsafe.Pointer, frames []*packet.Buffer, programs []ProgramRef) (left uint64, edits Edits) {
	if len(frames) == 0 {
		return 0, 0
	}
	interpreter := &x.queues[ExitInterpreter]
	interpreter.count = 1 // so that it is never listed
	if programs = programs[:len(frames)]; !useKernel {
		return x.sortPortable(code, frames, programs)
	}
	taken, edits := sortFrames(x, code, frames, &programs[0])
	return bits.Reverse64(^taken) >> (64 - len(frames)), edits
}

func (x *Exits) sortPortable(code unsafe.Pointer, frames []*packet.Buffer, programs []ProgramRef) (left uint64, edits Edits) {
	for i, ref := range programs {
		program := ProgramAt(code, ref)
		if edits |= program.Edits; program.Exit == ExitInterpreter {
			left |= 1 << i
		} else {
			x.Queue(program.Exit).Add(frames[i])
		}
	}
	if edits&EditHeaders != 0 {
		RewriteFrames(frames, &ProgramAt(code, 0).Rewrite, programs)
	}
	return left, edits
}
