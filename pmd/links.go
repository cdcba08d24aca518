package pmd

import (
	"context"
	"fmt"
	"runtime"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/offheap"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
)

const (
	// fromLinksWords is the size of the ring of the link part's frames: room for one from each of 8,000 links.
	fromLinksWords = 1 << 18
	// linkSlice bounds the frames that are taken from a ring at a time.
	linkSlice = 256
)

// The values of linkHost.carriers.
const (
	deviceClosed = iota
	carrierDown
	carrierUp
)

// linkHost is the forwarder as its link part sees it. It shares no lock with the manager.
type linkHost struct {
	memory   *datapath.Memory
	carriers [datapath.MaxPorts]atomic.Uint32
	changed  atomic.Bool
	woken    atomic.Bool
	standsBy atomic.Bool
	probes   chan datapath.PortID

	// The first kernel-port worker forwards what the link part sends.
	head, tail datapath.Position
	writer     datapath.Writer
	outgoing   datapath.Reader

	incoming []datapath.Reader // by worker
	key      flow.Key          // scratch
	poll     [1]unix.PollFd
	timeout  unix.Timespec
}

func newLinkHost(memory *datapath.Memory) (*linkHost, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("create an eventfd: %w", err)
	}
	memory.LinkBell = datapath.NewBell(fd)
	h, words := &linkHost{memory: memory, poll: [1]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}}, offheap.Make[uint64](fromLinksWords)
	h.probes = make(chan datapath.PortID, datapath.MaxPorts)
	h.writer, h.outgoing = datapath.NewWriter(words, &h.head), datapath.NewReader(words, &h.head, &h.tail)
	return h, nil
}

// runLinks gives a link part a thread of its own, which goes before the host's other work if it may.
func runLinks(ctx context.Context, part datapath.LinkPart) {
	const niceness = -10
	runtime.LockOSThread()
	_ = unix.Setpriority(unix.PRIO_PROCESS, unix.Gettid(), niceness) // it needs CAP_SYS_NICE
	part.Run(ctx)
}

func (h *linkHost) Receive(take func(datapath.LinkID, []byte)) {
	for workers := h.memory.UsedWorkers(); len(h.incoming) < len(workers); {
		w := &workers[len(h.incoming)]
		h.incoming = append(h.incoming, datapath.NewReader(w.LinkFrames[:], &w.LinkHead, &w.LinkTail))
	}
	for i := range h.incoming {
		// All that waits now, so that no timer fires for want of a frame that has come.
		reader := &h.incoming[i]
		for end := h.memory.Workers[i].LinkHead.Load(); reader.Position() < end; {
			_, message := reader.Next()
			id, frame := datapath.GetPacket(message, &h.key)
			take(datapath.LinkID(id), frame)
		}
		reader.Done()
	}
}

// Send loses a frame if the worker is so far behind; every protocol repeats itself.
func (h *linkHost) Send(id datapath.LinkID, frame []byte) {
	if message := h.writer.Reserve(kindFrame, datapath.PacketWords(nil, frame), h.tail.Load()); message != nil {
		datapath.PutPacket(message, uint64(id), nil, frame)
		h.writer.Publish()
		h.memory.KernelBell.Ring()
	}
}

func (h *linkHost) Flush() {
	head := h.head.Load()
	waitUntil(func() bool { return h.tail.Load() >= head })
}

// forwardFromLinks is the first kernel-port worker's.
func (w *kernelWorker) forwardFromLinks() {
	reader := &w.linkHost.outgoing
	if !reader.Ready() {
		return
	}
	var key flow.Key
	for n := 0; n < linkSlice && reader.Ready(); n++ {
		_, message := reader.Next()
		id, frame := datapath.GetPacket(message, &key)
		w.pipeline.FromLink(datapath.LinkID(id), frame)
	}
	reader.Done()
}

func (h *linkHost) Carrier(device datapath.PortID) (up, open bool) {
	state := h.carriers[device%datapath.MaxPorts].Load()
	return state == carrierUp, state != deviceClosed
}

// setCarrier may be called from any thread.
func (h *linkHost) setCarrier(device datapath.PortID, up bool) {
	state := uint32(carrierDown)
	if up {
		state = carrierUp
	}
	if h.carriers[device].Swap(state) != state {
		h.changed.Store(true)
		h.Wake()
	}
}

func (h *linkHost) ProbeCarrier(device datapath.PortID) {
	select {
	case h.probes <- device:
	default: // it will ask again
	}
}

// probeCarriers has a goroutine to itself, as the kernel may keep it waiting.
func (f *fabric) probeCarriers(devices <-chan datapath.PortID) {
	for id := range devices {
		if l := f.links[id%datapath.MaxPorts].Load(); l != nil {
			if d, slow := l.Device.(device.SlowToTell); slow {
				d.ProbeCarrier()
			}
		}
	}
}

func (h *linkHost) TakeCarrierChanges() bool { return h.changed.Swap(false) }

func (h *linkHost) Publish(news *datapath.LinkNews) {
	h.memory.LinkNews.Store(news)
	h.memory.KernelBell.Ring()
}

func (h *linkHost) Wake() {
	h.woken.Store(true)
	h.memory.LinkBell.Ring()
}

func (h *linkHost) Wait(timeout time.Duration) {
	bell := h.memory.LinkBell
	bell.Arm()
	defer bell.Disarm()
	workers := h.memory.UsedWorkers()
	for i := range workers {
		if workers[i].LinkHead.Load() != workers[i].LinkTail.Load() {
			return
		}
	}
	if h.timeout = unix.NsecToTimespec(int64(timeout)); h.woken.Swap(false) {
		return
	}
	if n, _ := unix.Ppoll(h.poll[:], &h.timeout, nil); n > 0 { // waking early does no harm
		bell.Drain()
	}
}
