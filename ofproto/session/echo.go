package session

import (
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// A peer takes a switch that does not answer its echoes for dead. So they need no
// lock, and they overtake a request that takes long, such as a large bundle.

// overtakeAfter is how long an echo waits behind such a request.
const overtakeAfter = 10 * time.Millisecond

// lookout reads ahead for echoes while the connection's own goroutine is busy.
type lookout struct {
	posted   bool
	timer    *time.Timer
	relieved atomic.Bool
	done     chan struct{}
	answered uint64 // the echoes before this position of the stream have been
}

func (c *conn) isEcho(message []byte) bool {
	return openflow.IsEchoRequest(message) && openflow.Version(message[0]) == c.codec.Version
}

// answerEcho reports whether the message at a position of the stream is an echo request, and makes sure that it is answered.
func (c *conn) answerEcho(message []byte, position uint64) bool {
	if !c.isEcho(message) {
		return false
	}
	if position >= c.lookout.answered {
		c.lookout.answered = position + 1
		c.heard.Store(true)
		c.probing.Store(false)
		c.showSnoopers(message)
		codec := openflow.Codec{Version: c.codec.Version}
		c.send(codec.AppendReply(nil, message, &openflow.EchoReply{Data: message[openflow.HeaderLen:]}))
	}
	return true
}

// slowly runs work that may take long, in the connection's own goroutine. It must leave the inbox alone.
func (c *conn) slowly(work func()) {
	l := &c.lookout
	if l.posted {
		work()
		return
	}
	if l.posted = true; l.timer == nil {
		l.done, l.timer = make(chan struct{}), time.AfterFunc(time.Hour, c.lookOut)
	}
	l.timer.Reset(overtakeAfter)
	work()
	if l.posted = false; !l.timer.Stop() {
		l.relieved.Store(true)
		_ = c.socket.SetReadDeadline(time.Unix(1, 0)) // fails only if the read has
		<-l.done
		l.relieved.Store(false)
	}
}

// lookOut leaves any failure of a read to the connection's own goroutine, which meets it again.
func (c *conn) lookOut() {
	defer func() { c.lookout.done <- struct{}{} }()
	for position := c.in.position; ; {
		for message := c.in.at(position); message != nil; message = c.in.at(position) {
			c.answerEcho(message, position)
			position += uint64(len(message))
		}
		if c.socket.SetReadDeadline(time.Time{}) != nil || c.lookout.relieved.Load() {
			return
		}
		if err := c.in.readAhead(); err != nil && !errors.Is(err, os.ErrDeadlineExceeded) {
			return
		}
	}
}
