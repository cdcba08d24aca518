package bench

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow/client"
)

func (s *subject) dial(bridge string) *client.Conn {
	if s.err != nil {
		return nil
	}
	conn, err := client.Dial(s.ctx, "unix:"+s.path(bridge+".mgmt"), nil)
	if err == nil {
		s.cleanups = append(s.cleanups, conn.Close)
	}
	s.check(err)
	return conn
}

// controller returns the lasting connection to a bridge, or nil after an error.
func (s *subject) controller(bridge string) *client.Conn {
	if s.bridges[bridge] == nil {
		s.bridges[bridge] = s.dial(bridge)
	}
	return s.bridges[bridge]
}

// program adds flows, groups and meters in ovs-ofctl's syntax.
func (s *subject) program(bridge string, rules ...string) {
	const batch = 10_000
	conn := s.controller(bridge)
	for i := 0; i < len(rules) && s.err == nil; i++ {
		message, err := parseRule(rules[i])
		if err != nil {
			s.check(fmt.Errorf("%s: %w", rules[i], err))
			return
		}
		if conn.Send(message); (len(rules)-1-i)%batch == 0 {
			s.check(conn.Barrier(s.ctx))
		}
	}
}

func parseRule(text string) (openflow.Message, error) {
	var syntax openflow.Syntax
	switch {
	case strings.HasPrefix(text, "group_id="):
		return syntax.ParseGroup(text)
	case strings.HasPrefix(text, "meter="):
		return syntax.ParseMeter(text)
	}
	return syntax.ParseFlow(text)
}

// sent counts the frames that have left by a bridge's sinks.
func (s *subject) sent(bridge string) (count uint64) {
	if conn := s.controller(bridge); s.err == nil {
		s.check(client.Request(s.ctx, conn, &openflow.PortStatsRequest{Port: openflow.PortAny}, func(reply *openflow.PortStatsReply) {
			for _, port := range reply.Ports {
				if port.Port >= firstSink && port.Port != openflow.PortLocal {
					count += port.TxPackets
				}
			}
		}))
	}
	return count
}

// keepBusy plays a busy controller and a monitoring system until stop is called.
// The routes that come and go lie beside the generator's destinations.
func (s *subject) keepBusy(bridge string) (stop func() error) {
	const changeGap, changesPerDump = 5 * time.Millisecond, 20
	conn, ticker := s.dial(bridge), time.NewTicker(changeGap)
	ctx, cancel := context.WithCancel(s.ctx)
	var work errgroup.Group
	work.Go(func() error {
		for n := 0; conn != nil; n++ {
			<-ticker.C
			route, err := openflow.Syntax{}.ParseFlow(fmt.Sprintf("priority=24,ip,nw_dst=198.20.%d.0/24,actions=%s", n%256, toSink))
			if err != nil {
				return err
			}
			conn.Send(route)
			route.Command, route.Actions = openflow.FlowDeleteStrict, nil
			conn.Send(route)
			if n%changesPerDump == 0 {
				conn.Send(&openflow.FlowStatsRequest{FlowFilter: *openflow.AllFlows()})
				conn.Send(&openflow.PortStatsRequest{Port: openflow.PortAny})
			}
			if err := conn.Barrier(ctx); err != nil {
				return errors.Join(err, ctx.Err())
			}
		}
		return nil
	})
	return func() error {
		defer ticker.Stop()
		cancel()
		if err := work.Wait(); !errors.Is(err, context.Canceled) {
			return err
		}
		return nil
	}
}
