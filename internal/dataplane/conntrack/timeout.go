package conntrack

import (
	"cmp"
	"math"
	"time"
)

// TickInterval is the resolution of timeouts.
const TickInterval = time.Second / ticksPerSecond

const ticksPerSecond = 4

// tick counts TickIntervals. Differences are taken as signed, so it may wrap.
type tick uint32

func (t tick) since(earlier tick) int32 { return int32(t - earlier) }

func (t tick) second() uint32 { return uint32(t / ticksPerSecond) }

func ticksOf(seconds uint32) tick {
	return tick(min(uint64(seconds)*ticksPerSecond, math.MaxInt32))
}

// Timeout names a state of a connection, in which it may be idle for a set time.
type Timeout uint8

// The timeouts. Each has a row in timeouts. The store holds their numbers, so a new one goes last.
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
	allowed := tick(timeouts[which].seconds * ticksPerSecond)
	if t.zones[zone].ownPolicy.Load() {
		allowed = cmp.Or(t.policies[zone][which], allowed)
	}
	return int64(allowed) - int64(now.since(c.seen))
}

func (t *Table) timedOut(c *connection, zone uint16, now tick) bool {
	return c.seen != now && t.remaining(c, zone, now) < 0
}
