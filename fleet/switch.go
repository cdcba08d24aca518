// Package fleet applies a manifest to switches, exports one from a switch, and
// asks switches about their ports. It is a client of plain OVSDB and OpenFlow,
// so a switch may be this one or Open vSwitch.
//
// Each switch is handled by one goroutine at a time, and nothing outlives a call.
package fleet

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	ofclient "github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/client"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
	"github.com/dpdkswitchd/dpdkswitchd/vswitch"
)

// Switch says how to reach a switch.
type Switch struct {
	Name     string
	Database stream.Target
	Keys     *stream.TLS     // for ssl:
	Timeout  time.Duration   // of each step
	Values   manifest.Values // of an inventory, if the switch comes from one
}

// ParseSwitch reads [NAME=]TARGET, where TARGET is a run directory or the address of a database.
func ParseSwitch(text string) (s Switch, err error) {
	name, target, named := strings.Cut(text, "=")
	if !named || strings.ContainsAny(name, "/:") {
		name, target = text, text
	}
	if !slices.ContainsFunc([]string{"unix:", "tcp:", "ssl:"}, func(prefix string) bool { return strings.HasPrefix(target, prefix) }) {
		target = "unix:" + filepath.Join(target, "db.sock")
	}
	s.Name = name
	s.Database, err = stream.Parse(target, stream.OVSDBPort, "")
	return s, err
}

// step gives f the switch's timeout.
func (s *Switch) step(ctx context.Context, f func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(ctx, s.Timeout)
	defer cancel()
	err := f(ctx)
	if err != nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		return fmt.Errorf("no answer within %v: %w", s.Timeout, err)
	}
	return err
}

// session is an open connection to a switch's database, and to those of its bridges that were asked for.
type session struct {
	Switch
	db       *client.Client
	schema   *ovsdb.Schema
	own      bool // it is this switch, and relays control commands
	rows     *client.Monitor
	channels map[string]*ofclient.Conn
}

func (s *session) open(ctx context.Context) error {
	socket, err := stream.Dial(ctx, s.Database, s.Keys)
	if err != nil {
		return err
	}
	s.db, s.channels = client.New(socket), map[string]*ofclient.Conn{}
	if s.schema, err = s.db.Schema(ctx, vswitch.DatabaseName); err != nil {
		return err
	}
	_, err = relay(s.db)(ctx, false, "version", nil)
	s.own = err == nil
	tables := map[string]client.Interest{}
	for _, table := range s.schema.Tables {
		tables[table.Name] = client.Interest{}
	}
	s.rows, err = s.db.Monitor(ctx, vswitch.DatabaseName, tables)
	if err == nil && s.root() == nil {
		return errors.New(`the database has no Open_vSwitch row; run "ovs-vsctl init"`)
	}
	return err
}

func (s *session) closeChannels() {
	for _, c := range s.channels {
		c.Close()
	}
	clear(s.channels)
}

func (s *session) close() {
	if s.closeChannels(); s.db != nil {
		s.db.Close()
	}
}

func (s *session) root() *ovsdb.Row {
	if rows := s.rows.Rows(manifest.SwitchTable); len(rows) > 0 {
		return rows[0]
	}
	return nil
}

func nameOf(row *ovsdb.Row) string { return cmp.Or(row.Text("name"), row.Text("target")) }

// children returns the rows of a table that a row holds, in order of name. A nil row holds none.
func (s *session) children(parent *ovsdb.Row, table string) (rows []*ovsdb.Row) {
	if parent == nil {
		return nil
	}
	for _, link := range manifest.Links(parent.Table().Name) {
		if link.Table == table {
			for _, child := range s.linked(parent, link) {
				rows = append(rows, child.row)
			}
		}
	}
	return rows
}

func (s *session) bridges() []*ovsdb.Row { return s.children(s.root(), manifest.BridgeTable) }

func (s *session) bridge(name string) *ovsdb.Row {
	for _, row := range s.rows.Rows(manifest.BridgeTable) {
		if nameOf(row) == name {
			return row
		}
	}
	return nil
}

func (s *session) interfaces(bridge *ovsdb.Row) (rows []*ovsdb.Row) {
	for _, port := range s.children(bridge, manifest.PortTable) {
		rows = append(rows, s.children(port, manifest.InterfaceTable)...)
	}
	return rows
}

// portNumber returns an interface's OpenFlow port, if it has one.
func portNumber(device *ovsdb.Row) (openflow.Port, bool) {
	n, _ := device.Int("ofport")
	return openflow.Port16(uint16(n)), n > 0
}

const logicalName = "iface-id"

// transact commits operations, if there are any, and waits until the switch has acted on them.
func (s *session) transact(ctx context.Context, operations []client.Operation) error {
	if len(operations) == 0 {
		return nil
	}
	operations = append(slices.Clip(operations), client.Comment("dpdkswitchd apply"), client.Mutate(manifest.SwitchTable, "next_cfg", "+=", 1))
	if _, err := s.db.Transact(ctx, vswitch.DatabaseName, operations...); err != nil {
		return err
	}
	for wanted, _ := s.root().Int("next_cfg"); ; s.rows.Take() {
		if reached, _ := s.root().Int("cur_cfg"); reached >= wanted {
			return nil
		}
		if err := s.wait(ctx, s.rows.Ready()); err != nil {
			return fmt.Errorf("the database took the change, but the switch has not acted on it: %w", err)
		}
	}
}

func (s *session) wait(ctx context.Context, event <-chan struct{}) error {
	select {
	case <-event:
		return nil
	case <-s.db.Done():
		return s.db.Err()
	case <-ctx.Done():
		return ctx.Err()
	}
}
