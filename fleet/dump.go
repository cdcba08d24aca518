package fleet

import (
	"context"
	"errors"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	ofclient "github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/client"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

// ask sends a bridge one request.
func ask[Reply any](ctx context.Context, s *session, bridge *ovsdb.Row, request openflow.Message, take func(*Reply)) error {
	conn, err := s.channel(ctx, bridge)
	if err != nil {
		return err
	}
	return ofclient.Request(ctx, conn, request, take)
}

// tell sends a bridge a message that has no reply, and returns its refusal.
func tell(ctx context.Context, s *session, bridge *ovsdb.Row, m openflow.Message) error {
	conn, err := s.channel(ctx, bridge)
	if err != nil {
		return err
	}
	conn.Send(m)
	return conn.Barrier(ctx)
}

// contents is what a bridge holds, in the order of the kinds.
type contents struct {
	objects    []*object
	unreadable int // flows that use what this program lacks
	ambiguous  int // flows of Open vSwitch that push a tag, or else only seem to
}

// dump reads a bridge, and gives the connection its tunnel options.
func (s *session) dump(ctx context.Context, bridge string, conn *ofclient.Conn) (all contents, err error) {
	c := &conn.Codec
	var groups []openflow.GroupDesc
	err = ofclient.Request(ctx, conn, &openflow.TLVTableRequest{}, func(r *openflow.TLVTableReply) {
		c.TLV = r.Map
		for t := range r.Map.All() {
			all.objects = append(all.objects, optionObject(c, t))
		}
	})
	err = errors.Join(err, ofclient.Request(ctx, conn, &openflow.MeterConfigRequest{ID: openflow.MeterAll}, func(r *openflow.MeterConfigReply) {
		for i := range r.Meters {
			all.objects = append(all.objects, meterObject(c, &r.Meters[i]))
		}
	}))
	if err != nil {
		return all, err
	}
	err = ofclient.Request(ctx, conn, &openflow.GroupDescRequest{ID: openflow.GroupAll}, func(r *openflow.GroupDescReply) {
		for _, g := range r.Groups {
			if last := len(groups) - 1; last >= 0 && groups[last].ID == g.ID {
				groups[last].Buckets = append(groups[last].Buckets, g.Buckets...)
			} else {
				groups = append(groups, g)
			}
		}
	})
	if err != nil {
		return all, err
	}
	for i := range groups {
		all.objects = append(all.objects, groupObject(c, &groups[i], true))
	}
	original, known := s.actionsOf10(ctx, bridge, c)
	fm := new(openflow.FlowMod)
	err = ofclient.Request(ctx, conn, &openflow.FlowStatsRequest{FlowFilter: *openflow.AllFlows()}, func(r *openflow.FlowDump) {
		all.unreadable += r.Unreadable
		for _, f := range r.Flows {
			*fm = openflow.FlowMod{
				FlowFilter: *openflow.AllFlows(), Priority: f.Priority, NewCookie: f.Cookie, IdleTimeout: f.IdleTimeout, HardTimeout: f.HardTimeout,
				Importance: f.Importance, Flags: f.Flags, BufferID: openflow.NoBuffer, Actions: f.Actions,
			}
			if fm.Table, fm.Match = f.Table, *f.Match; len(original) > 0 {
				if actions, differs := original[flowID(c, fm)]; differs {
					fm.Actions = actions
				}
			} else if !known && pushesTag(fm.Actions) {
				all.ambiguous++
			}
			all.objects = append(all.objects, flowObject(c, fm, false, true))
		}
	})
	return all, err
}

func pushesTag(actions []openflow.Action) bool {
	for a := range openflow.Walk(actions) {
		if _, pushes := a.(*openflow.PushVLAN); pushes {
			return true
		}
	}
	return false
}

// actionsOf10 returns, by the ids of their flows, the actions that Open vSwitch shows only in text as they came by OpenFlow 1.0.
func (s *session) actionsOf10(ctx context.Context, bridge string, c *openflow.Codec) (actions map[string][]openflow.Action, known bool) {
	if s.own {
		return nil, true
	}
	text, err := s.control(ctx, "bridge/dump-flows", bridge)
	actions = map[string][]openflow.Action{}
	for line := range strings.Lines(text) {
		if !strings.Contains(line, "mod_") {
			continue
		}
		if fm, err := (openflow.Syntax{TLV: c.TLV}).ParseFlow(strings.Replace(line, "table_id=", "table=", 1)); err == nil && fm.Needs10(c.TLV) {
			actions[flowID(c, fm)] = fm.Actions
		}
	}
	return actions, err == nil
}
