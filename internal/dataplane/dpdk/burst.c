#include "shim.h"

static void free_external(void *memory, void *unused) { rte_free(memory); }

// A frame too long for the pool gets memory of its own, as in the vhost library.
static bool attach_external(struct rte_mbuf *mbuf, uint32_t length) {
	if (length > UINT16_MAX)
		return false;
	uint16_t size = RTE_MIN(length + 2 * RTE_PKTMBUF_HEADROOM, (uint32_t)UINT16_MAX);
	size_t info_at = RTE_ALIGN_CEIL((size_t)size, sizeof(void *));
	struct rte_mbuf_ext_shared_info *info;
	// Where devices use physical addresses, a frame must not cross from one page to the next.
	unsigned alignment = rte_eal_iova_mode() == RTE_IOVA_PA ? rte_align32pow2(size) : RTE_CACHE_LINE_SIZE;
	char *memory = rte_malloc(NULL, info_at + sizeof *info, alignment);
	if (!memory)
		return false;
	info = (void *)(memory + info_at);
	info->free_cb = free_external;
	info->fcb_opaque = NULL;
	rte_mbuf_ext_refcnt_set(info, 1);
	rte_pktmbuf_attach_extbuf(mbuf, memory, rte_malloc_virt2iova(memory), size, info);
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
BURST_FUNC(burst_receive) { return rte_eth_rx_burst(a, b, mbufs, count); }
BURST_FUNC(burst_prepare) { return rte_eth_tx_prepare(a, b, mbufs, count); }
BURST_FUNC(burst_send) { return rte_eth_tx_burst(a, b, mbufs, count); }
