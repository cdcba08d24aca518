package fleet

import (
	"context"
	"errors"
	"path/filepath"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch/dbservice"
)

var errNoControl = errors.New("this switch shows that only on its own host; name it there by its run directory")

// RunDir returns the directory of a switch on this host, or "".
func (s *Switch) RunDir() string {
	if s.Database.Transport != stream.Unix {
		return ""
	}
	return filepath.Dir(s.Database.Address)
}

// Control returns a client for the switch's control commands. Of one on another host, only some can be run.
func (s *Switch) Control() unixctl.Client {
	if dir := s.RunDir(); dir != "" {
		return unixctl.Client{RunDir: dir}
	}
	return unixctl.Client{Relay: func(ctx context.Context, asJSON bool, command string, args []string) ([]byte, error) {
		socket, err := stream.Dial(ctx, s.Database, s.Keys)
		if err != nil {
			return nil, err
		}
		db := client.New(socket)
		defer db.Close()
		return relay(db)(ctx, asJSON, command, args)
	}}
}

func relay(db *client.Client) unixctl.Relay {
	return func(ctx context.Context, asJSON bool, command string, args []string) ([]byte, error) {
		params := []any{"text", command}
		if asJSON {
			params[0] = "json"
		}
		for _, arg := range args {
			params = append(params, arg)
		}
		result, err := db.Call(ctx, dbservice.RelayMethod, params...)
		if refusal, ok := errors.AsType[*ovsdb.Error](err); ok && refusal.Tag == dbservice.TagRefused {
			return nil, unixctl.Refusal(refusal.Details)
		} else if ok {
			return nil, errNoControl
		}
		return []byte(result.Raw()), err
	}
}

// control runs a command that Open vSwitch has too, and returns its text.
func (s *session) control(ctx context.Context, command string, args ...string) (string, error) {
	switch {
	case s.own:
		return unixctl.Client{Relay: relay(s.db)}.Text(ctx, command, args...)
	case s.RunDir() == "":
		return "", errNoControl
	}
	return unixctl.Client{RunDir: s.RunDir()}.Text(ctx, command, args...)
}
