package openflow

// AsyncKind is a kind of asynchronous message.
type AsyncKind uint8

// The kinds.
const (
	AsyncPacketIn AsyncKind = iota
	AsyncPortStatus
	AsyncFlowRemoved
	AsyncRoleStatus
	AsyncTableStatus
	AsyncRequestForward
	NumAsyncKinds
)

// AsyncMasks holds, for each kind, bit n if messages with reason n are wanted.
type AsyncMasks [NumAsyncKinds]uint32

// AsyncConfig is what a connection wants in the primary or equal role, and in the secondary one.
type AsyncConfig struct{ Primary, Secondary AsyncMasks }

// SetAsync changes the masks of which Given has any bit set.
type SetAsync struct{ Config, Given AsyncConfig }

// GetAsyncRequest asks which asynchronous messages the connection gets.
type GetAsyncRequest struct{}

// GetAsyncReply answers a GetAsyncRequest.
type GetAsyncReply struct{ Config AsyncConfig }

// ForwardReason is the kind of request in a RequestForward.
type ForwardReason uint8

// The reasons.
const (
	ForwardGroupMod ForwardReason = iota
	ForwardMeterMod
)

// RequestForward tells a controller of another's request.
type RequestForward struct {
	XID     uint32
	Request Message // *GroupMod or *MeterMod
}

// reasons returns the reasons that a version has for each kind of message.
func reasons(v Version) AsyncMasks {
	all := AsyncMasks{AsyncPacketIn: 0x3f, AsyncPortStatus: 7, AsyncFlowRemoved: 0x3f, AsyncRoleStatus: 7, AsyncTableStatus: 0x18, AsyncRequestForward: 3}
	if v < V14 {
		all[AsyncPacketIn], all[AsyncFlowRemoved] = 7, 7|bit(v >= V12, uint32(1<<RemovedGroupDelete))
	}
	return all
}

// DefaultAsync returns what a new connection gets.
func DefaultAsync(v Version) AsyncConfig {
	all := reasons(v)
	return AsyncConfig{
		Primary: AsyncMasks{
			AsyncPacketIn:    all[AsyncPacketIn] &^ (1 << ReasonInvalidTTL),
			AsyncPortStatus:  all[AsyncPortStatus],
			AsyncFlowRemoved: all[AsyncFlowRemoved],
		},
		Secondary: AsyncMasks{AsyncPortStatus: all[AsyncPortStatus]},
	}
}

// Apply changes a configuration.
func (m *SetAsync) Apply(c *AsyncConfig) {
	for property := range asyncProperties {
		if *m.Given.mask(property) != 0 {
			*c.mask(property) = *m.Config.mask(property)
		}
	}
}

const asyncProperties = 2 * uint16(NumAsyncKinds)

// mask returns the mask that has a type of property in 1.4.
func (c *AsyncConfig) mask(property uint16) *uint32 {
	if property%2 == 0 {
		return &c.Secondary[property/2]
	}
	return &c.Primary[property/2]
}

// fixedAsync lists the properties that the messages of 1.3 hold, in their order.
var fixedAsync = [...]uint16{1, 0, 3, 2, 5, 4}

func init() {
	defineMessage(standard(26), since(V13), bare[GetAsyncRequest])
	defineMessage(standard(28), since(V13), func(r *request) Message { return decodeSetAsync(r, r.version == V13) })
	defineMessage(nxt(19), AllVersions, func(r *request) Message { return decodeSetAsync(r, true) })
	defineMessage(nxt(27), between(V10, V13), func(r *request) Message { return decodeSetAsync(r, false) })
}

func decodeSetAsync(r *request, fixed bool) Message {
	m, valid := new(SetAsync), reasons(r.version)
	if fixed {
		for _, property := range fixedAsync {
			*m.Config.mask(property), *m.Given.mask(property) = r.u32()&valid[property/2], 1
		}
		return m
	}
	valid = reasons(V14) // whose form this is
	for property := range r.properties() {
		if property >= asyncProperties {
			r.fail(ErrAsyncUnsupported)
			break
		}
		mask := r.u32()
		r.require(mask&^valid[property/2] == 0, ErrAsyncInvalid)
		*m.Config.mask(property), *m.Given.mask(property) = mask, 1
	}
	return m
}

func (m *GetAsyncReply) encode(e *encoder) {
	if e.startReply(); e.version == V13 {
		for _, property := range fixedAsync {
			e.u32(*m.Config.mask(property))
		}
	} else {
		for property := range asyncProperties {
			e.property32(property, *m.Config.mask(property))
		}
	}
	e.finish()
}

func (m *RequestForward) encode(e *encoder) {
	inner := e.codec.Append(nil, m.XID, m.Request)
	k := standard(32)
	switch {
	case inner == nil:
		return
	case e.version < V13:
		k = nxt(132)
	case e.version == V13:
		k = onft(2350)
	}
	e.start(k).bytes(inner).finish()
}
