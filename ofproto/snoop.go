package ofproto

import (
	"bufio"
	"io"
	"net"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// snoopBacklog is how far a snooper may fall behind before it misses messages.
const snoopBacklog = 16 << 20

// snoop shows a peer the messages between the bridge and its primary controllers.
func (b *Bridge) snoop(socket net.Conn) error {
	in, out := bufio.NewReaderSize(socket, openflow.MaxMessageLen+1), newOutbox()
	// Before the greeting, so that a peer misses nothing once it has had ours.
	b.s.lock()
	b.snoopers[out] = struct{}{}
	b.s.unlock()
	defer func() {
		b.s.lock()
		defer b.s.unlock()
		delete(b.snoopers, out)
	}()
	if _, err := b.greet(socket, in); err != nil {
		return err
	}
	b.s.running.Go(func() {
		_, _ = io.Copy(io.Discard, in) // however it ends, the snooper has left
		out.close()
	})
	return out.drain(socket)
}

func (c *conn) showSnoopers(messages []byte) {
	if len(c.b.snoopers) == 0 || !c.primary() {
		return
	}
	for out := range c.b.snoopers {
		if out.backlog() < snoopBacklog {
			out.send(messages)
		}
	}
}
