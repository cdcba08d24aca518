package server

import (
	"errors"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

const statusInterval = 2500 * time.Millisecond

// remote is a target in use, or one that was refused.
type remote struct {
	options atomic.Pointer[remoteOptions]
	stream  *stream.Remote // nil if refused
	refusal error
}

func newRemote(options remoteOptions) *remote {
	r := new(remote)
	r.options.Store(&options)
	return r
}

// AddRemote starts using a target such as punix:PATH, ptcp:6640 or ssl:HOST:PORT,
// or all those that db:DATABASE,TABLE,COLUMN names, now and as they change.
// Adding one twice does nothing.
func (s *Server) AddRemote(name string) error {
	s.configuring.Lock()
	defer s.configuring.Unlock()
	if _, known := s.sources[name]; known {
		return nil
	}
	select {
	case <-s.closing:
		return errors.New("the server is closed")
	default:
	}
	from, err := s.parseSource(name)
	if err != nil {
		return err
	}
	s.sources[name] = from
	s.reconfigure()
	if r := s.remotes[name]; r != nil && r.stream != nil && r.stream.Target().Passive && r.stream.Status().State == stream.Backoff {
		delete(s.sources, name)
		s.reconfigure()
		return fmt.Errorf("%s: %w", name, r.stream.Status().LastError)
	}
	return nil
}

// RemoveRemote undoes AddRemote, and ends the connections that came from it.
func (s *Server) RemoveRemote(name string) error {
	s.configuring.Lock()
	defer s.configuring.Unlock()
	if _, known := s.sources[name]; !known {
		return fmt.Errorf("no remote %q was added; these were: %s", name, strings.Join(slices.Sorted(maps.Keys(s.sources)), " "))
	}
	delete(s.sources, name)
	s.reconfigure()
	return nil
}

// Remotes lists what was given to AddRemote, in order.
func (s *Server) Remotes() []string {
	s.configuring.Lock()
	defer s.configuring.Unlock()
	return slices.Sorted(maps.Keys(s.sources))
}

// BoundPort returns the port of a ptcp: or pssl: remote, or 0.
func (s *Server) BoundPort(target string) int {
	s.configuring.Lock()
	defer s.configuring.Unlock()
	if r := s.remotes[target]; r != nil && r.stream != nil {
		return r.stream.Status().BoundPort
	}
	return 0
}

func (s *Server) maintain() {
	ticker := time.NewTicker(statusInterval)
	defer ticker.Stop()
	for {
		var work func()
		select {
		case <-s.closing:
			return
		case <-s.stale:
			work = s.reconfigure
		case <-ticker.C:
			work = s.publishStatus
		}
		s.configuring.Lock()
		work()
		s.configuring.Unlock()
	}
}

// reconfigure makes the remotes and keys what the settings say. Its caller holds s.configuring.
func (s *Server) reconfigure() {
	s.followSettings()
	s.reconfigureTLS()
	wanted := s.wantedRemotes()
	for name, r := range s.remotes {
		if options, keep := wanted[name]; !keep || options.role != r.options.Load().role {
			s.disconnect(func(c *session) bool { return c.remote == r })
			if delete(s.remotes, name); r.stream != nil {
				r.stream.Close()
			}
		}
	}
	started := false
	for name, options := range wanted {
		if r := s.remotes[name]; r == nil {
			s.remotes[name], started = s.startRemote(name, options), true
		} else if *r.options.Load() != options {
			s.retune(r, options)
		}
	}
	if started { // whoever asked for port 0 is waiting to hear which it became
		s.publishStatus()
	}
}

func (s *Server) startRemote(name string, options remoteOptions) *remote {
	r := newRemote(options)
	target, err := stream.Parse(name, stream.OVSDBPort, s.options.RunDir)
	if err == nil && options.role != "" {
		err = fmt.Errorf("role %q asks for role-based access control, which is not implemented; clear the role to allow full access", options.role)
	}
	if r.refusal = err; err != nil {
		s.log.Warn("refusing a remote", zap.String("target", name), zap.Error(err))
		return r
	}
	r.stream = stream.Start(target, stream.Options{TLS: &s.keys, MaxBackoff: options.maxBackoff, DSCP: options.dscp, Log: s.log},
		func(conn net.Conn) error { return s.serve(conn, r) })
	return r
}

func (s *Server) retune(r *remote, options remoteOptions) {
	if r.options.Store(&options); r.stream != nil {
		r.stream.Tune(options.maxBackoff, options.dscp)
	}
	for _, c := range s.sessionsWhere(func(c *session) bool { return c.remote == r }) {
		signal(c.retune)
	}
}

func (s *Server) status(r *remote) (connected bool, status map[string]string) {
	if r.stream == nil {
		return false, map[string]string{"last_error": r.refusal.Error()}
	}
	now := r.stream.Status()
	if status = now.Map(time.Now()); now.State == stream.Void {
		delete(status, "state")
	}
	if now.BoundPort != 0 {
		status["bound_port"] = strconv.Itoa(now.BoundPort)
	}
	if now.Connections > 1 {
		status["n_connections"] = strconv.Itoa(now.Connections)
	}
	s.locks.describe(s.sessionsWhere(func(c *session) bool { return c.remote == r }), status)
	return now.Connections > 0, status
}

// publishStatus fills in the rows that remotes came from. Its caller holds s.configuring.
func (s *Server) publishStatus() {
	for _, from := range s.sources {
		d := s.database(from.database)
		if d == nil {
			continue
		}
		// A schema may lack either column, and the database may be closing: then there is nowhere to report.
		_ = d.UpdateStatus(func(txn *ovsdb.Txn) error {
			for _, row := range from.rows(txn.View) {
				if r := s.remotes[row.Text("target")]; r != nil {
					connected, status := s.status(r)
					_ = txn.Set(row.Table().Name, row.UUID(), ovsdb.Values{"is_connected": ovsdb.Of(connected)})
					_ = txn.Set(row.Table().Name, row.UUID(), ovsdb.Values{"status": ovsdb.MapOf(status)})
				}
			}
			return nil
		})
	}
}
