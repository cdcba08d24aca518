package ovsdb

// Statistics describe a database at one moment.
type Statistics struct {
	Rows int
	// Commits counts those that changed something. Transactions that became durable together are one.
	Commits uint64
}

// Statistics costs the same whatever the number of rows.
func (db *Database) Statistics() Statistics {
	db.mu.Lock()
	defer db.mu.Unlock()
	statistics := Statistics{Commits: db.commits}
	for i := range db.txn.store.tables {
		statistics.Rows += len(db.txn.store.tables[i].rows)
	}
	return statistics
}
