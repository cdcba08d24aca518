// What Go cannot reach of DPDK by itself: inline functions, macros, bit-fields
// and thread-local variables.

#pragma once

#include <stddef.h>
#include <stdlib.h>

#include <rte_bus.h>
#include <rte_dev.h>
#include <rte_eal.h>
#include <rte_errno.h>
#include <rte_ethdev.h>
#include <rte_lcore.h>
#include <rte_log.h>
#include <rte_malloc.h>
#include <rte_mbuf.h>
#include <rte_version.h>
#include <rte_vhost.h>

enum {
	MBUF_SIZE = sizeof(struct rte_mbuf),
	AT_BUF_ADDR = offsetof(struct rte_mbuf, buf_addr),
	AT_DATA_OFF = offsetof(struct rte_mbuf, data_off),
	AT_REFCNT = offsetof(struct rte_mbuf, refcnt),
	AT_NB_SEGS = offsetof(struct rte_mbuf, nb_segs),
	AT_OL_FLAGS = offsetof(struct rte_mbuf, ol_flags),
	AT_PACKET_TYPE = offsetof(struct rte_mbuf, packet_type),
	AT_NEXT = offsetof(struct rte_mbuf, next),
	AT_PKT_LEN = offsetof(struct rte_mbuf, pkt_len),
	AT_DATA_LEN = offsetof(struct rte_mbuf, data_len),
	AT_HASH = offsetof(struct rte_mbuf, hash),
	AT_BUF_LEN = offsetof(struct rte_mbuf, buf_len),
	AT_POOL = offsetof(struct rte_mbuf, pool),
	AT_TX_OFFLOAD = offsetof(struct rte_mbuf, tx_offload),
};

int shim_errno(void);
void shim_log_to(int socket);
int shim_reserve_offload(size_t offset, size_t size, unsigned bit, unsigned tunnel_bit);
struct rte_mempool *shim_pool_create(const char *name, unsigned count, unsigned cache, uint16_t room, int node);
int shim_find_port(const char *devargs);
const char *shim_arguments(const struct rte_device *device);
int shim_set_node(const char *address, int node);
void shim_want_link_events(struct rte_eth_conf *conf);
int shim_steer_lacp(uint16_t port, uint16_t queue);
void shim_stop_steering(uint16_t port, uint16_t queues);

enum { EVENT_LINK = 1, EVENT_RESET = 2, EVENT_REMOVED = 4, EVENT_RECOVERING = 8, EVENT_RECOVERED = 16 };
int shim_follow_events(int eventfd);
void shim_begin_events(uint16_t port, const char *device);
unsigned shim_take_events(uint16_t port);

// See memif.c.
extern bool shim_is_memif[RTE_MAX_ETHPORTS];
typedef uint16_t ethdev_burst(uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count);
uint16_t shim_memif_burst(ethdev_burst *burst, uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count);
int shim_start(uint16_t port);
int shim_guard_unmapping(void);

struct shim_link {
	uint32_t mbps;
	bool up, full_duplex;
};
int shim_link(uint16_t port, struct shim_link *link);

enum { MAX_QUEUE_PAIRS = 128 };
extern const struct rte_vhost_device_ops shim_vhost_ops;
extern int shim_ring_bell; // an eventfd, rung when any guest's rings change
bool shim_rings_changed(int vid);
bool shim_listening(int vid, int pair);

// A thread sets inside, and may then use the ring directly if epoch is even.
struct shim_gate {
	struct {
		uint32_t inside;
		char line[RTE_CACHE_LINE_SIZE - sizeof(uint32_t)];
	} rings[2 * MAX_QUEUE_PAIRS];
	uint32_t epoch; // moves on before and after each of the guest's messages
	char line[RTE_CACHE_LINE_SIZE - sizeof(uint32_t)];
} __rte_cache_aligned;
extern struct shim_gate shim_gates[RTE_MAX_VHOST_DEVICE];

// The layout of vring.Ring.
struct shim_ring {
	void *descriptors, *available, *used;
	uint64_t size, features;
	struct shim_region {
		uint64_t address, size, mapped;
	} regions[8];
};

// The packet path. Each function is a ccall.Func.
#define BURST_FUNC(name) uintptr_t name(struct rte_mbuf **mbufs, uintptr_t count, uintptr_t a, uintptr_t b)
BURST_FUNC(burst_alloc);
BURST_FUNC(burst_alloc_many);
BURST_FUNC(burst_free);
BURST_FUNC(burst_linearize);
BURST_FUNC(burst_chain);
BURST_FUNC(burst_receive);
BURST_FUNC(burst_prepare);
BURST_FUNC(burst_send);
BURST_FUNC(burst_dequeue);
BURST_FUNC(burst_enqueue);
BURST_FUNC(burst_describe_ring);
BURST_FUNC(burst_settle_ring);
