#include <stdio.h>
#include <sys/socket.h>

#include <rte_mbuf_dyn.h>
#include <rte_mbuf_pool_ops.h>

#include "shim.h"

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
