package server

import (
	"net"
	"os"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
)

const settingsSchema = `{"name":"Settings","tables":{
  "Root":{"isRoot":true,"columns":{"remotes":{"type":{"key":{"type":"uuid","refTable":"Remote"},"min":0,"max":"unlimited"}}}},
  "Remote":{"columns":{"target":{"type":"string"},"read_only":{"type":"boolean"},"role":{"type":"string"},
    "inactivity_probe":{"type":{"key":"integer","min":0}},"is_connected":{"type":"boolean","ephemeral":true},
    "status":{"type":{"key":"string","value":"string","min":0,"max":"unlimited"},"ephemeral":true}}}}}`

// managed is a server with one remote in its database.
type managed struct {
	*testing.T
	admin   *client.Client
	replica *client.Monitor
}

func startManaged(t *testing.T, remote client.Row) managed {
	t.Parallel()
	schema, err := ovsdb.ParseSchema([]byte(settingsSchema))
	must(t, err)
	s, socket := start(t, ovsdb.New(schema), Options{})
	must(t, s.AddRemote("db:Settings,Root,remotes"))
	m := managed{T: t, admin: dial(t, "unix:"+socket)}
	m.replica, err = m.admin.Monitor(t.Context(), "Settings", map[string]client.Interest{"Remote": {}})
	must(t, err)
	m.do(client.Insert("Root", client.Row{"remotes": client.Named("r")}), client.Insert("Remote", remote).As("r"))
	return m
}

func (m managed) do(operations ...client.Operation) {
	m.Helper()
	_, err := m.admin.Transact(m.Context(), "Settings", operations...)
	must(m, err)
}

func (m managed) status(key string) (value string) {
	m.Helper()
	eventually(m, "status:"+key, func() (ok bool) {
		value, ok = m.replica.Rows("Remote")[0].Lookup("status", key)
		return ok
	})
	return value
}

func TestRemoteFollowsItsRow(t *testing.T) {
	m := startManaged(t, client.Row{"target": "ptcp:0:127.0.0.1", "read_only": true})
	guest := dial(t, "tcp:127.0.0.1:"+m.status("bound_port"))
	write := func() error {
		_, err := guest.Transact(t.Context(), "Settings", client.Update("Remote", client.Row{"inactivity_probe": 0}))
		return err
	}
	if err := write(); !client.IsTag(err, "not allowed") {
		t.Errorf("writing on a read-only remote: %v", err)
	}
	m.do(client.Update("Remote", client.Row{"read_only": false}))
	eventually(t, "the same connection to be writable", func() bool { return write() == nil })
	_, err := guest.Lock(t.Context(), "x")
	must(t, err)
	if held := m.status("locks_held"); held != "x" || !m.replica.Rows("Remote")[0].Bool("is_connected") {
		t.Errorf("status is %v", m.replica.Rows("Remote")[0].Get("status"))
	}
	_, err = guest.Transact(t.Context(), "Settings", client.Delete("Root")) // it must still get this reply
	must(t, err)
	eventually(t, "the remote to close", func() bool { return guest.Err() != nil })
}

func TestActiveRemoteProbesAndReconnects(t *testing.T) {
	socket := socketPath(t)
	m := startManaged(t, client.Row{"target": "unix:" + socket, "inactivity_probe": 1000})
	listener, err := net.Listen("unix", socket)
	must(t, err)
	defer listener.Close()
	conn, err := listener.Accept()
	must(t, err)
	silent := newPeer(t, conn)
	silent.expect("echo []")
	silent.expectHangUp()
	conn, err = listener.Accept()
	must(t, err)
	c := client.New(conn)
	defer c.Close()
	must(t, c.Echo(t.Context()))
	m.status("sec_since_disconnect")
}

func TestRoleIsRefusedByName(t *testing.T) {
	m := startManaged(t, client.Row{"target": "ptcp:0:127.0.0.1", "role": "ovn-controller"})
	if got := m.status("last_error"); !strings.Contains(got, "role-based access control") {
		t.Error(got)
	}
}

func TestAddRemoteRefuses(t *testing.T) {
	s, socket := startInMemory(t)
	if info, err := os.Stat(socket); err != nil || info.Mode().Perm()&0o007 != 0 {
		t.Errorf("the socket is open to others: %v, %v", info, err)
	}
	for target, want := range map[string]string{
		"http:x": "no known kind", "db:Library": "DATABASE,TABLE,COLUMN", "db:Nothing,a,b": "no database", "db:Library,Shelf,b": "no table",
		"db:Library,Shelf,count": "must hold strings", "punix:/" + socket: "in use",
	} {
		if err := s.AddRemote(target); err == nil || !strings.Contains(err.Error(), want) || len(s.Remotes()) != 1 {
			t.Errorf("%s: got %v, want %s", target, err, want)
		}
	}
}
