package server

import (
	"errors"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// errPostponed keeps a transaction out of a batch whose replies already fill the outbox.
var errPostponed = errors.New("postponed")

// batch is a session's transactions that are submitted together.
type batch struct {
	db          *database
	resultBytes int
}

// job is one transaction of a session.
type job struct {
	ovsdb.Transaction
	request *jsonrpc.Message
	batch   *batch

	postponed bool
	failure   error           // to reply with instead of a result
	changed   <-chan struct{} // when to try again, if it is blocked
	epoch     int             // of the database when it first ran
}

func (j *job) Run(txn *ovsdb.Txn) error {
	d := j.batch.db
	switch {
	case j.postponed || len(j.Result) == 0 && j.batch.resultBytes >= outboxBytes:
		j.postponed = true
		return errPostponed
	case d.removed || j.changed != nil && j.epoch != d.epoch:
		j.failure = errCanceled
		return errCanceled
	}
	j.Remaining = 0
	err := j.Transaction.Run(txn)
	if j.batch.resultBytes += len(j.Result); j.Remaining > 0 {
		// Taken now, since a later transaction of this very batch may be the awaited one.
		j.changed, j.epoch = d.nextCommit(), d.epoch
	}
	return err
}

func (j *job) Done(err error) {
	if j.Transaction.Done(err); errors.Is(err, ovsdb.ErrClosed) {
		j.failure = errCanceled
	}
}

// transact runs the leading messages that are transactions on one database, and returns how many it answered.
func (c *session) transact(messages []*jsonrpc.Message) int {
	name, n := messages[0].Params.At(0).Text(), 0
	b := &batch{db: c.server.database(name)}
	for b.db != nil && n < len(messages) && messages[n].Method == "transact" && !messages[n].IsNotification() && messages[n].Params.At(0).Text() == name {
		n++
	}
	if n == 0 {
		return 0
	}
	jobs, submitted := make([]job, n), make([]ovsdb.Job, n)
	for i, m := range messages[:n] {
		jobs[i] = job{request: m, batch: b}
		jobs[i].Params, jobs[i].ReadOnly, jobs[i].Holds = m.Params, c.remote.options.Load().readOnly, c.holdsLock
		submitted[i] = &jobs[i]
	}
	began := time.Now()
	b.db.Submit(submitted...)

	replies := make([]byte, 0, b.resultBytes+n*itemBytes)
	for i, j := range jobs {
		if j.postponed {
			n = i
			break
		}
		if j.Blocked {
			if j.failure = c.block(j, began); j.failure == nil {
				continue
			}
		}
		replies = j.appendReply(replies)
	}
	c.sendAfterUpdates(replies)
	return n
}

func (j *job) appendReply(out []byte) []byte {
	if j.failure != nil {
		return appendFailure(out, j.request, j.failure)
	}
	return jsonrpc.EndReply(append(jsonrpc.BeginReply(out, j.request.ID), j.Result...))
}

// block leaves a transaction to a goroutine of its own, so that the session goes on.
func (c *session) block(j job, began time.Time) error {
	id, canceled := j.request.ID.Canonical(), make(chan struct{})
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.blocked[id] != nil {
		return ovsdb.Errorf("duplicate request ID", "a transaction with this ID is still waiting")
	} else if len(c.blocked) >= maxPerSession {
		return tooMany("waiting transactions")
	}
	c.blocked[id] = canceled
	c.waiting.Go(func() {
		c.retry(&j, began, canceled)
		c.mu.Lock()
		if c.blocked[id] == canceled {
			delete(c.blocked, id)
		}
		c.mu.Unlock()
		c.sendAfterUpdates(j.appendReply(nil))
	})
	return nil
}

// retry submits a blocked transaction after each commit, until it has an outcome.
func (c *session) retry(j *job, began time.Time, canceled <-chan struct{}) {
	for j.Blocked {
		select {
		case <-j.changed:
		case <-time.After(j.Remaining):
		case <-canceled:
			j.failure = errCanceled
			return
		}
		if !c.outbox.waitForRoom() {
			return
		}
		j.batch, j.Waited, j.ReadOnly = &batch{db: j.batch.db}, time.Since(began), c.remote.options.Load().readOnly
		j.batch.db.Submit(j)
	}
}

func (c *session) cancelTransaction(requestID jsonrpc.Value) {
	id := requestID.Canonical()
	c.mu.Lock()
	defer c.mu.Unlock()
	if canceled := c.blocked[id]; canceled != nil {
		close(canceled)
		delete(c.blocked, id)
	}
}
