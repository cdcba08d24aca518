package bond

import (
	"encoding/binary"
	"hash/crc32"
	"slices"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/depend"
)

// Buckets is how many shares a balancing bond cuts its traffic into.
const Buckets = 256

// A move reorders packets, so members may differ by this much before one is made.
const (
	toleratedBytes    = 100_000
	toleratedFraction = 10 // a tenth of the busier member's load
)

// Bucket is one share of the traffic.
type Bucket struct {
	Member *Member
	load   uint64 // bytes, halved at each rebalance
}

// Credit counts traffic towards the bucket's load.
func (k *Bucket) Credit(_, bytes uint64, _ time.Time) { k.load += bytes }

// SourceHash returns the bucket of a station's frames in balance-slb.
func SourceHash(mac flow.MAC, vlan uint16, basis uint32) uint8 {
	sum := crc32.Update(basis, crc32.IEEETable, binary.BigEndian.AppendUint16(mac[:], vlan))
	return uint8(sum * 0x9e3779b1 >> 24) // a CRC alone is linear: a new basis would part no two stations
}

// Bucket returns the bucket of a hash, and the tag that changes when it is rebalanced.
func (b *Bond) Bucket(hash uint8) (*Bucket, depend.Tag) {
	return &b.buckets[hash], depend.On(b.scope, hash)
}

// Migrate gives a bucket to an enabled member.
func (b *Bond) Migrate(hash uint8, to *Member) {
	bucket, tag := b.Bucket(hash)
	bucket.Member, b.announce = to, true
	b.scope.Changed(tag)
}

// spread gives each enabled member an equal number of buckets. It moves only those
// of disabled members, and those that a newly enabled member needs.
func (b *Bond) spread() {
	enabled := b.enabled()
	owned := map[*Member]int{}
	for i := range b.buckets {
		owned[b.buckets[i].Member]++
	}
	joined := slices.ContainsFunc(enabled, func(m *Member) bool { return owned[m] == 0 })
	if len(enabled) == 0 {
		return
	}
	for i := range b.buckets {
		from := b.buckets[i].Member
		to := slices.MinFunc(enabled, func(m, n *Member) int { return owned[m] - owned[n] })
		if from == nil || !from.Enabled || joined && owned[from] > owned[to]+1 {
			owned[from]--
			owned[to]++
			b.buckets[i].Member = to
			b.announce = b.announce || b.Mode() == BalanceSLB
		}
	}
}

func (b *Bond) enabled() []*Member {
	return slices.DeleteFunc(slices.Clone(b.members), func(m *Member) bool { return !m.Enabled })
}

func (b *Bond) rebalances() bool { return b.config.Rebalance > 0 && b.Mode() != ActiveBackup }

func (b *Bond) rebalanceIfDue(now time.Time) {
	if !b.rebalances() || now.Before(b.rebalanceAt) {
		return
	}
	b.rebalanceAt = now.Add(b.config.Rebalance)
	for enabled := b.enabled(); len(enabled) > 1 && b.shift(enabled); {
	}
	for i := range b.buckets {
		b.buckets[i].load /= 2
	}
}

// shift moves to the idlest member the bucket that best evens it with a busier
// one. It reports whether any was worth moving.
func (b *Bond) shift(enabled []*Member) bool {
	load := map[*Member]uint64{}
	for i := range b.buckets {
		load[b.buckets[i].Member] += b.buckets[i].load
	}
	idlest := enabled[0]
	for _, m := range enabled {
		if load[m] < load[idlest] {
			idlest = m
		}
	}
	best, bestGain := 0, uint64(0)
	for i, bucket := range b.buckets {
		busy := load[bucket.Member]
		gap := busy - load[idlest]
		if gap < max(toleratedBytes, busy/toleratedFraction) || bucket.load >= gap {
			continue
		}
		// The gain is how much lighter the busier of the two becomes.
		if gain := min(bucket.load, gap-bucket.load); gain > bestGain && gain >= busy/Buckets {
			best, bestGain = i, gain
		}
	}
	if bestGain > 0 {
		b.Migrate(uint8(best), idlest)
	}
	return bestGain > 0
}
