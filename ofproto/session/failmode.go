package session

import (
	"time"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/bridge"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// A standalone bridge gives up on its controllers after this many probe intervals.
const probesBeforeFailing = 3

// flush empties the tables. A standalone bridge that has no controller to fill
// them again becomes a learning switch.
func (b *Bridge) flush(why string) {
	if flows, groups, meters := b.Tables.Len(), len(b.Tables.Groups), len(b.Tables.Meters); flows+groups+meters > 0 {
		b.Log.Info("emptied the bridge's tables because "+why,
			zap.Int("flows", flows), zap.Int("groups", groups), zap.Int("meters", meters))
	}
	b.failedOpen = false
	b.Flush()
	if !b.config.Secure && !b.hasPrimary() && !b.config.NoDefaultFlow {
		b.editNormalFlow(openflow.FlowAdd)
	}
}

// editNormalFlow adds or deletes the flow that makes the bridge a learning switch.
func (b *Bridge) editNormalFlow(command openflow.FlowCommand) {
	m := &openflow.FlowMod{
		Command: command, FlowFilter: *openflow.AllFlows(),
		Actions: []openflow.Action{&openflow.Output{Port: openflow.PortNormal}},
	}
	m.Table, m.OutPort = 0, openflow.PortNormal
	if err := b.FlowMod(m, bridge.Origin{}); err != nil {
		b.Log.Warn("cannot act as a learning switch", zap.Error(err))
	}
}

// applyFailMode takes over from controllers that have been away too long, and hands back when one returns.
func (b *Bridge) applyFailMode() {
	if b.failing { // a controller that returns meanwhile is seen to at the next tick
		return
	}
	b.failing = true
	defer func() { b.failing = false }()
	var patience time.Duration
	connected := false
	for _, c := range b.controllers {
		if c.primary() {
			patience = max(patience, probesBeforeFailing*max(c.probeInterval(), 0), time.Nanosecond)
			connected = connected || c.admitted > 0
		}
	}
	if patience == time.Nanosecond {
		patience = probesBeforeFailing * defaultProbe
	}
	if connected || b.Switch.Restoring {
		b.lastContact = b.Switch.Now()
	}
	switch fail := patience > 0 && !b.config.Secure && b.Switch.Now().Sub(b.lastContact) >= patience; {
	case fail && !b.failedOpen:
		b.Log.Warn("no controller answers; acting as a learning switch", zap.Duration("after", patience))
		b.flush("its controllers are away and its fail mode is standalone")
		b.editNormalFlow(openflow.FlowAdd)
		b.failedOpen = true
	case !fail && b.failedOpen:
		b.Log.Info("no longer acting as a learning switch")
		b.editNormalFlow(openflow.FlowDeleteStrict)
		b.failedOpen = false
	}
}
