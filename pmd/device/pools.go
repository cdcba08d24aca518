package device

import (
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
)

// pools holds all of DPDK's buffers. Ports of one NUMA node and MTU share
// them. A pool cannot grow while drivers use it, so when more are needed
// another is added to its family.
var pools struct {
	sync.Mutex
	families map[familyKey]*family
	private  []*dpdk.Pool

	// What takes buffers out of any pool for a while.
	threads, nicTxDescriptors int
}

type familyKey struct{ node, frameRoom int }

// family is the shared pools of one node and buffer size. They are never freed.
type family struct {
	familyKey
	members []*sharedPool
	// roomy is a pool with enough buffers for those who keep none in a ring.
	roomy atomic.Pointer[dpdk.Pool]
}

type sharedPool struct {
	*dpdk.Pool
	leases int
	spare  int // buffers not promised to a receive ring
}

// lease is a device's right to fill its rings from a pool.
type lease struct {
	pool    *dpdk.Pool
	release func()
}

func transit() int { return hugepages.Transit(pools.threads, pools.nicTxDescriptors) }

func newPool(count int, key familyKey) (*dpdk.Pool, error) {
	pool, err := dpdk.NewPool(count, hugepages.ThreadCache, key.frameRoom, key.node)
	if err != nil {
		pool, err = dpdk.NewPool(count, hugepages.ThreadCache, key.frameRoom, dpdk.AnyNode)
		if err == nil {
			eal.log.Warn(fmt.Sprintf("NUMA node %d has too few huge pages, so its ports use another node's, which is slower; %s", key.node, memoryRemedy(true)))
		}
	}
	if err != nil {
		return nil, fmt.Errorf("too little memory for %v of packet buffers: %w; %s",
			hugepages.BufferMemory(count, key.frameRoom), err, memoryRemedy(dpdk.HasHugePages()))
	}
	return pool, nil
}

func keyOf(node, frameRoom int) familyKey {
	if node < 0 {
		node = eal.homeNode
	}
	return familyKey{node, frameRoom}
}

func familyOf(node, mtu int) *family {
	key := keyOf(node, hugepages.FrameRoom(mtu))
	if pools.families == nil {
		pools.families = make(map[familyKey]*family)
	}
	if pools.families[key] == nil {
		pools.families[key] = &family{familyKey: key}
	}
	return pools.families[key]
}

// withRoom returns a member that can fill rings of that many descriptors.
func (f *family) withRoom(descriptors int) (*sharedPool, error) {
	for _, member := range f.members {
		if member.spare >= descriptors+transit() {
			return member, nil
		}
	}
	count := hugepages.PoolBuffers(descriptors, transit())
	pool, err := newPool(count, f.familyKey)
	if err != nil {
		return nil, err
	}
	f.members = append(f.members, &sharedPool{Pool: pool, spare: count})
	return f.members[len(f.members)-1], nil
}

func (f *family) chooseRoomy() error {
	member, err := f.withRoom(0)
	if err == nil {
		f.roomy.Store(member.Pool)
	}
	return err
}

// transitGrew moves those who keep no ring to larger pools. Without memory for
// those, they stay where they are.
func transitGrew() {
	for _, f := range pools.families {
		if f.roomy.Load() == nil {
			continue
		}
		if err := f.chooseRoomy(); err != nil {
			eal.log.Warn("ports may run out of buffers under load: " + err.Error())
		}
	}
}

// joinFamily serves guests and copies, which take buffers one by one.
func joinFamily(node, mtu int) (*family, error) {
	pools.Lock()
	defer pools.Unlock()
	f := familyOf(node, mtu)
	if f.roomy.Load() != nil {
		return f, nil
	}
	return f, f.chooseRoomy()
}

func countThreads(change int) {
	pools.Lock()
	defer pools.Unlock()
	pools.threads += change
	transitGrew()
}

// leaseShared promises buffers to a device's receive rings, and allows for
// those that a NIC will keep in its transmit rings.
func leaseShared(node, mtu, rxDescriptors, nicTxDescriptors int) (lease, error) {
	pools.Lock()
	defer pools.Unlock()
	pools.nicTxDescriptors += nicTxDescriptors
	member, err := familyOf(node, mtu).withRoom(rxDescriptors)
	if err != nil {
		pools.nicTxDescriptors -= nicTxDescriptors
		return lease{}, err
	}
	member.spare -= rxDescriptors
	member.leases++
	transitGrew()
	return lease{member.Pool, func() {
		pools.Lock()
		defer pools.Unlock()
		member.spare += rxDescriptors
		member.leases--
		pools.nicTxDescriptors -= nicTxDescriptors
	}}, nil
}

// isOnlySource reports whether every frame that is received or copied gets its buffer from the pool.
func isOnlySource(pool *dpdk.Pool) bool {
	pools.Lock()
	defer pools.Unlock()
	for _, f := range pools.families {
		for _, member := range f.members {
			if member.Pool != pool && (member.leases > 0 || member.Pool == f.roomy.Load()) {
				return false
			}
		}
	}
	return len(pools.private) == 0
}

// leasePrivate makes a pool for a device that keeps many buffers of its own size.
func leasePrivate(node, frameRoom, kept int) (lease, error) {
	pools.Lock()
	defer pools.Unlock()
	pool, err := newPool(kept+transit(), keyOf(node, frameRoom))
	if err != nil {
		return lease{}, err
	}
	pools.private = append(pools.private, pool)
	return lease{pool, func() { go retire(pool) }}, nil
}

// retire frees a pool once its last buffer has left whichever queue holds it.
func retire(pool *dpdk.Pool) {
	// The count is right slightly before the thread that freed that buffer lets go.
	const pause = 500 * time.Millisecond
	for idle := false; !idle; time.Sleep(pause) {
		idle = pool.InUse() == 0
	}
	pools.Lock()
	defer pools.Unlock()
	pools.private = slices.DeleteFunc(pools.private, func(other *dpdk.Pool) bool { return other == pool })
	pool.Close()
}

// Pools describes DPDK's pools. A buffer in a ring, in a queue or in a worker's
// hands is in use; the count is exact while no traffic flows.
func Pools() (all []datapath.PoolStatus) {
	pools.Lock()
	defer pools.Unlock()
	listed := slices.Clone(pools.private)
	for _, f := range pools.families {
		for _, member := range f.members {
			listed = append(listed, member.Pool)
		}
	}
	for _, pool := range listed {
		all = append(all, datapath.PoolStatus{
			Number: pool.Number, Node: pool.Node, FrameRoom: pool.FrameRoom, Buffers: pool.Count, InUse: pool.InUse(),
		})
	}
	slices.SortFunc(all, func(a, b datapath.PoolStatus) int { return a.Number - b.Number })
	return all
}
