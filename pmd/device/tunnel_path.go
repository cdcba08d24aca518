package device

import (
	"hash/maphash"
	"math"
	"net/netip"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Router is a device whose frames each have a path of their own.
type Router interface {
	// PathMTU is for a frame that Send has refused. It reports false if there is no path.
	PathMTU(b *packet.Buffer) (mtu int, routed bool)
}

type path struct {
	src, dst netip.Addr
	mark     uint32
}

// pathCache keeps a stream of refused frames from asking the kernel about each.
type pathCache struct {
	mu      sync.Mutex
	entries [64]struct {
		path
		mtu   int // zero for no route
		asked time.Time
	}
}

var pathSeed = maphash.MakeSeed()

func (d *tunnelSocket) PathMTU(b *packet.Buffer) (mtu int, routed bool) {
	const believed = 100 * time.Millisecond
	a, _ := d.addressOf(b)
	p := path{a.src, a.dst, a.Mark}
	d.paths.mu.Lock()
	defer d.paths.mu.Unlock()
	e := &d.paths.entries[maphash.Comparable(pathSeed, p.dst.As16())%uint64(len(d.paths.entries))]
	if e.path != p || time.Since(e.asked) > believed {
		e.path, e.mtu, e.asked = p, d.askMTU(p), time.Now()
	}
	if a.MayFragment {
		return longestDatagram, e.mtu != 0
	}
	return e.mtu, e.mtu != 0
}

// askMTU has the kernel route a socket that sends nothing.
func (d *tunnelSocket) askMTU(p path) int {
	fd, err := unix.Socket(d.family.domain, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return math.MaxUint16 // nothing is known against the path
	}
	defer unix.Close(fd)
	if p.mark != 0 && unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_MARK, int(p.mark)) != nil ||
		unix.Bind(fd, sockaddr(p.src, 0)) != nil || unix.Connect(fd, sockaddr(p.dst, d.endpoint.Port)) != nil {
		return 0
	}
	mtu, _ := unix.GetsockoptInt(fd, d.family.level, d.family.pathMTU) // or else the route has just gone
	return max(mtu, 0)
}

func sockaddr(addr netip.Addr, port uint16) unix.Sockaddr {
	if addr.Is4() {
		return &unix.SockaddrInet4{Addr: addr.As4(), Port: int(port)}
	}
	return &unix.SockaddrInet6{Addr: addr.As16(), Port: int(port)}
}
