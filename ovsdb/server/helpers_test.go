package server

import (
	"context"
	"fmt"
	"math"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/internal/dbtest"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

const patience = 40 * time.Second

var must = dbtest.Must

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// socketPath is short enough for any program, unlike one in t.TempDir.
func socketPath(t testing.TB) string {
	dir, err := os.MkdirTemp("", "db")
	must(t, err)
	t.Cleanup(func() { os.RemoveAll(dir) })
	return filepath.Join(dir, "sock")
}

// start serves a database at the socket that it returns.
func start(t testing.TB, db *ovsdb.Database, options Options) (*Server, string) {
	s, socket := New(options), socketPath(t)
	t.Cleanup(s.Close)
	must(t, s.AddDatabase(db))
	must(t, s.AddRemote("punix:"+socket))
	return s, socket
}

func startInMemory(t testing.TB) (*Server, string) {
	return start(t, ovsdb.New(dbtest.Schema(t)), Options{})
}

func eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !done(); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("timed out waiting for %s", what)
		}
	}
}

func dial(t testing.TB, target string) *client.Client {
	c, err := client.Dial(context.Background(), target, client.TLSFiles{})
	must(t, err)
	t.Cleanup(c.Close)
	return c
}

// peer is a client that shows each message.
type peer struct {
	testing.TB
	conn   net.Conn
	reader *jsonrpc.Reader
}

func newPeer(t testing.TB, conn net.Conn) *peer {
	t.Cleanup(func() { conn.Close() })
	return &peer{t, conn, jsonrpc.NewReader(conn, math.MaxInt32)}
}

func connect(t testing.TB, socket string) *peer {
	var conn net.Conn
	eventually(t, socket, func() bool {
		var err error
		conn, err = net.Dial("unix", socket)
		return err == nil
	})
	return newPeer(t, conn)
}

func (p *peer) send(id, method, params string) {
	p.Helper()
	_, err := p.conn.Write(jsonrpc.AppendRequest(nil, id, method, "["+params+"]"))
	must(p, err)
}

func (p *peer) tryNext() (jsonrpc.Message, error) {
	must(p, p.conn.SetReadDeadline(time.Now().Add(patience)))
	return p.reader.Read()
}

func (p *peer) next() jsonrpc.Message {
	p.Helper()
	m, err := p.tryNext()
	must(p, err)
	return m
}

// call returns the reply, and the notifications before it.
func (p *peer) call(method, params string) (reply jsonrpc.Message, notifications []jsonrpc.Message) {
	p.Helper()
	p.send("0", method, params)
	for reply = p.next(); reply.Method != ""; reply = p.next() {
		notifications = append(notifications, reply)
	}
	return reply, notifications
}

// expect checks the next message, as summary spells it.
func (p *peer) expect(want string) {
	p.Helper()
	if got := summary(p.next()); got != want {
		p.Fatalf("got  %s\nwant %s", got, want)
	}
}

func (p *peer) expectHangUp() {
	p.Helper()
	if m, err := p.tryNext(); !isDeparture(err) || os.IsTimeout(err) {
		p.Fatalf("got %s, %v; want the connection closed", summary(m), err)
	}
}

func summary(m jsonrpc.Message) string {
	switch {
	case m.Method != "":
		return m.Method + " " + m.Params.Canonical()
	case m.Error.Kind() == jsonrpc.Object:
		return fmt.Sprint(m.ID.Raw(), " error ", m.Error.Get("error").Raw())
	case m.Error.Kind() == jsonrpc.String:
		return fmt.Sprint(m.ID.Raw(), " error ", m.Error.Raw())
	default:
		return m.ID.Raw() + " " + m.Result.Canonical()
	}
}
