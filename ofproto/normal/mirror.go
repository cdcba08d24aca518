package normal

import (
	"fmt"
	"maps"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// MaxMirrors bounds the mirrors of one bridge.
const MaxMirrors = 64

// MirrorSet is a set of one bridge's mirrors.
type MirrorSet uint64

// AllMirrors has every mirror.
const AllMirrors = ^MirrorSet(0)

// MirrorConfig describes a mirror. Ports go by name, and need not exist.
type MirrorConfig struct {
	// ID tells the mirror from the others, so that it keeps its counters.
	ID                    string
	All                   bool
	Sources, Destinations map[string]bool
	VLANs                 VLANSet
	// Filter holds what a frame must match, in the order of the stages of a lookup.
	Filter []flow.Term
	// Copies go to OutputPort if that is set, else to every port of OutputVLAN.
	OutputPort string
	OutputVLAN uint16
	SnapLen    uint32 // zero copies whole frames
}

func (c *MirrorConfig) equal(d *MirrorConfig) bool {
	return c.ID == d.ID && c.All == d.All && c.VLANs == d.VLANs && c.SnapLen == d.SnapLen && c.sameOutput(d) &&
		slices.Equal(c.Filter, d.Filter) && maps.Equal(c.Sources, d.Sources) && maps.Equal(c.Destinations, d.Destinations)
}

func (c *MirrorConfig) sameOutput(d *MirrorConfig) bool {
	return c.OutputPort == d.OutputPort && c.OutputVLAN == d.OutputVLAN
}

// Mirror copies selected frames.
type Mirror struct {
	MirrorConfig
	// Output stands for where the copies go. Mirrors with the same output share it,
	// for a frame is copied to each output once.
	Output MirrorSet
	Copied struct{ Packets, Bytes uint64 }
}

// Selects reports whether the mirror wants the frames that arrive on a port, or that leave by it.
func (m *Mirror) Selects(p *Port, arriving bool) bool {
	return m.All || arriving && m.Sources[p.Name] || !arriving && m.Destinations[p.Name]
}

// Mirrors returns the mirrors. The caller must not change or keep the slice.
func (s *Switch) Mirrors() []*Mirror { return s.mirrors }

// SetMirrors replaces the mirrors. Every megaflow of the bridge may depend on
// them, so no tag is invalidated: it reports whether anything changed.
func (s *Switch) SetMirrors(configs []MirrorConfig) (changed bool, err error) {
	if len(configs) > MaxMirrors {
		err = fmt.Errorf("a bridge can have %d mirrors; the last %d do nothing until others are removed", MaxMirrors, len(configs)-MaxMirrors)
		configs = configs[:MaxMirrors]
	}
	if slices.EqualFunc(s.mirrors, configs, func(m *Mirror, c MirrorConfig) bool { return m.equal(&c) }) {
		return false, err
	}
	old := s.mirrors
	s.mirrors = nil
	for _, config := range configs {
		m := new(Mirror)
		if i := slices.IndexFunc(old, func(m *Mirror) bool { return m.ID == config.ID }); i >= 0 {
			m = old[i]
		}
		m.MirrorConfig = config
		s.mirrors = append(s.mirrors, m)
		m.Output = 1 << slices.IndexFunc(s.mirrors, func(other *Mirror) bool { return other.sameOutput(&config) })
	}
	for _, p := range s.ports {
		if p.Reserved = s.reserved(p); p.Reserved {
			s.MACs.FlushPort(p)
			s.Groups.flushPort(p)
		}
	}
	return true, err
}

func (s *Switch) reserved(p *Port) bool {
	return slices.ContainsFunc(s.mirrors, func(m *Mirror) bool { return m.OutputPort == p.Name })
}
