package pktgen

import (
	"math"
	"math/bits"
	"time"
)

// Report is the outcome of a trial.
type Report struct {
	Seconds float64 `json:"seconds"`
	// Offered frames are lost unless they are Received. Of the lost, the sending
	// device Refused some because its queue was full.
	Offered  uint64 `json:"offered"`
	Refused  uint64 `json:"refused"`
	Received uint64 `json:"received"`
	// Of those, the frames that began a new flow.
	NewOffered  uint64 `json:"new_offered"`
	NewReceived uint64 `json:"new_received"`
	// Reordered frames came after a later one of their flow, or twice.
	Reordered uint64 `json:"reordered"`
	// Foreign frames were not of this trial.
	Foreign uint64   `json:"foreign"`
	Latency *Latency `json:"latency,omitempty"`
}

// Latency is the time from sending to receiving, in microseconds.
type Latency struct {
	Median float64 `json:"p50_us"`
	P99    float64 `json:"p99_us"`
	P999   float64 `json:"p99.9_us"`
	Max    float64 `json:"max_us"`
}

// Lost counts the frames that did not come back.
func (r Report) Lost() uint64 { return r.Offered - min(r.Received, r.Offered) }

// Rate returns a count of the trial's frames for each second.
func (r Report) Rate(count uint64) float64 { return float64(count) / r.Seconds }

// tally examines the frames that come back.
type tally struct {
	Report
	trial uint16
	flows uint32 // any higher one is new
	// The newest serial of the flows seen last. A flow that was displaced
	// meanwhile is not checked, so reordering may be missed but never invented.
	newest    [1 << 16]struct{ flow, serial uint32 }
	latencies histogram
}

func (t *tally) count(frame []byte, now int64) {
	if len(frame) < MinSize-crcLen || stampOf(frame).trial() != t.trial {
		t.Foreign++
		return
	}
	s := stampOf(frame)
	t.Received++
	t.latencies.add(uint64(max(now-s.sent(), 0)))
	if s.flow() >= t.flows {
		t.NewReceived++
		return
	}
	// Flows are stored plus one, so that an unused entry matches none.
	newest := &t.newest[uint16(s.flow())]
	if newest.flow == s.flow()+1 && int32(s.serial()-newest.serial) <= 0 {
		t.Reordered++
		return
	}
	newest.flow, newest.serial = s.flow()+1, s.serial()
}

// histogram keeps the leading bits of each value, for an error under 2%.
type histogram [64 << precision]uint64

const precision = 6

func (h *histogram) add(value uint64) {
	dropped := max(bits.Len64(value)-precision-1, 0)
	h[uint64(dropped)<<precision+value>>dropped]++
}

// quantile returns a value that at least that share of all do not exceed.
func (h *histogram) quantile(share float64) uint64 {
	var total, seen uint64
	for _, count := range h {
		total += count
	}
	for bucket, count := range h {
		if seen += count; seen >= uint64(math.Ceil(share*float64(total))) {
			dropped := max(bucket>>precision-1, 0)
			return uint64(bucket-dropped<<precision+1)<<dropped - 1
		}
	}
	return 0
}

func (h *histogram) latency() *Latency {
	at := func(share float64) float64 { return float64(h.quantile(share)) / float64(time.Microsecond) }
	return &Latency{at(0.5), at(0.99), at(0.999), at(1)}
}
