package session

import (
	"errors"
	"fmt"
	"hash/maphash"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/grow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// A controller with BarrierTransactions has its changes staged until its next
// barrier. Several such controllers may send the same changes, and one may finish
// what another began. The bridge publishes each transaction once, and only whole.

const (
	// stagingTimeout is how long work may wait for its next change, its barrier, or a standby's promotion.
	stagingTimeout = time.Minute
	// maxPublished bounds how many transactions a standby can lag behind and still be recognized.
	maxPublished = 4096
	// changeOverhead is the memory that a staged change takes beside its message, which may be far shorter.
	changeOverhead = 56
)

// work is the changes of one transaction.
type work struct {
	changes []request
	marks   []uint64 // a hash of each, the same whoever sent it
	bytes   int
	touched time.Time
}

func (w *work) footprint() int { return w.bytes + changeOverhead*len(w.changes) }

// staging is a connection's part.
type staging struct {
	work
	// mirrored counts the changes that it sent while another controller was in charge.
	mirrored int
	// heir says that it was there when that one left.
	heir bool
	// spoilt is why the transaction cannot be published.
	spoilt error
	// lost is the first mark of work that it might try to finish, but that was dropped.
	lost uint64

	held      []work // whole transactions of a standby
	heldBytes int

	seen     uint64 // counts the bridge's publications that it is past
	tracking bool   // its latest transaction repeated one of those
}

// relay is a bridge's part.
type relay struct {
	orphan    work // begun by a controller that has left or was demoted
	published []publication
	total     uint64   // of publications
	latest    []uint64 // the marks of the last
}

type publication struct {
	digest uint64
	at     time.Time
}

var errDemoted = errors.New("another controller took over")

var markSeed = maphash.MakeSeed()

func digestOf(marks []uint64) (digest uint64) {
	for _, mark := range marks {
		digest = maphash.Comparable(markSeed, [2]uint64{digest, mark})
	}
	return digest
}

func (c *conn) staged() bool { return c.controller.config.BarrierTransactions }

// stageChange keeps the request that is being handled.
func (c *conn) stageChange(message openflow.Message) error {
	st, raw := &c.staging, c.request
	if m, ok := message.(*openflow.FlowMod); ok {
		if err := checkFlowMod(m); err != nil {
			c.spoil(fmt.Errorf("a part of it was refused with %w", err))
			return err
		}
	}
	if st.footprint()+st.heldBytes+len(raw)+changeOverhead > maxBundledBytes {
		c.spoil(fmt.Errorf("it passed %d bytes", maxBundledBytes))
	}
	if st.spoilt != nil {
		return spoiltError(st.spoilt)
	}
	// The transaction id, which is the rest of the header, differs between controllers.
	mark := maphash.Comparable(markSeed, [3]uint64{uint64(raw[0]), uint64(raw[1]), maphash.Bytes(markSeed, raw[openflow.HeaderLen:])})
	st.changes = grow.Append(st.changes, request{slices.Clone(raw), c.codec.FlowModTableID})
	st.marks, st.bytes, st.touched = grow.Append(st.marks, mark), st.bytes+len(raw), c.s.Now()
	return nil
}

func spoiltError(why error) error {
	// Only the first error is wrapped, so that it is the one that the controller gets.
	return fmt.Errorf("%w: the transaction was dropped because %s; send all of it again after a barrier", openflow.ErrPermission, why.Error())
}

// spoil drops the unfinished transaction, and all that is still to come of it.
func (c *conn) spoil(why error) {
	if st := &c.staging; st.spoilt == nil {
		c.b.noteDropped(len(st.changes), why.Error())
		st.work, st.mirrored, st.spoilt = work{}, 0, why
	}
}

func (b *Bridge) noteDropped(changes int, why string) {
	b.Switch.Transactions.Dropped++
	b.Switch.PeerLog.Warn("dropped a controller's unpublished transaction",
		zap.String("bridge", b.Name), zap.Int("changes", changes), zap.String("because", why))
}

// endTransaction serves a barrier. A failure is reported ahead of the barrier's reply.
func (c *conn) endTransaction() {
	st := &c.staging
	w, mirrored, spoilt := st.work, st.mirrored, st.spoilt
	st.work, st.mirrored, st.spoilt = work{}, 0, nil
	if spoilt != nil {
		c.refuse(c.request, spoiltError(spoilt))
		return
	}
	switch {
	case c.role == openflow.RoleSecondary:
		if len(w.changes) > 0 && !c.repeats(w.marks) {
			st.held, st.heldBytes = append(st.held, w), st.heldBytes+w.footprint()
		}
	case st.lost != 0 && len(w.marks) > 0 && w.marks[0] != st.lost:
		c.refuse(c.request, spoiltError(fmt.Errorf("another controller's part of it waited for %v", stagingTimeout)))
	case c.repeats(w.marks) || c.repeatsPart(w.marks, mirrored):
	default:
		c.publishWork(c.adopt(w, mirrored))
	}
	if len(w.changes) > 0 {
		st.lost = 0
	}
}

// repeats reports whether another controller has published just this transaction.
// One that is in charge may mean to make an old change again, so it is matched
// only with the latest, or with the next if it has been following along.
func (c *conn) repeats(marks []uint64) bool {
	st, r, digest := &c.staging, &c.b.relay, digestOf(marks)
	first := r.total - uint64(len(r.published))
	for n := max(st.seen, first); n < r.total; n++ {
		if r.published[n-first].digest == digest && (c.role == openflow.RoleSecondary || n == r.total-1 || n == st.seen && st.tracking) {
			st.seen, st.tracking = n+1, true
			c.s.Transactions.Duplicates++
			return true
		}
	}
	return false
}

// repeatsPart reports whether the changes finish a transaction that its first controller did get to publish.
func (c *conn) repeatsPart(marks []uint64, mirrored int) bool {
	st, r := &c.staging, &c.b.relay
	if len(marks) == 0 || st.seen == r.total || len(r.published) == 0 || len(r.orphan.changes) > 0 {
		return false
	}
	if known, ok := overlap(r.latest, marks, mirrored); !ok || known < len(marks) {
		return false
	}
	st.seen = r.total
	c.s.Transactions.Duplicates++
	return true
}

// overlap counts the changes at the start of own that begun has already. The first
// of them were sent alongside begun, and must agree with it. The others may take
// up anywhere in it.
func overlap(begun, own []uint64, mirrored int) (known int, ok bool) {
	common := min(mirrored, len(begun))
	if !slices.Equal(begun[:common], own[:common]) {
		return 0, false
	}
	if mirrored > len(begun) {
		return common, true
	}
	rest := own[mirrored:]
	for from, mark := range begun {
		// The repeated run may also reach back into what was mirrored.
		if tail := begun[from:]; len(tail) <= len(rest) && mark == rest[0] && slices.Equal(tail, rest[:len(tail)]) {
			return mirrored + len(tail), true
		}
	}
	return mirrored, true
}

// adopt returns the orphaned work followed by what the connection adds to it, or
// else the connection's work alone. A newcomer's bare barrier finishes nothing.
func (c *conn) adopt(w work, mirrored int) work {
	r := &c.b.relay
	orphan := r.orphan
	known, ok := overlap(orphan.marks, w.marks, mirrored)
	if len(orphan.changes) == 0 || !ok || len(w.changes) == 0 && !c.staging.heir {
		return w
	}
	r.orphan = work{}
	c.s.Transactions.Adopted++
	return work{
		changes: append(orphan.changes, w.changes[known:]...), marks: append(orphan.marks, w.marks[known:]...),
		bytes: orphan.bytes + w.bytes,
	}
}

func (c *conn) publishWork(w work) {
	if len(w.changes) == 0 || c.transact(slices.Values(w.changes), len(w.changes), w.bytes) != nil {
		return
	}
	r, digest := &c.b.relay, digestOf(w.marks)
	r.published = append(r.published[max(0, len(r.published)-maxPublished+1):], publication{digest, c.s.Now()})
	r.total++
	r.latest, c.staging.seen, c.staging.tracking = w.marks, r.total, false
	for other := range c.b.conns {
		st := &other.staging
		if at := slices.IndexFunc(st.held, func(held work) bool { return digestOf(held.marks) == digest }); at >= 0 {
			st.release(at + 1)
			st.seen, st.tracking = r.total, true
			c.s.Transactions.Duplicates++
		}
	}
}

// release forgets the oldest held transactions.
func (st *staging) release(n int) {
	for _, w := range st.held[:n] {
		st.heldBytes -= w.footprint()
	}
	st.held = slices.Delete(st.held, 0, n)
}

// standDown leaves the connection's unfinished work for another to finish.
func (c *conn) standDown() {
	if !c.staged() || c.role == openflow.RoleSecondary {
		return
	}
	st, b := &c.staging, c.b
	if len(st.changes) > 0 {
		w := c.adopt(st.work, st.mirrored)
		if n := len(b.relay.orphan.changes); n > 0 {
			b.noteDropped(n, "another unfinished one took its place")
		}
		w.touched = c.s.Now()
		b.relay.orphan, st.work, st.mirrored, st.spoilt = w, work{}, 0, errDemoted
	}
	for other := range b.conns {
		other.staging.heir, other.staging.mirrored = other != c, len(other.staging.changes)
	}
}

// takeCharge publishes what a standby finished and its predecessor did not.
func (c *conn) takeCharge() {
	st := &c.staging
	held := st.held
	st.held, st.heldBytes, st.mirrored = nil, 0, len(st.changes)
	for _, w := range held {
		if len(w.changes) >= len(c.b.relay.orphan.changes) {
			w = c.adopt(w, len(w.changes))
		}
		c.publishWork(w)
	}
}

func (c *conn) expireStaged() {
	st := &c.staging
	if len(st.changes) > 0 && c.s.Now().Sub(st.touched) >= stagingTimeout {
		c.spoil(fmt.Errorf("no barrier came for %v", stagingTimeout))
	}
	for len(st.held) > 0 && c.s.Now().Sub(st.held[0].touched) >= stagingTimeout {
		c.b.noteDropped(len(st.held[0].changes), "only a standby sent it")
		st.release(1)
	}
}

func (b *Bridge) expireRelay() {
	r, now := &b.relay, b.Switch.Now()
	for len(r.published) > 0 && now.Sub(r.published[0].at) >= stagingTimeout {
		r.published = r.published[1:]
	}
	if len(r.orphan.changes) > 0 && now.Sub(r.orphan.touched) >= stagingTimeout {
		b.noteDropped(len(r.orphan.changes), "its controller left and no other finished it")
		for c := range b.conns {
			c.staging.lost = r.orphan.marks[0]
		}
		r.orphan = work{}
	}
}
