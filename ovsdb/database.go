package ovsdb

import (
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
)

// ErrClosed is why a transaction fails after Close.
var ErrClosed = errors.New("the database is closed")

// Database is safe for concurrent use. The functions that it calls back run
// under its lock, so they must be brief and must not call its methods, but for Schema.
type Database struct {
	log    *zap.Logger
	schema atomic.Pointer[Schema]

	queueMu sync.Mutex
	queue   []*submission

	rewriting sync.Mutex // held for a compaction or conversion; taken before mu
	mu        sync.Mutex // guards the rest
	txn       Txn        // reused; holds the store
	file      *file      // nil for a database in memory
	observers []*func(Commit)
	commits   uint64
	closed    bool
}

// New returns an empty database that lives in memory only.
func New(schema *Schema) *Database { return newDatabase(newStore(schema), zap.NewNop()) }

func newDatabase(s *store, log *zap.Logger) *Database {
	db := &Database{log: log, txn: Txn{View: View{s}}}
	db.schema.Store(s.schema)
	return db
}

// Schema returns the present schema; a conversion replaces it.
func (db *Database) Schema() *Schema { return db.schema.Load() }

// View calls read with the committed state, which does not change meanwhile.
func (db *Database) View(read func(View)) {
	db.mu.Lock()
	defer db.mu.Unlock()
	read(db.txn.View)
}

// Update runs body as a transaction, and returns once that is on disk. If body
// returns an error, nothing changes. Body may run twice, if a write fails.
func (db *Database) Update(body func(*Txn) error) error { return db.update(body, false) }

// UpdateStatus is Update for values that their writer can work out again. It
// never waits for the disk, and a full disk does not fail it. Its changes to
// columns that are not ephemeral outlive the process at once, and a power
// failure from the next Update on.
func (db *Database) UpdateStatus(body func(*Txn) error) error { return db.update(body, true) }

func (db *Database) update(body func(*Txn) error, lazy bool) error {
	job := &funcJob{body: body}
	db.submit(&submission{jobs: []Job{job}, lazy: lazy})
	return job.err
}

type funcJob struct {
	body func(*Txn) error
	err  error
}

func (j *funcJob) Run(txn *Txn) error { return j.body(txn) }
func (j *funcJob) Done(err error)     { j.err = err }

// Commit is the net effect of transactions that became durable together.
type Commit struct {
	ID        UUID     // of the last; zero unless the file is a clustered one
	Changes   []Change // shared by all observers: do not modify
	Converted bool     // the schema was replaced, and with it every row
}

// Observe calls start with the present state, unless it is nil, and then
// observer after each commit, until stop is called.
func (db *Database) Observe(start func(View), observer func(Commit)) (stop func()) {
	db.View(func(v View) {
		if start != nil {
			start(v)
		}
		db.observers = append(db.observers, &observer)
	})
	return func() {
		db.View(func(View) {
			db.observers = slices.DeleteFunc(db.observers, func(o *func(Commit)) bool { return o == &observer })
		})
	}
}

func (db *Database) publish(commit Commit) {
	db.commits++
	db.txn.store.history.add(commit)
	for _, observer := range db.observers {
		(*observer)(commit)
	}
}

// Close waits for a compaction in progress, flushes the file and unlocks it.
func (db *Database) Close() error {
	db.mu.Lock()
	wasClosed := db.closed
	db.closed = true
	db.mu.Unlock()
	if wasClosed || db.file == nil {
		return nil
	}
	db.file.background.Wait()
	db.rewriting.Lock()
	defer db.rewriting.Unlock()
	return db.file.journal.Close()
}
