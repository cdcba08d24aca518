package commands

import (
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/unixctl"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/probe"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// detrace lists the flows and groups behind a megaflow. A megaflow is the same on every PMD, so pmd= changes nothing.
func (s *set) detrace(args []string) (fmt.Stringer, error) {
	id, err := uuid.Parse(strings.TrimSuffix(strings.TrimPrefix(args[0], "ufid:"), ","))
	if err != nil {
		return nil, fmt.Errorf("%.60q is not a UFID; dpctl/dump-flows -m shows each megaflow's", args[0])
	}
	if len(args) > 1 && !strings.HasPrefix(args[1], "pmd=") {
		return nil, fmt.Errorf("%.40q is not of the form pmd=CORE", args[1])
	}
	key := s.findMegaflow(id)
	if key == nil {
		return nil, fmt.Errorf("no megaflow has the UFID %v; it may have been idle for too long", id)
	}
	_, trace := s.Pipeline.Trace(key, s.Now())
	var lines []string
	var last *xlate.Bridge
	for _, step := range trace.Steps {
		if line := s.describeCause(step); line != "" {
			if step.Bridge != last {
				lines, last = append(lines, step.Bridge.Name), step.Bridge
			}
			lines = append(lines, "  "+line)
		}
	}
	return unixctl.List("", lines), nil
}

// findMegaflow returns the key of a packet that a megaflow matches, or nil.
func (s *set) findMegaflow(id uuid.UUID) (key *flow.Key) {
	s.Credit()
	flows := s.Cache.Snapshot()
	s.Unlocked(func() {
		for f := range flows {
			if probe.UFID(f.Key, f.Mask) == id {
				key = new(*f.Key)
				return
			}
		}
	})
	return key
}

// describeCause writes the flow or the group of a step, if it has one.
func (s *set) describeCause(step xlate.TraceStep) string {
	if step.Bridge == nil {
		return ""
	}
	tables := step.Bridge.Set
	group, isGroup := step.Action.(*openflow.Group)
	switch {
	case isGroup && tables.Group(group.ID, tables.Version()) != nil:
		return openflow.Syntax{TLV: step.Bridge.TLV}.FormatGroup(&tables.Group(group.ID, tables.Version()).GroupDesc)
	case step.Visit.Rule != nil:
		return s.describeFlow(openflow.Syntax{TLV: step.Bridge.TLV}, step.Visit.Rule)
	case step.Visit.Table != nil:
		return fmt.Sprintf("table_id=%d, no match", step.Visit.Table.ID)
	}
	return ""
}
