package server

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

const (
	defaultProbe = 5 * time.Second
	defaultDSCP  = 48
	maxDSCP      = 63
)

// remoteOptions are the columns of a Manager row.
type remoteOptions struct {
	readOnly   bool
	role       string
	probe      time.Duration // 0 for never
	maxBackoff time.Duration
	dscp       uint8
}

// optionsOf reads a row, or gives the defaults for a nil one.
func optionsOf(target string, row *ovsdb.Row) remoteOptions {
	options := remoteOptions{readOnly: row.Bool("read_only"), role: row.Text("role"), dscp: defaultDSCP}
	if ms, given := row.Int("inactivity_probe"); given {
		options.probe = atLeastASecond(ms)
	} else if !strings.HasPrefix(strings.TrimPrefix(target, "p"), "unix:") { // the kernel tells when a local peer is gone
		options.probe = defaultProbe
	}
	ms, _ := row.Int("max_backoff")
	options.maxBackoff = atLeastASecond(ms)
	text, _ := row.Lookup("other_config", "dscp")
	if dscp, err := strconv.ParseUint(text, 10, 8); err == nil && dscp <= maxDSCP {
		options.dscp = uint8(dscp)
	}
	return options
}

// atLeastASecond leaves 0 to mean none.
func atLeastASecond(ms int64) time.Duration {
	if ms <= 0 {
		return 0
	}
	return max(time.Duration(min(ms, math.MaxInt32))*time.Millisecond, time.Second)
}

// source is a setting that is either given outright, or read from db:DATABASE,TABLE,COLUMN.
type source struct {
	literal                 string
	database, table, column string
}

func newSource(text string) source {
	if rest, ok := strings.CutPrefix(text, "db:"); ok {
		if parts := strings.Split(rest, ","); len(parts) == 3 {
			return source{database: parts[0], table: parts[1], column: parts[2]}
		}
	}
	return source{literal: text}
}

// parseSource checks a remote.
func (s *Server) parseSource(text string) (source, error) {
	from := newSource(text)
	if !strings.HasPrefix(text, "db:") {
		_, err := stream.Parse(text, stream.OVSDBPort, s.options.RunDir)
		return from, err
	} else if from.literal != "" {
		return from, fmt.Errorf("%q: write db:DATABASE,TABLE,COLUMN", text)
	}
	d := s.database(from.database)
	if d == nil {
		return from, fmt.Errorf("%q: no database named %s is served", text, from.database)
	}
	c := from.in(d.Schema())
	if c == nil {
		return from, fmt.Errorf("%q: database %s has no table %s with a column %s", text, from.database, from.table, from.column)
	} else if c.Type.IsMap() || c.Type.Key.Atomic != ovsdb.String && c.Type.Key.RefTable == "" {
		return from, fmt.Errorf("%q: the column must hold strings or references, not %v", text, &c.Type)
	}
	return from, nil
}

// in returns the source's column, or nil.
func (from source) in(schema *ovsdb.Schema) *ovsdb.Column {
	if table := schema.Table(from.table); table != nil {
		return table.Column(from.column)
	}
	return nil
}

// rows returns the rows that the column refers to.
func (from source) rows(v ovsdb.View) (rows []*ovsdb.Row) {
	c := from.in(v.Schema())
	for _, owner := range v.Rows(from.table) {
		for _, id := range owner.Refs(from.column) {
			if row := v.Row(c.Type.Key.RefTable, id); row != nil {
				rows = append(rows, row)
			}
		}
	}
	return rows
}

func (s *Server) view(from source, read func(ovsdb.View)) {
	if d := s.database(from.database); d != nil {
		d.View(read)
	}
}

// wantedRemotes lets a remote that was given outright win over a row, which must not be able to shut it.
func (s *Server) wantedRemotes() map[string]remoteOptions {
	wanted := map[string]remoteOptions{}
	for _, name := range slices.Sorted(maps.Keys(s.sources)) {
		from := s.sources[name]
		s.view(from, func(v ovsdb.View) {
			for _, owner := range v.Rows(from.table) {
				for _, target := range owner.Texts(from.column) {
					wanted[target] = optionsOf(target, nil)
				}
			}
			for _, row := range from.rows(v) {
				wanted[row.Text("target")] = optionsOf(row.Text("target"), row)
			}
		})
	}
	for _, from := range s.sources {
		wanted[from.literal] = optionsOf(from.literal, nil)
	}
	delete(wanted, "")
	return wanted
}

// lookUp returns a file's name, and the row that it came from, if any.
func (s *Server) lookUp(setting string) (path string, row *ovsdb.Row) {
	from := newSource(setting)
	path = from.literal
	s.view(from, func(v ovsdb.View) {
		for _, row = range v.Rows(from.table) {
			if path = row.Text(from.column); path != "" {
				return
			}
		}
	})
	return path, row
}

func (s *Server) reconfigureTLS() {
	var files stream.TLSFiles
	var row *ovsdb.Row
	files.PrivateKey, _ = s.lookUp(s.options.PrivateKey)
	files.Certificate, _ = s.lookUp(s.options.Certificate)
	files.CACert, row = s.lookUp(s.options.CACert)
	if files.Bootstrap = row.Bool("bootstrap_ca_cert"); files == s.tlsFiles {
		return
	}
	s.tlsFiles = files
	if err := s.keys.Set(files); err != nil {
		s.log.Warn("TLS connections will fail until their files are mended", zap.Error(err))
	}
}

// followSettings notes the tables in which a change calls for reconfigure.
func (s *Server) followSettings() {
	followed := map[string]bool{}
	keys := []source{newSource(s.options.PrivateKey), newSource(s.options.Certificate), newSource(s.options.CACert)}
	for _, from := range slices.AppendSeq(keys, maps.Values(s.sources)) {
		if d := s.database(from.database); d != nil {
			if c := from.in(d.Schema()); c != nil {
				followed[from.table], followed[c.Type.Key.RefTable] = true, true
			}
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.followed = followed
}

func (s *Server) noticeSettings(commit ovsdb.Commit) {
	s.mu.Lock()
	followed := s.followed
	s.mu.Unlock()
	if commit.Converted || slices.ContainsFunc(commit.Changes, func(c ovsdb.Change) bool { return followed[c.Table()] }) {
		signal(s.stale)
	}
}
