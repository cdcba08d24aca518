package route

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Kernel is the host's IP stack, in the process's network namespace.
type Kernel struct{}

func fromIP(ip net.IP) netip.Addr {
	addr, _ := netip.AddrFromSlice(ip)
	return addr.Unmap()
}

// Route asks the kernel itself, so that its rules, metrics and multipath all apply.
func (Kernel) Route(q Query) (Route, error) {
	options := &netlink.RouteGetOptions{Mark: q.Mark, SrcAddr: q.Src.AsSlice()}
	routes, err := netlink.RouteGetWithOptions(q.Dst.AsSlice(), options)
	if err != nil && q.Src.IsValid() { // the kernel refuses a source that is not its own
		options.SrcAddr = nil
		routes, err = netlink.RouteGetWithOptions(q.Dst.AsSlice(), options)
	}
	if err == nil && len(routes) == 0 {
		err = unix.ENETUNREACH
	}
	if err != nil {
		return Route{}, fmt.Errorf("no route to %v (%w); add one with \"ip route add\"", q.Dst, err)
	}
	if routes[0].Type == unix.RTN_LOCAL {
		return Route{}, fmt.Errorf("%v is an address of this host; a tunnel must lead to another", q.Dst)
	}
	link, err := netlink.LinkByIndex(routes[0].LinkIndex)
	if err != nil {
		return Route{}, fmt.Errorf("the device of the route to %v: %w", q.Dst, err)
	}
	route := Route{Device: link.Attrs().Name, Gateway: fromIP(routes[0].Gw), Src: fromIP(routes[0].Src), NoCarrier: link.Attrs().RawFlags&unix.IFF_LOWER_UP == 0}
	if via, ok := routes[0].Via.(*netlink.Via); ok {
		route.Gateway = fromIP(via.Addr)
	}
	return route, nil
}

// Addresses returns the addresses of each device that has any.
func (Kernel) Addresses() (map[string][]netip.Prefix, error) {
	list, err := netlink.AddrList(nil, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("list the host's addresses: %w", err)
	}
	names, err := deviceNames()
	if err != nil {
		return nil, err
	}
	addresses := map[string][]netip.Prefix{}
	for _, a := range list {
		bits, _ := a.Mask.Size()
		addresses[names[a.LinkIndex]] = append(addresses[names[a.LinkIndex]], netip.PrefixFrom(fromIP(a.IP), bits))
	}
	return addresses, nil
}

func deviceNames() (map[int]string, error) {
	devices, err := net.Interfaces()
	if err != nil {
		return nil, fmt.Errorf("list the host's devices: %w", err)
	}
	names := map[int]string{}
	for _, device := range devices {
		names[device.Index] = device.Name
	}
	return names, nil
}

// Entries returns the unicast routes of the main table, for display.
func (Kernel) Entries() ([]Entry, error) {
	routes, err := netlink.RouteList(nil, netlink.FAMILY_ALL)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("list the host's routes: %w", err)
	}
	names, err := deviceNames()
	var entries []Entry
	for _, r := range routes {
		if r.Type != unix.RTN_UNICAST || r.Dst == nil {
			continue
		}
		bits, _ := r.Dst.Mask.Size()
		for _, hop := range append(r.MultiPath, &netlink.NexthopInfo{LinkIndex: r.LinkIndex, Gw: r.Gw}) {
			if hop.LinkIndex != 0 {
				route := Route{Device: names[hop.LinkIndex], Gateway: fromIP(hop.Gw), Src: fromIP(r.Src)}
				entries = append(entries, Entry{Prefix: netip.PrefixFrom(fromIP(r.Dst.IP), bits), Route: route})
			}
		}
	}
	return entries, err
}

// Watch calls changed once it is listening, and again soon after each change to
// the host's devices, addresses, routes, next hops or rules, until ctx ends. A burst of
// changes takes at most a fifth of the time, and an error makes it call again.
func (Kernel) Watch(ctx context.Context, changed func() error) error {
	socket, err := nl.Subscribe(unix.NETLINK_ROUTE, unix.RTNLGRP_LINK, unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV6_IFADDR,
		unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV6_RULE, unix.RTNLGRP_NEXTHOP)
	if err != nil {
		return fmt.Errorf("follow the host's routes: %w", err)
	}
	events, stopped := make(chan struct{}, 1), make(chan error, 1)
	go func() { stopped <- listen(socket, events) }()
	defer context.AfterFunc(ctx, socket.Close)()
	// The kernel announces the end of a device or a next hop first, and then removes its
	// routes without a word. So each burst is followed by one more look.
	const aftermath = 200 * time.Millisecond
	var again <-chan time.Time
	for {
		start := time.Now()
		failed := changed() != nil
		wake, rest := events, 4*time.Since(start)
		if failed {
			wake, rest = make(chan struct{}), max(rest, 100*time.Millisecond)
			close(wake)
		}
		select {
		case <-time.After(rest):
		case <-ctx.Done():
		}
		if ctx.Err() != nil {
			<-stopped
			return nil
		}
		select {
		case <-wake:
			again = time.After(aftermath)
		case <-again:
		case err := <-stopped:
			if ctx.Err() != nil {
				return nil
			}
			socket.Close()
			return fmt.Errorf("follow the host's routes: %w", err)
		}
	}
}

// listen reads no message: any of them, or the loss of some, is a reason to look again.
func listen(socket *nl.NetlinkSocket, events chan<- struct{}) error {
	for {
		if _, _, err := socket.Receive(); err != nil && !errors.Is(err, unix.ENOBUFS) {
			return err
		}
		select {
		case events <- struct{}{}:
		default:
		}
	}
}
