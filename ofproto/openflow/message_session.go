package openflow

import "bytes"

// ErrorMessage is an error that the peer sent.
type ErrorMessage struct {
	Type, Code uint16
	Data       []byte
}

// EchoRequest asks for an EchoReply with the same data.
type EchoRequest struct{ Data []byte }

// EchoReply answers an EchoRequest.
type EchoReply struct{ Data []byte }

// BarrierRequest asks for a BarrierReply once all earlier requests have taken effect.
type BarrierRequest struct{}

// BarrierReply answers a BarrierRequest.
type BarrierReply struct{}

var kindEchoRequest, kindBarrierRequest = standard(2), standard(20)

func init() {
	defineMessage(kindHello, AllVersions, func(r *request) Message { return decodeHello(r.decoder, Version(r.whole[0])) })
	defineMessage(kindError, AllVersions, func(r *request) Message { return &ErrorMessage{r.u16(), r.u16(), bytes.Clone(r.rest())} })
	defineMessage(kindEchoRequest, AllVersions, func(r *request) Message { return &EchoRequest{bytes.Clone(r.rest())} })
	defineMessage(kindEchoRequest.reply(), AllVersions, func(r *request) Message { return &EchoReply{bytes.Clone(r.rest())} })
	defineMessage(kindBarrierRequest, AllVersions, bare[BarrierRequest])
}

func (m *EchoRequest) encode(e *encoder)  { e.start(kindEchoRequest).bytes(m.Data).finish() }
func (m *EchoReply) encode(e *encoder)    { e.start(kindEchoRequest.reply()).bytes(m.Data).finish() }
func (*BarrierRequest) encode(e *encoder) { e.start(kindBarrierRequest).finish() }
func (*BarrierReply) encode(e *encoder)   { e.start(kindBarrierRequest.reply()).finish() }

// Requests about the switch as a whole.
type (
	FeaturesRequest  struct{}
	GetConfigRequest struct{}
	DescRequest      struct{}
)

// FeaturesReply describes the switch. The codec adds the capabilities.
type FeaturesReply struct {
	DatapathID uint64
	Tables     uint8
	Ports      []PortDesc // sent before 1.3, as many as fit
}

// FragMode is what the switch does with IP fragments.
type FragMode uint8

// The modes.
const (
	FragNormal FragMode = iota
	FragDrop
	FragReassemble
	FragNXMatch
)

// SetConfig sets the switch's and the connection's configuration.
type SetConfig struct {
	Frag FragMode
	// InvalidTTLToController exists before 1.3, as HasInvalidTTL tells.
	InvalidTTLToController, HasInvalidTTL bool
	MissSendLen                           uint16
}

// GetConfigReply answers a GetConfigRequest.
type GetConfigReply SetConfig

// DescReply answers a DescRequest.
type DescReply struct{ Manufacturer, Hardware, Software, Serial, Datapath string }

func init() {
	defineMessage(standard(5), AllVersions, bare[FeaturesRequest])
	defineMessage(standard(7), AllVersions, bare[GetConfigRequest])
	defineMessage(standard(9), AllVersions, decodeSetConfig)
	defineMessage(multipart(0), AllVersions, bare[DescRequest])
}

// The capabilities of a switch.
const (
	capableStats   uint32 = 1<<0 | 1<<1 | 1<<2 | 1<<6 // of flows, tables, ports and queues
	capableGroups  uint32 = 1 << 3
	capableARP     uint32 = 1 << 7
	capableBundles uint32 = 1 << 9
)

func (m *FeaturesReply) encode(e *encoder) {
	e.startReply().u64(m.DatapathID).u32(0).u8(m.Tables).pad(3)
	e.u32(capableStats | bit(e.version > V10, capableGroups) | bit(e.version < V12, capableARP) | bit(e.version >= V14, capableBundles))
	e.u32(bit(e.version == V10, standardActions(V10)))
	for i := 0; e.version < V13 && i < len(m.Ports); i++ {
		start := len(e.b)
		if m.Ports[i].write(e, start); e.room() < 0 {
			e.b = e.b[:start]
			break
		}
	}
	e.finish()
}

const (
	configFrag       = 3
	configInvalidTTL = 4
)

func decodeSetConfig(r *request) Message {
	flags := r.u16()
	m := &SetConfig{FragMode(flags & configFrag), flags&configInvalidTTL != 0, r.version < V13, r.u16()}
	r.require(flags&^(configFrag|bit(m.HasInvalidTTL, uint16(configInvalidTTL))) == 0, ErrConfigBadFlags)
	return m
}

func (m *GetConfigReply) encode(e *encoder) {
	flags := uint16(m.Frag) | bit(m.InvalidTTLToController && e.version < V13, uint16(configInvalidTTL))
	e.startReply().u16(flags).u16(m.MissSendLen).finish()
}

func (m *DescReply) encode(e *encoder) {
	e.startReply().name(m.Manufacturer, 256).name(m.Hardware, 256).name(m.Software, 256).name(m.Serial, 32).name(m.Datapath, 256).finish()
}

// SetFlowFormat chooses between 1.0's matches and NXM. Codec.Decode applies it.
type SetFlowFormat struct{ NXM bool }

// SetFlowModTableID lets 1.0 flow mods name a table. Codec.Decode applies it.
type SetFlowModTableID struct{ Enable bool }

// PacketInFormat is one of the three forms of a packet-in.
type PacketInFormat uint8

// The formats.
const (
	PacketInStandard PacketInFormat = iota
	PacketInNXT
	PacketInNXT2
)

// SetPacketInFormat chooses the form of packet-ins. Codec.Decode applies it.
type SetPacketInFormat struct{ Format PacketInFormat }

// SetControllerID sets the id by which Controller actions reach the connection.
type SetControllerID struct{ ID uint16 }

const flowFormatNXM = 2

var kindSetFlowFormat, kindSetFlowModTableID = nxt(12), nxt(15)

func init() {
	defineMessage(kindSetFlowFormat, between(V10, V10), func(r *request) Message {
		format := r.u32()
		r.require(format == 0 || format == flowFormatNXM, ErrPermission)
		return &SetFlowFormat{format == flowFormatNXM}
	})
	defineMessage(kindSetFlowModTableID, AllVersions, func(r *request) Message { return &SetFlowModTableID{r.u64()>>56 != 0} })
	defineMessage(nxt(16), AllVersions, func(r *request) Message {
		format := r.u32()
		r.require(format <= uint32(PacketInNXT2), ErrPermission)
		return &SetPacketInFormat{PacketInFormat(format)}
	})
	defineMessage(nxt(20), AllVersions, func(r *request) Message {
		r.zero(6, ErrMustBeZero)
		return &SetControllerID{r.u16()}
	})
	// This asks for the ages of flows, which are always sent, so it restates a setting.
	defineMessage(nxt(18), AllVersions, func(r *request) Message { return &SetFlowFormat{r.codec.NXM} })
}

func (m *SetFlowFormat) configure(c *Codec)     { c.NXM = m.NXM }
func (m *SetFlowModTableID) configure(c *Codec) { c.FlowModTableID = m.Enable }
func (m *SetPacketInFormat) configure(c *Codec) { c.PacketInFormat = m.Format }

// Role is a controller's role.
type Role uint8

// The roles.
const (
	RoleNoChange Role = iota
	RoleEqual
	RolePrimary
	RoleSecondary
)

// RoleRequest changes or asks for the connection's role.
type RoleRequest struct {
	Role          Role
	HasGeneration bool
	Generation    uint64
}

// RoleReply answers a RoleRequest.
type RoleReply RoleRequest

// RoleReason is why a role changed.
type RoleReason uint8

// The reasons.
const (
	RolePrimaryRequest RoleReason = iota
	RoleConfig
	RoleExperimenter
)

// RoleStatus tells a controller of its new role. It exists from 1.3 on.
type RoleStatus struct {
	Role       Role
	Reason     RoleReason
	Generation uint64
}

func init() {
	defineMessage(standard(24), since(V12), func(r *request) Message {
		role := r.u32()
		r.require(role <= uint32(RoleSecondary), ErrBadRole)
		r.skip(4)
		return &RoleRequest{Role(role), role != uint32(RoleNoChange), r.u64()}
	})
	defineMessage(nxt(10), AllVersions, func(r *request) Message {
		role := r.u32() // numbered from RoleEqual
		r.require(role < uint32(RoleSecondary), ErrBadRole)
		return &RoleRequest{Role: Role(role) + RoleEqual}
	})
}

func (m *RoleReply) encode(e *encoder) {
	switch e.startReply(); {
	case e.kind.vendor != 0:
		e.u32(uint32(m.Role - RoleEqual))
	case m.HasGeneration:
		e.u32(uint32(m.Role)).pad(4).u64(m.Generation)
	default:
		e.u32(uint32(m.Role)).pad(4).u64(Unknown)
	}
	e.finish()
}

func (m *RoleStatus) encode(e *encoder) {
	k := standard(30)
	switch {
	case e.version < V13:
		return
	case e.version == V13:
		k = onft(1911)
	}
	e.start(k).u32(uint32(m.Role)).u8(uint8(m.Reason)).pad(3).u64(m.Generation).finish()
}
