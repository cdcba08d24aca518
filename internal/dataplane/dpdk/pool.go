package dpdk

// #include "shim.h"
import "C"

import (
	"fmt"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Pool is a fixed number of buffers.
type Pool struct {
	Number, Count, FrameRoom, Node int // as it was made

	pool *C.struct_rte_mempool
}

var poolsMade int // belongs to the control thread

// NewPool makes count buffers for frames of up to frameRoom bytes. Each thread
// keeps up to one and a half times cache of them for itself.
func NewPool(count, cache, frameRoom, node int) (*Pool, error) {
	p := &Pool{Count: count, FrameRoom: frameRoom, Node: node}
	err := attempt(fmt.Sprintf("make %d buffers", count), func() C.int {
		poolsMade++
		p.Number = poolsMade
		p.pool = C.shim_pool_create(cString(fmt.Sprint("pool", poolsMade)), C.uint(count), C.uint(cache), C.uint16_t(packet.Headroom+frameRoom), C.int(node))
		if p.pool == nil {
			return lastErrno()
		}
		return 0
	})
	if err != nil {
		return nil, err
	}
	return p, nil
}

func (p *Pool) address() uintptr { return uintptr(unsafe.Pointer(p.pool)) }

// InUse counts the buffers that are neither in the pool nor in a cache. It is
// exact only while no thread uses the pool.
func (p *Pool) InUse() int { return int(C.rte_mempool_in_use_count(p.pool)) }

// Close frees the pool, of which no buffer may be in use.
func (p *Pool) Close() { control(func() { C.rte_mempool_free(p.pool) }) }

// Holds reports whether a frame lies in one of the pool's own buffers.
func (p *Pool) Holds(b *packet.Buffer) bool { return b.Pool == p.address() && !IsExternal(b) }
