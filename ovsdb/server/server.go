// Package server serves ovsdb databases by RFC 7047 and the extensions of ovsdb-server(7).
//
// No client can hold up another. A commit only queues bytes for each monitor;
// each connection's own goroutines do its reading and writing. A client that
// falls behind has its requests left unread and its updates merged, so that
// what it costs is bounded by the size of the database.
//
// Locks are taken in this order: Server.configuring, a database's, the _Server
// database's, then one of Server.mu, session.mu or lockTable.mu, and last a queue's.
package server

import (
	"cmp"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// DefaultMaxMessageBytes is the longest request that a server reads, unless Options say otherwise.
const DefaultMaxMessageBytes = 256 << 20

// Options configure a Server. The zero value works.
type Options struct {
	Log *zap.Logger
	// RunDir is where Unix sockets with relative paths lie.
	RunDir string
	// The PEM files for ssl: and pssl: remotes. Each is a path, or db:DATABASE,TABLE,COLUMN to follow a column that holds one.
	PrivateKey, Certificate, CACert string
	MaxMessageBytes                 int
}

// Server is safe for concurrent use.
type Server struct {
	options Options
	log     *zap.Logger
	id      ovsdb.UUID
	catalog *ovsdb.Database // _Server
	locks   lockTable
	keys    stream.TLS

	plainMonitorsOnly atomic.Bool

	configuring sync.Mutex // guards the next three, and orders additions and removals of databases
	sources     map[string]source
	remotes     map[string]*remote
	tlsFiles    stream.TLSFiles

	stale       chan struct{} // asks the maintainer to read the settings again
	closing     chan struct{}
	maintaining sync.WaitGroup

	mu        sync.Mutex // guards the rest
	databases map[string]*database
	sessions  map[*session]struct{}
	followed  map[string]bool // the tables that hold settings; replaced, never modified
	handlers  map[string]Handler
	closed    bool
}

// New returns a server that has only the _Server database, and no remotes.
func New(options Options) *Server {
	options.MaxMessageBytes = cmp.Or(options.MaxMessageBytes, DefaultMaxMessageBytes)
	s := &Server{
		options: options, log: logging.RateLimited(cmp.Or(options.Log, zap.NewNop())),
		id: ovsdb.NewUUID(), catalog: ovsdb.New(catalogSchema()),
		locks:   lockTable{queues: map[string][]*claim{}},
		sources: map[string]source{}, remotes: map[string]*remote{},
		stale: make(chan struct{}, 1), closing: make(chan struct{}),
		databases: map[string]*database{}, sessions: map[*session]struct{}{}, handlers: map[string]Handler{},
	}
	s.attach(s.catalog)
	s.maintaining.Go(s.maintain)
	return s
}

// Close ends every remote and connection. The databases stay open: they are the caller's.
func (s *Server) Close() {
	s.mu.Lock()
	wasClosed := s.closed
	s.closed = true
	databases := slices.Collect(maps.Values(s.databases))
	s.mu.Unlock()
	if wasClosed {
		return
	}
	close(s.closing)
	s.maintaining.Wait()
	s.configuring.Lock()
	defer s.configuring.Unlock()
	s.disconnect(func(*session) bool { return true })
	clear(s.sources)
	s.reconfigure()
	for _, d := range databases {
		d.stopObserving()
	}
}

// Serve answers one connection until it ends, and closes it. It suits a transport that is not a remote.
func (s *Server) Serve(conn net.Conn) error { return s.serve(conn, newRemote(remoteOptions{})) }

func (s *Server) serve(conn net.Conn, from *remote) error {
	defer conn.Close()
	c := newSession(s, conn, from)
	defer close(c.ended)
	s.mu.Lock()
	if s.closed {
		s.mu.Unlock()
		return errors.New("the server is closed")
	}
	s.sessions[c] = struct{}{}
	s.mu.Unlock()
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.sessions, c)
	}()
	return c.run()
}

func (s *Server) sessionsWhere(keep func(*session) bool) (sessions []*session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for c := range s.sessions {
		if keep(c) {
			sessions = append(sessions, c)
		}
	}
	return sessions
}

// hangUp asks sessions to end, once they have sent what they owe, and returns them.
func (s *Server) hangUp(which func(*session) bool) []*session {
	sessions := s.sessionsWhere(which)
	for _, c := range sessions {
		c.hangUp()
	}
	return sessions
}

func (s *Server) disconnect(which func(*session) bool) {
	for _, c := range s.hangUp(which) {
		<-c.ended
	}
}

// Reconnect ends every connection, so that clients connect again.
func (s *Server) Reconnect() { s.hangUp(func(*session) bool { return true }) }

// DisableConditionalMonitors makes the server look like one from before
// monitor_cond, for testing how clients fall back. It ends every connection.
func (s *Server) DisableConditionalMonitors() {
	s.plainMonitorsOnly.Store(true)
	s.Reconnect()
}

// Sessions counts the connections.
func (s *Server) Sessions() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(s.sessions)
}

// TLS returns the live keys, for the other connections of a process that embeds the server.
func (s *Server) TLS() *stream.TLS { return &s.keys }
