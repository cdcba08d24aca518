package server

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

const (
	// inboxBytes of requests are read ahead, and so may share one fsync.
	inboxBytes = 1 << 20
	// outboxBytes may be owed to a client before it counts as slow.
	outboxBytes = 4 << 20
	// itemBytes is what queueing anything costs beyond its text.
	itemBytes = 64
	// writeBytes are written at a time, so that progress through a long backlog shows.
	writeBytes = 256 << 10
	// farewell is how long a client has to take its last replies.
	farewell = 2 * time.Second
	// maxPerSession limits each of a connection's monitors, locks and blocked transactions.
	maxPerSession = 1000
)

// session is one connection: a goroutine that reads it, one that answers, and one that writes.
type session struct {
	server *Server
	conn   net.Conn
	remote *remote
	inbox  *queue[*jsonrpc.Message]
	outbox *queue[[]byte]
	ended  chan struct{}

	aware     atomic.Bool  // it need not be disconnected when databases change
	heard     atomic.Int64 // when it last showed life, as time since started
	started   time.Time
	retune    chan struct{} // the probe interval changed
	waiting   sync.WaitGroup
	claims    map[string]*claim // guarded by the lock table
	holdsLock func(string) bool

	mu       sync.Mutex // guards the rest, and each monitor's state
	monitors map[string]*monitor
	blocked  map[string]chan struct{} // by request ID; closing one cancels the transaction
}

func newSession(s *Server, conn net.Conn, from *remote) *session {
	c := &session{
		server: s, conn: conn, remote: from, inbox: newQueue[*jsonrpc.Message](inboxBytes), outbox: newQueue[[]byte](outboxBytes),
		ended: make(chan struct{}), started: time.Now(), retune: make(chan struct{}, 1),
		claims: map[string]*claim{}, monitors: map[string]*monitor{}, blocked: map[string]chan struct{}{},
	}
	c.holdsLock = func(name string) bool { return s.locks.holds(c, name) }
	return c
}

// run returns why the connection ended.
func (c *session) run() error {
	var workers sync.WaitGroup
	var readErr, writeErr, probeErr error
	answered := make(chan struct{})
	workers.Go(func() { readErr = c.read() })
	workers.Go(func() { writeErr = c.write() })
	workers.Go(func() { probeErr = c.probe(answered) })
	for requests := c.inbox.take(); requests != nil; requests = c.inbox.take() {
		c.answer(requests)
		c.inbox.done()
	}
	close(answered)
	c.outbox.close()
	c.hangUp()
	c.release()
	workers.Wait()
	return cmp.Or(probeErr, readErr, writeErr, io.EOF)
}

// release gives up the session's locks, monitors and blocked transactions.
func (c *session) release() {
	c.server.locks.releaseAll(c)
	c.mu.Lock()
	monitors, blocked := c.monitors, c.blocked
	c.monitors, c.blocked = nil, nil
	c.mu.Unlock()
	for _, m := range monitors {
		m.detach()
	}
	for _, cancel := range blocked {
		close(cancel)
	}
	c.waiting.Wait()
}

// hangUp stops reading. Requests that were read are still answered.
func (c *session) hangUp() {
	c.inbox.close()
	_ = c.conn.SetReadDeadline(time.Now())
	_ = c.conn.SetWriteDeadline(time.Now().Add(farewell))
}

func (c *session) isUnaware() bool { return !c.aware.Load() }

// Read notes that the client is alive, even in the middle of a long message.
func (c *session) Read(p []byte) (int, error) {
	n, err := c.conn.Read(p)
	c.heard.Store(int64(time.Since(c.started)))
	return n, err
}

func (c *session) read() error {
	defer c.inbox.close()
	reader := jsonrpc.NewReader(c, c.server.options.MaxMessageBytes)
	for c.inbox.waitForRoom() {
		message, err := reader.Read()
		if isDeparture(err) {
			return nil
		} else if err != nil {
			c.server.log.Warn("dropping a client that sent a bad message", zap.String("peer", c.peer()), zap.Error(err))
			return err
		}
		c.inbox.push(message.Size+itemBytes, &message)
	}
	return nil
}

func isDeparture(err error) bool {
	return err != nil && (errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, net.ErrClosed) ||
		errors.Is(err, io.ErrClosedPipe) || errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, syscall.ECONNRESET) || errors.Is(err, syscall.EPIPE))
}

func (c *session) peer() string {
	if address, ok := c.conn.RemoteAddr().(*net.TCPAddr); ok {
		return address.String()
	}
	return "local"
}

// send queues the pieces of whole messages, which must not change afterwards.
func (c *session) send(pieces ...[]byte) {
	bytes := 0
	for _, piece := range pieces {
		bytes += len(piece) + itemBytes
	}
	c.outbox.push(bytes, pieces...)
}

// write goes on draining after a failure, so that requests already read are still carried out.
func (c *session) write() (err error) {
	for pieces := c.outbox.take(); pieces != nil; pieces = c.outbox.take() {
		if err == nil {
			if err = c.writeAll(pieces); err != nil {
				_ = c.conn.SetReadDeadline(time.Now().Add(farewell))
			}
		}
		c.outbox.done()
		c.catchUp()
	}
	if isDeparture(err) {
		return nil
	}
	return err
}

func (c *session) writeAll(pieces [][]byte) error {
	for {
		var next net.Buffers
		for room := writeBytes; room > 0 && len(pieces) > 0; {
			n := min(room, len(pieces[0]))
			next, room = append(next, pieces[0][:n]), room-n
			if pieces[0] = pieces[0][n:]; len(pieces[0]) == 0 {
				pieces[0], pieces = nil, pieces[1:]
			}
		}
		if _, err := next.WriteTo(c.conn); err != nil || len(pieces) == 0 {
			return err
		}
		// Its answer to a probe would wait behind the backlog, so taking that shows life too.
		c.heard.Store(int64(time.Since(c.started)))
	}
}

// probe asks a silent client for an echo, and drops it if it stays silent as long again.
func (c *session) probe(stop <-chan struct{}) error {
	var asked time.Duration
	for {
		var alarm <-chan time.Time
		if interval := c.remote.options.Load().probe; interval > 0 {
			now, heard := time.Since(c.started), time.Duration(c.heard.Load())
			if c.inbox.full() && !c.outbox.full() { // it is we who are not listening
				heard = now
			}
			due := max(heard, asked) + interval
			if now >= due && asked > heard {
				c.conn.Close()
				return fmt.Errorf("no response to an inactivity probe after %v", interval)
			} else if now >= due {
				asked, due = now, now+interval
				c.send(jsonrpc.AppendRequest(nil, `"echo"`, "echo", "[]"))
			}
			alarm = time.After(due - now)
		}
		select {
		case <-stop:
			return nil
		case <-c.retune:
		case <-alarm:
		}
	}
}

// signal wakes whoever waits on a channel of capacity 1, now or next time.
func signal(wake chan struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}
