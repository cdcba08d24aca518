// Package vhostuser stands between guests and a vhost-user backend, so that the backend
// can be replaced, even by one in another process, without a guest noticing.
//
// A Relay owns the guests' connections and passes every message on. It remembers
// those whose effect lasts, with their files, and tells them to the next backend. It
// never touches a ring, so packets cost it nothing. Its methods are for one goroutine.
package vhostuser

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/rights"
)

// redialGap lies between a client's attempts to reach its guest.
const redialGap = 200 * time.Millisecond

// Relay serves the guests of one socket.
type Relay struct {
	Path   string
	Client bool // the guest listens
	// Backend connects to the backend, once for each guest.
	Backend func() (*net.UnixConn, error)

	listener *net.UnixListener
	stop     context.CancelFunc // nil unless it runs
	running  sync.WaitGroup

	mu        sync.Mutex
	suspended []*guest
}

// Session is all that a relay needs to go on where another stopped. Its numbers are descriptors.
type Session struct {
	Listener []int // one, or none
	Guests   []Guest
}

// Guest is a connection, and the messages that set its backend up.
type Guest struct {
	Conn     int
	Messages []Message
}

// Close closes the descriptors.
func (s *Session) Close() {
	rights.Close(s.Listener...)
	for _, g := range s.Guests {
		rights.Close(g.Conn)
		(&setup{messages: g.Messages}).close()
	}
}

// Adopt takes over the session of a relay in another process, and its descriptors.
func (r *Relay) Adopt(s Session) (err error) {
	for _, fd := range s.Listener {
		r.listener, err = rights.Adopt[*net.UnixListener](fd, net.FileListener)
	}
	for _, handed := range s.Guests {
		g := &guest{setup: setup{messages: handed.Messages}}
		var connErr error
		if g.conn, connErr = rights.Adopt[*net.UnixConn](handed.Conn, net.FileConn); connErr != nil {
			g.setup.close()
			err = errors.Join(err, connErr)
			continue
		}
		r.suspended = append(r.suspended, g)
	}
	return err
}

// Listens reports whether the relay has its socket.
func (r *Relay) Listens() bool { return r.listener != nil }

// Listen makes the socket of a relay that is no client.
func (r *Relay) Listen() (err error) {
	if r.listener, err = net.ListenUnix("unix", &net.UnixAddr{Name: r.Path}); err == nil {
		r.listener.SetUnlinkOnClose(false)
	}
	return err
}

// Run returns once the guests that it has are served again, and goes on to take new ones.
func (r *Relay) Run() {
	var ctx context.Context
	ctx, r.stop = context.WithCancel(context.Background())
	guests := r.suspended
	r.suspended = nil
	var ready, served sync.WaitGroup
	for _, g := range guests {
		ready.Add(1)
		served.Go(func() { r.serve(ctx, g, ready.Done) })
	}
	r.running.Go(func() {
		if r.Client {
			served.Wait()
			r.dial(ctx)
		} else {
			r.accept(ctx)
			served.Wait()
		}
	})
	ready.Wait()
}

func (r *Relay) dial(ctx context.Context) {
	for ctx.Err() == nil {
		if conn, err := net.DialUnix("unix", nil, &net.UnixAddr{Name: r.Path}); err == nil {
			r.serve(ctx, &guest{conn: conn}, func() {})
		}
		pause(ctx)
	}
}

func pause(ctx context.Context) {
	select {
	case <-ctx.Done():
	case <-time.After(redialGap):
	}
}

func (r *Relay) accept(ctx context.Context) {
	_ = r.listener.SetDeadline(time.Time{}) // it is open
	interrupted := make(chan struct{})
	context.AfterFunc(ctx, func() {
		_ = r.listener.SetDeadline(time.Now())
		close(interrupted)
	})
	for ctx.Err() == nil {
		if conn, err := r.listener.AcceptUnix(); err == nil {
			r.running.Go(func() { r.serve(ctx, &guest{conn: conn}, func() {}) })
		} else {
			pause(ctx) // descriptors may have run out
		}
	}
	<-interrupted
}

func (r *Relay) serve(ctx context.Context, g *guest, ready func()) {
	backend, err := r.Backend()
	if err == nil {
		defer backend.Close()
		err = g.replay(backend)
	}
	if ready(); err != nil || !g.relay(ctx, backend) {
		g.close()
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.suspended = append(r.suspended, g)
}

// Suspend stops the backend's devices, and leaves the guests waiting until Run. The
// descriptors of the session remain the relay's. A guest that cannot be moved is cut off.
func (r *Relay) Suspend() (s Session) {
	if r.stop != nil {
		r.stop()
		r.running.Wait()
		r.stop = nil
	}
	if r.listener != nil {
		s.Listener = []int{rights.Of(r.listener)}
	}
	for _, g := range r.suspended {
		s.Guests = append(s.Guests, Guest{rights.Of(g.conn), g.ordered()})
	}
	return s
}

// Close ends the relay, and removes its socket unless it was suspended for another.
func (r *Relay) Close() (err error) {
	if r.stop != nil && r.listener != nil {
		if err = os.Remove(r.Path); errors.Is(err, os.ErrNotExist) {
			err = nil
		}
	}
	r.Suspend()
	for _, g := range r.suspended {
		g.close()
	}
	if r.listener != nil {
		r.listener.Close()
	}
	r.listener, r.suspended = nil, nil
	return err
}
