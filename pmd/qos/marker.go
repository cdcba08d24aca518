package qos

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// marker polices with the two-rate marker of RFC 4115. Each queue colours its
// frames, the port can only make a colour worse, and red ones are dropped.
type marker struct {
	roster
	port   twoRates
	queues []twoRates
}

type colour uint8

const (
	green colour = iota
	yellow
	red
)

type twoRates struct {
	committed, excess bucket
	clock
}

func newTwoRates(r datapath.Rates, now int64) twoRates {
	return twoRates{fullBucket(float64(r.Assured), float64(r.Burst)), fullBucket(float64(r.Excess), float64(r.ExcessBurst)), clock(now)}
}

func newMarker(config datapath.Queueing, now int64) *marker {
	m := &marker{roster: newRoster(config.Queues), port: newTwoRates(config.Port, now)}
	for _, q := range config.Queues {
		m.queues = append(m.queues, newTwoRates(q.Rates, now))
	}
	return m
}

func (t *twoRates) mark(c colour, bytes float64, now int64) colour {
	elapsed := t.advance(now)
	t.committed.refill(elapsed)
	t.excess.refill(elapsed)
	switch {
	case c == green && t.committed.tokens >= bytes:
		t.committed.tokens -= bytes
		return green
	case c != red && t.excess.tokens >= bytes:
		t.excess.tokens -= bytes
		return yellow
	}
	return red
}

func (m *marker) Offer(frames []*packet.Buffer, now int64) (_, refused uint64) {
	for i, b := range frames {
		// The rates count IP packets, without their Ethernet headers.
		place, bytes := m.placeOf(b), float64(b.WireBytes()-b.WireFrames()*packet.EthernetLen)
		if m.port.mark(m.queues[place].mark(green, bytes, now), bytes, now) == red {
			refused |= 1 << i
			m.counters[place].Dropped++
		} else {
			m.counters[place].Sent.Add(datapath.Counters{Packets: 1, Bytes: uint64(b.Len())})
		}
	}
	return 0, refused
}

func (*marker) Release(into []*packet.Buffer, _ func(int) *packet.Buffer, _ int64) ([]*packet.Buffer, uint64) {
	return into, 0
}

func (*marker) Due() int64    { return Never }
func (*marker) Close() uint64 { return 0 }
