package session

import (
	"cmp"
	"fmt"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/table"
)

// handle carries out one message, or answers it with an error.
func (c *conn) handle(raw []byte) {
	c.showSnoopers(raw)
	c.request = raw
	m, err := c.codec.Decode(raw)
	if isPart, more := c.codec.RequestPart(raw); isPart {
		m, err = c.assemble(m, err, more)
	}
	if m != nil {
		err = c.dispatch(m)
	} else if c.staged() && openflow.IsChange(raw) {
		c.spoil(fmt.Errorf("a part of it was refused with %w", err))
	}
	if err != nil {
		c.refuse(raw, err)
	}
	c.s.PublishIfFull()
}

func (c *conn) origin() bridge.Origin {
	return bridge.Origin{Session: c, XID: openflow.XID(c.request), Bytes: len(c.request)}
}

func (c *conn) dispatch(message openflow.Message) error {
	if !c.heard.Load() {
		c.heard.Store(true)
	}
	if !c.admitted && !isGreeting(message) {
		c.admit()
		c.slowly(c.b.applyFailMode)
	}
	if c.staged() && openflow.IsChange(c.request) {
		return c.stageChange(message)
	}
	if c.role == openflow.RoleSecondary && changesSwitch(message) {
		return openflow.ErrIsSecondary
	}
	// Runs of these are published together.
	switch m := message.(type) {
	case *openflow.FlowMod:
		return c.flowMod(m)
	case *openflow.GroupMod, *openflow.MeterMod:
		c.transactAlone()
	case *openflow.BundleAdd:
		return c.addToBundle(m)
	case *openflow.BundleControl:
		return c.controlBundle(m)
	case *openflow.BarrierRequest:
		if c.staged() {
			c.endTransaction()
		}
		c.replyOncePublished(&openflow.BarrierReply{})
	default:
		var err error
		c.slowly(func() {
			c.settle()
			c.s.Publish()
			err = c.command(message)
		})
		c.b.recordSettingsAfter(message)
		return err
	}
	return nil
}

func changesSwitch(message openflow.Message) bool {
	switch m := message.(type) {
	case *openflow.FlowMod, *openflow.GroupMod, *openflow.MeterMod, *openflow.PortMod, *openflow.TableMod,
		*openflow.PacketOut, *openflow.Resume, *openflow.BundleAdd, *openflow.BundleControl,
		*openflow.TLVTableMod, *openflow.CTFlush:
		return true
	case *openflow.TableFeaturesRequest:
		return len(m.Changes) > 0
	}
	return false
}

// isGreeting reports whether a controller may send the message and still turn the switch away.
func isGreeting(message openflow.Message) bool {
	switch message.(type) {
	case *openflow.Hello, *openflow.ErrorMessage, *openflow.EchoRequest, *openflow.EchoReply,
		*openflow.FeaturesRequest, *openflow.GetConfigRequest, *openflow.SetConfig:
		return true
	}
	return false
}

// command handles the messages that change something.
func (c *conn) command(message openflow.Message) error {
	switch m := message.(type) {
	case *openflow.Hello, *openflow.EchoReply:
	case *openflow.SetFlowFormat, *openflow.SetFlowModTableID, *openflow.SetPacketInFormat: // the codec's own
	case *openflow.ErrorMessage:
		c.s.PeerLog.Info("a controller sent an error",
			zap.String("bridge", c.b.Name), zap.Uint16("type", m.Type), zap.Uint16("code", m.Code))
	case *openflow.PacketOut:
		return c.b.PacketOut(m)
	case *openflow.Resume:
		return c.b.Resume(m)
	case *openflow.PortMod:
		return c.b.PortMod(m, c.origin())
	case *openflow.TableMod:
		return c.b.TableMod(m)
	case *openflow.TableFeaturesRequest:
		return c.tableFeaturesRequest(m)
	case *openflow.TLVTableMod:
		return c.b.TLVTableMod(m)
	case *openflow.CTFlush:
		return c.flushConntrack(m)
	case *openflow.FlowMonitorRequest:
		return c.monitorRequest(m)
	case *openflow.FlowMonitorCancel:
		return c.cancelMonitor(m.ID)
	case *openflow.FlowStatsRequest:
		c.dumpFlows(&m.FlowFilter)
	default:
		defer c.b.updateMissListeners()
		return c.configure(message)
	}
	return nil
}

// configure handles the messages about the connection itself.
func (c *conn) configure(message openflow.Message) error {
	switch m := message.(type) {
	case *openflow.SetConfig:
		return c.setConfig(m)
	case *openflow.RoleRequest:
		return c.roleRequest(m)
	case *openflow.SetControllerID:
		c.controllerID = m.ID
	case *openflow.SetAsync:
		m.Apply(&c.async)
		c.choseRoleStatus = c.choseRoleStatus || m.Given.Secondary[openflow.AsyncRoleStatus] != 0
		if !c.primary() {
			c.missSendLen = cmp.Or(c.missSendLen, defaultMissSendLen)
		}
	default:
		reply, err := c.query(message)
		if err != nil {
			return err
		}
		c.reply(reply)
	}
	return nil
}

// query answers the messages that change nothing.
func (c *conn) query(message openflow.Message) (openflow.Message, error) {
	b := c.b
	switch m := message.(type) {
	case *openflow.FeaturesRequest:
		return &openflow.FeaturesReply{DatapathID: b.Config.DatapathID, Tables: uint8(table.NumTables), Ports: b.DescribePorts(openflow.PortAny)}, nil
	case *openflow.GetConfigRequest:
		return c.getConfig(), nil
	case *openflow.GetAsyncRequest:
		return &openflow.GetAsyncReply{Config: c.async}, nil
	case *openflow.TLVTableRequest:
		return &openflow.TLVTableReply{Map: b.Pipeline.TLV}, nil
	case *openflow.DescRequest:
		return b.Describe(), nil
	case *openflow.AggregateRequest:
		return b.SumFlows(&m.FlowFilter), nil
	case *openflow.TableStatsRequest:
		b.Switch.Credit()
		return &openflow.TableStatsReply{Tables: b.TableInfos()}, nil
	case *openflow.TableDescRequest:
		return b.DescribeTables(), nil
	case *openflow.PortDescRequest:
		return &openflow.PortDescReply{Ports: b.DescribePorts(m.Port)}, nil
	case *openflow.PortStatsRequest:
		return &openflow.PortStatsReply{Ports: b.PortStats(m.Port)}, nil
	case *openflow.QueueStatsRequest:
		return b.QueueStats(m)
	case *openflow.QueueConfigRequest:
		return b.QueueConfig(m)
	case *openflow.GroupDescRequest:
		return b.DescribeGroups(m.ID), nil
	case *openflow.GroupStatsRequest:
		return b.GroupStats(m.ID), nil
	case *openflow.GroupFeaturesRequest:
		return &openflow.GroupFeaturesReply{MaxGroups: openflow.MaxGroup}, nil
	case *openflow.MeterConfigRequest:
		return b.DescribeMeters(m.ID)
	case *openflow.MeterStatsRequest:
		return b.MeterStats(m.ID)
	case *openflow.IPFIXStatsRequest:
		return b.IPFIXStats(m.OfSets)
	case *openflow.MeterFeaturesRequest:
		return &bridge.MeterFeatures, nil
	case *openflow.BundleFeaturesRequest:
		return &openflow.BundleFeaturesReply{}, nil
	}
	return nil, fmt.Errorf("%w: a switch does not take %T", openflow.ErrBadType, message)
}

func (c *conn) flowMod(m *openflow.FlowMod) (err error) {
	if err := checkFlowMod(m); err != nil {
		return err
	}
	if m.Command == openflow.FlowAdd && !c.b.Tables.Busy() {
		return c.b.FlowMod(m, c.origin())
	}
	c.slowly(func() { err = c.b.FlowMod(m, c.origin()) })
	return err
}

func (c *conn) tableFeaturesRequest(m *openflow.TableFeaturesRequest) error {
	err := c.b.RenameTables(m.Changes)
	if err == nil {
		c.reply(&openflow.TableFeaturesReply{Tables: c.b.TableInfos()})
	}
	return err
}

// checkFlowMod refuses what can never succeed. The switch buffers no packets, so it has none to release.
func checkFlowMod(m *openflow.FlowMod) error {
	if m.Table == openflow.MaxTable {
		return fmt.Errorf("%w: table %d is reserved", openflow.ErrPermission, m.Table)
	}
	if m.BufferID != openflow.NoBuffer && m.Command != openflow.FlowDelete && m.Command != openflow.FlowDeleteStrict {
		return openflow.ErrBufferUnknown
	}
	return nil
}

func (c *conn) flushConntrack(m *openflow.CTFlush) (err error) {
	flush := c.b.flushConntrack
	if flush == nil {
		return fmt.Errorf("%w: this switch tracks no connections", openflow.ErrBadSubtype)
	}
	c.s.Sync()
	c.s.Unlocked(func() { err = flush(m) })
	return err
}

// recordSettingsAfter journals at once what a message may have set, as a barrier may follow.
func (b *Bridge) recordSettingsAfter(message openflow.Message) {
	switch message.(type) {
	case *openflow.TableMod, *openflow.TableFeaturesRequest, *openflow.TLVTableMod, *openflow.SetConfig, *openflow.RoleRequest:
		b.RecordSettings()
	}
}
