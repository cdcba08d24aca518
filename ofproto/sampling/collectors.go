package sampling

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"syscall"
	"time"
)

// The UDP ports that IANA assigned.
const (
	SFlowPort = 6343
	IPFIXPort = 4739
)

const (
	// maxDatagram passes through a tunnel over IPv6 unfragmented.
	maxDatagram = 1360
	// redialGap spares a target without a route a socket for each datagram.
	redialGap = time.Second
	// problemMemory is how long a failure is shown.
	problemMemory = 10 * time.Second
)

// ParseTarget reads ADDRESS:PORT, or an address alone.
func ParseTarget(text string, defaultPort uint16) (netip.AddrPort, error) {
	text = strings.TrimSpace(text)
	target, err := netip.ParseAddrPort(text)
	if addr, addrErr := netip.ParseAddr(strings.Trim(text, "[]")); addrErr == nil {
		target, err = netip.AddrPortFrom(addr, defaultPort), nil
	}
	if err != nil || target.Port() == 0 || target.Addr().IsUnspecified() {
		return netip.AddrPort{}, fmt.Errorf("target %q is refused: use an IP address and a port, such as 192.0.2.1:%d or [2001:db8::1]:%[2]d", text, defaultPort)
	}
	return target, nil
}

// collectors sends each datagram to all of an exporter's targets.
type collectors struct {
	Status
	links    []link
	failedAt time.Time
}

type link struct {
	target netip.AddrPort
	conn   *net.UDPConn // nil after a failure that another route or address may mend
	err    error
	dialAt time.Time
}

func newCollectors(name string, targets []netip.AddrPort) collectors {
	c := collectors{Status: Status{Name: name, Targets: targets}}
	for _, target := range targets {
		c.links = append(c.links, link{target: target})
	}
	return c
}

func (c *collectors) send(datagram []byte, now time.Time) {
	for i := range c.links {
		if err := c.links[i].send(datagram, now); err != nil {
			c.fail(fmt.Errorf("%v: %w", c.links[i].target, err), now)
		} else {
			c.Sent++
		}
	}
}

func (c *collectors) fail(err error, now time.Time) {
	c.Failed++
	c.Problem, c.failedAt = err.Error(), now
}

func (c *collectors) status() Status {
	if time.Since(c.failedAt) > problemMemory {
		c.Problem = ""
	}
	return c.Status
}

func (c *collectors) hangUp() {
	for i := range c.links {
		c.links[i].hangUp()
	}
}

func (l *link) dial(now time.Time) error {
	if l.conn == nil && !now.Before(l.dialAt) {
		l.conn, l.err = net.DialUDP("udp", nil, net.UDPAddrFromAddrPort(l.target))
		l.dialAt = now.Add(redialGap)
	}
	if l.conn == nil {
		return l.err
	}
	return nil
}

func (l *link) send(datagram []byte, now time.Time) error {
	if err := l.dial(now); err != nil {
		return err
	}
	raw, err := l.conn.SyscallConn()
	if err == nil {
		// Write would wait for room, as when a collector does not answer ARP.
		_ = raw.Control(func(fd uintptr) { // it fails only once hangUp has closed the socket
			if _, err = syscall.Write(int(fd), datagram); errors.Is(err, syscall.ECONNREFUSED) {
				_, _ = syscall.Write(int(fd), datagram) // that was news of an earlier one, and the collector may be back
			}
		})
	}
	if err != nil && !errors.Is(err, syscall.EAGAIN) && !errors.Is(err, syscall.ECONNREFUSED) {
		l.hangUp()
		l.err = err
	}
	return err
}

func (l *link) hangUp() {
	if l.conn != nil {
		l.conn.Close()
		l.conn = nil
	}
}
