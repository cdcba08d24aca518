package conntrack

import (
	"math"
	"time"
)

// TickInterval is the resolution of timeouts, and how often to call Table.Advance.
const TickInterval = time.Second / ticksPerSecond

const ticksPerSecond = 4

// tick counts TickIntervals. Differences are taken as signed, so it may wrap.
type tick uint32

func (t tick) since(earlier tick) int32 { return int32(t - earlier) }

func ticksOf(seconds uint32) tick {
	return tick(min(uint64(seconds)*ticksPerSecond, math.MaxInt32))
}

// Timeout names a state of a connection, in which it may be idle for a set time.
type Timeout uint8

// The timeouts. Each has a row in timeouts.
const (
	TCPSynSent Timeout = iota
	TCPSynSent2
	TCPSynRecv
	TCPUnacknowledged
	TCPEstablished
	TCPFinWait
	TCPCloseWait
	TCPLastAck
	TCPTimeWait
	TCPClose
	UDPFirst
	UDPSingle
	UDPMultiple
	ICMPFirst
	ICMPReply
	sctpOpening
	sctpEstablished
	sctpClosed
	awaited
	NumTimeouts
)

// A timeout with a name can be set by a policy.
var timeouts = [NumTimeouts]struct {
	name    string
	seconds uint32
}{
	TCPSynSent:        {"tcp_syn_sent", 30},
	TCPSynSent2:       {"tcp_syn_sent2", 30},
	TCPSynRecv:        {"tcp_syn_recv", 30},
	TCPUnacknowledged: {"tcp_unack", 30},
	TCPEstablished:    {"tcp_established", 24 * 60 * 60},
	TCPFinWait:        {"tcp_fin_wait", 15 * 60},
	TCPCloseWait:      {"tcp_close_wait", 15 * 60},
	TCPLastAck:        {"tcp_last_ack", 45},
	TCPTimeWait:       {"tcp_time_wait", 30},
	TCPClose:          {"tcp_close", 30},
	UDPFirst:          {"udp_first", 60},
	UDPSingle:         {"udp_single", 60},
	UDPMultiple:       {"udp_multiple", 30},
	ICMPFirst:         {"icmp_first", 60},
	ICMPReply:         {"icmp_reply", 30},
	sctpOpening:       {seconds: 30},
	sctpEstablished:   {seconds: 210}, // seven heartbeats
	sctpClosed:        {seconds: 10},
	awaited:           {seconds: 30},
}

// ParseTimeout finds a timeout by its key in a CT_Timeout_Policy.
func ParseTimeout(name string) (Timeout, bool) {
	for t, row := range timeouts {
		if row.name == name && name != "" {
			return Timeout(t), true
		}
	}
	return 0, false
}

// remaining returns the ticks that a connection has left, negative once it has timed out.
func (t *Table) remaining(c *connection, zone uint16, now tick) int64 {
	which := c.status.timeout()
	allowed := t.zones[zone].timeouts[which]
	if allowed == 0 {
		allowed = tick(timeouts[which].seconds * ticksPerSecond)
	}
	return int64(allowed) - int64(now.since(c.seen))
}

func (t *Table) timedOut(c *connection, zone uint16, now tick) bool {
	return c.seen != now && t.remaining(c, zone, now) < 0
}

// expire removes a connection if it has timed out. The caller holds the writer's lock.
func (t *Table) expire(s slot, now tick) bool {
	c := &t.connections[s]
	of := c.class()
	if of == 0 || !t.timedOut(c, of.zone(), now) {
		return false
	}
	if !of.expected() {
		t.counters.Expired++
	}
	t.remove(s)
	return true
}

// The pace of expiry. Lookups ignore a connection from the moment that it times
// out, so this decides only how soon its memory, and its share of a limit, is free.
const (
	sweepTicks   = 8 * ticksPerSecond // for one pass over a large table
	sweepAtLeast = 1 << 14            // slots in a tick
	sweepSlots   = 128                // in one call
	sweepRemoves = 16
)

// Advance sets the clock to the time since the table was made, and makes a part
// of the table due for Sweep.
func (t *Table) Advance(elapsed time.Duration) {
	t.now.Store(uint32(elapsed / TickInterval))
	used := t.slots.top.Load() - 1
	t.unswept.Store(int32(min(used, max(used/sweepTicks, sweepAtLeast))))
}

// SweepDue reports whether Sweep has work.
func (t *Table) SweepDue() bool { return t.unswept.Load() > 0 }

// Sweep frees some connections that have timed out, in a few microseconds at most.
func (t *Table) Sweep() {
	if !t.sweeping.tryLock() {
		return
	}
	now, top := tick(t.now.Load()), slot(t.slots.top.Load())
	var looked, removed int32
	for due := min(t.unswept.Load(), sweepSlots); looked < due && removed < sweepRemoves; looked++ {
		if t.sweepNext++; t.sweepNext >= top {
			t.sweepNext = 1
		}
		c := &t.connections[t.sweepNext]
		if of := c.class(); of != 0 && t.timedOut(c, of.zone(), now) {
			t.writer.lock()
			t.expire(t.sweepNext, now) // looks again, now that the slot cannot change hands
			t.writer.unlock()
			removed++
		}
	}
	t.unswept.Add(-looked)
	t.sweeping.unlock()
}
