package qos

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

// The switch's qdisc has a handle that tells it from anyone else's. All classes stand under portClass.
const (
	qdiscHandle = 0xfd5d << 16
	portClass   = qdiscHandle | 0xfffe
)

// ClassOf returns the socket priority that puts a frame in a queue of a Kernel.
func ClassOf(id datapath.QueueID) uint32 { return qdiscHandle | (uint32(id) + 1) }

// Kernel is the HTB qdisc of a kernel device. It outlives the process.
type Kernel struct{ IfIndex int }

func (k Kernel) link() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: k.IfIndex}}
}

func (k Kernel) qdisc() *netlink.Htb {
	htb := netlink.NewHtb(netlink.QdiscAttrs{LinkIndex: k.IfIndex, Handle: qdiscHandle, Parent: netlink.HANDLE_ROOT})
	htb.Defcls = ClassOf(0) &^ qdiscHandle
	return htb
}

// classes returns the switch's classes on the device: none if it has no such qdisc, or is gone.
func (k Kernel) classes() []netlink.Class {
	all, _ := netlink.ClassList(k.link(), qdiscHandle)
	return slices.DeleteFunc(all, func(c netlink.Class) bool { return c.Attrs().Handle&^0xffff != qdiscHandle })
}

// Set makes the device shape its frames so. Queues that stay keep their frames and their counters.
func (k Kernel) Set(config datapath.Queueing) error {
	present := k.classes()
	if len(present) == 0 {
		if err := netlink.QdiscReplace(k.qdisc()); errors.Is(err, unix.ENOENT) {
			return errors.New("the kernel has no HTB qdisc; load the module sch_htb")
		} else if err != nil {
			return fmt.Errorf("add an HTB qdisc: %w", err)
		}
	}
	portRate := cmp.Or(config.Port.Limit, unlimited)
	err := netlink.ClassReplace(k.class(portClass, qdiscHandle, portRate, portRate, 0))

	// The kernel lets each class have its assured rate whatever the port's limit is, and shares the rest by quanta.
	var assured, least uint64 = 0, math.MaxUint64
	for _, q := range config.Queues {
		assured += assuredRate(q, config.Port)
		if q.Assured != 0 {
			least = min(least, assuredRate(q, config.Port))
		}
	}
	priorities := ranksOf(config.Queues)
	for _, q := range config.Queues {
		const frame, largestQuantum, lowestPriority = 1600, 200_000, 7
		rate, limit := assuredRate(q, config.Port), limitOf(q, config.Port)
		class := k.class(ClassOf(q.ID), portClass, uint64(max(float64(rate)*min(float64(portRate)/float64(assured), 1), 1)), limit, q.Burst)
		rank, _ := slices.BinarySearch(priorities, q.Priority)
		class.Prio, class.Quantum = uint32(min(rank, lowestPriority)), uint32(min(max(frame*rate/least, frame), largestQuantum))
		err = cmp.Or(err, netlink.ClassReplace(class), k.bound(q.ID, limit))
	}
	for _, c := range present {
		handle := c.Attrs().Handle
		if handle != portClass && !slices.ContainsFunc(config.Queues, func(q datapath.QueueConfig) bool { return ClassOf(q.ID) == handle }) {
			err = cmp.Or(err, netlink.ClassDel(c))
		}
	}
	if err != nil {
		return fmt.Errorf("set the classes of an HTB qdisc: %w", err)
	}
	return nil
}

func (k Kernel) class(handle, parent uint32, rate, limit, burst uint64) *netlink.HtbClass {
	ticks := func(rate uint64) uint32 {
		const longestMicros = 60e6
		micros := min(creditBucket(rate, burst).size/float64(rate)*1e6, longestMicros)
		return uint32(micros * netlink.TickInUsec())
	}
	return &netlink.HtbClass{
		ClassAttrs: netlink.ClassAttrs{LinkIndex: k.IfIndex, Handle: handle, Parent: parent},
		Rate:       rate, Ceil: limit, Buffer: ticks(rate), Cbuffer: ticks(limit), Quantum: 1 << 16,
	}
}

// bound limits a queue by its bytes; the default counts frames of any size. The library cannot set that limit.
func (k Kernel) bound(id datapath.QueueID, rate uint64) error {
	const largeSegments = 128 << 10
	bytes := min(max(float64(rate)*MaxDelay.Seconds(), largeSegments), mostRoom)
	request := nl.NewNetlinkRequest(unix.RTM_NEWQDISC, unix.NLM_F_CREATE|unix.NLM_F_REPLACE|unix.NLM_F_ACK)
	request.AddData(&nl.TcMsg{Ifindex: int32(k.IfIndex), Parent: ClassOf(id), Handle: (uint32(id) + 1) << 16})
	request.AddData(nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("bfifo")))
	request.AddData(nl.NewRtAttr(nl.TCA_OPTIONS, nl.Uint32Attr(uint32(bytes))))
	_, err := request.Execute(unix.NETLINK_ROUTE, 0)
	return err
}

// Clear removes the switch's qdisc, if the device has it.
func (k Kernel) Clear() error {
	if len(k.classes()) == 0 {
		return nil
	}
	if err := netlink.QdiscDel(k.qdisc()); err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("remove an HTB qdisc: %w", err)
	}
	return nil
}

// Counters returns what the kernel has counted for each queue.
func (k Kernel) Counters() (counters []datapath.QueueCounters) {
	for _, c := range k.classes() {
		if attrs := c.Attrs(); attrs.Handle != portClass && attrs.Statistics != nil {
			counters = append(counters, datapath.QueueCounters{
				ID:      datapath.QueueID(attrs.Handle - ClassOf(0)),
				Sent:    datapath.Counters{Packets: uint64(attrs.Statistics.Basic.Packets), Bytes: attrs.Statistics.Basic.Bytes},
				Dropped: uint64(attrs.Statistics.Queue.Drops),
			})
		}
	}
	slices.SortFunc(counters, func(a, b datapath.QueueCounters) int { return cmp.Compare(a.ID, b.ID) })
	return counters
}
