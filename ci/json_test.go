package ci

import (
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func TestListingsHaveJSONForms(t *testing.T) {
	s, _, _ := wiredTunnel(t, "options:remote_ip=192.0.2.2", "bfd:enable=true")
	s.Appctl("tnl/neigh/set", "br-phy", "192.0.2.2", stationMAC(9))
	s.AddBridge("br1", "datapath_type=dummy", "mcast_snooping_enable=true")
	s.AddPort("br1", "d1", 1, "type=dummy")
	s.Vsctl("add-bond", "br1", "bond", "m1", "m2", "lacp=active", "--", "set", "Interface", "m1", "type=dummy", "--", "set", "Interface", "m2", "type=dummy")
	s.Set("max-idle=600000")
	s.AddFlows("br1", "udp,actions=ct(commit,zone=3)")
	s.Appctl("netdev-dummy/receive", "d1", dummyFrame)
	s.Appctl("fdb/add", "br1", "d1", "5", stationMAC(7))
	for command, want := range map[string]string{
		"ofproto/list":               `["br-phy","br0","br1"]`,
		"bridge/dump-flows br1":      `"Packets":1,"Bytes":60,"Match":"udp","Actions":"ct(commit,zone=3)"`,
		"dpif/dump-flows br1":        `"Actions":"ct(commit,zone=3)"`,
		"dpctl/dump-flows":           `"Actions":"ct(commit,zone=3)"`,
		"dpif/show-dp-features br1":  `"ct_zone":"true"`,
		"upcall/show":                `"MaxIdleSeconds":600`,
		"fdb/show br1":               `{"br1":[{"mac":"` + stationMAC(7) + `","port":1,"vlan":5,"static":true}]}`,
		"fdb/stats-show br1":         `"Entries":1,"Static":1`,
		"mdb/show br1":               `[]`,
		"bond/show":                  `"Mode":"active-backup","LACP":"configured","Members":[{"Name":"m1"`,
		"lacp/show-stats bond":       `"LACP":{"Sent":`,
		"bfd/show":                   `"t0":{"diagnostic":`,
		"ovs/route/show":             `"dst":"192.0.2.0","prefix":24,"nexthops":[{"dev":"br-phy"}]`,
		"ovs/route/lookup 192.0.2.2": `"Device":"br-phy"`,
		"tnl/neigh/show":             `"Addr":"192.0.2.2","MAC":"` + stationMAC(9),
		"tnl/ports/show":             `"Ports":1`,
		"dpctl/dump-conntrack":       `"Proto":17,"Zone":3,"Original":{"Src":"10.0.0.1","Dst":"10.0.0.2","SrcPort":1000,"DstPort":2000}`,
		"dpctl/ct-stats-show":        `"UDP":1`,
		"dpctl/ct-get-maxconns":      `3000000`,
		"dpctl/ct-get-limits zone=3": `"Zones":[{"Zone":3,"Limit":0,"Count":1}]`,
		"dpctl/ct-get-tcp-seq-chk":   `true`,
		"dpctl/ipf-get-status":       `"MaxFragments":1000`,
		"list-commands":              `"fdb/show":"[bridge]..."`,
		"vlog/list":                  `"daemon":"INFO"`,
		"ovsdb-server/list-dbs":      `["Open_vSwitch","_Server"]`,
	} {
		out := s.Run(append([]string{harness.Binary(t), "ctl", "--rundir", s.Dir, "--format", "json"}, strings.Fields(command)...)...)
		if got := strings.Join(strings.Fields(out), ""); !strings.Contains(got, want) || strings.Contains(got, "reply-format\":") {
			t.Errorf("%s gives %.600s, want %s in it", command, got, want)
		}
	}
}
