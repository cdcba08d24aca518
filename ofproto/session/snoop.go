package session

import (
	"context"
	"io"
	"net"
	"slices"
	"sync"
	"sync/atomic"
)

// snoopBacklog is how far a snooper may fall behind before it misses messages.
const snoopBacklog = 16 << 20

// snoopers is safe for concurrent use.
type snoopers struct {
	mu  sync.Mutex                // for changes
	all atomic.Pointer[[]*outbox] // never changed in place
}

func (s *snoopers) add(out *outbox) {
	s.edit(func(all []*outbox) []*outbox { return append(all, out) })
}

func (s *snoopers) remove(out *outbox) {
	s.edit(func(all []*outbox) []*outbox { return slices.DeleteFunc(all, func(o *outbox) bool { return o == out }) })
}

func (s *snoopers) edit(change func([]*outbox) []*outbox) {
	s.mu.Lock()
	defer s.mu.Unlock()
	var all []*outbox
	if old := s.all.Load(); old != nil {
		all = slices.Clone(*old)
	}
	s.all.Store(new(change(all)))
}

// snoop shows a peer the messages between the bridge and its primary controllers.
func (b *Bridge) snoop(socket net.Conn) error {
	in, out := newInbox(socket), newOutbox()
	// Before the greeting, so that a peer misses nothing once it has had ours.
	b.snoopers.add(out)
	defer b.snoopers.remove(out)
	if _, err := b.greet(socket, in); err != nil {
		return err
	}
	b.Switch.Go(func(context.Context) {
		_, _ = io.Copy(io.Discard, socket) // however it ends, the snooper has left
		out.close()
	})
	return out.Drain(socket)
}

func (c *conn) showSnoopers(messages []byte) {
	all := c.b.snoopers.all.Load()
	if all == nil || !c.primary() {
		return
	}
	for _, out := range *all {
		if out.backlog() < snoopBacklog {
			out.send(messages)
		}
	}
}
