package datapath

import (
	"sync/atomic"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Bucket is a token bucket that any number of workers draw from without a lock.
// Its whole state is the time at which it will be full again (the virtual
// scheduling form of the algorithm). Times are picoseconds, and wrap.
type Bucket struct {
	fullAt atomic.Int64
	cost   float64 // of one token
	depth  int64   // of a full bucket
}

const (
	picosPerNano   = 1000
	picosPerSecond = 1e12
	// Workers read the clock at different moments, but never this far apart.
	clockSkew = int64(time.Hour) * picosPerNano
	maxDepth  = 1 << 61
)

// Set fills the bucket, and gives it a rate in tokens per second and a size.
func (b *Bucket) Set(rate, burst float64, now int64) {
	b.cost = picosPerSecond / rate
	b.depth = int64(min(burst*b.cost, maxDepth)) + 1
	b.fullAt.Store(now * picosPerNano)
}

// Bill is what the frames of a burst cost, in packets or in bytes.
type Bill struct {
	amounts      [packet.MaxBurst]int32
	count, total int
}

// Weigh charges each frame as much as the frames on the wire that it stands for.
func (bill *Bill) Weigh(frames []*packet.Buffer, perPacket bool) {
	total, amounts := 0, bill.amounts[:len(frames)]
	for i, b := range frames {
		var amount int
		switch {
		case !perPacket && !b.IsLargeSegment():
			amount = b.Len() // WireBytes is too large to be inlined
		case !perPacket:
			amount = b.WireBytes()
		default:
			amount = b.WireFrames()
		}
		amounts[i], total = int32(amount), total+amount
	}
	bill.count, bill.total = len(frames), total
}

// Take draws for each frame in turn. Bit i of the result is set if there were too few tokens for frame i.
func (b *Bucket) Take(bill *Bill, now int64) (exceeded uint64) {
	now *= picosPerNano
	cost, depth := b.cost, b.depth
	for {
		fullAt := b.fullAt.Load()
		debt := fullAt - now
		if debt < 0 || debt > depth+clockSkew { // the latter only after the clock has wrapped
			debt = 0
		}
		exceeded = 0
		if after := debt + int64(float64(bill.total)*cost); after <= depth {
			debt = after
		} else {
			for i, amount := range bill.amounts[:bill.count] {
				if after := debt + int64(float64(amount)*cost); after <= depth {
					debt = after
				} else {
					exceeded |= 1 << i
				}
			}
		}
		if b.fullAt.CompareAndSwap(fullAt, now+debt) {
			return exceeded
		}
	}
}

// MeterState is a meter that all workers share.
type MeterState struct {
	Serial    atomic.Uint64 // of the last MeterMessage that a worker began to apply
	PerPacket bool
	NumBands  atomic.Uint32
	In        SharedCounters
	Bands     [MaxMeterBands]BandState
}

// BandState is one band of a meter.
type BandState struct {
	Bucket
	MeterBand
	Applied SharedCounters
}

// SharedCounters are Counters with several writers.
type SharedCounters struct{ Packets, Bytes atomic.Uint64 }

// Add adds to the counters.
func (c *SharedCounters) Add(more Counters) {
	c.Packets.Add(more.Packets)
	c.Bytes.Add(more.Bytes)
}

// Load reads the counters.
func (c *SharedCounters) Load() Counters { return Counters{c.Packets.Load(), c.Bytes.Load()} }
