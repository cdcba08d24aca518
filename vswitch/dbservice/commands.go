package dbservice

import (
	"fmt"
	"runtime/debug"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/server"
)

func (s *Service) commands() []unixctl.Command {
	return []unixctl.Command{
		action("add-remote", "REMOTE", s.server.AddRemote),
		action("remove-remote", "REMOTE", s.server.RemoveRemote),
		listing("list-remotes", s.server.Remotes),
		action("add-db", "DB", func(path string) error { return s.open(path, false) }),
		action("remove-db", "DB", s.remove),
		listing("list-dbs", s.server.Databases),
		{Name: "ovsdb-server/compact", Usage: "[DB]", MaxArgs: 1, Run: s.compact},
		{Name: "ovsdb-server/get-db-storage-status", Usage: "DB", MinArgs: 1, MaxArgs: 1, Run: s.storageStatus},
		action("memory-trim-on-compaction", "on|off", s.setTrimming),
		trigger("reconnect", s.server.Reconnect),
		trigger("disable-monitor-cond", s.server.DisableConditionalMonitors),
		// OVN's and OpenStack's health checks ask whether this is the active server of a pair. It always is.
		{Name: "ovsdb-server/sync-status", Run: func([]string) (string, error) { return "state: active\n", nil }},
	}
}

func action(name, argument string, act func(string) error) unixctl.Command {
	return unixctl.Command{Name: "ovsdb-server/" + name, Usage: argument, MinArgs: 1, MaxArgs: 1,
		Run: func(args []string) (string, error) { return "", act(args[0]) }}
}

func trigger(name string, act func()) unixctl.Command {
	return unixctl.Command{Name: "ovsdb-server/" + name, Run: func([]string) (string, error) {
		act()
		return "", nil
	}}
}

func listing(name string, list func() []string) unixctl.Command {
	return unixctl.Command{Name: "ovsdb-server/" + name, Report: func([]string) (fmt.Stringer, error) {
		return unixctl.List("", list()), nil
	}}
}

func (s *Service) remove(name string) error {
	if name == s.options.Schema.Name && s.Database(name) != nil {
		return fmt.Errorf("the switch is running on %s; stop the daemon to release it", name)
	}
	db, err := s.server.RemoveDatabase(name)
	if err != nil {
		return err
	}
	return db.Close()
}

func (s *Service) stored(name string) (*ovsdb.Database, error) {
	if name == server.CatalogName {
		return nil, fmt.Errorf("%s is built in and has no file", name)
	} else if db := s.Database(name); db != nil {
		return db, nil
	}
	return nil, fmt.Errorf("no database named %q is served; ovsdb-server/list-dbs lists those that are", name)
}

func (s *Service) compact(names []string) (string, error) {
	all := len(names) == 0
	if all {
		names = s.server.Databases()
	}
	for _, name := range names {
		db, err := s.stored(name)
		if err == nil {
			err = db.Compact()
		} else if all {
			continue
		}
		if err != nil {
			return "", err
		}
	}
	return "", nil
}

func (s *Service) setTrimming(state string) error {
	if state != "on" && state != "off" {
		return fmt.Errorf("%.40q is neither on nor off", state)
	}
	s.trimming.Store(state == "on")
	return nil
}

// trimMemory gives back at once the free memory that the runtime would give back over minutes.
func (s *Service) trimMemory() {
	if s.trimming.Load() {
		debug.FreeOSMemory()
		s.options.Log.Info("gave free memory back to the system")
	}
}

func (s *Service) storageStatus(args []string) (string, error) {
	db, err := s.stored(args[0])
	if err != nil {
		return "", err
	}
	if err := db.StorageError(); err != nil {
		return fmt.Sprintf("status: %v\n", err), nil
	}
	return "status: ok\n", nil
}
