package dpdk

// #include "shim.h"
import "C"

import (
	"sync/atomic"
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk/ccall"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/vring"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// guestRing is one ring of a running guest. Package vring moves its
// frames, and the vhost library those that it stops at.
//
// Only the library knows whether a ring is enabled and sound, and it announces a
// migrated guest in its next burst. So a ring is used directly only if the
// library has moved a frame through it since the guest's last message.
type guestRing struct {
	vring.Ring
	id            uintptr // the guest, above 16 bits of the ring's index
	inside, epoch *uint32 // see shim_gate
	examined      uint32  // the epoch that direct and Ring describe
	direct        bool
}

var _ [C.sizeof_struct_shim_ring]byte = [unsafe.Sizeof(vring.Ring{})]byte{}

func newGuestRings(vid C.int, count int) []guestRing {
	rings, gates := make([]guestRing, count), &C.shim_gates
	gate := &gates[vid]
	for i := range rings {
		rings[i] = guestRing{
			id: uintptr(vid)<<16 | uintptr(i), examined: 1,
			inside: (*uint32)(&gate.rings[i].inside), epoch: (*uint32)(&gate.epoch),
		}
	}
	return rings
}

// enter holds the guest's messages back, unless one has come since that epoch.
func (r *guestRing) enter(epoch uint32) bool {
	atomic.StoreUint32(r.inside, 1)
	if atomic.LoadUint32(r.epoch) == epoch {
		return true
	}
	r.leave()
	return false
}

func (r *guestRing) leave() { atomic.StoreUint32(r.inside, 0) }

// settle leaves after a burst that has moved that many frames, and frees those that were sent.
func (t *Thread) settle(r *guestRing, moved int, sent []*packet.Buffer) {
	if moved == 0 {
		r.leave()
		return
	}
	t.call(t.settleRing, sent, r.id, uintptr(r.Position()))
}

// throughLibrary has the library move a burst. If it moved any frame, the ring is examined for direct use.
func (t *Thread) throughLibrary(r *guestRing, move ccall.Func, frames []*packet.Buffer, pool uintptr) int {
	epoch := atomic.LoadUint32(r.epoch)
	moved := t.call(move, frames, r.id, pool)
	if moved > 0 && epoch != r.examined && epoch%2 == 0 && r.enter(epoch) {
		r.examined, r.direct = epoch, t.stack.Call(t.describeRing, unsafe.Pointer(&r.Ring), 0, r.id, vring.KnownFeatures) != 0
		r.leave()
	}
	return moved
}

// Dequeue copies frames that a guest has sent into buffers of the pool. See Adopt.
// It also returns how many it has dropped, as their offload requests do not fit them.
func (t *Thread) Dequeue(guest *GuestInfo, pair int, pool *Pool, into []*packet.Buffer) (count, dropped int) {
	r := &guest.rings[2*pair+1]
	if !r.direct || !r.enter(r.examined) {
		return t.throughLibrary(r, t.dequeue, into, pool.address()), 0
	}
	wanted := min(r.Waiting(), len(into))
	if wanted == 0 {
		r.leave()
		return 0, 0
	}
	var bad vring.Set
	if count = r.Peek(&t.burst, wanted, pool.FrameRoom); count > 0 && t.AllocMany(pool, into[:count]) {
		bad = r.Take(&t.burst, into[:count])
	} else {
		count = 0
	}
	stuck := false
	if count < wanted {
		var more int
		var alsoBad vring.Set
		more, alsoBad, stuck = r.TakeChains(&t.burst, into[count:], func(length int) *packet.Buffer { return t.Alloc(pool, length) })
		count, bad = count+more, bad|alsoBad<<count
	}
	if t.settle(r, count, nil); bad != 0 {
		dropped = t.discard(into[:count], bad)
		count -= dropped
	}
	if stuck {
		count += t.throughLibrary(r, t.dequeue, into[count:], pool.address())
	}
	return count, dropped
}

// discard frees some frames, moves the others up, and returns how many it has freed.
func (t *Thread) discard(frames []*packet.Buffer, some vring.Set) (freed int) {
	for i, b := range frames {
		if some>>i&1 != 0 {
			t.Free(frames[i : i+1])
			freed++
		} else {
			frames[i-freed] = b
		}
	}
	return freed
}

// Enqueue copies frames to a guest, and frees as many as it returns. The guest must be able to finish those that are unfinished.
func (t *Thread) Enqueue(guest *GuestInfo, pair int, frames []*packet.Buffer) (count int) {
	r := &guest.rings[2*pair]
	if r.direct && r.enter(r.examined) {
		wanted, stuck := min(r.Waiting(), len(frames)), false
		if count = r.Put(&t.burst, frames[:wanted]); count < wanted {
			var more int
			more, stuck = r.PutChains(&t.burst, frames[count:])
			count += more
		}
		if t.settle(r, count, frames[:count]); !stuck {
			return count
		}
	}
	for _, b := range frames[count:] {
		if !b.Offloaded() {
			continue
		}
		if request, delegated := b.Delegate(); delegated {
			RequestOffload(b, request, false)
		}
	}
	return count + t.throughLibrary(r, t.enqueue, frames[count:], 0)
}
