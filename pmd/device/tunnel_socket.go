package device

import (
	"errors"
	"fmt"
	"sync/atomic"
	"unsafe"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// tunnelSocket is the host's IP stack as the underlay of tunnels. Its frames are outer packets
// behind a datapath.Envelope. It takes their IP and UDP headers apart for the kernel, and
// makes such headers for what the kernel delivers, so the pipeline sees no difference.
type tunnelSocket struct {
	endpoint datapath.Endpoint
	family   *ipFamily
	fd       int // which receives
	inbox    tunnelInbox
	senders  []tunnelSender
	paths    pathCache
	rxErrors atomic.Uint64
}

// ipFamily holds the kernel's names for what IPv4 and IPv6 both have.
type ipFamily struct {
	domain, level int
	// Kinds of control message, and the options that ask for those.
	addresses, tos, ttl int32
	reports             [3]int
	pathMTU             int
	// The option that says whether to fragment, with its two values.
	fragmenting, never, always int
	// The option that leaves out UDP's checksum.
	uncheckedLevel, unchecked int
}

var (
	familyIPv4 = ipFamily{
		domain: unix.AF_INET, level: unix.SOL_IP, addresses: unix.IP_PKTINFO, tos: unix.IP_TOS, ttl: unix.IP_TTL,
		reports: [...]int{unix.IP_PKTINFO, unix.IP_RECVTOS, unix.IP_RECVTTL}, pathMTU: unix.IP_MTU,
		fragmenting: unix.IP_MTU_DISCOVER, never: unix.IP_PMTUDISC_DO, always: unix.IP_PMTUDISC_DONT,
		uncheckedLevel: unix.SOL_SOCKET, unchecked: unix.SO_NO_CHECK,
	}
	familyIPv6 = ipFamily{
		domain: unix.AF_INET6, level: unix.SOL_IPV6, addresses: unix.IPV6_PKTINFO, tos: unix.IPV6_TCLASS, ttl: unix.IPV6_HOPLIMIT,
		reports: [...]int{unix.IPV6_RECVPKTINFO, unix.IPV6_RECVTCLASS, unix.IPV6_RECVHOPLIMIT}, pathMTU: unix.IPV6_MTU,
		fragmenting: unix.IPV6_DONTFRAG, never: 1, always: 0,
		uncheckedLevel: unix.SOL_UDP, unchecked: unix.UDP_NO_CHECK6_TX,
	}
)

// sourcePorts is over how many UDP source ports connections are spread. Each needs a socket.
const sourcePorts = 256

func openTunnelSocket(config datapath.PortConfig, options Options) (_ Device, err error) {
	d := &tunnelSocket{endpoint: config.Endpoint, family: &familyIPv4, fd: options.Borrow(listenerRole), senders: make([]tunnelSender, 1)}
	if d.endpoint.IPv6 {
		d.family = &familyIPv6
	}
	if d.overUDP() {
		d.senders = make([]tunnelSender, sourcePorts)
	}
	if d.fd < 0 {
		if d.fd, err = d.newSocket(); err != nil {
			return nil, needsPrivilege(fmt.Errorf("open a socket for %v: %w", d.endpoint, err))
		}
		if err = d.listen(); err != nil {
			return nil, errors.Join(err, unix.Close(d.fd))
		}
	}
	d.inbox.init()
	return d, nil
}

func (d *tunnelSocket) overUDP() bool { return d.endpoint.Type.OverUDP() }

func (d *tunnelSocket) newSocket() (fd int, err error) {
	const flags = unix.SOCK_NONBLOCK | unix.SOCK_CLOEXEC
	if !d.overUDP() {
		return unix.Socket(d.family.domain, unix.SOCK_RAW|flags, unix.IPPROTO_GRE)
	}
	if fd, err = unix.Socket(d.family.domain, unix.SOCK_DGRAM|flags, 0); err == nil && d.endpoint.IPv6 {
		_ = unix.SetsockoptInt(fd, unix.SOL_IPV6, unix.IPV6_V6ONLY, 1) // it fails only once the socket is bound
	}
	return fd, err
}

func (d *tunnelSocket) listen() (err error) {
	growQueues(d.fd)
	for _, option := range d.family.reports {
		err = errors.Join(err, unix.SetsockoptInt(d.fd, d.family.level, option, 1))
	}
	_ = unix.SetsockoptInt(d.fd, unix.SOL_SOCKET, unix.SO_RCVMARK, 1) // before Linux 5.19, packets arrive without their marks
	if !d.overUDP() {
		return err
	}
	var address unix.Sockaddr = &unix.SockaddrInet4{Port: int(d.endpoint.Port)}
	if d.endpoint.IPv6 {
		address = &unix.SockaddrInet6{Port: int(d.endpoint.Port)}
		err = errors.Join(err, unix.SetsockoptInt(d.fd, unix.SOL_UDP, unix.UDP_NO_CHECK6_RX, 1))
	}
	switch err = errors.Join(err, unix.SetsockoptInt(d.fd, unix.SOL_UDP, unix.UDP_GRO, 1), unix.Bind(d.fd, address)); {
	case errors.Is(err, unix.EADDRINUSE):
		return fmt.Errorf("UDP port %d is taken by %s, or choose another options:dst_port", d.endpoint.Port, holderOf(d.endpoint.Port))
	case errors.Is(err, unix.EACCES):
		return fmt.Errorf("UDP port %d is privileged; choose another options:dst_port, or lower net.ipv4.ip_unprivileged_port_start", d.endpoint.Port)
	case err != nil:
		return fmt.Errorf("listen on UDP port %d: %w", d.endpoint.Port, err)
	}
	return nil
}

// holderOf says what has a UDP port, and how to free it. Open vSwitch leaves a tunnel device behind unless it cleans up.
func holderOf(port uint16) string {
	links, _ := netlink.LinkList() // then none is known to hold it
	for _, link := range links {
		vxlan, isVXLAN := link.(*netlink.Vxlan)
		geneve, isGeneve := link.(*netlink.Geneve)
		if isVXLAN && vxlan.Port == int(port) || isGeneve && geneve.Dport == port {
			return fmt.Sprintf("the kernel's device %s; delete that", link.Attrs().Name)
		}
	}
	return "another program; stop that"
}

// Shape leaves the MTU to the kernel, which knows that of each path.
func (d *tunnelSocket) Shape() Shape {
	return Shape{RxQueues: 1, TxQueues: 1, MTU: 0xffff, Node: -1, AnySegments: true, FD: d.fd}
}

func (d *tunnelSocket) Status() datapath.PortStatus {
	return datapath.PortStatus{AdminUp: true, LinkUp: true}
}

func (d *tunnelSocket) Statistics() map[string]uint64 {
	var memory [unix.SK_MEMINFO_VARS]uint32
	size := uint32(unsafe.Sizeof(memory))
	_, _, _ = unix.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(d.fd), unix.SOL_SOCKET, unix.SO_MEMINFO, // or else nothing is known to be lost
		uintptr(unsafe.Pointer(&memory)), uintptr(unsafe.Pointer(&size)), 0)
	return map[string]uint64{"rx_errors": d.rxErrors.Load(), "rx_missed_errors": uint64(memory[unix.SK_MEMINFO_DROPS])}
}

func (d *tunnelSocket) Update(config datapath.PortConfig) (bool, error) {
	return config.Type == datapath.TunnelSocket && config.Endpoint == d.endpoint, nil
}

func (d *tunnelSocket) SetAdminUp(bool) error { return errors.ErrUnsupported }

func (d *tunnelSocket) Close(bool) error {
	err := unix.Close(d.fd)
	for i := range d.senders {
		if s := &d.senders[i]; s.open {
			err = errors.Join(err, unix.Close(s.fd))
		}
	}
	return err
}
