package ofproto

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/trace"
)

// NameCulprits has the megaflows that only drop say which rule made them, from when it returns until stop is called.
func (s *Switch) NameCulprits() (stop func()) {
	defer s.lock()()
	end := s.core.Pipeline.NameCulprits()
	s.core.Sync()
	return func() {
		defer s.lock()()
		end()
	}
}

// Blame names a culprit's bridge, table and rule, or returns "".
func (s *Switch) Blame(culprit datapath.Culprit) string {
	defer s.lock()()
	if step, known := s.core.Pipeline.Culprit(culprit); known {
		return trace.DescribeLookup(step)
	}
	return ""
}
