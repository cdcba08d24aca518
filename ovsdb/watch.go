package ovsdb

import (
	"slices"
	"sync"
)

// Watcher collects a database's changes for a goroutine that takes them at its
// own pace. It never holds up a commit: changes to one row merge while they wait.
type Watcher struct {
	tables []string
	ready  chan struct{}
	stop   func()

	mu      sync.Mutex
	pending ChangeSet
}

// Watch follows the named tables, or all if none is named. The first changes
// are insertions of the rows that exist.
func (db *Database) Watch(tables ...string) *Watcher {
	w := &Watcher{tables: tables, ready: make(chan struct{}, 1)}
	w.stop = db.Observe(func(v View) {
		for _, table := range v.store.tables {
			for _, row := range table.rows {
				w.add(Commit{Changes: []Change{{New: row}}})
			}
		}
	}, w.add)
	return w
}

func (w *Watcher) add(commit Commit) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, c := range commit.Changes {
		if len(w.tables) == 0 || slices.Contains(w.tables, c.Table()) {
			w.pending.Add(c)
		}
	}
	if len(w.pending.changes) > 0 {
		select {
		case w.ready <- struct{}{}:
		default:
		}
	}
}

// Ready receives when Take may have something to return.
func (w *Watcher) Ready() <-chan struct{} { return w.ready }

// Take returns the net effect of the whole transactions since the last call,
// the caller's own among them.
func (w *Watcher) Take() []Change {
	w.mu.Lock()
	defer w.mu.Unlock()
	changes := w.pending.changes
	w.pending = ChangeSet{}
	return changes
}

// Close stops collecting.
func (w *Watcher) Close() { w.stop() }
