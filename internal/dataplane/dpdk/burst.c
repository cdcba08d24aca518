#include "shim.h"

// A frame too long for the pool gets memory of its own, in a size that is a power of two.
// Each thread keeps some of what it frees, for rte_malloc takes a lock, and rte_free clears the memory.
enum { LEAST_SHIFT = 12, SIZES = 5, SPARES = 16 };

struct external {
	struct rte_mbuf_ext_shared_info info;
	char *memory;
	rte_iova_t address;
	unsigned order;
};

static struct {
	struct spares {
		unsigned count;
		struct external *stack[SPARES];
	} of[SIZES];
} __rte_cache_aligned spares[RTE_MAX_LCORE];

static struct spares *own_spares(unsigned order) { return rte_lcore_id() < RTE_MAX_LCORE ? &spares[rte_lcore_id()].of[order] : NULL; }

static void free_external(void *memory, void *opaque) {
	struct external *external = opaque;
	struct spares *own = own_spares(external->order);
	if (own && own->count < SPARES)
		own->stack[own->count++] = external;
	else
		rte_free(memory);
}

static struct external *take_external(unsigned order) {
	struct spares *own = own_spares(order);
	if (own && own->count > 0)
		return own->stack[--own->count];
	size_t size = 1 << (LEAST_SHIFT + order);
	// Where devices use physical addresses, a frame must not cross from one page to the next.
	char *memory = rte_malloc(NULL, size + sizeof(struct external), rte_eal_iova_mode() == RTE_IOVA_PA ? size : RTE_CACHE_LINE_SIZE);
	if (!memory)
		return NULL;
	struct external *external = (void *)(memory + size);
	*external = (struct external){{.free_cb = free_external, .fcb_opaque = external}, memory, rte_malloc_virt2iova(memory), order};
	return external;
}

static bool attach_external(struct rte_mbuf *mbuf, uint32_t length) {
	if (length > UINT16_MAX)
		return false;
	unsigned shift = RTE_MIN(RTE_MAX(rte_log2_u32(length + 2 * RTE_PKTMBUF_HEADROOM), (uint32_t)LEAST_SHIFT), LEAST_SHIFT + SIZES - 1U);
	struct external *external = take_external(shift - LEAST_SHIFT);
	if (!external)
		return false;
	uint16_t size = RTE_MIN(1 << shift, UINT16_MAX);
	rte_mbuf_ext_refcnt_set(&external->info, 1);
	rte_pktmbuf_attach_extbuf(mbuf, external->memory, external->address, size, &external->info);
	mbuf->data_off = RTE_MIN(size - length, (uint32_t)RTE_PKTMBUF_HEADROOM);
	return true;
}

static struct rte_mbuf *alloc(struct rte_mempool *pool, uint32_t length) {
	struct rte_mbuf *mbuf = rte_pktmbuf_alloc(pool);
	if (!mbuf)
		return NULL;
	if (length > rte_pktmbuf_tailroom(mbuf) && !attach_external(mbuf, length)) {
		rte_pktmbuf_free(mbuf);
		return NULL;
	}
	mbuf->pkt_len = mbuf->data_len = length;
	return mbuf;
}

// a is the pool, and b the length.
BURST_FUNC(burst_alloc) {
	mbufs[0] = alloc((struct rte_mempool *)a, b);
	return 0;
}

// a is the pool.
BURST_FUNC(burst_alloc_many) { return rte_pktmbuf_alloc_bulk((struct rte_mempool *)a, mbufs, count) == 0; }

BURST_FUNC(burst_free) {
	rte_pktmbuf_free_bulk(mbufs, count);
	return 0;
}

// Replaces one chain by a contiguous copy, or by NULL.
BURST_FUNC(burst_linearize) {
	struct rte_mbuf *chain = mbufs[0], *whole = alloc(chain->pool, chain->pkt_len);
	if (whole) {
		char *to = rte_pktmbuf_mtod(whole, char *);
		const void *from = rte_pktmbuf_read(chain, 0, chain->pkt_len, to);
		if (from && from != to)
			memcpy(to, from, chain->pkt_len);
		whole->ol_flags |= chain->ol_flags & ~(RTE_MBUF_F_EXTERNAL | RTE_MBUF_F_INDIRECT);
		whole->tx_offload = chain->tx_offload;
		whole->hash = chain->hash;
	}
	rte_pktmbuf_free(chain);
	mbufs[0] = whole;
	return 0;
}

// Every NIC takes this much in one descriptor. A piece that ends at a multiple of it lies within one huge page.
enum { PIECE = 8192 };

// Unlike rte_mem_virt2iova, this makes no system call.
static rte_iova_t device_address(const char *within) {
	if (rte_eal_iova_mode() == RTE_IOVA_VA)
		return (uintptr_t)within;
	const struct rte_memseg *page = rte_mem_virt2memseg(within, NULL);
	return page->iova + (within - (const char *)page->addr);
}

// Makes mbufs[1] a chain of at most b buffers, or NULL: a copy of the first a bytes
// of mbufs[0], whose memory is external, and then pieces that share the rest.
BURST_FUNC(burst_chain) {
	struct rte_mbuf *whole = mbufs[0], *head = alloc(whole->pool, a), *last = head;
	if (!(mbufs[1] = head))
		return 0;
	memcpy(rte_pktmbuf_mtod(head, char *), rte_pktmbuf_mtod(whole, char *), a);
	while (head->pkt_len < whole->pkt_len) {
		if (head->nb_segs == b || !(last = last->next = rte_pktmbuf_alloc(whole->pool))) {
			rte_pktmbuf_free(head);
			mbufs[1] = NULL;
			return 0;
		}
		rte_pktmbuf_attach(last, whole);
		last->data_off += head->pkt_len;
		char *from = rte_pktmbuf_mtod(last, char *);
		last->pkt_len = last->data_len = RTE_MIN(whole->pkt_len - head->pkt_len, (uint32_t)(PIECE - (uintptr_t)from % PIECE));
		rte_mbuf_iova_set(last, device_address(from) - last->data_off);
		head->pkt_len += last->data_len;
		head->nb_segs++;
	}
	return 0;
}

// In these three, a is the port and b the queue.
BURST_FUNC(burst_receive) {
	return shim_is_memif[a] ? shim_memif_burst(rte_eth_rx_burst, a, b, mbufs, count) : rte_eth_rx_burst(a, b, mbufs, count);
}

BURST_FUNC(burst_prepare) { return rte_eth_tx_prepare(a, b, mbufs, count); }

BURST_FUNC(burst_send) {
	return shim_is_memif[a] ? shim_memif_burst(rte_eth_tx_burst, a, b, mbufs, count) : rte_eth_tx_burst(a, b, mbufs, count);
}
