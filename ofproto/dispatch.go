package ofproto

import (
	"cmp"
	"fmt"

	"go.uber.org/zap"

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
	if c.s.batch.full() {
		c.s.publish()
	}
}

func (c *conn) origin() origin {
	return origin{conn: c, xid: openflow.XID(c.request), bytes: len(c.request)}
}

func (c *conn) dispatch(message openflow.Message) error {
	if c.heard = true; !c.admitted && !isGreeting(message) {
		c.admit()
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
		c.settle()
		c.s.publish()
		defer c.b.recordSettingsAfter(message)
		return c.command(message)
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
		c.s.peerLog.Info("a controller sent an error",
			zap.String("bridge", c.b.name), zap.Uint16("type", m.Type), zap.Uint16("code", m.Code))
	case *openflow.PacketOut:
		return c.packetOut(m)
	case *openflow.Resume:
		return c.resume(m)
	case *openflow.PortMod:
		return c.portMod(m)
	case *openflow.TableMod:
		return c.b.tableMod(m)
	case *openflow.TableFeaturesRequest:
		return c.tableFeaturesRequest(m)
	case *openflow.TLVTableMod:
		return c.b.tlvTableMod(m)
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
	case *openflow.EchoRequest:
		return &openflow.EchoReply{Data: m.Data}, nil
	case *openflow.FeaturesRequest:
		return &openflow.FeaturesReply{DatapathID: b.config.DatapathID, Tables: uint8(table.NumTables), Ports: b.describePorts(openflow.PortAny)}, nil
	case *openflow.GetConfigRequest:
		return c.getConfig(), nil
	case *openflow.GetAsyncRequest:
		return &openflow.GetAsyncReply{Config: c.async}, nil
	case *openflow.TLVTableRequest:
		return &openflow.TLVTableReply{Map: b.tlv}, nil
	case *openflow.DescRequest:
		return b.describe(), nil
	case *openflow.AggregateRequest:
		return b.aggregate(&m.FlowFilter), nil
	case *openflow.TableStatsRequest:
		b.s.credit()
		return &openflow.TableStatsReply{Tables: b.tableInfos()}, nil
	case *openflow.TableDescRequest:
		return b.describeTables(), nil
	case *openflow.PortDescRequest:
		return &openflow.PortDescReply{Ports: b.describePorts(m.Port)}, nil
	case *openflow.PortStatsRequest:
		return &openflow.PortStatsReply{Ports: b.portStats(m.Port)}, nil
	case *openflow.QueueStatsRequest:
		return b.queueStats(m)
	case *openflow.QueueConfigRequest:
		return b.queueConfig(m)
	case *openflow.GroupDescRequest:
		return b.describeGroups(m.ID), nil
	case *openflow.GroupStatsRequest:
		return b.groupStats(m.ID), nil
	case *openflow.GroupFeaturesRequest:
		return &openflow.GroupFeaturesReply{MaxGroups: openflow.MaxGroup}, nil
	case *openflow.MeterConfigRequest:
		return b.describeMeters(m.ID)
	case *openflow.MeterStatsRequest:
		return b.meterStats(m.ID)
	case *openflow.MeterFeaturesRequest:
		return &meterFeatures, nil
	case *openflow.BundleFeaturesRequest:
		return &openflow.BundleFeaturesReply{}, nil
	}
	return nil, fmt.Errorf("%w: a switch does not take %T", openflow.ErrBadType, message)
}

func (c *conn) flowMod(m *openflow.FlowMod) error {
	if err := checkFlowMod(m); err != nil {
		return err
	}
	return c.b.flowMod(m, c.origin())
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
	flush := c.s.options.FlushConntrack
	if flush == nil {
		return fmt.Errorf("%w: this switch tracks no connections", openflow.ErrBadSubtype)
	}
	c.s.sync()
	c.s.unlocked(func() { err = flush(m) })
	return err
}
