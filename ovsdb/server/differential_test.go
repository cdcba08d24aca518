package server

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/client"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/internal/dbtest"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

var seeds = flag.Uint64("seeds", 1, "how many runs of 1,000 random transactions to compare with ovsdb-server")

// startStock serves a file with Open vSwitch's own server, until stop.
func startStock(t *testing.T, file string) (socket string, stop func()) {
	if _, err := exec.LookPath("ovsdb-server"); err != nil {
		t.Skip("Open vSwitch is not installed")
	}
	socket = socketPath(t)
	stock := exec.Command("ovsdb-server", file, "--remote=punix:"+socket, "--unixctl="+socket+".ctl", "-vconsole:err")
	stock.Stderr = t.Output()
	must(t, stock.Start())
	stop = func() {
		_ = stock.Process.Kill()
		_ = stock.Wait()
	}
	t.Cleanup(stop)
	return socket, stop
}

// comparableResults spells a transaction's results without what the protocol leaves
// open: the order of rows, and the prose beside an error's tag.
func comparableResults(reply jsonrpc.Message) (results []string) {
	for _, result := range reply.Result.Elements() {
		text := result.Canonical()
		if tag := result.Get("error"); tag.Exists() {
			text = "error " + tag.Raw()
		} else if result.Get("rows").Exists() {
			var rows []string
			for _, row := range result.Get("rows").Elements() {
				rows = append(rows, row.Canonical())
			}
			slices.Sort(rows)
			text = fmt.Sprint("rows ", rows)
		}
		results = append(results, text)
	}
	return append(results, reply.Error.Get("error").Raw())
}

func comparableNotifications(notifications []jsonrpc.Message) (texts []string) {
	for _, m := range notifications {
		texts = append(texts, summary(m))
	}
	slices.Sort(texts)
	return texts
}

// monitorRequests asks for every column but _version, which is random.
func monitorRequests(schema *ovsdb.Schema, extra func(*ovsdb.Table) string) string {
	var tables []string
	for _, table := range schema.Tables {
		names := []string{`"_uuid"`} // ovsdb-server 3.1 crashes if a later condition adds it
		for _, c := range table.UserColumns() {
			names = append(names, `"`+c.Name+`"`)
		}
		tables = append(tables, fmt.Sprintf(`%q:[{"columns":[%s]%s}]`, table.Name, strings.Join(names, ","), extra(table)))
	}
	return "{" + strings.Join(tables, ",") + "}"
}

func TestAgreesWithStockServer(t *testing.T) {
	for seed := range *seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) { compareWithStock(t, seed) })
	}
}

func compareWithStock(t *testing.T, seed uint64) {
	// ovsdb-server 3.1 leaves a weak reference dangling if its row changes in the transaction that deletes
	// its target. With no weak reference to a collected table, that is rare.
	avoidBug := []string{`"key": "integer", "value": {"type": "uuid", "refTable": "Book"`, `"key": {"type": "uuid", "refTable": "Shelf"`}
	ourFile, theirFile := dbtest.File(t, avoidBug...), dbtest.File(t, avoidBug...)
	theirSocket, stopStock := startStock(t, theirFile)
	db := dbtest.Open(t, ourFile)
	_, ourSocket := start(t, db, Options{})
	ours, theirs := connect(t, ourSocket), connect(t, theirSocket)
	schema, committed := db.Schema(), 0
	both := func(method, params string, spell func(jsonrpc.Message) []string) {
		t.Helper()
		got, gotUpdates := ours.call(method, params)
		want, wantUpdates := theirs.call(method, params)
		if diff := cmp.Diff(append(spell(want), comparableNotifications(wantUpdates)...),
			append(spell(got), comparableNotifications(gotUpdates)...)); diff != "" {
			skipIfDangling(t, theirSocket, schema)
			t.Fatalf("%s %s\nours:  %s\nstock: %s\n(-stock +ours)\n%s", method, params, summary(got), summary(want), diff)
		}
		committed += min(len(gotUpdates), 1)
	}
	whole := func(m jsonrpc.Message) []string { return []string{summary(m)} }
	g := dbtest.NewGenerator(schema, seed)
	plain := func(*ovsdb.Table) string { return "" }
	both("get_schema", `"Library"`, whole)
	for step := range 1000 {
		both("transact", `"Library",`+g.Operations(), comparableResults)
		switch {
		case step == 30:
			both("monitor", `"Library",1,`+monitorRequests(schema, plain), whole)
			both("monitor_cond", `"Library",2,`+monitorRequests(schema, func(*ovsdb.Table) string {
				return `,"select":{"` + eventNames[g.IntN(int(events))] + `":false}`
			}), whole)
			both("monitor_cond_since", `"Library",3,`+monitorRequests(schema, plain)+`,"00000000-0000-0000-0000-000000000000"`, whole)
		case step > 30 && step%20 == 0:
			table := schema.Tables[g.IntN(len(schema.Tables))]
			both("monitor_cond_change", fmt.Sprintf(`3,3,{%q:[{"where":[%s,%s]}]}`, table.Name, g.Condition(table), g.Condition(table)), whole)
		case step == 501:
			must(t, db.Compact())
		}
	}
	if committed < 50 {
		t.Errorf("only %d transactions changed anything, too few to tell", committed)
	}
	want := snapshot(t, theirSocket)
	stopStock()
	checkRows(t, "our rows", want, dbtest.Dump(db))
	checkRows(t, "their file, read by us", want, dbtest.Dump(dbtest.Open(t, theirFile)))
	contents, err := os.ReadFile(ourFile)
	must(t, err)
	must(t, os.WriteFile(ourFile+".copy", contents, 0o600))
	handedBack, _ := startStock(t, ourFile+".copy")
	checkRows(t, "our file, read by them", want, snapshot(t, handedBack))
}

// skipIfDangling ends a comparison in which ovsdb-server has broken the rule for weak references.
func skipIfDangling(t *testing.T, socket string, schema *ovsdb.Schema) {
	stock, exists := dial(t, "unix:"+socket), map[ovsdb.UUID]bool{}
	var references []ovsdb.UUID
	for _, table := range schema.Tables {
		results, err := stock.Transact(t.Context(), schema.Name, client.Select(table.Name))
		must(t, err)
		for _, row := range results[0].Rows {
			exists[row.UUID()] = true
			references = slices.Concat(references, row.Refs("featured"), row.Refs("seen_on"), row.Refs("haunts"))
		}
	}
	if slices.ContainsFunc(references, func(id ovsdb.UUID) bool { return !exists[id] }) {
		t.Skip("agreed until ovsdb-server kept a reference to a row that it deleted")
	}
}

func snapshot(t *testing.T, socket string) []string {
	connect(t, socket)
	db, err := dial(t, "unix:"+socket).Snapshot(t.Context(), dbtest.Name)
	must(t, err)
	return dbtest.Dump(db)
}

func checkRows(t *testing.T, what string, want, got []string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}
