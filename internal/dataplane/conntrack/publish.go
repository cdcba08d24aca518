package conntrack

import "sync/atomic"

// No two connections may have a tuple in common, and nobody may wait to make sure.
// So a new one is first entered in the index as pending, which lookups ignore, and
// then looks for rivals: of two that race, at least one sees the other. It gives
// way to a rival that is published, and cancels one that is pending.

// entryPair is a connection's entries in the index, which are equal unless it is translated.
// Go passes a struct in registers, and would pass an array through memory.
type entryPair struct{ original, reply entry }

func (t *Table) entries(s slot, of class) (both entryPair) {
	c := &t.connections[s]
	both.original = entryOf(t.secret.hash(c.addrs[original], c.ports[original], of), s)
	if both.reply = both.original; c.status&translated != 0 && !of.expected() {
		both.reply = entryOf(t.secret.hash(c.addrs[reply], c.ports[reply], of), s)
	}
	return both
}

// propose enters a filled slot as pending. The caller must go on to publish or withdraw it.
func (w *Worker) propose(both entryPair, of class, now tick) commitment {
	t, twice := w.table, both.reply != both.original
	t.connections[both.original.slot()].live = uint32(of | classPending)
	switch {
	case !t.index.insert(both.original) || twice && !t.index.insert(both.reply):
		w.counters.TableFull++
		return refused
	case w.hasRival(both.original, of, now) || twice && w.hasRival(both.reply, of, now):
		return overtaken
	}
	return committed
}

func (w *Worker) hasRival(own entry, of class, now tick) bool {
	t := w.table
	return t.index.search(own.hash(), func(s slot) bool {
		c := &t.connections[s]
		if s == own.slot() || c.class()&^classPending != of || !t.shareTuple(s, own.slot(), of) {
			return false
		}
		atomic.CompareAndSwapUint32(&c.live, uint32(of|classPending), 0)
		return c.class() == of && !w.expire(s, of, now)
	}) != 0
}

func (t *Table) shareTuple(one, other slot, of class) bool {
	a, b := &t.connections[one], &t.connections[other]
	same := func(d, e direction) bool {
		return a.addrs[d] == b.addrs[e] && a.ports[d] == b.ports[e] && (!of.ipv6() || t.addresses6[one][d] == t.addresses6[other][e])
	}
	return same(original, original) || !of.expected() && (same(original, reply) || same(reply, original) || same(reply, reply))
}

// publish makes a pending connection visible, unless a rival has cancelled it.
func (t *Table) publish(s slot, of class) bool {
	return atomic.CompareAndSwapUint32(&t.connections[s].live, uint32(of|classPending), uint32(of))
}

// withdraw takes a slot out of the index and the store.
func (w *Worker) withdraw(both entryPair) {
	t, s := w.table, both.original.slot()
	if c := &t.connections[s]; c.class() != 0 {
		atomic.StoreUint32(&c.live, 0)
	}
	t.store.erase(s)
	if t.index.remove(both.original); both.reply != both.original {
		t.index.remove(both.reply)
	}
	w.retire(s)
}

// add publishes and stores a filled slot, or else retires it. The expectation
// that it fulfils, if any, is used up.
func (w *Worker) add(s slot, of class, expectation slot, now tick) commitment {
	t := w.table
	both := t.entries(s, of)
	result := w.propose(both, of, now)
	if result == committed {
		stored := w.storeNew(s, of)
		if (expectation == 0 || w.remove(expectation, of|classExpected)) && t.publish(s, of) {
			if !stored {
				t.store.noteGap()
			}
			return committed
		}
		result = overtaken
	}
	w.withdraw(both)
	return result
}

// remove ends a connection of that class, and reports false if another worker was first.
func (w *Worker) remove(s slot, of class) bool {
	t := w.table
	if !atomic.CompareAndSwapUint32(&t.connections[s].live, uint32(of), 0) {
		return false
	}
	if of.expected() {
		t.expectations.Add(-1)
	} else {
		t.dismiss(of.zone())
	}
	w.withdraw(t.entries(s, of))
	return true
}

// expire reports whether a connection has timed out, and then removes it.
func (w *Worker) expire(s slot, of class, now tick) bool {
	if !w.table.timedOut(&w.table.connections[s], of.zone(), now) {
		return false
	}
	if w.remove(s, of) && !of.expected() {
		w.counters.Expired++
	}
	return true
}

// occupant returns the connection that has a tuple. It removes one that has
// timed out, so that the tuple and its share of the limits can be used again.
func (w *Worker) occupant(key *tuple, now tick) (slot, direction) {
	s, d := w.table.find(key)
	if s != 0 && w.expire(s, key.class, now) {
		return 0, original
	}
	return s, d
}
