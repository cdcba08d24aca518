package openflow

// MonitorFlags say what a flow monitor reports, numbered as in 1.4.
type MonitorFlags uint16

// The flags.
const (
	MonitorInitial MonitorFlags = 1 << iota
	MonitorAdd
	MonitorRemoved
	MonitorModify
	MonitorActions
	MonitorOwn // report the connection's own changes in full
	MonitorOnlyOwn
)

// MonitorCommand is what a FlowMonitor request does. Before 1.4 it always adds.
type MonitorCommand uint8

// The commands.
const (
	MonitorCommandAdd MonitorCommand = iota
	MonitorCommandModify
	MonitorCommandDelete
)

// FlowMonitor watches flows.
type FlowMonitor struct {
	ID      uint32
	Command MonitorCommand
	Flags   MonitorFlags
	FlowFilter
}

// FlowMonitorRequest is answered through Codec.FlowUpdates.
type FlowMonitorRequest struct{ Monitors []FlowMonitor }

// FlowMonitorCancel deletes a monitor.
type FlowMonitorCancel struct{ ID uint32 }

// FlowEvent is what a FlowUpdate reports.
type FlowEvent uint8

// The events.
const (
	FlowEventInitial FlowEvent = iota
	FlowEventAdded
	FlowEventRemoved
	FlowEventModified
	FlowEventAbbreviated // only XID is sent
)

// FlowUpdate is a change that a monitor saw. It sends no counters, ages or flags.
type FlowUpdate struct {
	FlowStats
	Event  FlowEvent
	Reason FlowRemovedReason
	XID    uint32
}

// FlowMonitorPaused says that updates stop until the peer has caught up.
type FlowMonitorPaused struct{}

// FlowMonitorResumed says that the peer is up to date again.
type FlowMonitorResumed struct{}

// Monitors are a Nicira extension up to 1.2, an ONF one in 1.3, and standard from 1.4.
var kindMonitorNX, kindMonitorONF, kindMonitor = nxst(2), vendorMultipart(vendorONF, 1870), multipart(16)

func init() {
	cancel := func(r *request) Message { return &FlowMonitorCancel{r.u32()} }
	defineMessage(nxt(21), between(V10, V12), cancel)
	defineMessage(onft(1870), between(V13, V13), cancel)
	defineMessage(kindMonitorNX, between(V10, V12), decodeMonitors)
	defineMessage(kindMonitorONF, between(V13, V13), decodeMonitors)
	defineMessage(kindMonitor, since(V14), decodeMonitors)
}

func decodeMonitors(r *request) Message {
	m := new(FlowMonitorRequest)
	for r.more() {
		m.Monitors = append(m.Monitors, FlowMonitor{})
		m.Monitors[len(m.Monitors)-1].decode(r)
	}
	return m
}

func (m *FlowMonitor) decode(r *request) {
	m.ID, m.OutGroup = r.u32(), GroupAny
	switch {
	case r.version >= V14:
		m.OutPort, m.OutGroup, m.Flags = r.port32(ErrBadOutPort), r.u32(), MonitorFlags(r.u16())
		m.Table, m.Command = r.u8(), MonitorCommand(r.u8())
		r.require(m.Command <= MonitorCommandDelete, ErrBadMonitorCommand)
		if m.Command != MonitorCommandDelete || r.more() {
			r.match(&m.Match, flowFields)
		}
	case r.version == V13:
		m.Flags = MonitorFlags(r.u16())
		r.skip(2) // the match has a length of its own
		m.OutPort, m.Table = r.port32(ErrBadOutPort), r.u8()
		r.zero(3, ErrMustBeZero)
		r.match(&m.Match, flowFields)
	default:
		m.Flags, m.OutPort = MonitorFlags(r.u16()), r.port16()
		length := int(r.u16())
		m.Table = r.u8()
		r.zero(5, ErrMustBeZero)
		r.nxMatch(length, &m.Match, nil)
	}
	known := MonitorOnlyOwn - 1 | bit(r.version >= V14, MonitorOnlyOwn)
	r.require(m.Command == MonitorCommandDelete || m.Flags&^known == 0 && m.Flags&(MonitorAdd|MonitorRemoved|MonitorModify) != 0, ErrBadMonitorFlags)
}

// FlowUpdates starts, after dst, a report from monitors: with the request's xid for the initial flows, and later with 0.
func (c *Codec) FlowUpdates(dst []byte, xid uint32) *Multipart {
	k := kindMonitor
	switch {
	case c.Version < V13:
		k = kindMonitorNX
	case c.Version == V13:
		k = kindMonitorONF
	}
	w := &Multipart{c.encoder(dst, xid)}
	w.e.start(k.reply())
	return w
}

// AddUpdate adds a change to the report.
func (w *Multipart) AddUpdate(u *FlowUpdate) {
	e, event := &w.e, u.Event
	if e.version < V14 && event != FlowEventInitial {
		event-- // the extensions report initial flows as added
	}
	start := len(e.b)
	switch e.u16(0).u16(uint16(event)); {
	case u.Event == FlowEventAbbreviated:
		e.u32(u.XID).setLength(start, start).closeItem(start)
		return
	case e.version >= V14:
		e.u8(u.Table).u8(uint8(u.Reason)).u16(u.IdleTimeout).u16(u.HardTimeout).u16(u.Priority).pad(4).u64(u.Cookie).match(u.Match)
	default:
		e.u16(uint16(u.Reason)).u16(u.Priority).u16(u.IdleTimeout).u16(u.HardTimeout)
		lengthAt := len(e.b)
		if e.u16(0).u8(u.Table).pad(1).u64(u.Cookie); e.version < V13 {
			e.nxMatch(u.Match, lengthAt)
		} else {
			match := len(e.b)
			e.match(u.Match)
			copy(e.b[lengthAt:], e.b[match+2:match+4])
		}
	}
	stats := &u.FlowStats
	if e.version == V11 || e.version == V12 {
		// The extension carries bare actions in these versions too.
		at, bare := len(e.b), *stats
		bare.Encoded = append([]byte{}, e.actions(stats.Actions).b[at:]...)
		e.b, stats = e.b[:at], &bare
	}
	e.closeFlow(stats, start)
}

func (*FlowMonitorPaused) encode(e *encoder)  { e.monitorState(0) }
func (*FlowMonitorResumed) encode(e *encoder) { e.monitorState(1) }

func (e *encoder) monitorState(resumed uint32) {
	const eventPaused = 5
	switch {
	case e.version < V13:
		e.start(nxt(22 + resumed))
	case e.version == V13:
		e.start(onft(1871 + resumed))
	default:
		e.start(kindMonitor.reply()).u16(8).u16(eventPaused + uint16(resumed)).pad(4)
	}
	e.finish()
}
