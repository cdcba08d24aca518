package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// setMeter applies a message that no other worker has. Until it is done, the
// others let the meter's packets pass.
func (p *Pipeline) setMeter(message *datapath.MeterMessage) {
	meter := &p.memory.Meters[message.ID]
	if serial := meter.Serial.Load(); serial >= message.Serial || !meter.Serial.CompareAndSwap(serial, message.Serial) {
		return
	}
	meter.NumBands.Store(0)
	meter.PerPacket, meter.In = message.PerPacket, datapath.SharedCounters{}
	unit := 1000.0 / 8 // bytes in a kilobit
	if message.PerPacket {
		unit = 1
	}
	for i, config := range message.Bands[:message.NumBands] {
		band := &meter.Bands[i]
		band.MeterBand, band.Applied = config, datapath.SharedCounters{}
		band.Set(float64(config.Rate)*unit, float64(config.Burst)*unit, p.now)
	}
	meter.NumBands.Store(uint32(message.NumBands))
}

// meter returns the packets that a meter lets pass.
func (p *Pipeline) meter(id datapath.MeterID, group []*flow.Packet, in datapath.Counters) []*flow.Packet {
	meter := &p.memory.Meters[id]
	meter.In.Add(in)
	var frames [packet.MaxBurst]*packet.Buffer
	for i, pkt := range group {
		frames[i] = pkt.Buf
	}
	var bill datapath.Bill
	bill.Weigh(frames[:len(group)], meter.PerPacket)
	// Bands are in order of falling rate, so a packet meets the first that it exceeds.
	var met, dropped uint64
	for b := range meter.NumBands.Load() {
		band := &meter.Bands[b]
		exceeded := band.Take(&bill, p.now) &^ met
		if exceeded == 0 {
			continue
		}
		if met |= exceeded; band.Remark != 0 {
			flow.Parse(group, p.VLANs)
		}
		var applied datapath.Counters
		for i, pkt := range group {
			if exceeded>>i&1 == 0 {
				continue
			}
			if applied.Add(datapath.Counters{Packets: 1, Bytes: uint64(pkt.Buf.Len())}); band.Remark == 0 {
				dropped |= 1 << i
			} else {
				remark(pkt, band.Remark)
			}
		}
		band.Applied.Add(applied)
	}
	return p.dropMarked(group, dropped, datapath.DropMeter)
}

// dropMarked drops packet i of the group if bit i is set, and returns the others.
func (p *Pipeline) dropMarked(group []*flow.Packet, marks uint64, reason datapath.DropReason) []*flow.Packet {
	if marks == 0 {
		return group
	}
	kept := group[:0]
	for i, pkt := range group {
		if marks>>i&1 == 0 {
			kept = append(kept, pkt)
		} else {
			p.drop(reason, pkt)
		}
	}
	return kept
}

// remark raises the drop precedence of an assured-forwarding code point (RFC
// 2597), up to the highest. Other code points have none, and stay.
func remark(pkt *flow.Packet, levels uint8) {
	const highest = 3
	class, precedence := pkt.IPTOS>>5, pkt.IPTOS>>3&3
	isIP := network(pkt) == packet.EthIPv4 || network(pkt) == packet.EthIPv6
	if isIP && class >= 1 && class <= 4 && precedence != 0 && pkt.IPTOS&4 == 0 {
		pkt.IPTOS = pkt.IPTOS&^(highest<<3) | min(precedence+min(levels, highest), highest)<<3
		storeIP(pkt)
	}
}
