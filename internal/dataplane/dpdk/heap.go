package dpdk

// #include "shim.h"
// #include <rte_malloc.h>
import "C"

// HugeBytes returns how much of huge pages DPDK holds on each NUMA node.
func HugeBytes() map[int]uint64 {
	held := map[int]uint64{}
	for i := C.uint(0); HasHugePages() && i < C.rte_socket_count(); i++ {
		var heap C.struct_rte_malloc_socket_stats
		if node := C.rte_socket_id_by_idx(i); C.rte_malloc_get_socket_stats(node, &heap) == 0 && heap.heap_totalsz_bytes > 0 {
			held[int(node)] = uint64(heap.heap_totalsz_bytes)
		}
	}
	return held
}
