package vswitch

import (
	"maps"
	"reflect"
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath/forwarder"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/conntrack"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

const (
	datapathTable = "Datapath"
	zoneTable     = "CT_Zone"
	policyTable   = "CT_Timeout_Policy"
)

// capabilities tell a controller what its flows may use.
var capabilities = ofproto.Capabilities()

// followDatapaths reports the capabilities in each Datapath row, and applies its zones.
func (s *Switch) followDatapaths(changes []ovsdb.Change) {
	due := false
	for _, c := range changes {
		switch c.Table() {
		case switchTable:
			due = due || c.Old == nil || !c.Old.Get("datapaths").Equal(c.New.Get("datapaths"))
		case datapathTable:
			if c.New != nil && !maps.Equal(c.New.TextMap("capabilities"), capabilities) {
				s.report(c.New, ovsdb.Values{"capabilities": ovsdb.MapOf(capabilities)})
			}
			fallthrough
		case zoneTable:
			due = due || configures(c)
		case policyTable:
			due = true
		}
	}
	if !due {
		return
	}
	policies, limits := s.zoneSettings()
	if now := s.Forwarder.ConntrackSettings(); !reflect.DeepEqual(policies, now.Policies) || !limits.Equal(now.Database) {
		s.logFailure("cannot set the timeouts and limits of zones", s.Forwarder.ConfigureConntrack(func(settings *conntrack.Settings) {
			settings.Policies, settings.Database = policies, limits
		}))
	}
}

// zoneSettings gathers the zones of every datapath type, as one datapath
// serves them all. Where they disagree, netdev wins.
func (s *Switch) zoneSettings() (map[uint16]conntrack.Policy, conntrack.DatabaseLimits) {
	policies, limits := map[uint16]conntrack.Policy{}, conntrack.DatabaseLimits{Zones: map[uint16]uint32{}}
	datapaths := ovsdb.Pairs[string, ovsdb.UUID](s.snapshot.root.Get("datapaths"))
	for _, kind := range append(slices.Sorted(maps.Keys(datapaths)), "netdev") {
		datapath := s.snapshot.rows[datapaths[kind]]
		if limit, set := datapath.Int("ct_zone_default_limit"); set {
			limits.Default, limits.HasDefault = uint32(limit), true
		}
		for zone, id := range ovsdb.Pairs[int64, ovsdb.UUID](datapath.Get("ct_zones")) {
			if limit, set := s.snapshot.rows[id].Int("limit"); set {
				limits.Zones[uint16(zone)] = uint32(limit)
			}
			policy := conntrack.Policy{}
			for name, seconds := range ovsdb.Pairs[string, int64](s.snapshot.follow(s.snapshot.rows[id], "timeout_policy").Get("timeouts")) {
				if timeout, known := conntrack.ParseTimeout(name); known {
					policy[timeout] = uint32(seconds)
				}
			}
			if len(policy) > 0 {
				policies[uint16(zone)] = policy
			}
		}
	}
	return policies, limits
}

// ConntrackFlusher returns the function that serves a controller's request to forget connections.
func ConntrackFlusher(f *forwarder.Forwarder) func(*openflow.CTFlush) error {
	tuple := func(t openflow.CTTuple) conntrack.TupleFilter {
		return conntrack.TupleFilter{
			Src: t.Src, Dst: t.Dst, SrcPort: t.SrcPort, DstPort: t.DstPort,
			ICMPID: t.ICMPID, ICMPType: t.ICMPType, ICMPCode: t.ICMPCode,
			// ovs-ofctl sends zeros for the ICMP fields that were not given.
			HasID: t.ICMPID != 0, HasType: t.ICMPType != 0, HasCode: t.ICMPCode != 0,
		}
	}
	return func(m *openflow.CTFlush) error {
		return f.FlushConnections(conntrack.Filter{
			Zone: m.Zone, InZone: m.HasZone, Proto: m.Proto, Original: tuple(m.Orig), Reply: tuple(m.Reply),
			Mark: m.Mark, MarkMask: m.MarkMask, Label: m.Label, LabelMask: m.LabelMask,
		})
	}
}
