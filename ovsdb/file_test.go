package ovsdb_test

import (
	"bufio"
	"bytes"
	"errors"
	"flag"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"
	"golang.org/x/sys/unix"

	"go.uber.org/goleak"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/internal/dbtest"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/internal/journal"
)

var kills = flag.Int("kills", 20, "how many times TestKillsLoseNothing kills a writer")

func read(t testing.TB, path string) []byte {
	contents, err := os.ReadFile(path)
	must(t, err)
	return contents
}

func names(db *ovsdb.Database) (all []string) {
	db.View(func(v ovsdb.View) {
		for _, row := range v.Rows("Shelf") {
			all = append(all, row.Text("name"))
		}
	})
	slices.Sort(all)
	return all
}

// sample returns a closed file with a snapshot and two more records, and where the last begins.
func sample(t testing.TB) (path string, contents []byte, last int) {
	path = dbtest.File(t)
	db := dbtest.Open(t, path)
	dbtest.Transact(t, db, insertShelf("a"))
	must(t, db.Compact())
	dbtest.Transact(t, db, insertShelf("b"))
	last = len(read(t, path))
	dbtest.Transact(t, db, insertShelf("c"))
	must(t, db.Close())
	return path, read(t, path), last
}

func TestTornLastRecordIsDropped(t *testing.T) {
	path, contents, last := sample(t)
	tails := [][]byte{make([]byte, 300), append(slices.Clone(contents[last:len(contents)-9]), make([]byte, 9)...)}
	for end := last + 1; end < len(contents); end += 13 {
		tails = append(tails, contents[last:end])
	}
	for _, tail := range tails {
		must(t, os.WriteFile(path, slices.Concat(contents[:last], tail), 0o600))
		core, logged := observer.New(zap.WarnLevel)
		db, err := ovsdb.Open(path, ovsdb.Options{Log: zap.New(core)})
		must(t, err)
		dbtest.Transact(t, db, insertShelf("d"))
		must(t, db.Close())
		db, torn, err := ovsdb.Read(path, nil)
		must(t, err)
		checkRows(t, fmt.Sprintf("after %q", tail), []string{"a", "b", "d"}, names(db))
		if torn || logged.FilterField(zap.Int64("offset", int64(last))).Len() != 1 || !bytes.Equal(read(t, path+".torn"), tail) {
			t.Fatalf("after %q: still torn %t, logged %v", tail, torn, logged.All())
		}
	}
}

func TestDamageStopsTheStart(t *testing.T) {
	path, contents, last := sample(t)
	refused := func(damaged []byte, want string) {
		t.Helper()
		must(t, os.WriteFile(path, damaged, 0o600))
		if _, err := ovsdb.Open(path, ovsdb.Options{}); err == nil || !strings.Contains(err.Error(), want) || !bytes.Equal(read(t, path), damaged) {
			t.Fatalf("got %v, want %q and the file untouched", err, want)
		}
	}
	for at := last - 1; at >= 0; at -= 1 + (last-at)/200 {
		damaged := slices.Clone(contents)
		damaged[at] ^= 1
		refused(damaged, fmt.Sprint("offset ", bytes.LastIndex(contents[:at+len("OVSDB")], []byte("OVSDB"))))
	}
	snapshotEnd := bytes.LastIndex(contents[:last], []byte("OVSDB"))
	refused(contents[:snapshotEnd-5], "damaged at offset")
	refused(bytes.ReplaceAll(contents, []byte("\n"), []byte("\r\n")), "CRLF")
	refused(append([]byte("\uFEFF"), contents...), "byte order mark")
	refused(nil, "is empty")
	refused(journal.Standalone.AppendRecord(slices.Clone(contents), []byte(`{"Nothing":{}}`)), `"Nothing" is not the rows of a table`)
}

func FuzzRecord(f *testing.F) {
	_, contents, last := sample(f)
	f.Add(contents[last+bytes.IndexByte(contents[last:], '\n')+1:len(contents)-1], []byte("OVSDB JSON 3 "))
	path := filepath.Join(f.TempDir(), "db")
	f.Fuzz(func(t *testing.T, body, tail []byte) {
		must(t, os.WriteFile(path, append(journal.Standalone.AppendRecord(slices.Clone(contents[:last]), body), tail...), 0o600))
		if db, _, err := ovsdb.Read(path, nil); err == nil {
			audit(t, db)
		}
	})
}

func TestFileInUseIsRefused(t *testing.T) {
	path := dbtest.File(t)
	db, link := dbtest.Open(t, path), filepath.Join(t.TempDir(), "link")
	must(t, os.Symlink(path, link))
	must(t, db.Compact())
	if _, err := ovsdb.Open(link, ovsdb.Options{}); !errors.Is(err, ovsdb.ErrLocked) {
		t.Errorf("second Open: %v", err)
	}
	if err := db.SaveOver(link); !errors.Is(err, ovsdb.ErrLocked) {
		t.Errorf("SaveOver: %v", err)
	}
	if err := db.SaveAs(link); !errors.Is(err, fs.ErrExist) {
		t.Errorf("SaveAs: %v", err)
	}
}

func TestEphemeralColumnsWriteNothing(t *testing.T) {
	path, contents, _ := sample(t)
	db := dbtest.Open(t, path)
	if got := dbtest.Transact(t, db, `{"op":"update","table":"Shelf","where":[],"row":{"visits":5}}`); got != `[{"count":3}]` {
		t.Fatal(got)
	}
	if !bytes.Equal(read(t, path), contents) {
		t.Errorf("the file grew by %q", read(t, path)[len(contents):])
	}
}

func TestFullDiskFailsOnlyWhatDoesNotFit(t *testing.T) {
	path, contents, _ := sample(t)
	db := dbtest.Open(t, path)
	watcher := db.Watch()
	watcher.Take()
	var unlimited unix.Rlimit
	must(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &unlimited))
	makeRoom := func() { must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unlimited)) }
	defer makeRoom()
	must(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: uint64(len(contents) + 500), Max: unlimited.Max}))

	long := strings.Repeat("x", 2000)
	small, large, after := dbtest.Request(t, insertShelf("d")), dbtest.Request(t, insertShelf(long)), dbtest.Request(t, insertShelf("e"))
	db.Submit(small, large, after)
	statusErr := db.UpdateStatus(func(txn *ovsdb.Txn) error {
		return txn.Set("Shelf", txn.Rows("Shelf")[0].UUID(), ovsdb.Values{"notes": ovsdb.MapOf(map[string]string{"k": long})})
	})
	compactErr := db.Compact()
	makeRoom()
	if !strings.Contains(string(large.Result), `"I/O error"`) || statusErr != nil || compactErr == nil || len(watcher.Take()) != 3 {
		t.Errorf("large: %.200s, status: %v, compaction: %v", large.Result, statusErr, compactErr)
	}
	dbtest.Transact(t, db, insertShelf("f"))
	checkRows(t, "names", []string{"a", "b", "c", "d", "e", "f"}, names(db))
	onDisk, _, err := ovsdb.Read(path, nil)
	must(t, err)
	checkRows(t, "on disk", dbtest.Dump(db), dbtest.Dump(onDisk))
}

func TestCompactionIsAutomatic(t *testing.T) {
	path := dbtest.File(t)
	must(t, os.Chmod(path, 0o604))
	db, err := ovsdb.Open(path, ovsdb.Options{CompactionSlack: 1})
	must(t, err)
	dbtest.Transact(t, db, insertShelf("a"))
	for deadline := time.Now().Add(time.Minute); !bytes.Contains(read(t, path), []byte(journal.SnapshotComment)); {
		if dbtest.Transact(t, db, `{"op":"mutate","table":"Shelf","where":[],"mutations":[["count","+=",1]]}`); time.Now().After(deadline) {
			t.Fatal("the file was never compacted")
		}
	}
	must(t, db.Close())
	checkRows(t, "reopened", dbtest.Dump(db), dbtest.Dump(dbtest.Open(t, path)))
	if info, err := os.Stat(path); err != nil || info.Mode() != 0o604 {
		t.Errorf("the mode was not kept: %v, %v", info, err)
	}
}

const (
	victimVariable = "OVSDB_TEST_VICTIM"
	victimWriters  = 3
)

// TestMain turns into the process that TestKillsLoseNothing kills.
func TestMain(m *testing.M) {
	path := os.Getenv(victimVariable)
	if path == "" {
		goleak.VerifyTestMain(m)
	}
	check := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	db, err := ovsdb.Open(path, ovsdb.Options{})
	check(err)
	for writer := range victimWriters {
		go func() {
			for {
				var n int64
				check(db.Update(func(txn *ovsdb.Txn) (err error) {
					n, err = advance(txn, strconv.Itoa(writer))
					return err
				}))
				fmt.Println(writer, n)
			}
		}()
	}
	for {
		check(db.Compact())
	}
}

// advance counts in a writer's row, and adds each number to a set, which shows a commit lost from the middle.
func advance(txn *ovsdb.Txn, name string) (int64, error) {
	rows := txn.Rows("Shelf")
	row := rows[slices.IndexFunc(rows, func(row *ovsdb.Row) bool { return row.Text("name") == name })]
	n, _ := row.Int("count")
	notes := row.TextMap("notes")
	notes[strconv.FormatInt(n, 10)] = ""
	return n + 1, txn.Set("Shelf", row.UUID(), ovsdb.Values{"count": ovsdb.Of(n + 1), "notes": ovsdb.MapOf(notes)})
}

func TestKillsLoseNothing(t *testing.T) {
	path := dbtest.File(t)
	db := dbtest.Open(t, path)
	for writer := range victimWriters {
		dbtest.Transact(t, db, insertShelf(strconv.Itoa(writer)))
	}
	must(t, db.Close())
	acknowledged, duringCompaction := map[string]int64{}, 0
	for kill := range *kills {
		victim := exec.Command(os.Args[0])
		victim.Env, victim.Stderr = append(os.Environ(), victimVariable+"="+path), t.Output()
		output, err := victim.StdoutPipe()
		must(t, err)
		must(t, victim.Start())
		lines := bufio.NewScanner(output)
		for first := true; lines.Scan(); first = false {
			if first {
				time.AfterFunc(rand.N(20*time.Millisecond), func() { _ = victim.Process.Kill() })
			}
			name, n, _ := strings.Cut(lines.Text(), " ")
			acknowledged[name], _ = strconv.ParseInt(n, 10, 64)
		}
		if err := victim.Wait(); victim.ProcessState.Exited() {
			t.Fatalf("the writer ended by itself: %v", err)
		}
		drafts, _ := filepath.Glob(filepath.Join(filepath.Dir(path), ".*draft*"))
		duringCompaction += len(drafts)
		db, _, err := ovsdb.Read(path, nil)
		must(t, err)
		db.View(func(v ovsdb.View) {
			for _, row := range v.Rows("Shelf") {
				if n, _ := row.Int("count"); n < acknowledged[row.Text("name")] || int(n) != row.Get("notes").Len() {
					t.Errorf("kill %d: writer %s was told of %d commits; the file counts %d and holds %d",
						kill, row.Text("name"), acknowledged[row.Text("name")], n, row.Get("notes").Len())
				}
			}
		})
	}
	t.Logf("%d kills, %d of them during a compaction; commits acknowledged: %v", *kills, duringCompaction, acknowledged)
}

func TestStockToolReadsAReplacedBoundedSet(t *testing.T) {
	if _, err := exec.LookPath("ovsdb-tool"); err != nil {
		t.Skip("Open vSwitch is not installed")
	}
	path := dbtest.File(t)
	db := dbtest.Open(t, path)
	dbtest.Transact(t, db, `{"op":"insert","table":"Shelf","row":{"sizes":["set",[1,2,3]]}}`)
	dbtest.Transact(t, db, `{"op":"update","table":"Shelf","where":[],"row":{"sizes":["set",[4,5,6]]}}`)
	output, err := exec.Command("ovsdb-tool", "query", path, `["Library",{"op":"select","table":"Shelf","where":[],"columns":["sizes"]}]`).CombinedOutput()
	if want := `[{"rows":[{"sizes":["set",[4,5,6]]}]}]` + "\n"; string(output) != want {
		t.Errorf("got %s, %v; want %s", output, err, want)
	}
}

func TestClusterOfOne(t *testing.T) {
	if _, err := exec.LookPath("ovsdb-tool"); err != nil {
		t.Skip("Open vSwitch is not installed")
	}
	tool := func(args ...string) {
		if output, err := exec.Command("ovsdb-tool", args...).CombinedOutput(); err != nil {
			t.Fatalf("ovsdb-tool %v: %v: %s", args, err, output)
		}
	}
	standalone, _, _ := sample(t)
	path := standalone + ".cluster"
	tool("create-cluster", path, standalone, "unix:raft")
	db := dbtest.Open(t, path)
	dbtest.Transact(t, db, insertShelf("d"))
	must(t, db.Compact())
	var id ovsdb.UUID
	db.View(func(v ovsdb.View) { id = v.LastID() })
	dbtest.Transact(t, db, insertShelf("e"))
	dbtest.Transact(t, db, `{"op":"update","table":"Shelf","where":[["name","==","e"]],"row":{"visits":5}}`)
	must(t, db.Close())

	dbtest.Open(t, path).View(func(v ovsdb.View) {
		missed, found := v.ChangesSince(id)
		if _, stranger := v.ChangesSince(ovsdb.NewUUID()); stranger || !found || len(missed) != 1 || missed[0].New.Ints("visits")[0] != 5 {
			t.Errorf("after a restart, the changes since %v are %v, %t", id, missed, found)
		}
	})
	tool("cluster-to-standalone", path+".back", path)
	checkRows(t, "as ovsdb-tool reads it", []string{"a", "b", "c", "d", "e"}, names(dbtest.Open(t, path+".back")))
	tool("join-cluster", path+".joining", dbtest.Name, "unix:raft2", "unix:raft")
	if _, err := ovsdb.Open(path+".joining", ovsdb.Options{}); err == nil || !strings.Contains(err.Error(), "Raft is not implemented") {
		t.Errorf("a member of a real cluster: %v", err)
	}
}
