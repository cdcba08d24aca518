package bridge

import (
	"fmt"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// keyOf returns the key of a controller's packet.
func (s *Switch) keyOf(frame []byte, metadata *flow.Match) (*flow.Key, error) {
	if len(frame) < packet.EthernetLen {
		return nil, fmt.Errorf("%w: %d bytes are too few for an Ethernet header", openflow.ErrBadPacket, len(frame))
	}
	key := metadata.Key
	key.Extract(frame, s.VLANs)
	return &key, nil
}

func (b *Bridge) translatePacketOut(m *openflow.PacketOut, within *table.Txn) (*xlate.Result, error) {
	if m.BufferID != openflow.NoBuffer {
		return nil, openflow.ErrBufferUnknown
	}
	version := b.Tables.Version()
	if within != nil {
		version = within.Version()
	}
	if err := b.Tables.CheckActions(m.Actions, version); err != nil {
		return nil, err
	}
	key, err := b.Switch.keyOf(m.Packet, &m.Metadata)
	if err != nil {
		return nil, err
	}
	return b.Pipeline.PacketOut(key, m.Actions, within, b.Switch.Now()), nil
}

// PacketOut sends a controller's packet by the tables with every change so far.
func (b *Bridge) PacketOut(m *openflow.PacketOut) error {
	b.Switch.CatchUp()
	result, err := b.translatePacketOut(m, nil)
	if err != nil {
		return err
	}
	return b.Switch.execute(result, m.Packet)
}

// StagePacketOut translates a bundled packet by the tables as they are now, and returns what sends it.
func (b *Bridge) StagePacketOut(m *openflow.PacketOut, within *table.Txn) (func() error, error) {
	result, err := b.translatePacketOut(m, within)
	if err != nil {
		return nil, err
	}
	result, frame := result.Clone(), m.Packet
	return func() error {
		b.Switch.CatchUp()
		return b.Switch.execute(result, frame)
	}, nil
}

// Resume goes on with a packet that a controller had paused.
func (b *Bridge) Resume(m *openflow.Resume) error {
	b.Switch.CatchUp()
	key, err := b.Switch.keyOf(m.Packet, &m.Metadata)
	if err != nil {
		return err
	}
	result, err := b.Switch.Pipeline.Resume(m.Continuation, key, b.Switch.Now())
	if err != nil {
		return err
	}
	return b.Switch.execute(result, m.Packet)
}

func (s *Switch) execute(result *xlate.Result, frame []byte) error {
	if err := s.Execute(result, frame); err != nil {
		return fmt.Errorf("%w: %w", openflow.ErrBadPacket, err)
	}
	return nil
}
