package pktgen

import (
	"math"
	"math/bits"
	"time"
)

// Counts are what happened to some frames.
type Counts struct {
	// Offered frames are lost unless they are Received. Of the lost, the sending
	// device Refused some because its queue was full.
	Offered  uint64 `json:"offered"`
	Refused  uint64 `json:"refused"`
	Received uint64 `json:"received"`
	// The sizes of those frames, with their CRCs.
	OfferedBytes  uint64 `json:"offered_bytes"`
	ReceivedBytes uint64 `json:"received_bytes"`
	// Of those, the frames that began a new flow.
	NewOffered  uint64 `json:"new_offered"`
	NewReceived uint64 `json:"new_received"`
	// Reordered frames were received after a later one of their flow.
	Reordered uint64 `json:"reordered"`
	// Changed frames of a capture were received unlike any that was sent, so they may include duplicates.
	Changed uint64 `json:"changed"`

	// None of the rest counts as received.
	Duplicates  uint64 `json:"duplicates"`
	Late        uint64 `json:"late"`        // too late to tell from a duplicate
	Misdirected uint64 `json:"misdirected"` // they came back to the device that sent them, and not to the other
	Foreign     uint64 `json:"foreign"`     // not of this trial
}

func (c *Counts) add(o *Counts) {
	*c = Counts{
		c.Offered + o.Offered, c.Refused + o.Refused, c.Received + o.Received, c.OfferedBytes + o.OfferedBytes, c.ReceivedBytes + o.ReceivedBytes,
		c.NewOffered + o.NewOffered, c.NewReceived + o.NewReceived, c.Reordered + o.Reordered, c.Changed + o.Changed,
		c.Duplicates + o.Duplicates, c.Late + o.Late, c.Misdirected + o.Misdirected, c.Foreign + o.Foreign,
	}
}

// Lost counts the frames that did not come back.
func (c Counts) Lost() uint64 { return c.Offered - min(c.Received, c.Offered) }

// LossPercent is Lost as a part of what was offered.
func (c Counts) LossPercent() float64 { return 100 * float64(c.Lost()) / float64(max(c.Offered, 1)) }

// Report is the outcome of a trial, or of one stream in it.
type Report struct {
	Name    string  `json:"name,omitempty"`
	Seconds float64 `json:"seconds"`
	Counts
	Out     Speed    `json:"out"`
	In      Speed    `json:"in"`
	Latency *Latency `json:"latency,omitempty"`
	Streams []Report `json:"streams,omitempty"` // if there are several
}

// Speed is a rate in each of its measures. Bits are those of the wire, with each frame's preamble and gap.
type Speed struct {
	Frames  float64 `json:"frames_per_second"`
	Bits    float64 `json:"bits_per_second"`
	Percent float64 `json:"percent_of_line"` // zero if the line's rate is unknown
}

// Rate returns a count of the trial's frames for each second.
func (r Report) Rate(count uint64) float64 { return float64(count) / r.Seconds }

// newReport takes the bits a second of all the lines that the frames had.
func newReport(name string, counts Counts, seconds, line float64) Report {
	speed := func(frames, bytes uint64) Speed {
		s := Speed{Frames: float64(frames) / seconds, Bits: 8 * float64(bytes+frames*gapLen) / seconds}
		if line > 0 {
			s.Percent = 100 * s.Bits / line
		}
		return s
	}
	return Report{Name: name, Seconds: seconds, Counts: counts, Out: speed(counts.Offered, counts.OfferedBytes), In: speed(counts.Received, counts.ReceivedBytes)}
}

// Latency is the time from sending to receiving, in microseconds.
type Latency struct {
	Min          float64      `json:"min_us"`
	Median       float64      `json:"p50_us"`
	P99          float64      `json:"p99_us"`
	P999         float64      `json:"p99.9_us"`
	Max          float64      `json:"max_us"`
	Distribution []Percentile `json:"distribution"`
}

// Percentile is a time that so many percent of the frames did not exceed.
type Percentile struct {
	Percent      float64 `json:"percent"`
	Microseconds float64 `json:"us"`
}

// histogram keeps the leading bits of each value, for an error under 2%.
type histogram [64 << precision]uint64

const precision = 6

func (h *histogram) add(value uint64) {
	dropped := max(bits.Len64(value)-precision-1, 0)
	h[uint64(dropped)<<precision+value>>dropped]++
}

func (h *histogram) merge(other *histogram) {
	for bucket, count := range other {
		h[bucket] += count
	}
}

func (h *histogram) total() (total uint64) {
	for _, count := range h {
		total += count
	}
	return total
}

// quantile returns a value that at least that share of all do not exceed.
func (h *histogram) quantile(share float64) uint64 {
	var seen uint64
	rank := max(uint64(math.Ceil(share*float64(h.total()))), 1)
	for bucket, count := range h {
		if seen += count; seen >= rank {
			dropped := max(bucket>>precision-1, 0)
			return uint64(bucket-dropped<<precision+1)<<dropped - 1
		}
	}
	return 0
}

// latency returns nil if nothing was timed.
func (h *histogram) latency() *Latency {
	total := float64(h.total())
	if total == 0 {
		return nil
	}
	at := func(share float64) float64 { return float64(h.quantile(share)) / float64(time.Microsecond) }
	l := &Latency{Min: at(0), Median: at(0.5), P99: at(0.99), P999: at(0.999), Max: at(1)}
	for _, percent := range []float64{0, 25, 50, 75, 90, 95, 98, 99, 99.5, 99.8, 99.9, 99.95, 99.98, 99.99, 99.995, 99.998, 99.999} {
		if total*(100-percent) >= 99 { // a frame lies beyond it
			l.Distribution = append(l.Distribution, Percentile{percent, at(percent / 100)})
		}
	}
	return l
}
