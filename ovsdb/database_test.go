package ovsdb_test

import (
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/internal/dbtest"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

var must = dbtest.Must

func checkRows(t testing.TB, what string, want, got []string) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Fatalf("%s (-want +got):\n%s", what, diff)
	}
}

func insertShelf(name string) string {
	return fmt.Sprintf(`{"op":"insert","table":"Shelf","row":{"name":%q}}`, name)
}

// audit checks by brute force what the store tracks incrementally.
func audit(t testing.TB, db *ovsdb.Database) {
	t.Helper()
	db.View(func(v ovsdb.View) {
		kept := map[ovsdb.UUID]bool{}
		for _, table := range v.Schema().Tables {
			for _, row := range v.Rows(table.Name) {
				for _, c := range table.UserColumns() {
					base, targets := c.Type.Key, row.Refs(c.Name)
					if c.Type.IsMap() {
						base, targets = c.Type.Value, slices.AppendSeq(slices.Collect(maps.Values(ovsdb.Pairs[string, ovsdb.UUID](row.Field(&c)))),
							maps.Values(ovsdb.Pairs[int64, ovsdb.UUID](row.Field(&c))))
					}
					for _, id := range targets {
						if kept[id] = kept[id] || !base.Weak && id != row.UUID(); v.Row(base.RefTable, id) == nil {
							t.Errorf("%s %v: %s refers to the missing row %v", table.Name, row.UUID(), c.Name, id)
						}
					}
				}
			}
		}
		keys := map[string]bool{}
		for _, row := range slices.Concat(v.Rows("Book"), v.Rows("Shelf")) {
			key := fmt.Sprint(row.Get("name"), row.Get("title"), row.Get("edition"))
			if keys[key] || !row.Table().IsRoot && !kept[row.UUID()] {
				t.Errorf("%v is a duplicate or garbage", dbtest.Describe([]*ovsdb.Row{row}))
			}
			keys[key] = true
		}
	})
}

// A batch must do what its transactions do one by one, in memory, on disk and for a watcher.
func TestBatchesAgreeWithSingleTransactions(t *testing.T) {
	for seed := range uint64(5) {
		path := dbtest.File(t)
		batched, single := dbtest.Open(t, path), ovsdb.New(dbtest.Schema(t))
		g, watcher, replica := dbtest.NewGenerator(single.Schema(), seed), batched.Watch(), map[ovsdb.UUID]*ovsdb.Row{}
		for range 25 {
			var jobs []ovsdb.Job
			for range g.IntN(100) {
				operations := g.Operations()
				jobs = append(jobs, dbtest.Request(t, operations))
				before := dbtest.Dump(single)
				if strings.Contains(dbtest.Transact(t, single, operations), `"error"`) {
					checkRows(t, "after the failure of "+operations, before, dbtest.Dump(single))
				}
				audit(t, single)
			}
			batched.Submit(jobs...)
			checkRows(t, fmt.Sprint("seed ", seed), dbtest.Dump(single), dbtest.Dump(batched))
		}
		for _, c := range watcher.Take() {
			replica[c.UUID()] = c.New
		}
		checkRows(t, "watched", dbtest.Dump(single), dbtest.Describe(slices.Collect(maps.Values(replica))))
		must(t, batched.Close())
		checkRows(t, "reopened", dbtest.Dump(single), dbtest.Dump(dbtest.Open(t, path)))
	}
}

func FuzzTransaction(f *testing.F) {
	schema := dbtest.Schema(f)
	g := dbtest.NewGenerator(schema, 1)
	for range 30 {
		f.Add(g.Operations(), g.Operations())
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		db := ovsdb.New(schema)
		for _, operations := range []string{first, second} {
			params, err := jsonrpc.Parse([]byte(`["Library",` + operations + "]"))
			if err != nil {
				return
			}
			request := &ovsdb.Transaction{Params: params}
			db.Submit(request)
			if _, err := jsonrpc.Parse(request.Result); err != nil {
				t.Fatalf("%s: %v", request.Result, err)
			}
			audit(t, db)
		}
	})
}

func FuzzSchema(f *testing.F) {
	f.Add(dbtest.SchemaJSON)
	f.Add("\uFEFF{\"name\":\"a\",\r\n\"tables\":{\"t\":{\"columns\":{\"c\":{\"type\":\"real\"}}}}}")
	f.Fuzz(func(t *testing.T, text string) {
		schema, err := ovsdb.ParseSchema([]byte(text))
		if err != nil {
			return
		}
		if again, err := ovsdb.ParseSchema([]byte(schema.JSON())); err != nil || again.JSON() != schema.JSON() {
			t.Fatalf("%s does not read back: %v", schema.JSON(), err)
		}
	})
}

func TestBadSchemaNamesThePlace(t *testing.T) {
	for _, test := range [][3]string{
		{`"refTable": "Book"`, `"refTable": "Tome"`, "table Book: column sequel: refTable is Tome, which the schema does not declare"},
		{`[["name"]]`, `[["visits"]]`, "table Shelf: column visits is ephemeral"},
		{`"boolean"`, `"bool"`, `column open: "bool" is not a type`},
		{`"min": 1`, `"min": 2`, `column haunts: "min" must be 0 or 1`},
		{`"title": `, `"_title": `, "leading underscore"},
		{`"1.0.0"`, `"1.0"`, "three numbers"},
	} {
		_, err := ovsdb.ParseSchema([]byte(strings.ReplaceAll(dbtest.SchemaJSON, test[0], test[1])))
		if err == nil || !strings.Contains(err.Error(), test[2]) {
			t.Errorf("%s: got %v, want %s", test[1], err, test[2])
		}
	}
}

func TestOperations(t *testing.T) {
	const id = `"00000000-0000-4000-8000-000000000001"`
	for _, test := range [][2]string{
		{`{"op":"insert","table":"Shelf","row":{"books":["named-uuid","b"]}},{"op":"insert","table":"Book","uuid-name":"b","uuid":` + id + `,"row":{}},` +
			`{"op":"select","table":"Shelf","where":[],"columns":["books"]}`, `{"rows":[{"books":["uuid",` + id + `]}]}]`},
		{`{"op":"insert","table":"Book","uuid-name":"b","row":{}},{"op":"insert","table":"Book","uuid-name":"b","row":{}}`, "duplicate uuid-name"},
		{`{"op":"insert","table":"Shelf","row":{"books":["named-uuid","nobody"]}}`, "table Book has no row"},
		{`{"op":"insert","table":"Shelf","row":{"name":"a\u0000"}}`, "U+0000 cannot be stored"},
		{`{"op":"insert","table":"Shelf","row":{"count":7,"width":0.1}},{"op":"mutate","table":"Shelf","where":[],"mutations":[["count","*=",0],["width","+=",0.2]]},` +
			`{"op":"select","table":"Shelf","where":[["name","==",""]],"columns":["count","width"]}`, `{"count":0,"width":0.30000000000000004}`},
		{insertShelf("a") + "," + insertShelf("a") + `,{"op":"delete","table":"Shelf","where":[["name","==","a"]]}`, `{"count":2}]`},
	} {
		if got := dbtest.Transact(t, ovsdb.New(dbtest.Schema(t)), test[0]); !strings.Contains(got, test[1]) {
			t.Errorf("%s\ngot  %s\nwant %s", test[0], got, test[1])
		}
	}
}

func TestUpdateAndWatch(t *testing.T) {
	db := ovsdb.New(dbtest.Schema(t))
	var id ovsdb.UUID
	must(t, db.Update(func(txn *ovsdb.Txn) (err error) {
		id, err = txn.Insert("Shelf", ovsdb.Values{"name": ovsdb.Of("a"), "notes": ovsdb.MapOf(map[string]string{"k": "v", "kk": ""})})
		return err
	}))
	watcher := db.Watch("Shelf")
	defer watcher.Close()
	<-watcher.Ready()
	row := watcher.Take()[0].New
	if value, ok := row.Lookup("notes", "k"); !ok || value != "v" || row.Text("missing") != "" || row.Texts("count") != nil {
		t.Errorf("getters misread %v", dbtest.Describe([]*ovsdb.Row{row}))
	}
	set := func(values ovsdb.Values) error {
		return db.Update(func(txn *ovsdb.Txn) error { return txn.Set("Shelf", id, values) })
	}
	for _, bad := range []ovsdb.Values{
		{"count": ovsdb.Of("text")}, {"count": {}}, {"floor": ovsdb.Of[int64](10)}, {"serial": ovsdb.Of[int64](1)}, {"missing": {}},
	} {
		if _, ok := errors.AsType[*ovsdb.Error](set(bad)); !ok {
			t.Errorf("%v was accepted", bad)
		}
	}
	must(t, set(ovsdb.Values{"name": ovsdb.Of("a")}))
	if changes := watcher.Take(); len(changes) != 0 {
		t.Errorf("failed and idle updates changed %v", changes)
	}
	must(t, set(ovsdb.Values{"name": ovsdb.Of("b")}))
	must(t, set(ovsdb.Values{"open": ovsdb.Of(true)}))
	if changes := watcher.Take(); len(changes) != 1 || changes[0].Old != row || !changes[0].Touches("name") ||
		!changes[0].New.Bool("open") || !changes[0].Touches("_version") {
		t.Errorf("two updates merged into %v", changes)
	}
}

func TestConvert(t *testing.T) {
	path := dbtest.File(t)
	db := dbtest.Open(t, path)
	dbtest.Transact(t, db, `{"op":"insert","table":"Shelf","row":{"name":"a","count":3,"floor":7,"open":true}}`)
	before := dbtest.Dump(db)
	if err := db.Convert(dbtest.Schema(t, `"maxInteger": 9`, `"maxInteger": 5`)); err == nil || !strings.Contains(err.Error(), "column floor") {
		t.Errorf("converting to a schema that the data breaks: %v", err)
	}
	checkRows(t, "after a failed conversion", before, dbtest.Dump(db))

	next := dbtest.Schema(t, `"open":  `, `"shut":  `, `"count":    {"type": "integer"}`, `"count": {"type": "real"}`)
	checkRows(t, "lost", []string{"Shelf.open"}, db.LostBy(next))
	must(t, db.Convert(next))
	dbtest.Transact(t, db, `{"op":"mutate","table":"Shelf","where":[],"mutations":[["count","/=",2]]}`)
	must(t, db.Close())
	if got := dbtest.Dump(dbtest.Open(t, path))[0]; !strings.Contains(got, "count=[1.5]") || !strings.Contains(got, "shut=[false]") {
		t.Errorf("after converting and reopening: %s", got)
	}
}

// fill adds shelves that are named by number.
func fill(b *testing.B, db *ovsdb.Database, rows int) []ovsdb.UUID {
	ids := make([]ovsdb.UUID, rows)
	must(b, db.Update(func(txn *ovsdb.Txn) (err error) {
		for i := 0; i < rows && err == nil; i++ {
			ids[i], err = txn.Insert("Shelf", ovsdb.Values{"name": ovsdb.Of(fmt.Sprint(i))})
		}
		return err
	}))
	return ids
}

// BenchmarkCompaction reports the slowest durable commit while 1,000,000 rows are compacted.
func BenchmarkCompaction(b *testing.B) {
	db := dbtest.Open(b, dbtest.File(b))
	fill(b, db, 1_000_000)
	must(b, db.Compact())
	var slowest time.Duration
	for b.Loop() {
		done := make(chan error, 1)
		go func() { done <- db.Compact() }()
		for len(done) == 0 {
			began := time.Now()
			dbtest.Transact(b, db, `{"op":"mutate","table":"Shelf","where":[["name","==","0"]],"mutations":[["count","+=",1]]}`)
			slowest = max(slowest, time.Since(began))
		}
		must(b, <-done)
	}
	b.ReportMetric(slowest.Seconds()*1000, "ms/slowest-commit")
}

// BenchmarkTransaction shows that cost does not grow with the database. Each
// transaction finds a row by index and one by UUID, changes both, and replaces a third.
func BenchmarkTransaction(b *testing.B) {
	for _, rows := range []int{1000, 1_000_000} {
		b.Run(fmt.Sprint(rows, "-rows"), func(b *testing.B) {
			db := ovsdb.New(dbtest.Schema(b))
			ids, g := fill(b, db, rows), dbtest.NewGenerator(db.Schema(), 1)
			for b.Loop() {
				result := dbtest.Transact(b, db, fmt.Sprintf(`{"op":"mutate","table":"Shelf","where":[["name","==","%d"]],"mutations":[["count","+=",1]]},`+
					`{"op":"update","table":"Shelf","where":[["_uuid","==",["uuid","%v"]]],"row":{"count":%d}},`+
					`{"op":"delete","table":"Shelf","where":[["name","==","spare"]]},`+insertShelf("spare"), g.IntN(rows), ids[g.IntN(rows)], g.Int()>>1))
				if !strings.HasPrefix(result, `[{"count":1},{"count":1},`) || strings.Contains(result, "error") {
					b.Fatal(result)
				}
			}
		})
	}
}
