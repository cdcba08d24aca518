package ovsdb

// Job is a transaction for Submit. Both methods are called under the database's lock.
type Job interface {
	// Run makes the edits; an error undoes them. If the shared write fails, Run is called again.
	Run(*Txn) error
	// Done reports the outcome, after the disk and the observers have it.
	Done(error)
}

type submission struct {
	jobs []Job
	lazy bool // need not reach the disk yet
	done bool // guarded by Database.mu
}

// Submit runs each job as a transaction of its own, in order, and returns when all are done.
func (db *Database) Submit(jobs ...Job) { db.submit(&submission{jobs: jobs}) }

// submit is a group commit: whoever gets the lock serves all who wait for it.
func (db *Database) submit(mine *submission) {
	db.queueMu.Lock()
	db.queue = append(db.queue, mine)
	db.queueMu.Unlock()

	db.mu.Lock()
	defer db.mu.Unlock()
	if mine.done {
		return
	}
	db.queueMu.Lock()
	waiting := db.queue
	db.queue = nil
	db.queueMu.Unlock()

	var batch []entry
	for _, s := range waiting {
		s.done = true
		for _, job := range s.jobs {
			batch = append(batch, entry{job: job, lazy: s.lazy})
		}
	}
	if db.commit(batch) != nil {
		// Alone, each fails or succeeds on its own merits: a small one may fit where a large one did not.
		for i := range batch {
			if err := db.commit(batch[i : i+1]); err != nil {
				batch[i].job.Done(db.file.refuse(err, db.log))
			}
		}
	}
	db.compactIfDue()
}

type entry struct {
	job  Job
	lazy bool
	err  error
}

// commit finishes every job of the batch, or, if the write fails, none.
func (db *Database) commit(batch []entry) error {
	var net ChangeSet
	var records recordBatch
	if db.file != nil {
		records.cluster = db.file.cluster
	}
	for i := range batch {
		e := &batch[i]
		if e.err = ErrClosed; db.closed {
			continue
		}
		var changes []Change
		if changes, e.err = db.txn.run(e.job.Run); len(changes) == 0 {
			continue
		}
		if db.file != nil {
			records.add(changes, db.txn.comments, e.lazy)
		}
		if len(batch) == 1 {
			net.changes = changes
		} else {
			net.Add(changes...)
		}
	}
	db.txn.changes, db.txn.comments = ChangeSet{}, nil
	if len(records.framed) > 0 {
		if err := db.file.append(records); err != nil {
			db.txn.store.undo(net.changes)
			return err
		}
	}
	if len(net.changes) > 0 || len(records.framed) > 0 {
		db.publish(Commit{ID: records.cluster.lastID(), Changes: net.changes})
	}
	for _, e := range batch {
		e.job.Done(e.err)
	}
	return nil
}
