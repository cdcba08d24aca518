package device

import (
	"sync"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
)

const (
	linkPeriod = 100 * time.Millisecond
	// A transmit queue has stopped if it takes nothing for this long while the link is up.
	stallTime = 3 * time.Second
	// stalled is an event of the monitor's own.
	stalled dpdk.Events = 1 << 16
)

// monitor follows a device's link, events and transmit queues on a goroutine of
// its own, which waits for nothing that is done to another port.
type monitor struct {
	options    Options
	wake, done chan struct{}
	running    sync.WaitGroup

	driver   sync.Mutex // held across calls to the driver; guards the next six
	watching bool
	port     dpdk.Port
	queues   []watchedQueue
	// With dipIsReset, a link that was up and then dipped does not come back without a reset.
	dipIsReset, wasUp, dipped bool

	mu     sync.Mutex // guards the rest
	link   linkState
	events dpdk.Events // that nobody has acted on
}

type linkState struct {
	dpdk.Link
	adminDown bool
	resets    uint64
}

// watchedQueue is a transmit queue, and its counts when they were last read.
type watchedQueue struct {
	*txProgress
	seen         txProgress
	refusedSince time.Time // zero if it has moved since
}

// hasStalled reads counts that a PMD writes, as whole words.
//
//go:norace
func (q *watchedQueue) hasStalled(linkUp bool, now time.Time) bool {
	before := q.seen
	q.seen.moved, q.seen.refused = q.moved, q.refused
	switch {
	case !linkUp || q.seen.moved != before.moved:
		q.refusedSince = time.Time{}
	case q.seen.refused == before.refused:
	case q.refusedSince.IsZero():
		q.refusedSince = now
	default:
		return now.Sub(q.refusedSince) >= stallTime
	}
	return false
}

func (m *monitor) begin(options Options) {
	m.options, m.wake, m.done = options, make(chan struct{}, 1), make(chan struct{})
	m.running.Go(func() {
		for ticks := time.Tick(linkPeriod); ; m.poll() {
			select {
			case <-ticks:
			case <-m.wake:
			case <-m.done:
				return
			}
		}
	})
}

func (m *monitor) end() {
	close(m.done)
	m.running.Wait()
}

// watch begins to follow a device that has started.
func (m *monitor) watch(port dpdk.Port, queues []txProgress, dipIsReset bool) {
	m.driver.Lock()
	first := m.queues == nil
	m.watching, m.port, m.queues = true, port, make([]watchedQueue, len(queues))
	m.dipIsReset, m.wasUp, m.dipped = dipIsReset, false, false
	for i := range queues {
		m.queues[i].txProgress = &queues[i]
	}
	m.mu.Lock()
	if m.events &^= stalled; first {
		m.link.Link = port.Link() // which is no change
	}
	m.mu.Unlock()
	m.driver.Unlock()
	m.poll()
}

// pause takes the link down, as the device is about to stop.
func (m *monitor) pause() {
	m.driver.Lock()
	defer m.driver.Unlock()
	m.watching = false
	m.setLink(dpdk.Link{})
}

// apart makes a call to the driver while the monitor makes none.
func (m *monitor) apart(call func() error) error {
	m.driver.Lock()
	defer m.driver.Unlock()
	return call()
}

func (m *monitor) poll() {
	m.driver.Lock()
	defer m.driver.Unlock()
	if !m.watching {
		return
	}
	var link dpdk.Link
	if m.isSound() {
		link = m.port.Link()
	}
	if m.dipIsReset && m.dipped && link.Up {
		link.Up = false
		m.note(dpdk.NeedsReset)
	}
	m.wasUp, m.dipped = m.wasUp || link.Up, m.wasUp && !link.Up
	if link.Removed {
		m.note(dpdk.Removed)
	}
	up, now := m.setLink(link), time.Now()
	for i := range m.queues {
		if m.queues[i].hasStalled(up, now) {
			m.note(stalled)
		}
	}
}

// isSound reports whether the device has reported nothing that makes its link useless.
func (m *monitor) isSound() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.events&^dpdk.Recovered == 0
}

func (m *monitor) setLink(link dpdk.Link) (up bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if link.Up = link.Up && !m.link.adminDown; link.Up != m.link.Up {
		m.link.resets++
		m.options.Carrier(link.Up)
	}
	if link != m.link.Link {
		m.link.Link = link
		m.options.Changed()
	}
	return link.Up
}

func (m *monitor) setAdminDown(down bool) {
	m.mu.Lock()
	m.link.adminDown = down
	m.mu.Unlock()
	m.poll()
	m.options.Changed()
}

func (m *monitor) state() linkState {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.link
}

// note takes events from any thread.
func (m *monitor) note(events dpdk.Events) {
	m.mu.Lock()
	if m.events |= events &^ dpdk.LinkChanged; events&(dpdk.Recovered|dpdk.NeedsReset) != 0 {
		m.events &^= dpdk.Recovering
	}
	m.mu.Unlock()
	select {
	case m.wake <- struct{}{}:
	default:
	}
	if events != dpdk.LinkChanged {
		m.options.Changed()
	}
}

// takeEvents returns those that have come. Recovering stays for as long as it holds.
func (m *monitor) takeEvents() dpdk.Events {
	m.mu.Lock()
	defer m.mu.Unlock()
	events := m.events
	m.events &= dpdk.Recovering
	return events
}

// forgetEvents is for a device that has just been attached.
func (m *monitor) forgetEvents() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.events = 0
}
