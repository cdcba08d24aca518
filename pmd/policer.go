package pmd

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// policer limits one direction of a port, for all workers together.
type policer struct {
	config         datapath.Policer
	bytes, packets datapath.Bucket
}

// with returns the policer for a configuration: p itself if that is unchanged,
// or nil if it limits nothing.
func (p *policer) with(config datapath.Policer) *policer {
	switch {
	case config.BytesPerSecond == 0 && config.PacketsPerSecond == 0:
		return nil
	case p != nil && p.config == config:
		return p
	}
	p = &policer{config: config}
	if config.BytesPerSecond != 0 {
		p.bytes.Set(float64(config.BytesPerSecond), float64(config.BurstBytes), monotonic())
	}
	if config.PacketsPerSecond != 0 {
		p.packets.Set(float64(config.PacketsPerSecond), float64(config.BurstPackets), monotonic())
	}
	return p
}

// police drops the frames that exceed a policer, and returns the others.
func (w *worker) police(p *policer, l *link, frames []*packet.Buffer, reason datapath.DropReason) []*packet.Buffer {
	draw := func(bucket *datapath.Bucket, perPacket bool) {
		var bill datapath.Bill
		bill.Weigh(frames, perPacket)
		exceeded, kept := bucket.Take(&bill, w.now), frames[:0]
		if exceeded == 0 {
			return
		}
		for i, b := range frames {
			if exceeded>>i&1 == 0 {
				kept = append(kept, b)
			} else {
				w.dropOne(l.id, b, reason)
			}
		}
		frames = kept
	}
	if p.config.PacketsPerSecond != 0 {
		draw(&p.packets, true)
	}
	if p.config.BytesPerSecond != 0 {
		draw(&p.bytes, false)
	}
	return frames
}
