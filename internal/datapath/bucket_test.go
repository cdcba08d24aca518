package datapath

import (
	"math/bits"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func packets(count int) *Bill {
	var bill Bill
	bill.Weigh(slices.Repeat([]*packet.Buffer{packet.NewBuffer(nil)}, count), true)
	return &bill
}

func TestBucketGivesItsBurstAndThenItsRate(t *testing.T) {
	const wrap = 1 << 63 / picosPerNano
	for _, start := range []int64{0, wrap - int64(time.Second/2)} {
		var b Bucket
		b.Set(10, 3, start)
		for _, step := range []struct {
			after time.Duration
			want  uint64
		}{{0, 0b11000}, {50 * time.Millisecond, 0b11111}, {200 * time.Millisecond, 0b11100}, {time.Second, 0b11000}, {150 * 24 * time.Hour, 0b11000}} {
			if got := b.Take(packets(5), start+int64(step.after)); got != step.want {
				t.Errorf("from %d, after %v: exceeded %05b, want %05b", start, step.after, got, step.want)
			}
		}
	}
}

func TestWorkersShareABucket(t *testing.T) {
	var b Bucket
	var passed atomic.Int64
	var workers sync.WaitGroup
	b.Set(1, 10_000, 0)
	for range 4 {
		workers.Go(func() {
			for range 5000 {
				passed.Add(int64(2 - bits.OnesCount64(b.Take(packets(2), 0))))
			}
		})
	}
	if workers.Wait(); passed.Load() != 10_000 {
		t.Errorf("%d packets passed a bucket of 10,000", passed.Load())
	}
}
