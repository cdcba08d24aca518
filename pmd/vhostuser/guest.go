package vhostuser

import (
	"context"
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"
)

// guest is one connection, and what was set up over it.
type guest struct {
	conn *net.UnixConn
	setup
}

func (g *guest) close() {
	g.conn.Close()
	g.setup.close()
}

// replay returns once a new backend is where the last one was.
func (g *guest) replay(backend *net.UnixConn) error {
	if len(g.messages) == 0 {
		return nil
	}
	err := backend.SetDeadline(time.Now().Add(patience))
	for _, m := range g.ordered() {
		if err == nil {
			err = m.write(backend)
		}
	}
	if err == nil {
		_, err = ask(backend, Message{Request: getFeatures})
	}
	return errors.Join(err, backend.SetDeadline(time.Time{}))
}

// relay passes messages both ways. It reports true if ctx has ended it, and the guest can go on with another backend.
func (g *guest) relay(ctx context.Context, backend *net.UnixConn) bool {
	if g.conn.SetDeadline(time.Time{}) != nil {
		return false
	}
	interrupt := func() { _ = g.conn.SetReadDeadline(time.Now()) } // fails only if it is closed
	defer context.AfterFunc(ctx, func() {
		interrupt()
		soon := time.Now().Add(patience)
		_, _ = g.conn.SetWriteDeadline(soon), backend.SetDeadline(soon) // likewise
	})()
	// A request for the features changes nothing, and its reply follows those of all
	// earlier requests. So one more reply than the guest has asked for marks the end.
	var asked atomic.Int64
	replies := make(chan error, 1)
	go func() {
		replies <- g.passReplies(backend, &asked)
		interrupt()
	}()
	err := g.passRequests(ctx, backend, &asked)
	if err == nil {
		err = (&Message{Request: getFeatures}).write(backend)
	}
	if err != nil {
		backend.Close()
		g.conn.Close()
	}
	return errors.Join(err, <-replies) == nil && !g.migrating && g.stopRings(backend) == nil
}

// passRequests returns nil once ctx has ended.
func (g *guest) passRequests(ctx context.Context, backend *net.UnixConn, asked *atomic.Int64) error {
	for ctx.Err() == nil {
		m, err := read(g.conn)
		if errors.Is(err, os.ErrDeadlineExceeded) && ctx.Err() != nil {
			break
		} else if err != nil {
			return err
		}
		if m.Request == getFeatures {
			asked.Add(1)
		}
		err = m.write(backend)
		if g.note(m); err != nil {
			return err
		}
	}
	return nil
}

func (g *guest) passReplies(backend *net.UnixConn, asked *atomic.Int64) error {
	for {
		m, err := read(backend)
		if err != nil || m.Request == getFeatures && asked.Add(-1) < 0 {
			return err
		}
		err = m.write(g.conn)
		if m.close(); err != nil {
			return err
		}
	}
}

// stopRings has the backend stop, and notes where each ring is to go on.
func (g *guest) stopRings(backend *net.UnixConn) error {
	for i := range g.messages {
		if m := &g.messages[i]; m.Request == setVringBase {
			reply, err := ask(backend, Message{Request: getVringBase, Payload: m.Payload})
			if err != nil {
				return err
			}
			m.Payload = reply.Payload
		}
	}
	return nil
}
