package ci

import (
	"fmt"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func TestRestoreWaitHoldsOnlyFromAStartUntilItIsLifted(t *testing.T) {
	s := dummyBridge(t)
	sent := 0
	// Each call takes a miss, as its flow is new.
	forwards := func(want bool) {
		t.Helper()
		sent++
		s.AddFlows("br0", fmt.Sprintf("udp,udp_src=%d,actions=output:2", sent))
		_, before := s.Counters("br0", 2)
		s.Appctl("netdev-dummy/receive", "p1", fmt.Sprintf("%x", harness.UDP{SrcPort: sent}.Frame()))
		s.Appctl("revalidator/wait")
		if _, after := s.Counters("br0", 2); after.Packets > before.Packets != want {
			t.Errorf("at step %d, forwarding is %v", sent, !want)
		}
	}
	s.Set("flow-restore-wait=true")
	forwards(true)
	crashAndRestart(s)
	forwards(true)

	if err := s.Daemon.Stop(); err != nil {
		t.Fatal(err)
	}
	s.Launch()
	forwards(false)
	crashAndRestart(s)
	forwards(false)
	s.Set("flow-restore-wait=false")
	forwards(true)
}

func TestEveryTableTakesFourPrefixes(t *testing.T) {
	s := dummyBridge(t)
	var tables []string
	for id := range 255 {
		tables = append(tables, fmt.Sprintf(`[%d, ["named-uuid", "t"]]`, id))
	}
	// As ovn-controller does it. An older ovs-vsctl would allow only three.
	s.Run("ovsdb-client", "transact", `["Open_vSwitch",
		{"op": "insert", "table": "Flow_Table", "uuid-name": "t", "row": {"prefixes": ["set", ["ip_src", "ip_dst", "ipv6_src", "ipv6_dst"]]}},
		{"op": "update", "table": "Bridge", "where": [], "row": {"flow_tables": ["map", [`+strings.Join(tables, ",")+`]]}}]`)
	s.Set("max-idle=9000") // which waits for both
	if shown := s.Run("ovsdb-client", "dump", "Flow_Table"); !strings.Contains(shown, "[ip_dst, ip_src, ipv6_dst, ipv6_src]") {
		t.Errorf("the prefixes were not stored:\n%s", shown)
	}
	if status := s.Get("Bridge", "br0", "status"); status != "{}" {
		t.Errorf("the bridge's status is %s", status)
	}
}
