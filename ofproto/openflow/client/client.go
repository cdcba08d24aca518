// Package client is the controller's end of an OpenFlow connection, for
// programs that load and read a switch: this one, or Open vSwitch.
//
// A Conn belongs to one goroutine. Its own reader never waits for that one, and
// answers the switch's probes, so the owner may send any amount before it reads.
package client

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// Conn is a connection in OpenFlow 1.3 or later.
type Conn struct {
	// Codec has the agreed version. Set its TLV before reading flows that use tunnel options.
	Codec openflow.Codec

	socket  net.Conn
	xid     uint32
	unsent  []byte
	refusal error // the first since the last reply was returned

	mu      sync.Mutex
	inbox   [][]byte
	lost    error
	arrived chan struct{}
}

// Refusal is the switch's error for a message.
type Refusal struct {
	XID uint32
	Err error
}

func (r *Refusal) Error() string { return "the switch refused it: " + r.Err.Error() }
func (r *Refusal) Unwrap() error { return r.Err }

// Dial connects to unix:PATH, tcp:HOST[:PORT] or ssl:HOST[:PORT]. Only the last needs keys.
func Dial(ctx context.Context, target string, keys *stream.TLS) (*Conn, error) {
	parsed, err := stream.Parse(target, stream.OpenFlowPort, "")
	if err != nil {
		return nil, err
	}
	socket, err := stream.Dial(ctx, parsed, keys)
	if err != nil {
		return nil, err
	}
	c := &Conn{socket: socket, arrived: make(chan struct{}, 1)}
	go c.read()
	c.Send(&openflow.Hello{Versions: openflow.ControllerVersions})
	hello, err := c.next(ctx)
	if err == nil {
		if c.Codec.Version, err = openflow.Negotiate(openflow.ControllerVersions, hello); err != nil {
			err = errors.New("the bridge's protocols column must allow OpenFlow13, OpenFlow14 or OpenFlow15")
		}
	}
	if err != nil {
		c.Close()
		return nil, fmt.Errorf("%s: %w", target, err)
	}
	return c, nil
}

// Close ends the connection, which discards its open bundles.
func (c *Conn) Close() { c.socket.Close() }

func (c *Conn) read() {
	const echoRequest, echoReply = 2, 3
	in := bufio.NewReaderSize(c.socket, openflow.MaxMessageLen+1)
	for {
		message, err := readMessage(in)
		if err == nil && message[1] == echoRequest {
			message[1] = echoReply
			go c.socket.Write(message) //nolint:errcheck // a broken connection shows in the next read
			continue
		}
		c.mu.Lock()
		if c.lost = err; err == nil {
			c.inbox = append(c.inbox, message)
		}
		c.mu.Unlock()
		select {
		case c.arrived <- struct{}{}:
		default:
		}
		if err != nil {
			return
		}
	}
}

func readMessage(in *bufio.Reader) ([]byte, error) {
	header, err := in.Peek(openflow.HeaderLen)
	if err != nil {
		return nil, fmt.Errorf("the OpenFlow connection ended: %w", err)
	}
	if openflow.MessageLen(header) < openflow.HeaderLen {
		return nil, errors.New("the peer does not speak OpenFlow")
	}
	message := make([]byte, openflow.MessageLen(header))
	_, err = io.ReadFull(in, message)
	return message, err
}

// next sends what is queued, and returns the next message.
func (c *Conn) next(ctx context.Context) ([]byte, error) {
	if len(c.unsent) > 0 {
		stop := context.AfterFunc(ctx, c.Close)
		_, err := c.socket.Write(c.unsent)
		if c.unsent = c.unsent[:0]; !stop() {
			return nil, ctx.Err()
		} else if err != nil {
			return nil, err
		}
	}
	for {
		c.mu.Lock()
		inbox, lost := c.inbox, c.lost
		c.inbox = inbox[min(1, len(inbox)):]
		c.mu.Unlock()
		if len(inbox) > 0 {
			return inbox[0], nil
		} else if lost != nil {
			return nil, lost
		}
		select {
		case <-c.arrived:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// Send queues a message until the next Request or Barrier, and returns its xid. The xids count up by one.
func (c *Conn) Send(m openflow.Message) uint32 {
	c.xid++
	c.unsent = c.Codec.Append(c.unsent, c.xid, m)
	return c.xid
}

// Request sends a message, and hands each part of the reply, a *Reply, to take,
// which may be nil. It fails with the first *Refusal of this or an earlier message.
func Request[Reply any](ctx context.Context, c *Conn, request openflow.Message, take func(*Reply)) error {
	for xid := c.Send(request); ; {
		message, err := c.next(ctx)
		if err != nil {
			return err
		}
		const errorType = 1
		if openflow.XID(message) != xid && message[1] != errorType {
			continue
		}
		m, more, err := c.Codec.DecodeReply(message)
		if refusal, ok := m.(error); ok && c.refusal == nil {
			c.refusal = &Refusal{openflow.XID(message), refusal}
		}
		if openflow.XID(message) != xid || m == nil {
			continue
		}
		if err != nil {
			return fmt.Errorf("cannot read the switch's reply: %w", err)
		}
		if reply, ok := m.(*Reply); ok && take != nil {
			take(reply)
		}
		if !more {
			err, c.refusal = c.refusal, nil
			return err
		}
	}
}

// Keep10 asks for the extension of that name.
func (c *Conn) Keep10(ctx context.Context) error {
	c.Send(&openflow.Keep10{})
	return c.Barrier(ctx)
}

// Await returns when the switch sends anything but a probe, and forgets all that it has sent.
func (c *Conn) Await(ctx context.Context) error {
	_, err := c.next(ctx)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.inbox = nil
	return err
}

// Barrier returns once the switch has handled all that was sent, with the first *Refusal if there is one.
func (c *Conn) Barrier(ctx context.Context) error {
	return Request[openflow.BarrierReply](ctx, c, &openflow.BarrierRequest{}, nil)
}
