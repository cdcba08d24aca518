// Package fence keeps the host's network stack away from the device of a system port.
//
// A packet socket gets a copy of each frame, and the original goes on. So two tc
// filters stand between device and stack: one takes every frame that has passed
// the packet sockets, and one lets out only what packet sockets and short cuts
// send. They outlive the process, and record in their handle all that a later one
// must know to remove them.
package fence

import (
	"errors"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// Owner tells one switch's fences from another's.
type Owner uint32

// madeQdisc, in a filter's handle, says that the device had no place for filters before.
const madeQdisc = 1

// OwnerOf returns the owner of the fences of the switch in a run directory.
func OwnerOf(runDir string) Owner {
	return Owner(crc32.ChecksumIEEE([]byte(runDir))&^madeQdisc | 1<<31)
}

// Fence is the filters of one owner on one device.
type Fence struct {
	Owner   Owner
	IfIndex int
}

const ingress, egress = netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS

func (f Fence) qdisc() netlink.Qdisc {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: f.IfIndex, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT}}
}

// filters returns the owner's filter on a hook, or nil, and counts the others.
func (f Fence) filters(hook uint32) (ours netlink.Filter, others int) {
	all, _ := netlink.FilterList(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: f.IfIndex}}, hook) // a device that is gone has none
	at := slices.IndexFunc(all, func(filter netlink.Filter) bool {
		return filter.Type() == "bpf" && Owner(filter.Attrs().Handle&^madeQdisc) == f.Owner
	})
	if at < 0 {
		return nil, len(all)
	}
	return all[at], len(all) - 1
}

// Stands reports whether the device's frames are kept from the stack.
func (f Fence) Stands() bool {
	filter, _ := f.filters(ingress)
	return filter != nil
}

// Raise puts the filters in place, or takes over those of an earlier process. If just
// the one for outgoing frames cannot be had, it says why in outgoing.
func (f Fence) Raise() (outgoing, err error) {
	handle := uint32(f.Owner)
	switch err := netlink.QdiscAdd(f.qdisc()); {
	case err == nil:
		handle |= madeQdisc
	case !errors.Is(err, unix.EEXIST):
		return nil, fmt.Errorf("add a clsact qdisc: %w", err)
	case netlink.QdiscChange(f.qdisc()) != nil:
		outgoing = errors.New("the device has an ingress qdisc, which takes no filter for outgoing frames; replace it by clsact")
	}
	if !f.Stands() {
		if err := atFirstFreePriority(netlink.FilterAttrs{LinkIndex: f.IfIndex, Parent: ingress, Handle: handle}, addTakeAll); err != nil {
			if handle&madeQdisc != 0 {
				_ = netlink.QdiscDel(f.qdisc()) // the first error is the one that helps
			}
			return nil, fmt.Errorf("add a tc filter: %w", err)
		}
	}
	if outgoing == nil {
		outgoing = addExit(netlink.FilterAttrs{LinkIndex: f.IfIndex, Parent: egress, Handle: uint32(f.Owner), Priority: 1, Protocol: unix.ETH_P_ALL})
	}
	return outgoing, nil
}

// atFirstFreePriority passes over the priorities that filters of another kind hold.
func atFirstFreePriority(attrs netlink.FilterAttrs, add func(netlink.FilterAttrs) error) (err error) {
	const lastTried = 64
	for attrs.Priority, attrs.Protocol = 1, unix.ETH_P_ALL; attrs.Priority <= lastTried; attrs.Priority++ {
		if err = add(attrs); !errors.Is(err, unix.EINVAL) {
			break
		}
	}
	return err
}

// Lower gives the device back to the stack, as it was.
func (f Fence) Lower() (err error) {
	in, othersIn := f.filters(ingress)
	out, othersOut := f.filters(egress)
	if in != nil && in.Attrs().Handle&madeQdisc != 0 && othersIn+othersOut == 0 {
		return unlessGone(netlink.QdiscDel(f.qdisc()))
	}
	for _, filter := range []netlink.Filter{out, in} {
		if filter != nil {
			err = errors.Join(err, unlessGone(netlink.FilterDel(&netlink.GenericFilter{FilterAttrs: *filter.Attrs(), FilterType: "bpf"})))
		}
	}
	return err
}

// unlessGone drops the error of removing what is not there.
func unlessGone(err error) error {
	if errors.Is(err, unix.ENODEV) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}

// LowerAll lowers the owner's fences on all devices but those to keep.
func (o Owner) LowerAll(keep func(ifIndex int) bool) error {
	qdiscs, err := netlink.QdiscList(nil)
	for _, qdisc := range qdiscs {
		if attrs := qdisc.Attrs(); attrs.Parent == netlink.HANDLE_CLSACT && !keep(attrs.LinkIndex) {
			err = errors.Join(err, Fence{o, attrs.LinkIndex}.Lower())
		}
	}
	return err
}
