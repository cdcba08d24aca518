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
	if policies := s.timeoutPolicies(); !reflect.DeepEqual(policies, s.Forwarder.ConntrackSettings().Policies) {
		s.logFailure("cannot set timeout policies", s.Forwarder.ConfigureConntrack(func(settings *conntrack.Settings) { settings.Policies = policies }))
	}
}

// timeoutPolicies gathers the zones of every datapath type, as one datapath
// serves them all. Where they disagree, netdev wins.
func (s *Switch) timeoutPolicies() map[uint16]conntrack.Policy {
	policies := map[uint16]conntrack.Policy{}
	datapaths := ovsdb.Pairs[string, ovsdb.UUID](s.snapshot.root.Get("datapaths"))
	for _, kind := range append(slices.Sorted(maps.Keys(datapaths)), "netdev") {
		for zone, id := range ovsdb.Pairs[int64, ovsdb.UUID](s.snapshot.rows[datapaths[kind]].Get("ct_zones")) {
			policy := conntrack.Policy{}
			for name, seconds := range ovsdb.Pairs[string, int64](s.snapshot.follow(s.snapshot.rows[id], "timeout_policy").Get("timeouts")) {
				if timeout, known := conntrack.ParseTimeout(name); known {
					policy[timeout] = uint32(seconds)
				}
			}
			policies[uint16(zone)] = policy
		}
	}
	return policies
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
		filter := conntrack.Filter{Zone: m.Zone, InZone: m.HasZone, Proto: m.Proto, Original: tuple(m.Orig), Reply: tuple(m.Reply)}
		return f.FlushConnections(filter)
	}
}
