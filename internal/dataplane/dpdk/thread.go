package dpdk

// #include "shim.h"
import "C"

import (
	"errors"
	"fmt"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk/ccall"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/vring"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Thread is a polling thread that DPDK knows, with caches of its own in every pool.
type Thread struct {
	stack ccall.Stack
	node  int

	// Naming a C function costs a lookup, so it is done once.
	alloc, allocMany, free, linearize, chain, receive, prepare, send ccall.Func
	dequeue, enqueue, describeRing, settleRing                       ccall.Func

	burst vring.Burst
}

// RegisterThread introduces the calling thread, which must be locked to its
// goroutine and already pinned to its core.
func RegisterThread() (*Thread, error) {
	stack, err := ccall.NewStack()
	if err != nil {
		return nil, err
	}
	if C.rte_thread_register() < 0 {
		return nil, errors.Join(fmt.Errorf("this DPDK has room for only %d threads; name fewer cores in pmd-cpu-mask", C.RTE_MAX_LCORE), stack.Close())
	}
	return &Thread{
		stack: stack, node: int(int32(C.rte_socket_id())),
		alloc: ccall.Func(C.burst_alloc), allocMany: ccall.Func(C.burst_alloc_many),
		free: ccall.Func(C.burst_free), linearize: ccall.Func(C.burst_linearize), chain: ccall.Func(C.burst_chain),
		receive: ccall.Func(C.burst_receive), prepare: ccall.Func(C.burst_prepare), send: ccall.Func(C.burst_send),
		dequeue: ccall.Func(C.burst_dequeue), enqueue: ccall.Func(C.burst_enqueue),
		describeRing: ccall.Func(C.burst_describe_ring), settleRing: ccall.Func(C.burst_settle_ring),
	}, nil
}

// Node returns the thread's NUMA node, or AnyNode.
func (t *Thread) Node() int { return t.node }

// Close must be called on the thread itself. The next thread inherits its caches.
func (t *Thread) Close() {
	C.rte_thread_unregister()
	_ = t.stack.Close() // unmapping fails only on a bad range
}

func (t *Thread) call(f ccall.Func, buffers []*packet.Buffer, a, b uintptr) int {
	return int(t.stack.Call(f, unsafe.Pointer(unsafe.SliceData(buffers)), uintptr(len(buffers)), a, b))
}

// Alloc returns a buffer with a frame of that length, or nil. The frame may be
// longer than the pool's buffers, up to 65,535 bytes.
func (t *Thread) Alloc(pool *Pool, length int) *packet.Buffer {
	var one [1]*packet.Buffer
	t.call(t.alloc, one[:], pool.address(), uintptr(length))
	return one[0]
}

// AllocMany fills into with empty buffers, or else takes none and reports false.
func (t *Thread) AllocMany(pool *Pool, into []*packet.Buffer) bool {
	return t.call(t.allocMany, into, pool.address(), 0) != 0
}

// Free returns buffers to their pools.
func (t *Thread) Free(buffers []*packet.Buffer) { t.call(t.free, buffers, 0, 0) }

// Receive polls a port's queue. The frames are as the driver made them: see Adopt.
func (p Port) Receive(t *Thread, queue int, into []*packet.Buffer) int {
	return t.call(t.receive, into, uintptr(p), uintptr(queue))
}

// Prepare lets the driver adjust frames that ask for offloads. It returns how
// many came before the first that the driver refuses.
func (p Port) Prepare(t *Thread, queue int, frames []*packet.Buffer) int {
	return t.call(t.prepare, frames, uintptr(p), uintptr(queue))
}

// Send gives frames to a port's queue, and returns how many it took.
func (p Port) Send(t *Thread, queue int, frames []*packet.Buffer) int {
	return t.call(t.send, frames, uintptr(p), uintptr(queue))
}
