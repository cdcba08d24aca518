package slowpath

import (
	"time"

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

// UnlockBatch is Unlock, but a batch that closely follows another stays open for a moment.
func (p *Path) UnlockBatch() {
	wait := batchInterval - time.Since(p.batch.published)
	if p.batch.transactions == 0 || wait <= 0 {
		p.Unlock()
		return
	}
	if p.batch.timer == nil {
		p.batch.timer = time.AfterFunc(wait, func() {
			p.Lock()
			defer p.Unlock()
			p.batch.timer = nil
		})
	}
	p.mu.Unlock()
}

// LockBatch is Lock for a caller that publishes before it does more than add to the batch.
func (p *Path) LockBatch() {
	p.mu.Lock()
	p.readClock()
}

// Join adds a controller's transaction, whose requests had so many bytes, to the batch.
func (p *Path) Join(diff *table.Diff, bytes int) {
	p.batch.transactions++
	p.batch.bytes += bytes
	p.Transactions.Committed++
	p.Transactions.Changes += uint64(diff.Changes)
	p.Transactions.Redundant += uint64(diff.Redundant)
}

// PublishIfFull is Publish for a batch that has reached its limits.
func (p *Path) PublishIfFull() {
	if p.batch.transactions >= maxBatchTransactions || p.batch.bytes >= maxBatchBytes {
		p.Publish()
	}
}

func (p *Path) closeBatch() {
	if p.batch.transactions > 0 {
		p.Transactions.Batches++
		p.batch.transactions, p.batch.bytes, p.batch.published = 0, 0, time.Now()
	}
}
