package ci

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func TestDoctorNamesTheFlowsThatAreBeingRefused(t *testing.T) {
	s := dummyBridge(t)
	s.AddFlows("br0", "actions=drop")
	refusals := func() int { return strings.Count(s.Appctl("switch/doctor"), "refuses changes") }
	if _, err := s.TryOfctl("add-flow", "br0", "actions=group:9"); err == nil {
		t.Fatal("a flow to a missing group was taken")
	}
	harness.Eventually(t, "a refusal that ovs-ofctl has shown to be forgotten", func() bool { return refusals() == 0 })

	// Table 7, priority 100, arp, dec_ttl.
	const flowMod = "000000000000002a 0000000000000000 07 00 0000 0000 0064 ffffffff ffffffff ffffffff 0000 0000" +
		"0001 000a 80000a02 0806 000000000000 0004 0010 00000000 0018 0008 00000000"
	for count := 1; count <= 3; count++ {
		p := dialOpenFlow(s, "br0.mgmt")
		p.send(ofFlowMod, flowMod)
		p.await(ofError)
		if count == 3 { // a controller that keeps coming back counts while it is away too
			p.Close()
		}
		tool(s.Host, "doctor", 1, fmt.Sprint(count, " so far"), "OFPBAC_MATCH_INCONSISTENT", "cookie=0x2a, table=7, priority=100,arp actions=dec_ttl")
		p.Close()
	}
}
