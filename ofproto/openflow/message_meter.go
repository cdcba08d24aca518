package openflow

import "time"

// MeterCommand is what a MeterMod does.
type MeterCommand uint16

// The commands.
const (
	MeterAdd MeterCommand = iota
	MeterModify
	MeterDelete
)

// MeterFlags are a meter's options. Exactly one of MeterKbps and MeterPktps is meant; with neither it is kbit/s.
type MeterFlags uint16

// The flags.
const (
	MeterKbps MeterFlags = 1 << iota
	MeterPktps
	MeterBurst
	MeterKeepStats
)

// BandType is what a band does to traffic above its rate.
type BandType uint16

// The types.
const (
	BandDrop BandType = iota + 1
	BandDSCPRemark
)

// Band is a rate, and what happens above it.
type Band struct {
	Type      BandType `journal:"1"`
	Rate      uint32   `journal:"2"`
	Burst     uint32   `journal:"3"`
	PrecLevel uint8    `journal:"4"` // for BandDSCPRemark
}

// MeterConfig defines a meter.
type MeterConfig struct {
	ID    uint32     `journal:"1"`
	Flags MeterFlags `journal:"2"`
	Bands []Band     `journal:"3"`
}

// MeterMod changes a meter.
type MeterMod struct {
	Command MeterCommand
	MeterConfig
}

// MeterConfigRequest asks about one meter, or MeterAll.
type MeterConfigRequest struct{ ID uint32 }

// MeterConfigReply answers a MeterConfigRequest.
type MeterConfigReply struct{ Meters []MeterConfig }

// MeterStatsRequest asks about one meter, or MeterAll.
type MeterStatsRequest struct{ ID uint32 }

// MeterStats is a meter's counters.
type MeterStats struct {
	ID    uint32
	Flows uint32
	Counter
	Duration time.Duration
	Bands    []Counter
}

// MeterStatsReply answers a MeterStatsRequest.
type MeterStatsReply struct{ Meters []MeterStats }

// MeterFeaturesRequest asks what meters can do.
type MeterFeaturesRequest struct{}

// MeterFeaturesReply answers a MeterFeaturesRequest. The codec adds the band types and flags.
type MeterFeaturesReply struct {
	MaxMeters uint32
	MaxBands  uint8
}

var kindMeterMod = standard(29)

const (
	allMeterFlags = MeterKbps | MeterPktps | MeterBurst | MeterKeepStats
	bandLen       = 16
)

func init() {
	defineMessage(kindMeterMod, since(V13), decodeMeterMod)
	defineMessage(multipart(9), since(V13), func(r *request) Message { return &MeterStatsRequest{r.paddedID()} })
	defineMessage(multipart(10), since(V13), func(r *request) Message { return &MeterConfigRequest{r.paddedID()} })
	defineMessage(multipart(11), since(V13), bare[MeterFeaturesRequest])
}

func decodeMeterMod(r *request) Message {
	m := &MeterMod{MeterCommand(r.u16()), MeterConfig{Flags: MeterFlags(r.u16()), ID: r.u32()}}
	if m.Command == MeterDelete {
		m.Flags = 0
		r.rest()
	}
	m.Bands = r.bands()
	r.fail(m.check())
	return m
}

func (r *request) bands() (bands []Band) {
	for r.more() {
		kind := BandType(r.u16())
		r.require(kind == BandDrop || kind == BandDSCPRemark, ErrBadBand)
		r.require(r.u16() == bandLen, ErrBadLen)
		bands = append(bands, Band{kind, r.u32(), r.u32(), bit(kind == BandDSCPRemark, uint8(r.u32()>>24))})
	}
	return bands
}

func (m *MeterMod) check() error {
	var c checker
	c.require(m.Command <= MeterDelete, ErrBadMeterCommand)
	c.require(m.ID != 0 && (m.ID <= MaxMeter || m.ID == MeterSlowPath || m.ID == MeterController || m.ID == MeterAll && m.Command == MeterDelete), ErrInvalidMeter)
	c.require(m.Flags&^allMeterFlags == 0 && m.Flags&(MeterKbps|MeterPktps) != MeterKbps|MeterPktps, ErrBadMeterFlags)
	return c.err
}

// write writes the meter from its flags on.
func (m *MeterConfig) write(e *encoder) *encoder {
	e.u16(uint16(m.Flags)).u32(m.ID)
	for _, b := range m.Bands {
		e.u16(uint16(b.Type)).u16(bandLen).u32(b.Rate).u32(b.Burst).u8(b.PrecLevel).pad(3)
	}
	return e
}

func (m *MeterMod) encode(e *encoder) {
	if e.version >= V13 {
		m.write(e.start(kindMeterMod).u16(uint16(m.Command))).finish()
	}
}

func (m *MeterConfigReply) encode(e *encoder) {
	replyWith(e, m.Meters, func(c *MeterConfig, e *encoder, start int) { c.write(e.u16(0)).setLength(start, start) })
}

func (m *MeterStatsReply) encode(e *encoder) {
	replyWith(e, m.Meters, func(s *MeterStats, e *encoder, start int) {
		e.u32(s.ID).pad(8).u32(s.Flows).counter(s.Counter).duration(s.Duration)
		for _, c := range s.Bands {
			e.counter(c)
		}
		e.setLength(start+4, start)
	})
}

func (m *MeterFeaturesReply) encode(e *encoder) {
	e.startReply().u32(m.MaxMeters).u32(1<<BandDrop | 1<<BandDSCPRemark).u32(uint32(allMeterFlags)).u8(m.MaxBands).pad(3).finish()
}
