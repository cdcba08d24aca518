package bench

import (
	"errors"
	"fmt"
	"slices"
	"strings"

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
	for some := range slices.Chunk(rules, batch) {
		messages := s.parseRules(some)
		if s.err != nil {
			return
		}
		for _, message := range messages {
			conn.Send(message)
		}
		s.check(conn.Barrier(s.ctx))
	}
}

func (s *subject) parseRules(rules []string) (messages []openflow.Message) {
	for _, rule := range rules {
		message, err := parseRule(rule)
		if err != nil {
			s.check(fmt.Errorf("%s: %w", rule, err))
		}
		messages = append(messages, message)
	}
	return messages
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

// inject has the bridge take frames as if they had come from a port. They go with the next request.
func (s *subject) inject(port int, frames ...[]byte) {
	var syntax openflow.Syntax
	from, noPort := syntax.ParseMatch(fmt.Sprint("in_port=", port))
	actions, noActions := syntax.ParseActions("resubmit(,0)")
	if conn := s.controller(bridge); s.check(errors.Join(noPort, noActions)) {
		for _, frame := range frames {
			conn.Send(&openflow.PacketOut{Packet: frame, BufferID: openflow.NoBuffer, Metadata: *from, Actions: actions})
		}
	}
}

// sent counts the frames that have left by a bridge's sinks.
func (s *subject) sent(bridge string) (count uint64) {
	if s.countSent != nil {
		return s.countSent()
	}
	for _, each := range s.sentByEach(bridge) {
		count += each
	}
	return count
}

func (s *subject) sentByEach(bridge string) (counts []uint64) {
	if conn := s.controller(bridge); s.err == nil {
		s.check(client.Request(s.ctx, conn, &openflow.PortStatsRequest{Port: openflow.PortAny}, func(reply *openflow.PortStatsReply) {
			for _, port := range reply.Ports {
				if port.Port >= firstSink && port.Port != openflow.PortLocal {
					counts = append(counts, port.TxPackets)
				}
			}
		}))
	}
	return counts
}
