package ovsdb

import (
	"cmp"
	"fmt"
	"sync"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/internal/journal"
)

// ErrLocked is why a file that a server has open cannot be opened or replaced.
var ErrLocked = journal.ErrLocked

// Options tune Open. The zero value is right.
type Options struct {
	Log *zap.Logger
	// CompactionSlack is how many bytes a file may grow beyond twice its compact size; 8 MiB if zero.
	CompactionSlack int64
	// Compacted, if it is set, is called after each compaction. It must not use the database.
	Compacted func()
}

// file is a Database's storage, guarded by its lock.
type file struct {
	journal    *journal.Journal
	cluster    *cluster // nil for a standalone file; replaced, never modified
	slack      int64
	compactAt  int64  // the size that starts a compaction
	compacted  func() // may be nil; never changes
	compacting bool   // one was started in the background
	failure    error  // of the last durable write
	// carried holds what was appended since a rewrite took its snapshot; nil if none runs.
	carried    []byte
	background sync.WaitGroup
}

// Create makes a file that holds an empty database. It fails with fs.ErrExist rather than replace one.
func Create(path string, schema *Schema) error {
	return journal.Create(path, snapshot{schema: schema}.contents(nil))
}

// Open locks a file and loads it, with the schema that it holds. A torn last
// record is dropped. Any other damage is an error, and leaves the file as it is.
func Open(path string, options Options) (*Database, error) {
	log := cmp.Or(options.Log, zap.NewNop()).With(zap.String("file", path))
	var l loader
	j, torn, err := journal.Open(path, l.load)
	if err != nil {
		return nil, err
	}
	if torn != nil {
		log.Warn("dropped a torn last record", zap.Int64("offset", torn.Offset), zap.Int64("bytes", torn.Bytes), zap.String("cause", torn.Cause))
	}
	if l.cluster != nil {
		log.Info("the file is of a cluster of one server; it is served as it is, but no other server can join")
	}
	db := newDatabase(l.txn.store, log)
	db.file = &file{journal: j, cluster: l.cluster, slack: cmp.Or(options.CompactionSlack, 8<<20), compacted: options.Compacted}
	db.file.compactAt = 2*l.compactSize + db.file.slack
	return db, nil
}

// Read loads a file into a database in memory. It neither locks nor changes the
// file, so a server may be using it. Unless visit is nil, it is called for
// each record. A torn last record is left out, and reported.
func Read(path string, visit func(Record)) (db *Database, torn bool, err error) {
	l := loader{visit: visit}
	tail, err := journal.Read(path, l.load)
	if err != nil {
		return nil, false, err
	}
	return newDatabase(l.txn.store, zap.NewNop()), tail != nil, nil
}

// Path returns the database's file, or "" if it has none.
func (db *Database) Path() string {
	if db.file == nil {
		return ""
	}
	return db.file.journal.Path()
}

// StorageError returns why the last write failed, or nil if it did not.
func (db *Database) StorageError() (err error) {
	if db.file != nil {
		db.View(func(View) { err = db.file.failure })
	}
	return err
}

func (f *file) append(records recordBatch) error {
	if err := f.journal.Append(records.framed, records.durable); err != nil {
		return err
	}
	if f.cluster = records.cluster; records.durable {
		f.failure = nil
	}
	if f.carried != nil {
		f.carried = append(f.carried, records.framed...)
	}
	return nil
}

// refuse turns a failed write into a transaction's error, and logs the first of a series.
func (f *file) refuse(err error, log *zap.Logger) error {
	if f.failure == nil {
		log.Error("cannot write the database; transactions fail until there is room or the fault is mended", zap.Error(err))
	}
	f.failure = err
	return Errorf(TagIO, "%v; the transaction had no effect", err)
}

// SaveAs writes the present state to a new, compact, standalone file. It fails with fs.ErrExist rather than replace one.
func (db *Database) SaveAs(path string) error {
	return journal.Create(path, db.snapshot().contents(nil))
}

// SaveOver is SaveAs, but atomically replaces a file that exists and is not in use.
func (db *Database) SaveOver(path string) error {
	return journal.Replace(path, db.snapshot().contents(nil))
}

func (db *Database) snapshot() (taken snapshot) {
	db.View(func(v View) { taken = v.store.snapshot() })
	return taken
}

// Bytes returns what SaveAs would write.
func (db *Database) Bytes() (contents []byte) {
	for _, body := range db.snapshot().contents(nil).Bodies {
		contents = journal.Standalone.AppendRecord(contents, body)
	}
	return contents
}

func (db *Database) compactIfDue() {
	f := db.file
	if f == nil || db.closed || f.compacting || f.journal.Size() < f.compactAt {
		return
	}
	f.compacting = true
	f.background.Go(func() {
		err := db.Compact()
		db.mu.Lock()
		defer db.mu.Unlock()
		if f.compacting = false; err != nil && !db.closed {
			f.compactAt = f.journal.Size() + f.slack
			db.log.Warn("cannot compact the database; it stays as it is", zap.Error(err))
		}
	})
}

// Compact replaces the file with a snapshot. Transactions go on while that is
// written, and wait only while the last few of them are copied after it.
func (db *Database) Compact() error {
	if db.file == nil {
		return nil
	}
	db.rewriting.Lock()
	defer db.rewriting.Unlock()
	var taken snapshot
	var position *cluster
	db.View(func(v View) {
		if !db.closed {
			taken, position, db.file.carried = v.store.snapshot(), db.file.cluster, []byte{}
		}
	})
	if taken.schema == nil {
		return ErrClosed
	}
	defer db.View(func(View) { db.file.carried = nil })

	draft, err := db.file.journal.Draft(taken.contents(position))
	if err != nil {
		return fmt.Errorf("compact: %w", err)
	}
	defer draft.Close()
	compactSize := draft.Size()
	var carried []byte
	db.View(func(View) { carried, db.file.carried = db.file.carried, []byte{} })
	if err = draft.Append(carried); err == nil {
		db.View(func(View) { err = db.file.adopt(draft, compactSize) })
	}
	if err != nil {
		return fmt.Errorf("compact: %w", err)
	}
	db.log.Info("compacted the database", zap.Int64("bytes", compactSize))
	if db.file.compacted != nil {
		db.file.compacted()
	}
	return nil
}

func (f *file) adopt(draft *journal.Draft, compactSize int64) error {
	if err := draft.Append(f.carried); err != nil {
		return err
	}
	if err := f.journal.Adopt(draft); err != nil {
		return err
	}
	f.compactAt = 2*compactSize + f.slack
	return nil
}
