package pmd

import (
	"sync/atomic"
	"time"

	"github.com/cenkalti/backoff/v5"
	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/device"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/pipeline"
)

// fabric is what all workers share.
type fabric struct {
	memory           *datapath.Memory
	connections      *conntrack.Table
	links            [datapath.MaxPorts]atomic.Pointer[link]
	toKernel, toPMDs *handoff
}

// worker is the part that a PMD and a kernel-port worker have in common. Only
// its own thread uses it, but for do and stop.
type worker struct {
	*fabric
	device.Thread
	bursts   device.PMDThread // a PMD's Thread
	bell     *datapath.Bell   // a kernel-port worker's
	number   int
	core     int // a PMD's
	lanes    int // in use by all PMDs
	lane     int // a PMD's, which picks its transmit queues
	shared   *datapath.WorkerShared
	pipeline *pipeline.Pipeline
	idler    idler // a PMD's
	now      int64

	received [packet.MaxBurst]*packet.Buffer
	single   [1]*packet.Buffer
	staging  staging
	answers  pipeline.Answers
	backlogs backlogs

	request  atomic.Pointer[func()]
	stopping bool
	resting  bool
	stopped  chan struct{}
}

var epoch = time.Now()

// monotonic returns the workers' clock, in nanoseconds.
func monotonic() int64 { return int64(time.Since(epoch)) }

func (w *worker) init(f *fabric, number int) {
	w.fabric, w.number, w.shared, w.stopped = f, number, &f.memory.Workers[number], make(chan struct{})
	w.staging.bind(w)
	w.backlogs.ports = make([]datapath.PortID, 0, datapath.MaxPorts)
}

// enlist makes control wait for the worker's reading of commands.
func (w *worker) enlist() {
	w.shared.Running.Store(datapath.WorkerStarts)
	w.memory.WorkersUsed.Store(max(w.memory.WorkersUsed.Load(), uint64(w.number+1)))
}

func (w *worker) configure(settings *datapath.Settings) {
	w.idler.limit, w.idler.watchful = settings.SleepOn(w.core), !settings.SleepsReadily
	w.pipeline.VLANs, w.pipeline.DisableEMC = settings.VLANs, settings.DisableEMC
}

func (w *worker) polls() bool { return w.bell == nil }

// tick reads the clock, and returns the time since the last reading.
func (w *worker) tick() uint64 {
	before := w.now
	w.now = monotonic()
	w.pipeline.SetTime(w.now)
	return uint64(w.now - before)
}

// do runs fn on the worker's thread, between bursts, and waits for it. On a PMD,
// fn must neither allocate nor block. The caller holds the manager's mutex.
func (w *worker) do(fn func()) {
	w.request.Store(&fn)
	if !w.polls() {
		w.bell.Ring()
	}
	waitUntil(func() bool { return w.request.Load() == nil })
}

// waitUntil polls for what a worker does within microseconds. A PMD cannot
// signal a goroutine without entering the scheduler.
func waitUntil(done func() bool) {
	pauses := backoff.ExponentialBackOff{InitialInterval: 10 * time.Microsecond, Multiplier: 2, MaxInterval: time.Millisecond}
	for !done() {
		_ = unix.Nanosleep(&unix.Timespec{Nsec: int64(pauses.NextBackOff())}, nil) // waking early does no harm
	}
}

// awaitWarmth returns once the worker has the megaflows of the ports that it serves.
func (w *worker) awaitWarmth() {
	waitUntil(func() (warm bool) {
		w.do(func() { warm = w.pipeline.Warm() })
		return warm
	})
}

// attend serves the manager and control, and reports whether either had sent anything.
func (w *worker) attend() (busy bool) {
	if fn := w.request.Load(); fn != nil {
		(*fn)()
		w.request.Store(nil)
		busy = true
	}
	if w.pipeline.CommandsWait() {
		w.pipeline.ApplyCommands()
		busy = true
	}
	if w.pipeline.ExpiryDue() {
		w.pipeline.Expire()
		busy = true
	}
	if w.answers.Wait() {
		w.answers.Send(w.pipeline)
		busy = true
	}
	return len(w.backlogs.ports) > 0 && w.release() || busy
}

func (w *worker) stop() {
	w.do(func() { w.stopping = true })
	<-w.stopped
}

// retire is the last thing that the worker's thread does.
func (w *worker) retire() {
	w.shared.Running.Store(0)
	w.memory.SyncBell.Ring()
	w.pipeline.Close()
	w.Close()
	close(w.stopped)
}

func (w *worker) receive(l *link, frames []*packet.Buffer) {
	if w.memory.Capturing() {
		w.shared.Capture(w.memory.Shared, datapath.Place(l.id), datapath.Arrives, 0, frames...)
	}
	if l.ingress != nil {
		all := measure(frames)
		frames = w.police(l.ingress, l, frames, datapath.DropIngressPolicer)
		// The pipeline counts those that passed.
		w.shared.Ports[l.id].Rx.Add(all.Minus(measure(frames)))
	}
	if len(frames) > 0 {
		w.pipeline.Receive(l.id, frames)
	}
}

// AllocAll takes a burst of buffers in one call, where the thread has such a call.
func (w *worker) AllocAll(into []*packet.Buffer, length int) bool {
	return w.bursts != nil && length <= device.StandardFrame && w.bursts.AllocBurst(into)
}

func measure(frames []*packet.Buffer) datapath.Counters {
	return datapath.Counters{Packets: uint64(len(frames)), Bytes: packet.SurveyOf(frames).Bytes}
}

func (w *worker) drop(port datapath.PortID, frames []*packet.Buffer, reason datapath.DropReason) {
	w.memory.CountDrops(w.shared, port, reason, frames...)
	w.Free(frames)
}

func (w *worker) dropOne(port datapath.PortID, b *packet.Buffer, reason datapath.DropReason) {
	w.single[0] = b
	w.drop(port, w.single[:], reason)
}
