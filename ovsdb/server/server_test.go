package server

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/internal/dbtest"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

const (
	shelfID     = `"00000000-0000-4000-8000-000000000001"`
	insertShelf = `"Library",{"op":"insert","table":"Shelf","uuid":` + shelfID + `,"row":{"name":"a"}}`
	shelfAdded  = ` [{"uuid":["uuid",` + shelfID + `]}]`
	awaitShelf  = `"Library",{"op":"wait","table":"Shelf","where":[],"columns":["name"],"until":"==","rows":[{"name":"a"}]`
	watchNames  = `"Library","m",{"Shelf":[{"columns":["name"]}]}`
)

func TestSimpleMethods(t *testing.T) {
	s, socket := startInMemory(t)
	p := connect(t, socket)
	for _, test := range [][3]string{
		{"list_dbs", ``, `["Library","_Server"]`},
		{"echo", `1,{"a":null}`, `[1,{"a":null}]`},
		{"get_server_id", ``, `"` + s.id.String() + `"`},
		{"transact", `"Library"`, `[]`},
		{"transact", `"Nothing"`, `error "unknown database"`},
		{"transact", ``, `error "syntax error"`},
		{"transact", `"_Server",{"op":"select","table":"Database","where":[["name","==","Library"]],"columns":["model"]}`, `[{"rows":[{"model":"standalone"}]}]`},
		{"transact", `"_Server",{"op":"delete","table":"Database","where":[]}`,
			`[{"details":"only the server writes to _Server, so \"delete\" is refused","error":"not allowed"}]`},
		{"monitor", watchNames, `{}`},
		{"monitor_cond", watchNames, `error "syntax error"`},
		{"monitor_cancel", `"m"`, `{}`},
		{"monitor_cancel", `"m"`, `error "unknown monitor"`},
		{"monitor", `"Library",1,{"Shelf":{"columns":["nothing"]}}`, `error "syntax error"`},
		{"transact", insertShelf, shelfAdded[1:]},
		{"fly", ``, `error "unknown method"`},
	} {
		p.send("7", test[0], test[1])
		p.expect("7 " + test[2])
	}
}

func TestWaitHoldsUpNobody(t *testing.T) {
	_, socket := startInMemory(t)
	p, other := connect(t, socket), connect(t, socket)
	p.send("1", "transact", awaitShelf+`}`)
	p.send("2", "transact", awaitShelf+`}`)
	p.send("1", "transact", awaitShelf+`}`)
	p.expect(`1 error "duplicate request ID"`)
	p.send("null", "cancel", "2")
	p.expect(`2 error "canceled"`)
	p.send("3", "transact", awaitShelf+`,"timeout":20}`)
	if reply := p.next(); reply.ID.Raw() != "3" || reply.Result.At(0).Get("error").Text() != ovsdb.TagTimedOut {
		t.Fatal(summary(reply))
	}
	other.call("transact", insertShelf)
	p.expect(`1 [{}]`)
}

func TestWaitSeesItsOwnBatch(t *testing.T) {
	_, socket := startInMemory(t)
	p := connect(t, socket)
	_, err := p.conn.Write(jsonrpc.AppendRequest(jsonrpc.AppendRequest(nil, "1", "transact", "["+awaitShelf+"}]"), "2", "transact", "["+insertShelf+"]"))
	must(t, err)
	if got := summary(p.next()) + "; " + summary(p.next()); !strings.Contains(got, "1 [{}]") || !strings.Contains(got, "2"+shelfAdded) {
		t.Error(got)
	}
}

func TestLocks(t *testing.T) {
	_, socket := startInMemory(t)
	ctx := t.Context()
	a, b, thief := dial(t, "unix:"+socket), dial(t, "unix:"+socket), dial(t, "unix:"+socket)
	claim := func(claim func(context.Context, string) (*client.Lock, error), wantHeld bool) *client.Lock {
		t.Helper()
		lock, err := claim(ctx, "x")
		if must(t, err); lock.Held() != wantHeld {
			t.Fatalf("held = %t", lock.Held())
		}
		return lock
	}
	first, second, stolen := claim(a.Lock, true), claim(b.Lock, false), claim(thief.Steal, true)
	eventually(t, "the theft", func() bool { return !first.Held() })
	if _, err := a.Transact(ctx, dbtest.Name, client.Assert("x")); !client.IsTag(err, "not owner") {
		t.Errorf("asserting a stolen lock: %v", err)
	}
	must(t, stolen.Unlock(ctx))
	eventually(t, "the lock's return", first.Held)
	a.Close()
	eventually(t, "the next in line", second.Held)
	_, err := b.Transact(ctx, dbtest.Name, client.Assert("x"))
	must(t, err)
}

func TestConversionAndRemovalTellClients(t *testing.T) {
	for name, change := range map[string]func(*Server, *client.Client) error{
		"convert": func(_ *Server, c *client.Client) error {
			return c.Convert(t.Context(), dbtest.Schema(t, "1.0.0", "2.0.0"))
		},
		"remove": func(s *Server, _ *client.Client) error { _, err := s.RemoveDatabase(dbtest.Name); return err },
	} {
		s, socket := startInMemory(t)
		aware, unaware := connect(t, socket), connect(t, socket)
		unaware.call("echo", "")
		aware.call("set_db_change_aware", "true")
		aware.send("1", "transact", awaitShelf+"}")
		aware.call("monitor_cond", watchNames)
		must(t, change(s, dial(t, "unix:"+socket)))
		aware.expect(`monitor_canceled ["m"]`)
		aware.expect(`1 error "canceled"`)
		unaware.expectHangUp()
		reply, _ := aware.call("transact", `"_Server",{"op":"select","table":"Database","where":[["name","==","Library"]]}`)
		if got := reply.Result.Raw(); strings.Contains(got, "1.0.0") || strings.Contains(got, "2.0.0") != (name == "convert") {
			t.Errorf("%s: _Server has %s", name, got)
		}
	}
}

func TestBadMessageEndsOnlyItsConnection(t *testing.T) {
	_, socket := start(t, ovsdb.New(dbtest.Schema(t)), Options{MaxMessageBytes: 10000})
	bystander := connect(t, socket)
	for _, bad := range []string{"}", "[1]", strings.Repeat("[", 20000), `"` + strings.Repeat("x", 20000), "\"\xff\""} {
		p := connect(t, socket)
		_, _ = io.WriteString(p.conn, `{"id":1,"method":"echo","params":[]}`+bad)
		p.expect("1 []")
		p.expectHangUp()
	}
	bystander.send("1", "echo", "")
	must(t, bystander.conn.(*net.UnixConn).CloseWrite())
	bystander.expect("1 []")
}

func backlog(s *Server) (bytes int) {
	for _, c := range s.sessionsWhere(func(*session) bool { return true }) {
		c.outbox.mu.Lock()
		bytes += c.outbox.queued + c.outbox.taken
		c.outbox.mu.Unlock()
	}
	return bytes
}

func TestSlowClientGetsMergedUpdates(t *testing.T) {
	s, socket := startInMemory(t)
	slow, db := connect(t, socket), s.Database(dbtest.Name)
	slow.call("transact", insertShelf)
	slow.call("monitor_cond", watchNames)
	const commits = 300
	name := func(i int) string { return fmt.Sprint(i, strings.Repeat("x", 100_000)) }
	for i := range commits {
		must(t, db.Update(func(txn *ovsdb.Txn) error {
			return txn.Set("Shelf", txn.Rows("Shelf")[0].UUID(), ovsdb.Values{"name": ovsdb.Of(name(i))})
		}))
	}
	if owed := backlog(s); owed > outboxBytes+200_000 {
		t.Errorf("the server holds %d bytes for it", owed)
	}
	updates := 1
	for !strings.Contains(slow.next().Params.Raw(), `"`+name(commits-1)) {
		updates++
	}
	if updates > commits/2 {
		t.Errorf("%d updates for %d commits", updates, commits)
	}

	// Nor can it pile up replies: they are made as it takes them, and all in order.
	var requests []byte
	for i := range commits {
		requests = jsonrpc.AppendRequest(requests, fmt.Sprint(i), "transact", `["Library",{"op":"select","table":"Shelf","where":[]}]`)
	}
	_, err := slow.conn.Write(requests)
	must(t, err)
	for i := range commits {
		if reply := slow.next(); reply.ID.Raw() != fmt.Sprint(i) || backlog(s) > 3*outboxBytes {
			t.Fatalf("reply %d has ID %s, with %d bytes behind it", i, reply.ID.Raw(), backlog(s))
		}
	}
}

func TestPipelinedTransactionsShareCommits(t *testing.T) {
	db := dbtest.Open(t, dbtest.File(t))
	_, socket := start(t, db, Options{})
	var commits atomic.Int64
	defer db.Observe(nil, func(ovsdb.Commit) { commits.Add(1) })()
	const transactions = 2000
	runPipeline(t, socket, 0, transactions)
	if n := commits.Load(); n > transactions/10 {
		t.Errorf("%d transactions took %d commits", transactions, n)
	}
}

func runPipeline(t testing.TB, socket string, first, count int) {
	var requests []byte
	for i := range count {
		requests = jsonrpc.AppendRequest(requests, "0", "transact", fmt.Sprintf(`["Library",{"op":"insert","table":"Shelf","row":{"name":"%d"}}]`, first+i))
	}
	p := connect(t, socket)
	defer p.conn.Close()
	go func() { _, _ = p.conn.Write(requests) }()
	for range count {
		if reply := p.next(); reply.Result.Len() != 1 || !reply.Result.At(0).Get("uuid").Exists() {
			t.Fatal(summary(reply))
		}
	}
}

// BenchmarkCommit is the cost of a durable one-row transaction, 10,000 to a pipeline.
func BenchmarkCommit(b *testing.B) {
	_, socket := start(b, dbtest.Open(b, dbtest.File(b)), Options{})
	const pipeline = 10_000
	for done := 0; done < b.N; done += pipeline {
		runPipeline(b, socket, done, min(pipeline, b.N-done))
	}
}

// Monitors that start and change while others write must end up with exactly the rows that they select.
func TestReplicasFollowConcurrentWriters(t *testing.T) {
	s, socket := startInMemory(t)
	db, ctx := s.Database(dbtest.Name), t.Context()
	var writers sync.WaitGroup
	for seed := range uint64(3) {
		writers.Go(func() {
			for g, i := dbtest.NewGenerator(db.Schema(), seed), 0; i < 3000; i++ {
				dbtest.Transact(t, db, g.Operations())
			}
		})
	}
	c, isOpen := dial(t, "unix:"+socket), client.Where("open", "==", true)
	var monitors []*client.Monitor
	for range 20 {
		m, err := c.Monitor(ctx, dbtest.Name, map[string]client.Interest{"Shelf": {AnyOf: []client.Condition{isOpen}}, "Book": {}, "Reader": {}})
		must(t, err)
		must(t, m.Filter(ctx, "Shelf", client.Where("count", ">", 0)))
		must(t, m.Filter(ctx, "Shelf"))
		monitors = append(monitors, m)
	}
	writers.Wait()
	_, err := c.Transact(ctx, dbtest.Name)
	must(t, err)
	for _, m := range monitors {
		checkRows(t, "replica", dbtest.Dump(db), dbtest.Describe(append(append(m.Rows("Shelf"), m.Rows("Book")...), m.Rows("Reader")...)))
		must(t, m.Cancel(ctx))
	}
}

func TestRestore(t *testing.T) {
	s, socket := startInMemory(t)
	db, c := s.Database(dbtest.Name), dial(t, "unix:"+socket)
	g := dbtest.NewGenerator(dbtest.Schema(t, `"serial":   {"type": "integer", "mutable": false},`, ""), 1)
	churn := func() {
		for range 300 {
			dbtest.Transact(t, db, g.Operations())
		}
	}
	for range 5 {
		churn()
		backup, err := c.Snapshot(t.Context(), dbtest.Name)
		must(t, err)
		churn()
		must(t, c.Restore(t.Context(), backup))
		checkRows(t, "restored", dbtest.Dump(backup), dbtest.Dump(db))
	}
}

func TestAbandonedWaitIsCanceled(t *testing.T) {
	s, socket := startInMemory(t)
	c := dial(t, "unix:"+socket)
	blocked := func() bool {
		return len(s.sessionsWhere(func(c *session) bool { c.mu.Lock(); defer c.mu.Unlock(); return len(c.blocked) > 0 })) > 0
	}
	ctx, cancel := context.WithCancel(t.Context())
	outcome := make(chan error)
	go func() {
		_, err := c.Transact(ctx, dbtest.Name, client.Wait(client.Select("Shelf").Columns("name"), client.Row{"name": "a"}))
		outcome <- err
	}()
	eventually(t, "the wait to block", blocked)
	cancel()
	if err := <-outcome; !errors.Is(err, context.Canceled) {
		t.Error(err)
	}
	eventually(t, "the server to drop it", func() bool { return !blocked() })
}
