package hugepages

// What the forwarder keeps in DPDK's memory.
const (
	// Base is taken when DPDK starts. It holds the first pool of buffers,
	// DPDK's own tables, and the large segments in transit.
	Base = 64 * MiB
	// NICDescriptors is the default length of a NIC's rings.
	NICDescriptors = 2048
	// ThreadCache is the size of a PMD's cache in each pool. It may hoard half
	// as many again, and goes round and round the top, which so stays hot.
	ThreadCache = 256

	bufferOverhead = 64 + 128 + 128 + 64 // mempool header, mbuf, headroom, padding
	parkedByPMD    = 5120
	inFlight       = 4096
	leastForRings  = 8192
	nicTransit     = 65536
)

// FrameRoom returns the room for a frame in the buffers that serve an MTU.
// NICs count it in whole kilobytes.
func FrameRoom(mtu int) int {
	const headers = 14 + 2*4 + 4 // Ethernet, two VLAN tags, CRC
	return max(2048, (mtu+headers+1023)&^1023)
}

// Transit returns how many buffers of a pool may be away from receive rings:
// parked, in the PMDs' caches, or in transmit rings, where NICs leave them long
// after they are sent. With a NIC it leaves room for more to be added.
func Transit(pmds, nicTxDescriptors int) int {
	transit := inFlight + max(pmds, 1)*(parkedByPMD+ThreadCache*3/2)
	if nicTxDescriptors == 0 {
		return transit
	}
	return max(nicTransit, transit+2*nicTxDescriptors)
}

// PoolBuffers returns the size of a new pool, which has room for the receive
// rings of more ports than the one that asks for it.
func PoolBuffers(rxDescriptors, transit int) int {
	return transit + max(4*rxDescriptors, leastForRings)
}

// BufferMemory returns the memory that so many buffers take.
func BufferMemory(buffers, frameRoom int) Size { return Size(buffers) * Size(frameRoom+bufferOverhead) }

// Demand describes the DPDK ports of one NUMA node. Guests add nothing: they
// bring their own rings, and share the buffers.
type Demand struct {
	NICs     int
	RxQueues int // of each NIC
	PMDs     int
	MTU      int
}

// Size returns the huge pages that the ports need, if they are opened one by one.
func (d Demand) Size() Size {
	const standardMTU = 1500
	size := Base
	if room := FrameRoom(d.MTU); room > FrameRoom(standardMTU) {
		size += BufferMemory(PoolBuffers(0, Transit(d.PMDs, 0)), room)
	}
	rings, buffers, reserved := d.RxQueues*NICDescriptors, 0, 0
	for nics := 1; nics <= d.NICs; nics++ {
		transit := Transit(d.PMDs, nics*d.PMDs*NICDescriptors)
		if reserved += rings; reserved+transit > buffers {
			buffers, reserved = PoolBuffers(rings, transit), rings
			size += BufferMemory(buffers, FrameRoom(d.MTU))
		}
	}
	return (size + 2*Base - 1) / Base * Base // in round numbers, with some to spare
}
