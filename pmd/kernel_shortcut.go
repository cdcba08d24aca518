package pmd

import (
	"slices"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/pipeline"
	"github.com/dpdkswitchd/dpdkswitchd/pmd/shortcut"
)

const (
	// One frame in sampleEvery is looked at. It is prime, so that no pattern of a few connections hides one.
	sampleEvery = 13
	// collectEvery is how far counters lag behind a short cut.
	collectEvery = 2 * time.Millisecond
	// A short cut closes after a whole lease without frames. Its entry then rests for as long.
	lease = int64(time.Second)
	// A drain may keep other ports waiting for drainLimit. The gap to the next doubles while they fail.
	drainLimit                     = int64(5 * time.Millisecond)
	leastDrainGap, longestDrainGap = 100 * time.Millisecond, 10 * time.Second
)

// shortcuts is the kernel-port worker's account of the connections that the kernel
// forwards for it. Each stands in for one course, and closes before control
// learns that a megaflow or connection of it is gone.
type shortcuts struct {
	table  *shortcut.Table // nil until a port first has use for it
	wanted *portSet        // ports that the manager should attach it to

	cuts   [shortcut.MaxEntries]cut
	used   []*cut // open or resting
	unused []*cut
	open   map[shortcut.Key]*cut
	// tracked has the open ones that stand in for the tracker, by the key of their replies.
	tracked map[shortcut.Key]*cut

	unsampled int
	course    pipeline.Course // scratch
	probed    pipeline.Probed // likewise
	collectAt int64
	behind    bool // the last sample is bulk that a short cut waits for
	drainAt   int64
	drainGaps backoff.ExponentialBackOff
}

// cut is one short cut.
type cut struct {
	entry   shortcut.Entry
	key     shortcut.Key
	in, out *link
	course  pipeline.Course
	open    bool
	bulk    bool  // or else it carries the acknowledgements of one that is
	until   int64 // the end of its lease or rest
	// Frames that took it: ever, until this lease began, and as far as their fates are known.
	taken, takenBefore, settled uint64
}

func (s *shortcuts) start(table *shortcut.Table) {
	s.drainGaps = backoff.ExponentialBackOff{InitialInterval: leastDrainGap, Multiplier: 2, MaxInterval: longestDrainGap}
	s.table, s.open, s.used = table, make(map[shortcut.Key]*cut, len(s.cuts)), make([]*cut, 0, len(s.cuts))
	s.tracked = make(map[shortcut.Key]*cut, len(s.cuts))
	for i := range s.cuts {
		s.cuts[i].entry = shortcut.Entry(i)
		s.unused = append(s.unused, &s.cuts[i])
	}
}

// plain reports whether a link is a system port that does nothing to its frames but apply its MTU.
func (l *link) plain() bool {
	return l != nil && l.shape.IfIndex != 0 && l.up && l.ingress == nil && l.egress == nil && l.queues == nil && !l.shape.Queues
}

// keeps reports whether short cuts over an old plain link are right for l too.
func (l *link) keeps(old *link) bool {
	return l == old || l.plain() && l.Device == old.Device && l.shape == old.shape
}

// serve forwards a burst from a port.
func (w *kernelWorker) serve(l *link) {
	s := &w.shortcuts
	s.behind = false
	if _, caughtUp := w.serveBurst(l); !caughtUp && s.behind && w.now >= s.drainAt {
		w.drain(l)
	}
}

func (w *kernelWorker) serveBurst(l *link) (served, caughtUp bool) {
	frames := w.received[:l.Receive(w.Thread, 0, w.received[:])]
	if len(frames) > 0 {
		if len(w.shortcuts.tracked) > 0 {
			w.informTracker(l, frames)
		}
		w.sample(l, frames)
		w.receive(l, frames)
	}
	return len(frames) > 0, w == w.first && l.shortcut.attachment != nil && w.pipeline.Parked() == 0 && w.shortcuts.table.CatchUp(l.id, l.shape.FD)
}

// informTracker has it know what went round it, before it judges other frames of those connections.
func (w *kernelWorker) informTracker(l *link, frames []*packet.Buffer) {
	s, last := &w.shortcuts, shortcut.Key{}
	for _, b := range frames {
		key, ok := shortcut.KeyOf(l.shape.IfIndex, b.Bytes())
		if !ok || key == last {
			continue
		}
		last = key
		for _, c := range [...]*cut{s.open[key], s.tracked[key]} {
			if c != nil && c.open && !w.follow(c) {
				w.closeShortcut(c)
			}
		}
	}
}

// follow brings a short cut and its connections up to date with each other, and reports whether those are as they were.
func (w *kernelWorker) follow(c *cut) bool {
	if !c.course.Tracked() {
		return true
	}
	var news *conntrack.Progress
	if progress, moved := w.shortcuts.table.Progress(c.entry); moved {
		news = &progress
	}
	bounds, holds := w.pipeline.Follow(&c.course, news)
	if holds {
		w.shortcuts.table.Bound(c.entry, &bounds)
	}
	return holds
}

// drain empties a port's socket, which TCP would keep full for as long as the worker
// is its bottleneck. Meanwhile acknowledgements wait, so senders stop after one window.
func (w *kernelWorker) drain(l *link) {
	s := &w.shortcuts
	for _, c := range s.used {
		if c.open && !c.bulk && c.out.id == l.id {
			s.table.Hold(c.entry)
		}
	}
	served, caughtUp := true, false
	for deadline := w.now + drainLimit; served && !caughtUp && w.now < deadline; w.shared.Counters.BusyNanos += w.tick() {
		served, caughtUp = w.serveBurst(l)
	}
	if caughtUp {
		s.drainGaps.Reset()
	}
	s.drainAt = w.now + int64(s.drainGaps.NextBackOff())
}

// sample looks for bulk TCP, and for its acknowledgements.
func (w *kernelWorker) sample(l *link, frames []*packet.Buffer) {
	s := &w.shortcuts
	if !l.plain() || l.shortcut.refused {
		return
	}
	for ; s.unsampled < len(frames); s.unsampled += sampleEvery {
		b := frames[s.unsampled]
		bulk := b.IsLargeSegment()
		if !bulk && len(s.open) == 0 {
			continue
		}
		key, ok := shortcut.KeyOf(l.shape.IfIndex, b.Bytes())
		if !ok {
			continue
		}
		if c := s.open[key]; c == nil {
			w.offer(l, b, key, bulk)
		} else if bulk {
			c.bulk, s.behind = true, true
		}
	}
	s.unsampled -= len(frames)
}

// offer opens a short cut for a frame's connection, if the kernel can do all that the worker would.
func (w *kernelWorker) offer(in *link, b *packet.Buffer, key shortcut.Key, bulk bool) {
	const pushFlag = 0x08 // it comes and goes within bulk
	s := &w.shortcuts
	if w.memory.Capturing() || !w.pipeline.Probe(in.id, b, &s.course, &s.probed) || s.probed.Mask.TCPFlags.Get()&pushFlag != 0 {
		return
	}
	out := w.links[s.course.Port].Load()
	if !out.plain() || b.SegmentLen() > out.shape.MTU+packet.EthernetLen {
		return
	}
	if !bulk {
		if forth := s.open[key.Reverse(out.shape.IfIndex)]; forth == nil || !forth.bulk {
			return
		}
	}
	if out.server != w.first && in.shortcut.attachment != nil {
		s.wanted.add(out.id) // for the acknowledgements
	}
	if in.shortcut.attachment == nil || w != w.first {
		s.wanted.add(in.id)
		return
	}
	if len(s.unused) > 0 {
		w.openShortcut(in, out, b, key, bulk)
	}
}

// openShortcut opens one for the course that was last probed.
func (w *kernelWorker) openShortcut(in, out *link, sample *packet.Buffer, key shortcut.Key, bulk bool) {
	s := &w.shortcuts
	c, replies := s.unused[len(s.unused)-1], key.Reverse(out.shape.IfIndex)
	route := shortcut.Route{In: in.id, Mask: &s.probed.Mask, IfIndex: out.shape.IfIndex, MTU: out.shape.MTU}
	if s.probed.Rewrites {
		route.Rewritten = s.probed.Start[:]
	}
	if s.course.Tracked() {
		// Only this worker can inform the tracker before it judges a reply.
		bounds, holds := w.pipeline.Follow(&s.course, nil)
		if route.Bounds = &bounds; !holds || out.server != w || s.tracked[replies] != nil {
			return
		}
	}
	if !s.table.Open(c.entry, &key, sample.Bytes(), &route) {
		return
	}
	*c = cut{entry: c.entry, key: key, in: in, out: out, course: s.course, open: true, bulk: bulk, until: w.now + lease}
	if s.unused, s.used, s.open[key] = s.unused[:len(s.unused)-1], append(s.used, c), c; c.course.Tracked() {
		s.tracked[replies] = c
	}
}

// reviewShortcuts closes those that are no longer right, or all of them.
func (w *kernelWorker) reviewShortcuts(all bool) {
	all = all || w.memory.Capturing()
	for _, c := range w.shortcuts.used {
		if c.open && (all || !w.pipeline.Live(&c.course) || !w.follow(c) || !w.links[c.in.id].Load().keeps(c.in) || !w.links[c.out.id].Load().keeps(c.out)) {
			w.closeShortcut(c)
		}
	}
}

func (w *kernelWorker) closeShortcut(c *cut) {
	w.countTaken(c, w.shortcuts.table.Shut(c.entry, &c.key))
	w.countFates(c)
	if w.follow(c); c.course.Tracked() {
		delete(w.shortcuts.tracked, c.key.Reverse(c.out.shape.IfIndex))
	}
	c.open, c.until = false, monotonic()+lease
	delete(w.shortcuts.open, c.key)
}

// collect counts what the kernel has forwarded, and ends leases and rests.
func (w *kernelWorker) collect() {
	s := &w.shortcuts
	if len(s.used) == 0 || w.now < s.collectAt {
		return
	}
	s.collectAt = w.now + int64(collectEvery)
	s.used = slices.DeleteFunc(s.used, func(c *cut) (rested bool) {
		if c.open && w.follow(c) {
			w.countTaken(c, s.table.Taken(c.entry))
		} else if c.open {
			w.closeShortcut(c)
		}
		w.countFates(c)
		switch {
		case w.now < c.until:
		case !c.open:
			w.shared.Ports[c.out.id].Drops[datapath.DropTxQueueFull] += c.taken - min(c.settled, c.taken)
			s.unused, rested = append(s.unused, c), true
		case c.taken == c.takenBefore || c.settled < c.takenBefore: // it is idle, or a program ahead of ours keeps its frames
			w.closeShortcut(c)
		default:
			c.takenBefore, c.until = c.taken, w.now+lease
		}
		return rested
	})
}

func (w *kernelWorker) countTaken(c *cut, taken datapath.Counters) {
	if taken.Packets == 0 {
		return
	}
	c.taken += taken.Packets
	c.in.shortcut.packets.Add(taken.Packets)
	w.shared.Ports[c.in.id].Rx.Add(taken)
	w.shared.Counters.Packets += taken.Packets
	w.pipeline.CountHits(&c.course, taken)
}

func (w *kernelWorker) countFates(c *cut) {
	if sent, refused := w.shortcuts.table.Fates(c.entry); sent.Packets+refused.Packets > 0 {
		c.settled += sent.Packets + refused.Packets
		w.shared.Ports[c.out.id].Tx.Add(sent)
		w.shared.Ports[c.out.id].Drops[datapath.DropTxQueueFull] += refused.Packets
	}
}
