package ci

import (
	"regexp"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func TestDoctorSaysWhatAMoveWouldBreak(t *testing.T) {
	t.Parallel()
	s := harness.StartOVS(t)
	s.AddBridge("br-int")
	s.AddFlows("br-int", "actions=NORMAL", "table=1,cookie=5,tcp,tp_dst=0x100/0xff00,actions=load:1->NXM_NX_REG0[0..3],resubmit(,2)")
	if found := runDoctor(s, "--before-move"); found != "nothing is wrong" {
		t.Errorf("of a plain switch it says:\n%s", found)
	}

	router := harness.NewHost(t)
	s.AddPort("br-int", "qr-1", 1, "type=internal")
	s.IP("link", "set", "qr-1", "address", "fa:16:3e:00:00:01", "netns", router.Name)
	router.AddAddress("qr-1", "10.0.0.1/24")
	router.IP("route", "add", "default", "via", "10.0.0.254")
	s.AddAddress("br-int", "10.9.0.1/24")
	s.Veth("uplink", s.Host, "uplink-w")
	s.AddAddress("uplink", "192.0.2.1/24")
	s.AddPort("br-int", "t0", 2, "type=vxlan", "options:remote_ip=192.0.2.2")
	s.AddPort("br-int", "t1", 3, "type=gtpu", "options:remote_ip=192.0.2.2")
	s.AddPort("br-int", "t2", 4, "type=geneve", "options:remote_ip=flow")
	s.Vsctl("set-controller", "br-int", "tcp:127.0.0.1:6633", "tcp:10.9.0.2", "--", "set", "Interface", "t0", "cfm_mpid=1")
	s.AddFlows("br-int", "ip,actions=ct(commit)", "table=3,priority=7,actions=set_field:1->tun_gbp_id", "table=3,priority=7,ip,actions=set_field:1->tun_gbp_id")
	before := s.Run("ovsdb-client", "dump", "Bridge", "name", "ports", "other_config")

	found := runDoctor(s, "--before-move")
	expectText(t, found, "CFM is not implemented", `"t1" would not open`, `"t2" fixes neither end`, "stop neutron-openvswitch-agent",
		`controller "tcp:10.9.0.2" through itself`, "conntrack tool", "2 of its flows", `"table=3,priority=7,`,
		"in the network namespace "+router.Name, "without 10.9.0.1/24", "\nfailed")
	if after := s.Run("ovsdb-client", "dump", "Bridge", "name", "ports", "other_config"); after != before || strings.Count(found, "through itself") != 1 || strings.Contains(found, "uplink") {
		t.Errorf("the database changed, or a finding is false:\n%s", found)
	}

	s.Vsctl("del-controller", "br-int", "--", "del-port", "t1")
	s.Appctl("exit", "--cleanup")
	s.Appctl("-t", "ovsdb-server", "exit")
	harness.Eventually(t, "Open vSwitch to end", func() bool { return len(s.Pids()) == 0 })
	s.Launch()
	for _, fix := range regexp.MustCompile(`fix: (.*)# after the move`).FindAllStringSubmatch(found, -1) {
		s.Run("bash", "-c", fix[1])
	}
	expectText(t, router.IP("address", "show", "qr-1")+router.IP("route"), "fa:16:3e:00:00:01", "10.0.0.1/24", "default via 10.0.0.254")
	s.AddFlows("br-int", "actions=NORMAL")
	s.IP("address", "add", "10.0.0.254/24", "dev", "br-int")
	router.Ping("10.9.0.1")
}
