package ofproto

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// A batch is published when it reaches one of these, or when anything else needs
// the tables: a packet that misses, a request, the tick.
const (
	maxBatchTransactions = 4096
	maxBatchBytes        = 1 << 20
	// batchInterval is the least time between two publications that nobody waits for.
	batchInterval = time.Millisecond
)

// batch is the controllers' transactions that are committed but not yet published.
type batch struct {
	transactions, bytes int

	published time.Time // by the real clock
	timer     *time.Timer
}

// TransactionStats count what controllers have asked for, and how much of it was spared the forwarder.
type TransactionStats struct {
	// Committed transactions reached the forwarder in so many Batches.
	Committed, Batches uint64
	// Changes counts the flows and groups that they changed, and Redundant those
	// that they wrote, or deleted and added, to no effect.
	Changes, Redundant uint64
	// Duplicates counts the transactions that another controller had already made,
	// Adopted those that one controller began and another finished, and Dropped
	// those that were never finished.
	Duplicates, Adopted, Dropped uint64
}

// TransactionStats returns the totals since the start.
func (s *Switch) TransactionStats() TransactionStats {
	s.lock()
	defer s.unlock()
	return s.transactions
}

// join adds a commit to the batch.
func (s *Switch) join(diff *table.Diff, by origin) {
	if by.conn != nil {
		s.batch.transactions++
		s.batch.bytes += by.bytes
		s.transactions.Committed++
		s.transactions.Changes += uint64(diff.Changes)
		s.transactions.Redundant += uint64(diff.Redundant)
	}
}

func (b *batch) full() bool {
	return b.transactions >= maxBatchTransactions || b.bytes >= maxBatchBytes
}

// revalidate brings the megaflows in line with the batch, and begins the next one.
func (s *Switch) revalidate() {
	if s.batch.transactions > 0 {
		s.transactions.Batches++
		s.batch.transactions, s.batch.bytes, s.batch.published = 0, 0, time.Now()
	}
	s.cache.CatchUp(s.now())
}

// lockBatch is lock for a caller that publishes before it does more than add to the batch.
func (s *Switch) lockBatch() {
	s.mu.Lock()
	s.heldSince = s.clock.read()
}

// unlockBatch is unlock, but a batch that closely follows another stays open for a moment.
func (s *Switch) unlockBatch() {
	wait := batchInterval - time.Since(s.batch.published)
	if s.batch.transactions == 0 || wait <= 0 {
		s.unlock()
		return
	}
	if s.batch.timer == nil {
		s.batch.timer = time.AfterFunc(wait, func() {
			s.lock()
			defer s.unlock()
			s.batch.timer = nil
		})
	}
	s.mu.Unlock()
}

// replyOncePublished answers the request after packets see all changes so far.
// Transactions that have arrived behind it are published together with those.
func (c *conn) replyOncePublished(m openflow.Message) {
	c.owed = c.codec.AppendReply(c.owed, c.request, m)
}

// settle sends the replies that wait for publication.
func (c *conn) settle() {
	if len(c.owed) > 0 {
		c.s.sync()
		c.send(c.owed)
		c.owed = c.owed[:0]
	}
}
