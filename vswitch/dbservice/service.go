// Package dbservice is the daemon's ovsdb-server: its files, remotes, flags and control commands.
//
// A Service owns the databases that it opens, and closes them after their last client.
package dbservice

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"sync/atomic"

	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/server"
)

// managers is where Open vSwitch's clients ask for more remotes.
const managers = "db:Open_vSwitch,Open_vSwitch,manager_options"

// Flags are the command line's say in how the databases are reached.
type Flags struct {
	Remotes                         []string
	PrivateKey, Certificate, CACert string
}

// Register declares the flags.
func (f *Flags) Register(set *pflag.FlagSet) {
	set.StringArrayVar(&f.Remotes, "remote", nil,
		"also serve the databases at `TARGET`, such as ptcp:6640, ssl:HOST:PORT or db:DATABASE,TABLE,COLUMN (repeatable)")
	set.StringVar(&f.PrivateKey, "private-key", "db:Open_vSwitch,SSL,private_key", "PEM `FILE` of the TLS key, or the column that names it")
	set.StringVar(&f.Certificate, "certificate", "db:Open_vSwitch,SSL,certificate", "PEM `FILE` of the TLS certificate, or the column that names it")
	set.StringVar(&f.CACert, "ca-cert", "db:Open_vSwitch,SSL,ca_cert", "PEM `FILE` of the CA that signs peers, or the column that names it")
}

// Options say what to serve.
type Options struct {
	Flags    Flags
	RunDir   string
	Files    []string
	Schema   *ovsdb.Schema // the switch's; the first of Files is created with it if it is missing
	Commands *unixctl.Registry
	Log      *zap.Logger
}

// Service is safe for concurrent use.
type Service struct {
	options  Options
	server   *server.Server
	trimming atomic.Bool // after each compaction
}

// Start opens the files and registers the ovsdb-server/* commands. No client is heard until Listen.
func Start(options Options) (*Service, error) {
	options.Log = cmp.Or(options.Log, zap.NewNop())
	s := &Service{options: options, server: server.New(server.Options{
		Log: options.Log, RunDir: options.RunDir,
		PrivateKey: options.Flags.PrivateKey, Certificate: options.Flags.Certificate, CACert: options.Flags.CACert,
	})}
	for i, path := range options.Files {
		var err error
		if _, missing := os.Stat(path); i == 0 && errors.Is(missing, fs.ErrNotExist) {
			err = s.create(path)
		}
		if err == nil {
			err = s.open(path, true)
		}
		if err != nil {
			return nil, errors.Join(err, s.Close())
		}
	}
	options.Commands.Register(s.commands()...)
	s.server.Handle(RelayMethod, s.relay)
	return s, nil
}

func (s *Service) create(path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return fmt.Errorf("%w; choose another place with --db", err)
	}
	s.options.Log.Info("creating the database", zap.String("file", path))
	return ovsdb.Create(path, s.options.Schema)
}

func (s *Service) open(path string, starting bool) error {
	db, err := ovsdb.Open(path, ovsdb.Options{Log: s.options.Log, Compacted: s.trimMemory})
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Errorf("%w; make it with `dpdkswitchd db create FILE SCHEMA`", err)
	} else if err != nil {
		return err
	}
	if name := db.Schema().Name; !starting && name == s.options.Schema.Name {
		err = fmt.Errorf("the switch's database, %s, can only be given at the start, with --db", name)
	} else {
		err = s.server.AddDatabase(db)
	}
	if err != nil {
		return errors.Join(fmt.Errorf("%s: %w", path, err), db.Close())
	}
	return nil
}

// Listen opens RunDir/db.sock, the remotes of the flags, and those of the Manager table.
func (s *Service) Listen() error {
	// The socket comes last: scripts take it as the sign that all is up.
	for _, remote := range s.options.Flags.Remotes {
		if err := s.server.AddRemote(remote); err != nil {
			return fmt.Errorf("--remote: %w", err)
		}
	}
	if s.Database(s.options.Schema.Name) != nil {
		if err := s.server.AddRemote(managers); err != nil {
			s.options.Log.Info("the schema has no Manager table to follow", zap.Error(err))
		}
	}
	socket, err := filepath.Abs(filepath.Join(s.options.RunDir, "db.sock"))
	if err != nil {
		return err
	}
	return s.server.AddRemote("punix:" + socket)
}

// Database returns the database of that name, or nil.
func (s *Service) Database(name string) *ovsdb.Database { return s.server.Database(name) }

// Server returns the server of the databases.
func (s *Service) Server() *server.Server { return s.server }

// TLS returns the keys of the flags or the SSL table, kept up to date.
func (s *Service) TLS() *stream.TLS { return s.server.TLS() }

// Close ends all connections, then closes the files.
func (s *Service) Close() (err error) {
	s.server.Close()
	for _, name := range s.server.Databases() {
		err = errors.Join(err, s.Database(name).Close())
	}
	return err
}
