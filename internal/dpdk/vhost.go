package dpdk

// #include "shim.h"
import "C"

import (
	"fmt"
	"sync"
	"syscall"
)

// Guest is one connection to a vhost-user socket.
type Guest int

// MaxQueuePairs is the most that a guest can have.
const MaxQueuePairs = 128

// GuestInfo is what a running guest has agreed to.
type GuestInfo struct {
	Guest    Guest
	Node     int
	Features uint64
	Pairs    int
	// Listening lists the pairs whose receive ring the guest has enabled.
	Listening []int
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
	Client          bool
	IOMMU, Postcopy bool
	// Changed is told of the running guest whenever that changes, and is given
	// nil when it stops: it must then wait until no thread uses the guest. It
	// runs on DPDK's threads, and must make no control call.
	Changed func(*GuestInfo)
}

// VhostSocket serves one guest at a time.
type VhostSocket struct {
	options VhostOptions
	running *connection
}

type connection struct {
	socket    *VhostSocket
	guest     Guest
	listening [MaxQueuePairs]bool
}

// vhost is shared with the library's callbacks, so it is never held across a control call.
var vhost = struct {
	sync.Mutex
	sockets     map[string]*VhostSocket
	connections map[Guest]*connection
}{sockets: make(map[string]*VhostSocket), connections: make(map[Guest]*connection)}

// OpenVhost listens on a socket or, as a client, keeps trying to connect to it.
func OpenVhost(options VhostOptions) (*VhostSocket, error) {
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
		C.RTE_VHOST_USER_CLIENT:           s.options.Client,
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
	for guest, c := range vhost.connections {
		if c.socket == s {
			delete(vhost.connections, guest)
		}
	}
}

func socketOf(vid C.int) *VhostSocket {
	var path [C.PATH_MAX]C.char
	C.rte_vhost_get_ifname(vid, &path[0], C.PATH_MAX)
	return vhost.sockets[C.GoString(&path[0])]
}

// connectionOf returns nil for a guest of a socket that is not ours.
func connectionOf(vid C.int) *connection {
	socket, c := socketOf(vid), vhost.connections[Guest(vid)]
	if socket == nil {
		return nil
	}
	if c == nil || c.socket != socket { // the library reuses its numbers
		c = &connection{socket: socket, guest: Guest(vid)}
		vhost.connections[c.guest] = c
	}
	return c
}

func (c *connection) publish() {
	vid := C.int(c.guest)
	info := &GuestInfo{
		Guest: c.guest,
		Node:  max(int(C.rte_vhost_get_numa_node(vid)), AnyNode),
		Pairs: min(int(C.rte_vhost_get_vring_num(vid))/2, MaxQueuePairs),
	}
	var features C.uint64_t
	C.rte_vhost_get_negotiated_features(vid, &features)
	info.Features = uint64(features)
	for pair, listening := range c.listening[:info.Pairs] {
		if listening {
			info.Listening = append(info.Listening, pair)
		}
	}
	c.socket.options.Changed(info)
}

//export guestStarted
func guestStarted(vid C.int) C.int {
	vhost.Lock()
	defer vhost.Unlock()
	c := connectionOf(vid)
	if c == nil || c.socket.running != nil {
		return -1
	}
	for ring := range C.rte_vhost_get_vring_num(vid) {
		C.rte_vhost_enable_guest_notification(vid, ring, 0) // we poll
	}
	c.socket.running = c
	c.publish()
	return 0
}

//export guestRingChanged
func guestRingChanged(vid C.int, ring C.uint16_t, enabled C.int) C.int {
	vhost.Lock()
	defer vhost.Unlock()
	c := connectionOf(vid)
	if c == nil || ring/2 >= MaxQueuePairs {
		return -1
	}
	if ring%2 == 0 {
		c.listening[ring/2] = enabled != 0
	}
	if c.socket.running == c {
		c.publish()
	}
	return 0
}

//export guestStopped
func guestStopped(vid C.int) {
	vhost.Lock()
	defer vhost.Unlock()
	if c := vhost.connections[Guest(vid)]; c != nil && c.socket.running == c {
		c.socket.running = nil
		c.socket.options.Changed(nil)
	}
}

//export guestDisconnected
func guestDisconnected(vid C.int) {
	vhost.Lock()
	defer vhost.Unlock()
	delete(vhost.connections, Guest(vid))
}
