package bridge

import (
	"fmt"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// MeterFeatures describes what every bridge offers.
var MeterFeatures = openflow.MeterFeaturesReply{MaxMeters: datapath.MaxMeters, MaxBands: datapath.MaxMeterBands}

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

// meterChange is a meter that a transaction sets.
type meterChange struct {
	*table.Meter
	buckets datapath.MeterConfig
	taken   bool // it has taken one of the forwarder's
}

// MeterMod adds, changes or deletes meters.
func (t *Txn) MeterMod(m *openflow.MeterMod) error {
	s, tables := t.bridge.Switch, t.bridge.Tables
	if m.Command == openflow.MeterDelete {
		t.DeleteMeter(m.ID)
		return nil
	}
	config, err := datapathMeter(&m.MeterConfig)
	meter, old := &table.Meter{MeterConfig: m.MeterConfig, Created: s.Now()}, tables.Meters[m.ID]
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
	}
	t.SetMeter(meter)
	t.meters = append(t.meters, meterChange{meter, config, old == nil})
	return nil
}

func (t *Txn) freeMeters() {
	for _, m := range t.meters {
		if m.taken {
			t.bridge.Switch.meterIDs.put(m.Datapath)
		}
	}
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

// publishMeters sets the forwarder's meters, and frees those that are deleted behind the megaflows that used them.
func (b *Bridge) publishMeters(set []meterChange, before map[uint32]*table.Meter) {
	s := b.Switch
	freeIfDeleted := func(old *table.Meter) {
		if m := b.Tables.Meters[old.ID]; m == nil || m.Datapath != old.Datapath {
			s.OnceSettled(func() {
				s.Flows.DeleteMeter(old.Datapath)
				s.meterIDs.put(old.Datapath)
			})
		}
	}
	for _, m := range set {
		if err := s.Flows.SetMeter(m.Datapath, m.buckets); err != nil {
			b.Log.Error("cannot set a meter", zap.Uint32("meter", m.ID), zap.Error(err))
		}
		if m.taken {
			freeIfDeleted(m.Meter)
		}
	}
	for _, old := range before {
		if old != nil {
			freeIfDeleted(old)
		}
	}
}

func (b *Bridge) selectMeters(id uint32) ([]*table.Meter, error) {
	var meters []*table.Meter
	b.Write(func() { meters = b.Tables.SelectMeters(id) })
	if len(meters) == 0 && id != openflow.MeterAll {
		return nil, openflow.ErrUnknownMeter
	}
	return meters, nil
}

func (b *Bridge) DescribeMeters(id uint32) (*openflow.MeterConfigReply, error) {
	var reply openflow.MeterConfigReply
	meters, err := b.selectMeters(id)
	for _, m := range meters {
		reply.Meters = append(reply.Meters, m.MeterConfig)
	}
	return &reply, err
}

func (b *Bridge) MeterStats(id uint32) (*openflow.MeterStatsReply, error) {
	b.Switch.Sync()
	var reply openflow.MeterStatsReply
	meters, err := b.selectMeters(id)
	for _, m := range meters {
		counters := b.Switch.Flows.MeterCounters(m.Datapath)
		stats := openflow.MeterStats{
			ID: m.ID, Flows: uint32(b.Tables.MeterFlows(m.ID)),
			Counter: openflow.Counter(counters.In), Duration: b.Switch.Now().Sub(m.Created),
		}
		for _, band := range counters.Bands[:len(m.Bands)] {
			stats.Bands = append(stats.Bands, openflow.Counter(band))
		}
		reply.Meters = append(reply.Meters, stats)
	}
	return &reply, err
}
