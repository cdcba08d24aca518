#include <stdio.h>
#include <sys/socket.h>

#include <rte_devargs.h>
#include <rte_flow.h>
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

int shim_reserve_offload(size_t offset, size_t size, unsigned bit, unsigned tunnel_bit) {
	struct rte_mbuf_dynfield field = {.name = "dpdkswitchd_offload", .size = size, .align = 2};
	struct rte_mbuf_dynflag flag = {.name = "dpdkswitchd_offloaded"}, tunnel_flag = {.name = "dpdkswitchd_encapsulated"};
	if (rte_mbuf_dynfield_register_offset(&field, offset) < 0 || rte_mbuf_dynflag_register_bitnum(&flag, bit) < 0 ||
	    rte_mbuf_dynflag_register_bitnum(&tunnel_flag, tunnel_bit) < 0)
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

const char *shim_arguments(const struct rte_device *device) {
	const struct rte_devargs *devargs = rte_dev_devargs(device);
	return devargs ? devargs->args : NULL;
}

// struct rte_device, which only drivers are shown. Its accessors vouch for this layout before it is written.
struct device_layout {
	void *list[2];
	const char *name, *bus_info;
	const void *driver, *bus;
	int numa_node;
	const void *devargs;
};

int shim_set_node(const char *address, int node) {
	// The bus lists only devices that some arguments name.
	struct rte_devargs *devargs = calloc(1, sizeof *devargs);
	if (!devargs || rte_devargs_parse(devargs, address) < 0 || rte_devargs_insert(&devargs) < 0) {
		free(devargs);
		return -EINVAL;
	}
	rte_bus_scan();
	struct rte_dev_iterator iterator;
	struct rte_device *device;
	RTE_DEV_FOREACH(device, "bus=pci", &iterator) {
		struct device_layout *layout = (void *)device;
		if (strcmp(rte_dev_name(device), address) != 0)
			continue;
		if (layout->name != rte_dev_name(device) || layout->bus != rte_dev_bus(device) ||
		    layout->numa_node != rte_dev_numa_node(device) || layout->devargs != rte_dev_devargs(device))
			return -ENOTSUP;
		layout->numa_node = node;
		return 0;
	}
	return -ENODEV;
}

void shim_want_link_events(struct rte_eth_conf *conf) { conf->intr_conf.lsc = 1; }

// Has RSS use just the first queues.
static int spread_over(uint16_t port, uint16_t queues) {
	struct rte_eth_dev_info info;
	if (rte_eth_dev_info_get(port, &info) < 0 || info.reta_size == 0)
		return -ENOTSUP;
	struct rte_eth_rss_reta_entry64 table[info.reta_size / RTE_ETH_RETA_GROUP_SIZE + 1];
	memset(table, 0, sizeof table);
	for (unsigned i = 0; i < info.reta_size; i++) {
		table[i / RTE_ETH_RETA_GROUP_SIZE].mask |= 1ULL << i % RTE_ETH_RETA_GROUP_SIZE;
		table[i / RTE_ETH_RETA_GROUP_SIZE].reta[i % RTE_ETH_RETA_GROUP_SIZE] = i % queues;
	}
	return rte_eth_dev_rss_reta_update(port, table, info.reta_size);
}

int shim_steer_lacp(uint16_t port, uint16_t queue) {
	const struct rte_flow_item_eth slow = {.hdr.ether_type = RTE_BE16(RTE_ETHER_TYPE_SLOW)}, type = {.hdr.ether_type = 0xffff};
	const struct rte_flow_item pattern[] = {{.type = RTE_FLOW_ITEM_TYPE_ETH, .spec = &slow, .mask = &type}, {.type = RTE_FLOW_ITEM_TYPE_END}};
	const struct rte_flow_action actions[] = {{RTE_FLOW_ACTION_TYPE_QUEUE, &(struct rte_flow_action_queue){queue}}, {RTE_FLOW_ACTION_TYPE_END}};
	struct rte_flow_error error;
	if (!rte_flow_create(port, &(struct rte_flow_attr){.ingress = 1}, pattern, actions, &error))
		return rte_errno > 0 ? -rte_errno : -ENOTSUP;
	return spread_over(port, queue);
}

void shim_stop_steering(uint16_t port, uint16_t queues) {
	struct rte_flow_error error;
	rte_flow_flush(port, &error);
	spread_over(port, queues); // some drivers keep the table across a restart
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
