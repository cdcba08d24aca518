package openflow

import (
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// PortConfig is a port's settings. NoSTP, NoRecvSTP and NoFlood reach only 1.0 peers.
type PortConfig uint32

// The settings.
const (
	PortDown PortConfig = 1 << iota
	PortNoSTP
	PortNoRecv
	PortNoRecvSTP
	PortNoFlood
	PortNoForward
	PortNoPacketIn
)

// PortState is a port's condition, numbered as in 1.1.
type PortState uint32

// The conditions.
const (
	PortLinkDown PortState = 1 << iota
	PortBlocked
	PortLive
)

// The states of spanning tree, which only 1.0 has. Listening is none of them.
const (
	PortSTPLearn PortState = (1 + iota) << 8
	PortSTPForward
	PortSTPBlock
	portSTPStates = PortSTPLearn | PortSTPForward
)

// PortFeatures are link modes, numbered as in 1.1.
type PortFeatures uint32

// The features.
const (
	Feature10MHalf PortFeatures = 1 << iota
	Feature10MFull
	Feature100MHalf
	Feature100MFull
	Feature1GHalf
	Feature1GFull
	Feature10GFull
	Feature40GFull
	Feature100GFull
	Feature1TFull
	FeatureOther
	FeatureCopper
	FeatureFiber
	FeatureAutoneg
	FeaturePause
	FeaturePauseAsym
)

// PortDesc describes a port.
type PortDesc struct {
	Port                                 Port
	MAC                                  flow.MAC
	Name                                 string
	Config                               PortConfig
	State                                PortState
	Current, Advertised, Supported, Peer PortFeatures
	CurrentKbps, MaxKbps                 uint32
}

// PortReason is why a PortStatus is sent.
type PortReason uint8

// The reasons.
const (
	PortAdded PortReason = iota
	PortDeleted
	PortModified
)

// PortStatus reports a change to a port.
type PortStatus struct {
	Reason PortReason
	Desc   PortDesc
}

// PortMod changes the settings that are in Mask.
type PortMod struct {
	Port         Port
	MAC          flow.MAC
	Config, Mask PortConfig
	Advertise    PortFeatures // 0 for no change
}

// PortDescRequest asks about one port, or PortAny.
type PortDescRequest struct{ Port Port }

// PortDescReply answers a PortDescRequest.
type PortDescReply struct{ Ports []PortDesc }

// PortStatsRequest asks about one port, or PortAny.
type PortStatsRequest struct{ Port Port }

// PortStats is a port's counters, any of which may be Unknown.
type PortStats struct {
	Port                                                 Port
	Duration                                             time.Duration
	RxPackets, TxPackets, RxBytes, TxBytes               uint64
	RxDropped, TxDropped, RxErrors, TxErrors             uint64
	RxFrameErrors, RxOverErrors, RxCRCErrors, Collisions uint64
	Custom                                               []NamedCounter // sent from 1.4 on
}

// NamedCounter is a counter that OpenFlow does not define.
type NamedCounter struct {
	Name  string
	Value uint64
}

// PortStatsReply answers a PortStatsRequest.
type PortStatsReply struct{ Ports []PortStats }

var kindPortMod = standard(typePortMod)

const (
	portNameLen      = 16
	propertyEthernet = 0

	// 1.1 put four more speeds after these.
	speeds10    = Feature40GFull - 1
	mediumShift = 4
)

func init() {
	defineMessage(kindPortMod, AllVersions, decodePortMod)
	defineMessage(multipart(4), AllVersions, func(r *request) Message { return &PortStatsRequest{r.paddedPort(ErrBadPort)} })
	defineMessage(multipart(13), AllVersions, func(r *request) Message {
		if r.version < V15 {
			return &PortDescRequest{PortAny}
		}
		return &PortDescRequest{r.paddedPort(ErrBadPort)}
	})
}

// paddedPort reads a port number in 8 bytes.
func (r *request) paddedPort(invalid Error) Port {
	outer := r.enter(8, ErrBadLen)
	defer r.leave(outer)
	return r.port(invalid)
}

func portConfigs(v Version) PortConfig {
	return PortDown | PortNoRecv | PortNoForward | PortNoPacketIn | bit(v == V10, PortNoSTP|PortNoRecvSTP|PortNoFlood)
}

func decodePortMod(r *request) Message {
	m := new(PortMod)
	if r.version == V10 {
		m.Port, m.MAC = r.port16(), flow.MAC(r.take(6))
	} else {
		m.Port, m.MAC = r.paddedPort(ErrPortModBadPort), flow.MAC(r.take(8))
	}
	m.Config, m.Mask = PortConfig(r.u32()), PortConfig(r.u32())
	r.require(m.Config&m.Mask&^portConfigs(r.codec.portVersion()) == 0, ErrPortModBadConfig)
	m.Mask &= portConfigs(r.codec.portVersion())
	m.Config &= m.Mask
	if r.version < V14 {
		if m.Advertise = PortFeatures(r.u64() >> 32); r.version == V10 {
			m.Advertise = m.Advertise&speeds10 | m.Advertise&^speeds10<<mediumShift
		}
		return m
	}
	for kind := range r.properties() {
		if kind != propertyEthernet {
			r.unknownProperty(kind)
		}
		m.Advertise = PortFeatures(r.u32())
	}
	return m
}

// For returns the description without the settings and conditions that a version lacks.
func (p PortDesc) For(v Version) PortDesc {
	if p.Config &= portConfigs(v); v == V10 {
		p.State &= PortLinkDown | portSTPStates
	} else {
		p.State &^= portSTPStates
	}
	return p
}

func (p *PortDesc) write(e *encoder, start int) {
	shown := p.For(e.version)
	shown.Config = p.For(e.codec.portVersion()).Config
	if e.port(p.Port); e.version == V10 {
		e.bytes(p.MAC[:])
	} else {
		e.pad(4).bytes(p.MAC[:]).pad(2)
	}
	e.name(p.Name, portNameLen).u32(uint32(shown.Config)).u32(uint32(shown.State))
	if e.version >= V14 {
		e.u16(propertyEthernet).u16(32).pad(4)
	}
	for _, f := range [...]PortFeatures{p.Current, p.Advertised, p.Supported, p.Peer} {
		if e.version == V10 {
			f = f&speeds10 | f>>mediumShift&^speeds10
		}
		e.u32(uint32(f))
	}
	if e.version > V10 {
		e.u32(p.CurrentKbps).u32(p.MaxKbps)
	}
	if e.version >= V14 {
		e.setLength(start+4, start)
	}
}

func (m *PortDescReply) encode(e *encoder) { replyWith(e, m.Ports, (*PortDesc).write) }

func (m *PortStatus) encode(e *encoder) {
	e.start(standard(12)).u8(uint8(m.Reason)).pad(7)
	m.Desc.write(e, len(e.b))
	e.finish()
}

func (m *PortStatsReply) encode(e *encoder) { replyWith(e, m.Ports, (*PortStats).write) }

func (s *PortStats) write(e *encoder, start int) {
	if e.version >= V14 {
		e.pad(4).port(s.Port).duration(s.Duration)
	} else {
		e.port(s.Port).align(start)
	}
	e.u64(s.RxPackets).u64(s.TxPackets).u64(s.RxBytes).u64(s.TxBytes).u64(s.RxDropped).u64(s.TxDropped).u64(s.RxErrors).u64(s.TxErrors)
	if e.version >= V14 {
		e.u16(propertyEthernet).u16(40).pad(4)
	}
	e.u64(s.RxFrameErrors).u64(s.RxOverErrors).u64(s.RxCRCErrors).u64(s.Collisions)
	switch {
	case e.version == V13:
		e.duration(s.Duration)
	case e.version >= V14:
		s.writeCustom(e, start)
		e.setLength(start, start)
	}
}

// writeCustom writes as many of the named counters as the item can hold, as Intel's extension has them.
func (s *PortStats) writeCustom(e *encoder, item int) {
	const vendorIntel, customStats, longest = 0xaa01, 2, 63
	if len(s.Custom) == 0 {
		return
	}
	start, n := e.openTLV(propertyExperimenter), uint16(0)
	e.u32(vendorIntel).u32(customStats).pad(4)
	for _, c := range s.Custom {
		if len(e.b)-item > maxItemLen-2*longest {
			break
		}
		name := c.Name[:min(len(c.Name), longest)]
		e.u8(uint8(len(name))).bytes([]byte(name)).u64(c.Value)
		n++
	}
	(*flow.U16)(e.b[start+14:]).Set(n)
	e.closeProperty(start)
}
