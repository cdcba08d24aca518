package bench

import (
	"context"
	"errors"
	"net"
	"runtime"
	"syscall"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
)

// isolate gives the switch a network namespace of its own, if that is allowed.
func (s *subject) isolate() {
	s.namespace = netns.None()
	err := returnAfter(func() (err error) {
		if s.namespace, err = netns.New(); err != nil {
			return err
		}
		s.cleanups = append(s.cleanups, func() { s.namespace.Close() })
		return netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo"}})
	})
	if !errors.Is(err, syscall.EPERM) {
		s.check(err)
	}
}

// inside runs f in the switch's network namespace.
func (s *subject) inside(f func() error) error {
	if !s.namespace.IsOpen() {
		return f()
	}
	return returnAfter(func() error {
		if err := netns.Set(s.namespace); err != nil {
			return err
		}
		return f()
	})
}

// returnAfter lets f move its thread to another network namespace.
func returnAfter(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	return errors.Join(f(), netns.Set(home))
}

func (s *subject) dialInside(ctx context.Context, network, address string) (conn net.Conn, err error) {
	err = s.inside(func() error {
		conn, err = new(net.Dialer).DialContext(ctx, network, address)
		return err
	})
	return conn, err
}

// addAddress sets up one of the switch's kernel devices.
func (s *subject) addAddress(device, prefix string) {
	s.check(s.inside(func() error { return giveAddress(device, prefix) }))
}

func giveAddress(device, prefix string) error {
	link, noLink := netlink.LinkByName(device)
	address, noAddress := netlink.ParseAddr(prefix)
	if err := errors.Join(noLink, noAddress); err != nil {
		return err
	}
	return errors.Join(netlink.AddrAdd(link, address), netlink.LinkSetUp(link))
}
