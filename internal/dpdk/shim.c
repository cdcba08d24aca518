#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>

#include <rte_mbuf_dyn.h>
#include <rte_mbuf_pool_ops.h>

#include "shim.h"
#include "_cgo_export.h"

int shim_errno(void) { return rte_errno; }

static int log_socket;

// The cookie is the stream's log level, or zero for that of DPDK's current message.
static ssize_t log_write(void *cookie, const char *text, size_t length) {
	uint8_t level = cookie ? (uintptr_t)cookie : (uintptr_t)rte_log_cur_msg_loglevel();
	struct iovec parts[] = {{&level, 1}, {(void *)text, length}};
	sendmsg(log_socket, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
	return length;
}

static FILE *log_stream(uintptr_t level) {
	FILE *stream = fopencookie((void *)level, "w", (cookie_io_functions_t){.write = log_write});
	setlinebuf(stream);
	return stream;
}

// EAL and some drivers also print, so C's standard streams go the same way.
void shim_log_to(int socket) {
	log_socket = socket;
	stdout = log_stream(RTE_LOG_DEBUG);
	stderr = log_stream(RTE_LOG_ERR);
	rte_openlog_stream(log_stream(0));
}

int shim_reserve_offload(size_t offset, size_t size, unsigned bit) {
	struct rte_mbuf_dynfield field = {.name = "dpdkswitchd_offload", .size = size, .align = 2};
	struct rte_mbuf_dynflag flag = {.name = "dpdkswitchd_offloaded"};
	if (rte_mbuf_dynfield_register_offset(&field, offset) < 0 || rte_mbuf_dynflag_register_bitnum(&flag, bit) < 0)
		return -rte_errno;
	return 0;
}

// Unlike rte_pktmbuf_pool_create, this lets buffers cross the borders of
// ordinary pages, which no device reads by address. One buffer to a page
// would take twice the memory, and put all of them in the same cache sets.
struct rte_mempool *shim_pool_create(const char *name, unsigned count, unsigned cache, uint16_t room, int node) {
	struct rte_pktmbuf_pool_private private = {.mbuf_data_room_size = room};
	struct rte_mempool *pool = rte_mempool_create_empty(name, count, sizeof(struct rte_mbuf) + room, cache, sizeof private, node,
		rte_eal_has_hugepages() ? 0 : RTE_MEMPOOL_F_NO_IOVA_CONTIG);
	if (!pool)
		return NULL;
	int result = rte_mempool_set_ops_byname(pool, rte_mbuf_best_mempool_ops(), NULL);
	if (result == 0) {
		rte_pktmbuf_pool_init(pool, &private);
		result = rte_mempool_populate_default(pool);
	}
	if (result < 0) {
		rte_mempool_free(pool);
		rte_errno = -result;
		return NULL;
	}
	rte_mempool_obj_iter(pool, rte_pktmbuf_init, NULL);
	return pool;
}

int shim_find_port(const char *devargs) {
	struct rte_dev_iterator iterator;
	uint16_t port;
	RTE_ETH_FOREACH_MATCHING_DEV(port, devargs, &iterator) {
		rte_eth_iterator_cleanup(&iterator);
		return port;
	}
	return -ENODEV;
}

int shim_has_sibling(uint16_t port, const struct rte_device *device) {
	uint16_t other;
	RTE_ETH_FOREACH_DEV_OF(other, device)
		if (other != port)
			return 1;
	return 0;
}

int shim_link(uint16_t port, struct shim_link *out) {
	struct rte_eth_link link = {0};
	int result = rte_eth_link_get_nowait(port, &link);
	*out = (struct shim_link){
		.mbps = link.link_speed == RTE_ETH_SPEED_NUM_UNKNOWN ? 0 : link.link_speed,
		.up = link.link_status,
		.full_duplex = link.link_duplex,
	};
	return result;
}

int shim_ring_bell;
static struct {
	_Atomic bool changed, listening[MAX_QUEUE_PAIRS];
} rings[RTE_MAX_VHOST_DEVICE];

static int guest_connected(int vid) {
	for (int pair = 0; pair < MAX_QUEUE_PAIRS; pair++)
		rings[vid].listening[pair] = false;
	return 0;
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
