package ci

import (
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func TestFramesCrossMPLSAsInOpenVSwitch(t *testing.T) {
	t.Parallel()
	ours, stock := harness.Start(t), harness.StartOVS(t)
	var near, far [2]*harness.Wire
	for i, s := range []*harness.Switch{ours, stock} {
		s.AddBridge("br0")
		near[i], far[i] = s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)
		const addressed = "encap(ethernet),set_field:02:00:00:00:00:09->eth_dst"
		s.AddFlows("br0",
			"in_port=1,udp,udp_dst=1,actions=encap(mpls),set_field:5->mpls_label,"+addressed+",2",
			"in_port=1,udp,udp_dst=2,actions=decap(),encap(mpls_mc),set_field:6->mpls_label,"+addressed+",2",
			"in_port=1,udp,udp_dst=3,actions=decap(),2",
			"in_port=2,mpls,actions=decap(),decap(packet_type(ns=0,type=0)),resubmit(,1)",
			"in_port=2,mplsm,actions=decap(),decap(packet_type(ns=1,type=0x800)),"+addressed+",resubmit(,1)",
			"table=1,udp,actions=dec_ttl,1")
	}
	near[0].Send(harness.UDP{DstPort: 3}.Frame()) // no port takes a packet without an Ethernet header
	payload := make([]byte, 100)
	for _, frame := range [][]byte{
		harness.UDP{DstPort: 1, Payload: payload}.Frame(), harness.Tagged(harness.UDP{DstPort: 1, Payload: payload}.Frame(), 0x8100, 7),
		harness.UDP{DstPort: 2, Payload: payload}.Frame(),
	} {
		near[1].Send(frame)
		wrapped := far[1].Receive()
		far[1].Send(wrapped)
		unwrapped := near[1].Receive()
		for range 2 { // the second time from the cache
			near[0].Send(frame)
			far[0].Expect(wrapped)
			far[0].Send(wrapped)
			near[0].Expect(unwrapped)
		}
	}
}
