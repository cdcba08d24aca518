package xlate

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

func (x *translation) sample(a *openflow.Sample) {
	if _, known := slices.BinarySearch(x.bridge.Sampling.Sets, a.Set); !known {
		x.note("the bridge has no collector set %d with an IPFIX target, so nothing is sampled", a.Set)
		return
	}
	s := x.newSample(datapath.ForCollectorSet)
	s.Chance, s.Collector, s.Domain, s.Point = uint32(a.Probability), a.Set, x.sampleID(a.Domain), x.sampleID(a.Point)
	elsewhere := a.Port != openflow.PortNone && a.Port != x.inPort()
	if s.Egress = a.Direction == openflow.SampleEgress || a.Direction == openflow.SampleInferred && elsewhere; s.Egress && a.Port != openflow.PortNone {
		if port := x.port(a.Port); port != nil {
			x.noteOutput(s, port)
		}
	}
	x.emit(s)
}

func (x *translation) sampleID(id openflow.SampleID) uint32 {
	if id.Src.Field == flow.NoField || !x.hasField(id.Src.Field) {
		return id.Value
	}
	return uint32(x.readUint(id.Src))
}
