package ofproto

import (
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// SetVLANLimit says how many VLAN tags the forwarder parses, so that a controller's packets are read alike.
func (s *Switch) SetVLANLimit(tags int) {
	s.lock()
	defer s.unlock()
	s.vlans = tags
}

// packetIn passes an upcall on to controllers.
func (s *Switch) packetIn(cookie uint64, key *flow.Key, frame []byte) {
	if in := &s.packet; s.pipeline.PacketIn(cookie, key, frame, in) {
		s.bridges[in.Bridge.Name].sendPacketIn(&in.PacketIn, in.ControllerID)
	}
}

// updateMissListeners lets the forwarder drop the packets that miss while nobody would hear of them.
func (b *Bridge) updateMissListeners() {
	wanted := false
	for c := range b.conns {
		wanted = wanted || c.wantsPacketIn(0, openflow.ReasonImplicitMiss)
	}
	b.pipeline.SetMissToController(wanted)
}

// keyOf returns the key of a controller's packet.
func (s *Switch) keyOf(frame []byte, metadata *flow.Match) (*flow.Key, error) {
	if len(frame) < packet.EthernetLen {
		return nil, fmt.Errorf("%w: %d bytes are too few for an Ethernet header", openflow.ErrBadPacket, len(frame))
	}
	key := metadata.Key
	key.Extract(frame, s.vlans)
	return &key, nil
}

func (c *conn) translatePacketOut(m *openflow.PacketOut, within *table.Txn) (*xlate.Result, error) {
	if m.BufferID != openflow.NoBuffer {
		return nil, openflow.ErrBufferUnknown
	}
	if err := c.b.tables.CheckActions(m.Actions); err != nil {
		return nil, err
	}
	key, err := c.s.keyOf(m.Packet, &m.Metadata)
	if err != nil {
		return nil, err
	}
	return c.b.pipeline.PacketOut(key, m.Actions, within, c.s.now()), nil
}

func (c *conn) packetOut(m *openflow.PacketOut) error {
	result, err := c.translatePacketOut(m, nil)
	if err != nil {
		return err
	}
	return c.s.execute(result, m.Packet)
}

// stagePacketOut translates a bundled packet by the tables as they are now, and returns what sends it.
func (c *conn) stagePacketOut(m *openflow.PacketOut, within *table.Txn) (func() error, error) {
	result, err := c.translatePacketOut(m, within)
	if err != nil {
		return nil, err
	}
	result, frame := result.Clone(), m.Packet
	return func() error { return c.s.execute(result, frame) }, nil
}

func (c *conn) resume(m *openflow.Resume) error {
	key, err := c.s.keyOf(m.Packet, &m.Metadata)
	if err != nil {
		return err
	}
	result, err := c.s.pipeline.Resume(m.Continuation, key, c.s.now())
	if err != nil {
		return err
	}
	return c.s.execute(result, m.Packet)
}

func (s *Switch) execute(result *xlate.Result, frame []byte) error {
	s.injected = true
	if err := s.cache.Execute(result, frame, s.now()); err != nil {
		return fmt.Errorf("%w: %w", openflow.ErrBadPacket, err)
	}
	return nil
}
