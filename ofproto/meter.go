package ofproto

import (
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

var meterFeatures = openflow.MeterFeaturesReply{MaxMeters: datapath.MaxMeters, MaxBands: datapath.MaxMeterBands}

// meterIDs hands out the forwarder's meters, which all bridges share.
type meterIDs struct {
	next datapath.MeterID
	free []datapath.MeterID
}

func (ids *meterIDs) take() (id datapath.MeterID, ok bool) {
	if len(ids.free) > 0 {
		id, ids.free = ids.free[0], ids.free[1:]
		return id, true
	}
	if ids.next == datapath.MaxMeters {
		return 0, false
	}
	ids.next++
	return ids.next - 1, true
}

func (ids *meterIDs) put(id datapath.MeterID) { ids.free = append(ids.free, id) }

func (t *transaction) meterMod(r request, m *openflow.MeterMod) error {
	s, tables := t.conn.s, t.conn.b.tables
	if m.Command == openflow.MeterDelete {
		t.DeleteMeter(m.ID)
		return nil
	}
	config, err := datapathMeter(&m.MeterConfig)
	meter, old := &table.Meter{MeterConfig: m.MeterConfig, Created: s.now()}, tables.Meters[m.ID]
	var ok bool
	switch {
	case err != nil:
		return err
	case m.Command == openflow.MeterAdd && old != nil:
		return openflow.ErrMeterExists
	case m.Command == openflow.MeterModify && old == nil:
		return openflow.ErrUnknownMeter
	case old != nil:
		meter.Datapath = old.Datapath
	default:
		if meter.Datapath, ok = s.meterIDs.take(); !ok {
			return fmt.Errorf("%w: the switch has %d", openflow.ErrOutOfMeters, datapath.MaxMeters)
		}
		t.meters = append(t.meters, meter)
	}
	t.SetMeter(meter)
	t.notices = append(t.notices, followUp{r.raw, func() error {
		if final := tables.Meters[m.ID]; old == nil && (final == nil || final.Datapath != meter.Datapath) {
			s.deadMeters = append(s.deadMeters, meter.Datapath) // the same transaction deleted it
		}
		return s.flows.SetMeter(meter.Datapath, config)
	}})
	return nil
}

func datapathMeter(m *openflow.MeterConfig) (datapath.MeterConfig, error) {
	config := datapath.MeterConfig{PerPacket: m.Flags&openflow.MeterPktps != 0}
	if m.ID == 0 || m.ID > openflow.MaxMeter && m.ID != openflow.MeterController {
		return config, fmt.Errorf("%w: meters are numbered from 1 to %d, or are the controller's", openflow.ErrInvalidMeter, openflow.MaxMeter)
	}
	if len(m.Bands) > datapath.MaxMeterBands {
		return config, fmt.Errorf("%w: a meter may have %d", openflow.ErrOutOfBands, datapath.MaxMeterBands)
	}
	for _, band := range m.Bands {
		// Without a burst size, the bucket holds one second.
		bucket := datapath.MeterBand{Rate: band.Rate, Burst: band.Rate}
		if m.Flags&openflow.MeterBurst != 0 && band.Burst != 0 {
			bucket.Burst = band.Burst
		}
		if band.Rate == 0 {
			return config, openflow.ErrBadRate
		}
		if band.Type == openflow.BandDSCPRemark {
			if bucket.Remark = band.PrecLevel; band.PrecLevel == 0 {
				return config, fmt.Errorf("%w: a remark band must raise the drop precedence", openflow.ErrBadBandValue)
			}
		}
		config.Bands = append(config.Bands, bucket)
	}
	return config, nil
}

// meterChanged frees a deleted meter behind the megaflows that used it.
func (b *Bridge) meterChanged(id uint32, old *table.Meter) {
	if m := b.tables.Meters[id]; m != nil && old != nil && m.Datapath == old.Datapath {
		return
	}
	if old != nil {
		b.s.deadMeters = append(b.s.deadMeters, old.Datapath)
	}
}

func (s *Switch) freeDeadMeters() {
	for _, id := range s.deadMeters {
		s.flows.DeleteMeter(id)
	}
	s.meterIDs.free, s.deadMeters = append(s.meterIDs.free, s.deadMeters...), nil
}

func (b *Bridge) selectMeters(id uint32) ([]*table.Meter, error) {
	meters := b.tables.SelectMeters(id)
	if len(meters) == 0 && id != openflow.MeterAll {
		return nil, openflow.ErrUnknownMeter
	}
	return meters, nil
}

func (b *Bridge) describeMeters(id uint32) (*openflow.MeterConfigReply, error) {
	var reply openflow.MeterConfigReply
	meters, err := b.selectMeters(id)
	for _, m := range meters {
		reply.Meters = append(reply.Meters, m.MeterConfig)
	}
	return &reply, err
}

func (b *Bridge) meterStats(id uint32) (*openflow.MeterStatsReply, error) {
	b.s.sync()
	var reply openflow.MeterStatsReply
	meters, err := b.selectMeters(id)
	for _, m := range meters {
		counters := b.s.flows.MeterCounters(m.Datapath)
		stats := openflow.MeterStats{
			ID: m.ID, Flows: uint32(b.tables.MeterFlows(m.ID)),
			Counter: openflow.Counter(counters.In), Duration: b.s.now().Sub(m.Created),
		}
		for _, band := range counters.Bands[:len(m.Bands)] {
			stats.Bands = append(stats.Bands, openflow.Counter(band))
		}
		reply.Meters = append(reply.Meters, stats)
	}
	return &reply, err
}
