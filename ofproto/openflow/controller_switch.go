package openflow

import (
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// This file is the controller's side of the messages about a switch as a whole, and about its ports.

func init() {
	replyForms[standard(5).reply()] = func(r *request) Message { return &FeaturesReply{DatapathID: r.u64()} }
	replyForms[standard(7).reply()] = func(r *request) Message {
		return &GetConfigReply{Frag: FragMode(r.u16() & configFrag), MissSendLen: r.u16()}
	}
	replyForms[multipart(13).reply()] = decodePortDescs
}

func (*FeaturesRequest) encode(e *encoder)  { e.start(standard(5)).finish() }
func (*GetConfigRequest) encode(e *encoder) { e.start(standard(7)).finish() }
func (m *SetConfig) encode(e *encoder) {
	e.start(standard(9)).u16(uint16(m.Frag)).u16(m.MissSendLen).finish()
}

func (m *PortDescRequest) encode(e *encoder) {
	if e.start(multipart(13)); e.version >= V15 {
		e.port(m.Port).pad(4)
	}
	e.finish()
}

// decodePortDescs leaves out the link modes.
func decodePortDescs(r *request) Message {
	m := new(PortDescReply)
	for r.more() {
		const read, length13 = 6, 64
		p, length := PortDesc{Port: Port(r.u32())}, int(r.u16())
		if r.version < V14 {
			length = length13
		}
		item := r.enter(length-read, ErrBadLen)
		r.skip(2)
		p.MAC = flow.MAC(r.take(8))
		p.Name, _, _ = strings.Cut(string(r.take(portNameLen)), "\x00")
		p.Config, p.State = PortConfig(r.u32()), PortState(r.u32())
		r.leave(item)
		m.Ports = append(m.Ports, p)
	}
	return m
}

// encode leaves the link modes alone.
func (m *PortMod) encode(e *encoder) {
	if e.start(kindPortMod).port(m.Port).pad(4).bytes(m.MAC[:]).pad(2).u32(uint32(m.Config)).u32(uint32(m.Mask)); e.version < V14 {
		e.pad(8)
	}
	e.finish()
}

func (m *FlowMonitor) encode(e *encoder) {
	if e.version >= V14 {
		e.start(kindMonitor).u32(m.ID).port(m.OutPort).u32(m.OutGroup).u16(uint16(m.Flags)).u8(m.Table).u8(uint8(m.Command))
	} else {
		e.start(kindMonitorONF).u32(m.ID).u16(uint16(m.Flags)).pad(2).port(m.OutPort).u8(m.Table).pad(3)
	}
	e.match(&m.Match).finish()
}
