package stream

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"
	"go.uber.org/zap"
	"golang.org/x/sync/semaphore"
)

const (
	firstBackoff      = time.Second
	defaultMaxBackoff = 8 * time.Second
	connectTimeout    = 10 * time.Second // also for a peer to finish its TLS handshake
	acceptPause       = 100 * time.Millisecond
)

// MaxConnections is how many peers one listener serves at a time.
const MaxConnections = 4096

var errCrowded = fmt.Errorf("a listener serves at most %d connections; close some, or add another listener", MaxConnections)

// State is what a remote is doing, as the status columns spell it.
type State string

// The states. A listener with no peer is Void.
const (
	Void       State = "VOID"
	Backoff    State = "BACKOFF"
	Connecting State = "CONNECTING"
	Active     State = "ACTIVE"
)

// Options tune a Remote. The zero value works.
type Options struct {
	TLS        *TLS
	MaxBackoff time.Duration // the longest wait between attempts; 8 s if zero
	DSCP       uint8
	Log        *zap.Logger
}

// Status is a snapshot of a Remote.
type Status struct {
	State        State
	Connections  int
	BoundPort    int       // of a TCP or TLS listener
	Connected    time.Time // the latest; zero if never
	Disconnected time.Time
	LastError    error
}

// Map gives the keys that the status columns of Controller and Manager share.
func (s Status) Map(now time.Time) map[string]string {
	status := map[string]string{"state": string(s.State)}
	for key, at := range map[string]time.Time{"sec_since_connect": s.Connected, "sec_since_disconnect": s.Disconnected} {
		if !at.IsZero() {
			status[key] = strconv.Itoa(int(now.Sub(at).Seconds()))
		}
	}
	if s.LastError != nil {
		status["last_error"] = s.LastError.Error()
	}
	return status
}

// A Handler serves one connection in a goroutine of its own, and returns why
// it ended. The Remote closes the connection afterwards, or earlier to make
// the handler stop.
type Handler func(net.Conn) error

// Remote keeps a target served: it accepts every peer of a passive one, and
// redials an active one with exponential backoff.
type Remote struct {
	target  Target
	handle  Handler
	log     *zap.Logger
	stop    context.CancelFunc
	running sync.WaitGroup

	mu      sync.Mutex // guards the rest
	options Options
	status  Status
}

// Start serves a target until Close. A passive target is bound before Start
// returns; if that fails, Status().LastError says why and the Remote keeps trying.
func Start(target Target, options Options, handle Handler) *Remote {
	ctx, stop := context.WithCancel(context.Background())
	r := &Remote{target: target, handle: handle, stop: stop, options: options, status: Status{State: Connecting}}
	r.log = cmp.Or(options.Log, zap.NewNop()).With(zap.Stringer("target", target))
	if !target.Passive {
		r.running.Go(func() { r.retry(ctx, func() { r.dial(ctx) }) })
		return r
	}
	listener := r.listen()
	r.running.Go(func() {
		r.retry(ctx, func() {
			if listener == nil {
				listener = r.listen()
			}
			if listener != nil {
				r.accept(ctx, listener)
			}
		})
	})
	return r
}

// Close ends every connection and waits for the handlers, so do not call it
// from one, nor while holding a lock that they take.
func (r *Remote) Close() {
	r.stop()
	r.running.Wait()
}

// Target returns what the Remote was started with.
func (r *Remote) Target() Target { return r.target }

// Tune changes MaxBackoff and DSCP for later connections.
func (r *Remote) Tune(maxBackoff time.Duration, dscp uint8) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.options.MaxBackoff, r.options.DSCP = maxBackoff, dscp
}

// Status reports the present state.
func (r *Remote) Status() Status {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.status
}

func (r *Remote) update(change func(*Status)) Options {
	r.mu.Lock()
	defer r.mu.Unlock()
	change(&r.status)
	return r.options
}

// retry repeats attempt until ctx ends. One that outlasted the pause before it resets the backoff.
func (r *Remote) retry(ctx context.Context, attempt func()) {
	pauses := backoff.ExponentialBackOff{InitialInterval: firstBackoff, Multiplier: 2}
	var pause time.Duration
	for {
		began := time.Now()
		attempt()
		options := r.update(func(s *Status) { s.State = Backoff })
		if connected := r.Status().Connected; connected.After(began) && time.Since(connected) >= pause {
			pauses.Reset()
		}
		pauses.MaxInterval = cmp.Or(options.MaxBackoff, defaultMaxBackoff)
		pause = min(pauses.NextBackOff(), pauses.MaxInterval)
		select {
		case <-ctx.Done():
			return
		case <-time.After(pause):
		}
	}
}

// fail records an error, and logs it unless it repeats the last one.
func (r *Remote) fail(log func(string, ...zap.Field), what string, err error) {
	repeated := false
	r.update(func(s *Status) {
		repeated = s.LastError != nil && s.LastError.Error() == err.Error()
		s.LastError = err
	})
	if !repeated {
		log(what, zap.Error(err))
	}
}

func (r *Remote) dial(ctx context.Context) {
	options := r.update(func(s *Status) { s.State = Connecting })
	dialCtx, cancel := context.WithTimeout(ctx, connectTimeout)
	conn, err := Dial(dialCtx, r.target, options.TLS)
	cancel()
	if err == nil {
		r.log.Info("connected")
		r.serve(ctx, conn)
	} else if ctx.Err() == nil {
		r.fail(r.log.Info, "cannot connect", err)
	}
}

func (r *Remote) listen() net.Listener {
	listener, err := Listen(r.target, r.update(func(s *Status) { s.State = Backoff }).TLS)
	if err != nil {
		r.fail(r.log.Warn, "cannot listen", err)
		return nil
	}
	r.update(func(s *Status) { *s = Status{State: Void} })
	if address, ok := listener.Addr().(*net.TCPAddr); ok {
		r.update(func(s *Status) { s.BoundPort = address.Port })
		r.log.Info("listening on port " + strconv.Itoa(address.Port))
	}
	return listener
}

// accept returns once ctx has ended and the listener is closed.
func (r *Remote) accept(ctx context.Context, listener net.Listener) {
	r.running.Go(func() {
		<-ctx.Done()
		listener.Close()
	})
	seats := semaphore.NewWeighted(MaxConnections)
	for {
		conn, err := listener.Accept()
		switch {
		case err == nil && seats.TryAcquire(1):
			r.running.Go(func() {
				defer seats.Release(1)
				r.serve(ctx, conn)
			})
		case err == nil:
			conn.Close()
			r.fail(r.log.Warn, "refusing a connection", errCrowded)
		case ctx.Err() != nil:
			return
		default: // out of descriptors, most likely, which passes
			r.fail(r.log.Warn, "cannot accept", err)
			time.Sleep(acceptPause)
		}
	}
}

func (r *Remote) serve(ctx context.Context, conn net.Conn) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	if secure, ok := conn.(*tls.Conn); ok {
		handshakeCtx, cancel := context.WithTimeout(ctx, connectTimeout)
		err := secure.HandshakeContext(handshakeCtx)
		cancel()
		if err != nil {
			r.fail(r.log.Warn, "TLS handshake failed", err)
			return
		}
	}
	options := r.update(func(s *Status) {
		s.State, s.Connected, s.LastError = Active, time.Now(), nil
		s.Connections++
	})
	if err := SetDSCP(conn, options.DSCP); err != nil {
		r.log.Warn("cannot set DSCP", zap.Error(err))
	}
	err := r.handle(conn)
	r.update(func(s *Status) {
		s.Disconnected = time.Now()
		if s.Connections--; s.Connections == 0 {
			s.State = Void
		}
	})
	// A listener's peers come and go; only a peer that we dialled is expected to stay.
	if err != nil && ctx.Err() == nil && (!r.target.Passive || !errors.Is(err, io.EOF)) {
		r.fail(r.log.Info, "connection ended", err)
	}
}
