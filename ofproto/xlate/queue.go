package xlate

import (
	"cmp"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Queue is an egress queue of a port.
type Queue struct {
	ID datapath.QueueID
	// Marks makes DSCP that of the queue's IP packets.
	Marks bool
	DSCP  uint8
}

// Queue finds a queue of the port.
func (p *Port) Queue(id uint32) (q Queue, found bool) {
	at, found := slices.BinarySearchFunc(p.Queues, id, func(q Queue, id uint32) int { return cmp.Compare(uint32(q.ID), id) })
	if !found {
		return q, false
	}
	return p.Queues[at], true
}

// send emits an output to a port's device, by way of the queue that the packet has been given.
func (x *translation) send(port *Port, output datapath.Action) {
	if len(port.Queues) == 0 {
		x.emitOutput(output)
		return
	}
	q, found := port.Queue(x.queue())
	if !found {
		q = Queue{}
	}
	enqueue := func() {
		x.emitOutput(datapath.SetQueue{Queue: q.ID})
		x.emitOutput(output)
	}
	if !q.Marks || !x.has(flow.NeedsIP) {
		enqueue()
		return
	}
	x.onCopy(func() {
		x.writeUint(flow.FieldIPDSCP.Whole(nil), uint64(q.DSCP))
		enqueue()
	})
}

func (x *translation) queue() uint32 {
	priority := read(x, &x.key.Priority)
	return priority.Get()
}

// emitOutput is emit for an action that needs nothing of the key's priority. Writing
// that would take the packet from the program's header to the interpreter.
func (x *translation) emitOutput(action datapath.Action) {
	const word = flow.WordPriority
	pending, dirty := x.pending[word], x.dirtyWords&(1<<word)
	x.dirtyWords &^= dirty
	x.emit(action)
	x.pending[word], x.dirtyWords = pending, x.dirtyWords|dirty
}
