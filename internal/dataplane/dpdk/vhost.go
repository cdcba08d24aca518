package dpdk

// #include "shim.h"
import "C"

import (
	"fmt"
	"sync"
	"syscall"
)

// MaxQueuePairs is the most that a guest can have.
const MaxQueuePairs = C.MAX_QUEUE_PAIRS

// GuestInfo is what a running guest has agreed to.
type GuestInfo struct {
	Node     int
	Features uint64
	Pairs    int
	// Listening lists the pairs whose receive ring the guest has enabled.
	Listening []int

	rings []guestRing
}

// Checksums reports whether the guest takes frames with partial checksums.
func (g *GuestInfo) Checksums() bool { return g.Features&(1<<C.VIRTIO_NET_F_GUEST_CSUM) != 0 }

// Segments reports whether the guest takes large TCP segments.
func (g *GuestInfo) Segments() bool {
	const needed = 1<<C.VIRTIO_NET_F_GUEST_CSUM | 1<<C.VIRTIO_NET_F_GUEST_TSO4 | 1<<C.VIRTIO_NET_F_GUEST_TSO6
	return g.Features&needed == needed
}

// VhostOptions describe a vhost-user socket.
type VhostOptions struct {
	Path            string
	IOMMU, Postcopy bool
	// Changed is told of the running guest whenever that changes, and is given
	// nil when it stops: it must then wait until no thread uses the guest. It
	// may run on DPDK's threads, and must make no control call.
	Changed func(*GuestInfo)
}

// VhostSocket serves one guest at a time.
type VhostSocket struct {
	options VhostOptions
	busy    bool
}

// vhost is shared with the library's callbacks, so it is never held across a control call.
var vhost = struct {
	sync.Mutex
	sockets map[string]*VhostSocket
	running map[C.int]*VhostSocket
}{sockets: make(map[string]*VhostSocket), running: make(map[C.int]*VhostSocket)}

// followRings publishes the changes that the shim notes, for as long as the process lasts.
var followRings = sync.OnceValue(func() (err error) {
	C.shim_ring_bell, err = onBell("vhost rings", func() {
		vhost.Lock()
		defer vhost.Unlock()
		for vid, s := range vhost.running {
			if C.shim_rings_changed(vid) {
				s.publish(vid)
			}
		}
	})
	return err
})

// OpenVhost listens on a socket.
func OpenVhost(options VhostOptions) (*VhostSocket, error) {
	if err := followRings(); err != nil {
		return nil, err
	}
	s := &VhostSocket{options: options}
	vhost.Lock()
	taken := vhost.sockets[options.Path] != nil
	if !taken {
		vhost.sockets[options.Path] = s
	}
	vhost.Unlock()
	if taken {
		return nil, fmt.Errorf("open the vhost-user socket: %w", syscall.EADDRINUSE)
	}
	if err := attempt("open the vhost-user socket", s.register); err != nil {
		s.forget()
		return nil, err
	}
	return s, nil
}

func (s *VhostSocket) register() C.int {
	// The library cannot pass on UDP fragmentation or the ECN mark of a large
	// segment. What is offered must never vary: a guest keeps it across our restart.
	const refused = 1<<C.VIRTIO_NET_F_HOST_UFO | 1<<C.VIRTIO_NET_F_GUEST_UFO | 1<<C.VIRTIO_NET_F_HOST_ECN | 1<<C.VIRTIO_NET_F_GUEST_ECN
	flags := C.uint64_t(C.RTE_VHOST_USER_LINEARBUF_SUPPORT | C.RTE_VHOST_USER_EXTBUF_SUPPORT | C.RTE_VHOST_USER_NET_COMPLIANT_OL_FLAGS)
	for flag, wanted := range map[C.uint64_t]bool{
		C.RTE_VHOST_USER_IOMMU_SUPPORT:    s.options.IOMMU,
		C.RTE_VHOST_USER_POSTCOPY_SUPPORT: s.options.Postcopy,
	} {
		if wanted {
			flags |= flag
		}
	}
	path := cString(s.options.Path)
	if C.rte_vhost_driver_register(path, flags) < 0 {
		return unknownFailure
	}
	if C.rte_vhost_driver_disable_features(path, refused) < 0 ||
		C.rte_vhost_driver_callback_register(path, &C.shim_vhost_ops) < 0 || C.rte_vhost_driver_start(path) < 0 {
		C.rte_vhost_driver_unregister(path)
		return unknownFailure
	}
	return 0
}

// NoticeVhost makes the library serve a new socket at once. Before DPDK 24.07 its thread
// notices one only within a second, or when the library makes a connection. So it is told
// to make one, to that socket under another name.
func NoticeVhost(otherName string) {
	_ = attempt("wake the vhost library", func() C.int { // it is only late otherwise
		path := cString(otherName)
		if C.rte_vhost_driver_register(path, C.RTE_VHOST_USER_CLIENT|C.RTE_VHOST_USER_NO_RECONNECT) < 0 {
			return unknownFailure
		}
		if C.rte_vhost_driver_callback_register(path, &C.shim_vhost_ops) == 0 {
			C.rte_vhost_driver_start(path)
		}
		return C.rte_vhost_driver_unregister(path)
	})
}

// Close stops the guest, if there is one, and closes the socket.
func (s *VhostSocket) Close() error {
	defer s.forget()
	return attempt("close the vhost-user socket", func() C.int {
		if C.rte_vhost_driver_unregister(cString(s.options.Path)) < 0 {
			return unknownFailure
		}
		return 0
	})
}

func (s *VhostSocket) forget() {
	vhost.Lock()
	defer vhost.Unlock()
	delete(vhost.sockets, s.options.Path)
}

func (s *VhostSocket) publish(vid C.int) {
	info := &GuestInfo{
		Node:  max(int(C.rte_vhost_get_numa_node(vid)), AnyNode),
		Pairs: min(int(C.rte_vhost_get_vring_num(vid))/2, MaxQueuePairs),
	}
	info.rings = newGuestRings(vid, 2*info.Pairs)
	var features C.uint64_t
	C.rte_vhost_get_negotiated_features(vid, &features)
	info.Features = uint64(features)
	for pair := range info.Pairs {
		if C.shim_listening(vid, C.int(pair)) {
			info.Listening = append(info.Listening, pair)
		}
	}
	s.options.Changed(info)
}

//export guestStarted
func guestStarted(vid C.int) C.int {
	var path [C.PATH_MAX]C.char
	C.rte_vhost_get_ifname(vid, &path[0], C.PATH_MAX)
	vhost.Lock()
	defer vhost.Unlock()
	s := vhost.sockets[C.GoString(&path[0])]
	if s == nil || s.busy {
		return -1
	}
	for ring := range C.rte_vhost_get_vring_num(vid) {
		C.rte_vhost_enable_guest_notification(vid, ring, 0) // we poll
	}
	s.busy, vhost.running[vid] = true, s
	s.publish(vid)
	return 0
}

//export guestStopped
func guestStopped(vid C.int) {
	vhost.Lock()
	defer vhost.Unlock()
	if s := vhost.running[vid]; s != nil {
		delete(vhost.running, vid)
		s.busy = false
		s.options.Changed(nil)
	}
}
