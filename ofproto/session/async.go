package session

import (
	"cmp"
	"fmt"
	"slices"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

const defaultMissSendLen = 128

// wants reports whether the connection takes a kind of asynchronous message.
// A service connection takes none until it sets a miss length.
func (c *conn) wants(kind openflow.AsyncKind, reason uint8) bool {
	masks := &c.async.Primary
	if c.role == openflow.RoleSecondary {
		masks = &c.async.Secondary
	}
	return masks[kind]>>reason&1 != 0 && (c.primary() || c.missSendLen != 0)
}

// broadcast sends an asynchronous message to the connections that want it.
func (b *Bridge) broadcast(kind openflow.AsyncKind, reason uint8, m openflow.Message) {
	for c := range b.conns {
		if c.wants(kind, reason) {
			c.notify(m)
		}
	}
}

// forward tells the other controllers of a request.
func (c *conn) forward(xid uint32, reason openflow.ForwardReason, request openflow.Message) {
	for other := range c.b.conns {
		if other != c && other.wants(openflow.AsyncRequestForward, uint8(reason)) {
			other.notify(&openflow.RequestForward{XID: xid, Request: request})
		}
	}
}

func (c *conn) wantsPacketIn(controllerID uint16, reason openflow.PacketInReason) bool {
	if reason == openflow.ReasonImplicitMiss && c.codec.Version >= openflow.V13 {
		return false
	}
	return c.controllerID == controllerID && c.wants(openflow.AsyncPacketIn, uint8(reason.For(c.codec.Version)))
}

func (b *Bridge) sendPacketIn(m *openflow.PacketIn, controllerID uint16) {
	port := m.Metadata.Key.InPort.Get()
	for c := range b.conns {
		if !c.wantsPacketIn(controllerID, m.Reason) {
			continue
		}
		limiter := c.actionLimiter
		if m.Reason.For(openflow.V13) == openflow.ReasonNoMatch {
			limiter = c.missLimiter
		}
		message := c.codec.Append(b.scratch, 0, m)
		if b.scratch = message[:0]; limiter.admit(port, message, b.Switch.Now()) {
			c.queuePacketIn(message)
		}
	}
}

// queuePacketIn sends a packet-in, unless the peer is too far behind.
func (c *conn) queuePacketIn(message []byte) {
	sent, _ := slices.BinarySearch(c.packetIns, c.out.written.Load()+1)
	c.packetIns = c.packetIns[sent:]
	if c.behind() && len(c.packetIns) >= cmp.Or(c.controller.config.QueueSize, defaultQueueSize) {
		c.s.PeerLog.Info("dropping packet-ins that a controller does not read", zap.String("bridge", c.b.Name))
		return
	}
	c.packetIns = append(c.packetIns, c.send(message))
}

const invalidTTLBit = 1 << openflow.ReasonInvalidTTL

func (c *conn) setConfig(m *openflow.SetConfig) error {
	if m.Frag == openflow.FragReassemble {
		return fmt.Errorf("%w: fragments are reassembled only by the ct action", openflow.ErrConfigBadFlags)
	}
	if pipeline := c.b.Pipeline; c.role != openflow.RoleSecondary && pipeline.Fragments != m.Frag {
		pipeline.Fragments = m.Frag
		pipeline.Changed()
	}
	if mask := &c.async.Primary[openflow.AsyncPacketIn]; m.HasInvalidTTL && m.InvalidTTLToController {
		*mask |= invalidTTLBit
	} else if m.HasInvalidTTL {
		*mask &^= invalidTTLBit
	}
	c.missSendLen = m.MissSendLen
	return nil
}

func (c *conn) getConfig() *openflow.GetConfigReply {
	return &openflow.GetConfigReply{
		Frag: c.b.Pipeline.Fragments, MissSendLen: c.missSendLen, HasInvalidTTL: c.codec.Version < openflow.V13,
		InvalidTTLToController: c.async.Primary[openflow.AsyncPacketIn]&invalidTTLBit != 0,
	}
}

func (c *conn) setRole(role openflow.Role) {
	if role == openflow.RoleSecondary {
		c.standDown()
	}
	promoted := c.role == openflow.RoleSecondary && role != openflow.RoleSecondary
	if c.role = role; promoted {
		c.takeCharge()
	}
}

func (c *conn) roleRequest(m *openflow.RoleRequest) error {
	b := c.b
	if m.HasGeneration && (m.Role == openflow.RolePrimary || m.Role == openflow.RoleSecondary) {
		if b.hasGeneration && int64(m.Generation-b.generation) < 0 {
			return openflow.ErrRoleStale
		}
		b.generation, b.hasGeneration = m.Generation, true
	}
	generation := openflow.Unknown
	if b.hasGeneration {
		generation = b.generation
	}
	for other := range b.conns {
		if m.Role == openflow.RolePrimary && other != c && other.role == openflow.RolePrimary {
			other.setRole(openflow.RoleSecondary)
			if !other.choseRoleStatus || other.wants(openflow.AsyncRoleStatus, uint8(openflow.RolePrimaryRequest)) {
				other.notify(&openflow.RoleStatus{Role: other.role, Reason: openflow.RolePrimaryRequest, Generation: generation})
			}
		}
	}
	if m.Role == openflow.RolePrimary {
		b.demoteInheritedPrimary()
	}
	c.setRole(cmp.Or(m.Role, c.role))
	c.reply(&openflow.RoleReply{Role: c.role, HasGeneration: b.hasGeneration, Generation: generation})
	return nil
}
