#include <linux/membarrier.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <rte_alarm.h>

#include "shim.h"

// net_memif maps and unmaps a peer's rings with no regard for the threads that poll them.

bool shim_is_memif[RTE_MAX_ETHPORTS];

int shim_start(uint16_t port) {
	struct rte_eth_dev_info info;
	int result = rte_eth_dev_info_get(port, &info);
	if (result < 0)
		return result;
	shim_is_memif[port] = strcmp(info.driver_name, "net_memif") == 0;
	return rte_eth_dev_start(port);
}

// Each thread counts its entries into the driver and its returns, so the count is odd while it is inside.
static struct {
	unsigned edges;
} __rte_cache_aligned driver_calls[RTE_MAX_LCORE];

static void count_edge(unsigned *edges) {
	__atomic_store_n(edges, *edges + 1, __ATOMIC_RELEASE);
	rte_compiler_barrier();
}

// A poll works out where its ring is before it asks whether the port is connected. If a peer
// arrives in between, it uses a wild address. So no poll begins until the link is up.
uint16_t shim_memif_burst(ethdev_burst *burst, uint16_t port, uint16_t queue, struct rte_mbuf **mbufs, uint16_t count) {
	unsigned *edges = &driver_calls[rte_lcore_id()].edges;
	struct rte_eth_link link;
	count_edge(edges);
	count = rte_eth_link_get_nowait(port, &link) == 0 && link.link_status == RTE_ETH_LINK_UP ? burst(port, queue, mbufs, count) : 0;
	count_edge(edges);
	return count;
}

// When a peer leaves, the driver marks the port as disconnected and unmaps its rings at once, on DPDK's
// interrupt thread. A poll that has already passed the mark then crashes. The driver calls no hook in
// between, so this munmap takes the place of the C library's, and lets such polls end first.

static __thread bool on_interrupt_thread;

static void mark_interrupt_thread(void *unused) { on_interrupt_thread = true; }

int shim_guard_unmapping(void) { return rte_eal_alarm_set(1, mark_interrupt_thread, NULL); }

static void await_driver_calls(void) {
	// The callers have no fence of their own, which would cost every burst.
	syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
	syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0);
	// The wait has an end, since a call could be waiting for a lock that this thread holds.
	enum { NAP_MICROSECONDS = 100, MOST_NAPS = 20000 };
	unsigned naps = 0;
	for (unsigned lcore = 0; lcore < RTE_MAX_LCORE; lcore++) {
		const unsigned *edges = &driver_calls[lcore].edges, seen = __atomic_load_n(edges, __ATOMIC_ACQUIRE);
		while (seen % 2 && __atomic_load_n(edges, __ATOMIC_ACQUIRE) == seen && naps++ < MOST_NAPS)
			usleep(NAP_MICROSECONDS);
	}
}

int munmap(void *address, size_t length) {
	if (on_interrupt_thread)
		await_driver_calls();
	return syscall(SYS_munmap, address, length);
}
