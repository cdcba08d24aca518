#include <sched.h>
#include <stdatomic.h>
#include <sys/eventfd.h>

#include "_cgo_export.h"
#include "shim.h"

int shim_ring_bell;
static struct {
	_Atomic bool changed, listening[MAX_QUEUE_PAIRS];
} rings[RTE_MAX_VHOST_DEVICE];

struct shim_gate shim_gates[RTE_MAX_VHOST_DEVICE];

// A message may move the rings or unmap the memory. The library keeps its own
// bursts out meanwhile, and these two do the same for ours.
static enum rte_vhost_msg_result close_gate(int vid, void *message) {
	struct shim_gate *gate = &shim_gates[vid];
	__atomic_store_n(&gate->epoch, (gate->epoch + 1) | 1, __ATOMIC_SEQ_CST);
	for (int ring = 0; ring < RTE_MIN(rte_vhost_get_vring_num(vid), 2 * MAX_QUEUE_PAIRS); ring++)
		while (__atomic_load_n(&gate->rings[ring].inside, __ATOMIC_SEQ_CST))
			sched_yield();
	return RTE_VHOST_MSG_RESULT_NOT_HANDLED;
}

static enum rte_vhost_msg_result open_gate(int vid, void *message) {
	__atomic_add_fetch(&shim_gates[vid].epoch, 1, __ATOMIC_SEQ_CST);
	return RTE_VHOST_MSG_RESULT_NOT_HANDLED;
}

static int guest_connected(int vid) {
	static const struct rte_vhost_user_extern_ops around_messages = {close_gate, open_gate};
	for (int pair = 0; pair < MAX_QUEUE_PAIRS; pair++)
		rings[vid].listening[pair] = false;
	return rte_vhost_extern_callback_register(vid, &around_messages, NULL);
}

// The library calls this with the rings locked, while a PMD may be spinning for
// one. Entering Go could wait for the collector, which waits for that PMD.
static int ring_changed(int vid, uint16_t ring, int enabled) {
	if (ring % 2 == 0 && ring / 2 < MAX_QUEUE_PAIRS)
		rings[vid].listening[ring / 2] = enabled;
	rings[vid].changed = true;
	return eventfd_write(shim_ring_bell, 1);
}

bool shim_rings_changed(int vid) { return atomic_exchange(&rings[vid].changed, false); }
bool shim_listening(int vid, int pair) { return rings[vid].listening[pair]; }

const struct rte_vhost_device_ops shim_vhost_ops = {
	.new_device = guestStarted,
	.destroy_device = guestStopped,
	.vring_state_changed = ring_changed,
	.new_connection = guest_connected,
};

// The vhost library moves no more than this in one call.
enum { VHOST_BURST = 32 };

// In all of these, a holds the guest above the 16 bits of the ring.

// b is the pool.
BURST_FUNC(burst_dequeue) {
	uintptr_t done = 0;
	uint16_t moved;
	do {
		moved = rte_vhost_dequeue_burst(a >> 16, (uint16_t)a, (struct rte_mempool *)b, mbufs + done, RTE_MIN(count - done, VHOST_BURST));
		done += moved;
	} while (moved == VHOST_BURST && done < count);
	return done;
}

// Like a NIC, this frees what it has sent.
BURST_FUNC(burst_enqueue) {
	uintptr_t done = 0;
	uint16_t moved;
	do {
		moved = rte_vhost_enqueue_burst(a >> 16, (uint16_t)a, mbufs + done, RTE_MIN(count - done, VHOST_BURST));
		done += moved;
	} while (moved == VHOST_BURST && done < count);
	rte_pktmbuf_free_bulk(mbufs, done);
	return done;
}

// Fills the shim_ring that mbufs points at. It reports false for a ring that only
// the library can serve: a legacy one, or one with a feature that is not among b.
BURST_FUNC(burst_describe_ring) {
	const uint64_t needed = 1ULL << VIRTIO_F_VERSION_1;
	uint64_t features;
	struct rte_vhost_vring vring;
	struct rte_vhost_memory *memory;
	uint16_t available, used;
	if (rte_vhost_get_negotiated_features(a >> 16, &features) < 0 || (features & (needed | ~b)) != needed ||
	    rte_vhost_get_vhost_vring(a >> 16, (uint16_t)a, &vring) < 0 || !rte_is_power_of_2(vring.size) ||
	    (uintptr_t)vring.desc % 8 != 0 || ((uintptr_t)vring.avail | (uintptr_t)vring.used) % 4 != 0 ||
	    rte_vhost_get_vring_base(a >> 16, (uint16_t)a, &available, &used) < 0 || available != used || used != vring.used->idx ||
	    rte_vhost_get_mem_table(a >> 16, &memory) < 0)
		return false;
	struct shim_ring *ring = (void *)mbufs;
	*ring = (struct shim_ring){vring.desc, vring.avail, vring.used, vring.size, features};
	for (unsigned i = 0; i < RTE_MIN(memory->nregions, RTE_DIM(ring->regions)); i++) {
		const struct rte_vhost_mem_region *region = &memory->regions[i];
		ring->regions[i] = (struct shim_region){region->guest_phys_addr, region->size, region->host_user_addr};
	}
	free(memory);
	return true;
}

// Ends a burst that went past the library: tells it the position b, leaves the
// gate, interrupts the guest if that wants it, and frees the mbufs.
BURST_FUNC(burst_settle_ring) {
	rte_vhost_set_vring_base(a >> 16, (uint16_t)a, b, b);
	__atomic_store_n(&shim_gates[a >> 16].rings[(uint16_t)a].inside, 0, __ATOMIC_RELEASE);
	rte_vhost_vring_call(a >> 16, (uint16_t)a); // may wait for a message, so not inside
	rte_pktmbuf_free_bulk(mbufs, count);
	return 0;
}
