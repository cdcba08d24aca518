package bridge

import (
	"reflect"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// Sampling joins a bridge to its exporters.
type Sampling struct {
	Points xlate.Sampling
	// IPFIXStats, unless nil, serves Bridge.IPFIXStats.
	IPFIXStats func(ofSets bool) []openflow.IPFIXStats
}

func (b *Bridge) setSampling(sampling xlate.Sampling) {
	if !reflect.DeepEqual(b.Pipeline.Sampling, sampling) {
		b.Pipeline.Sampling = sampling
		b.Pipeline.Changed()
	}
}

// IPFIXStats describes the bridge's own IPFIX exporter, or those of its collector sets.
func (b *Bridge) IPFIXStats(ofSets bool) (*openflow.IPFIXStatsReply, error) {
	if describe := b.Config.Sampling.IPFIXStats; describe != nil {
		if exporters := describe(ofSets); exporters != nil {
			return &openflow.IPFIXStatsReply{Exporters: exporters}, nil
		}
	}
	return nil, openflow.ErrNotConfigured
}
