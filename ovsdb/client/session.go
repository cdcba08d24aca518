package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
)

// Config says how a Session reaches its server.
type Config struct {
	// Targets are tried in turn. Each is as for Dial, and its files are read anew each time.
	Targets []string
	TLS     TLSFiles
	// Dial, if it is set, takes the place of both.
	Dial func(context.Context) (net.Conn, error)

	// Probe is the interval of Client.Probe. Zero is 5 s, and a negative one sends none.
	Probe time.Duration
	// MaxBackoff is about the longest pause between two tries. Zero is 2 s.
	MaxBackoff time.Duration
	// Changed, if it is set, is called with nil for each new connection, and with the reason
	// for each that ends or cannot be made. The session does not reconnect while it runs.
	Changed func(error)
}

// Session is a connection that is made again whenever it ends. It is safe for concurrent use.
//
// Its monitors go on where they were: once it is back, Take returns the net changes since the
// last call, those made meanwhile included. Locks end with their connection.
type Session struct {
	config  Config
	ctx     context.Context
	stop    context.CancelFunc
	running sync.WaitGroup

	joining sync.Mutex // held while monitors are resumed, or one is forgotten

	mu       sync.Mutex // guards the rest
	monitors []*Monitor
	current  *Client       // nil while there is no connection
	changed  chan struct{} // closed and replaced when current is
	lastErr  error
}

// Connect returns once there is a first connection, which it tries for until ctx ends.
func Connect(ctx context.Context, config Config) (*Session, error) {
	if len(config.Targets) == 0 && config.Dial == nil {
		return nil, errors.New("a session needs a target, such as unix:/var/run/openvswitch/db.sock")
	}
	for _, target := range config.Targets {
		if _, err := stream.Parse(target, stream.OVSDBPort, ""); err != nil {
			return nil, err
		}
	}
	config.Probe, config.MaxBackoff = cmp.Or(config.Probe, 5*time.Second), cmp.Or(config.MaxBackoff, 2*time.Second)
	s := &Session{config: config, changed: make(chan struct{})}
	s.ctx, s.stop = context.WithCancel(context.Background())
	s.running.Go(s.run)
	if _, err := s.Client(ctx); err != nil {
		s.Close()
		return nil, err
	}
	return s, nil
}

// Close ends the session for good.
func (s *Session) Close() {
	s.stop()
	s.running.Wait()
}

// Done is closed by Close.
func (s *Session) Done() <-chan struct{} { return s.ctx.Done() }

func (s *Session) run() {
	pauses := backoff.NewExponentialBackOff()
	pauses.InitialInterval, pauses.MaxInterval = min(20*time.Millisecond, s.config.MaxBackoff), s.config.MaxBackoff
	for try := 0; s.ctx.Err() == nil; try++ {
		c, err := s.dial(try)
		if err == nil {
			err = s.serve(c, pauses)
			c.Close()
		}
		if s.ctx.Err() == nil {
			s.publish(nil, err)
			s.tell(err)
		}
		select {
		case <-s.Done():
		case <-time.After(pauses.NextBackOff()):
		}
	}
}

func (s *Session) dial(try int) (*Client, error) {
	const patience = 10 * time.Second
	ctx, cancel := context.WithTimeout(s.ctx, patience)
	defer cancel()
	if s.config.Dial == nil {
		return Dial(ctx, s.config.Targets[try%len(s.config.Targets)], s.config.TLS)
	}
	conn, err := s.config.Dial(ctx)
	if err != nil {
		return nil, err
	}
	return New(conn), nil
}

// serve returns why the connection ended.
func (s *Session) serve(c *Client, pauses backoff.BackOff) error {
	if s.config.Probe > 0 {
		c.Probe(s.config.Probe)
	}
	if err := s.resume(c); err != nil {
		return err
	}
	began := time.Now()
	s.tell(nil)
	select {
	case <-s.Done():
	case <-c.Done():
	}
	if time.Since(began) > s.config.MaxBackoff { // a server that hangs up at once is not hammered
		pauses.Reset()
	}
	return c.Err()
}

func (s *Session) resume(c *Client) error {
	s.joining.Lock()
	defer s.joining.Unlock()
	s.mu.Lock()
	monitors := slices.Clone(s.monitors)
	s.mu.Unlock()
	if err := c.Echo(s.ctx); err != nil {
		return err
	}
	for _, m := range monitors {
		if err := m.attach(s.ctx, c); err != nil {
			return fmt.Errorf("cannot resume a monitor of %s: %w", m.database, err)
		}
	}
	s.publish(c, nil)
	return nil
}

func (s *Session) publish(c *Client, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	close(s.changed)
	s.current, s.lastErr, s.changed = c, err, make(chan struct{})
}

func (s *Session) tell(err error) {
	if s.config.Changed != nil {
		s.config.Changed(err)
	}
}

// Client waits for a connection on which every monitor has caught up. Use it for one call, or for a lock, and do not close it.
func (s *Session) Client(ctx context.Context) (*Client, error) {
	for {
		s.mu.Lock()
		c, changed, lastErr := s.current, s.changed, s.lastErr
		s.mu.Unlock()
		if c != nil && c.Err() == nil {
			return c, nil
		}
		select {
		case <-changed:
		case <-s.Done():
			return nil, fmt.Errorf("the session has ended: %w", net.ErrClosed)
		case <-ctx.Done():
			return nil, errors.Join(ctx.Err(), lastErr)
		}
	}
}

// Transact waits for a connection. A transaction is never sent twice, so if the connection
// ends under it, the error is that of Client.Err and it may or may not have happened.
func (s *Session) Transact(ctx context.Context, database string, operations ...Operation) ([]Result, error) {
	c, err := s.Client(ctx)
	if err != nil {
		return nil, err
	}
	return c.Transact(ctx, database, operations...)
}

// Monitor is that of a Client, and outlasts connections.
func (s *Session) Monitor(ctx context.Context, database string, tables map[string]Interest) (*Monitor, error) {
	m := newMonitor(database, tables)
	for m.session = s; ; {
		c, err := s.Client(ctx)
		if err != nil {
			return nil, err
		}
		if err = m.attach(ctx, c); err == nil && s.remember(m, c) {
			return m, nil
		} else if c.Err() == nil {
			return nil, err
		}
	}
}

// remember reports false if the connection has ended, as the next may then have been made without the monitor.
func (s *Session) remember(m *Monitor, c *Client) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c.Err() != nil {
		return false
	}
	s.monitors = append(s.monitors, m)
	return true
}

func (s *Session) forget(m *Monitor) {
	s.joining.Lock()
	defer s.joining.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.monitors = slices.DeleteFunc(s.monitors, func(other *Monitor) bool { return other == m })
}
