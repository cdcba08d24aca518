package ci

import (
	"bytes"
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
		expectRoundTripAsOnOVS(near, far, frame)
	}
}

// expectRoundTripAsOnOVS sends a frame out and back. The first wire of each pair is ours, and the second the stock switch's.
func expectRoundTripAsOnOVS(near, far [2]*harness.Wire, frame []byte) {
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

func TestFramesCrossAServiceChainAsInOpenVSwitch(t *testing.T) {
	t.Parallel()
	ours, stock := harness.Start(t), harness.StartOVS(t)
	var near, far [2]*harness.Wire
	for i, s := range []*harness.Switch{ours, stock} {
		s.AddBridge("br0")
		near[i], far[i] = s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)
		const addressed, nsh = "encap(ethernet),set_field:02:00:00:00:00:09->eth_dst", "in_port=2,dl_type=0x894f,"
		s.AddFlows("br0",
			"in_port=1,udp,udp_dst=1,actions=encap(nsh),set_field:1->nsh_spi,set_field:0x11223344->nsh_c3,"+addressed+",2",
			"in_port=1,udp,udp_dst=2,actions=decap(),encap(nsh(md_type=1)),set_field:2->nsh_spi,"+addressed+",2",
			"in_port=1,udp,udp_dst=3,actions=encap(nsh(md_type=2,tlv(0x1000,10,0x1234567890),tlv(0x2,3,0x04050607))),set_field:1->nsh_spi,"+addressed+",2",
			"in_port=1,udp,udp_dst=4,actions=encap(nsh),set_field:4->nsh_spi,set_field:9->nsh_c1,"+addressed+",2",
			"in_port=1,tcp,actions=encap(nsh),set_field:1->nsh_spi,"+addressed+",2",
			nsh+"nsh_spi=1,nsh_np=3,actions=decap(),decap(),resubmit(,1)",
			nsh+"nsh_spi=2,actions=decap(),decap(),"+addressed+",resubmit(,1)",
			nsh+"nsh_spi=4,nsh_si=255,nsh_c1=9,actions=dec_nsh_ttl,set_field:254->nsh_si,set_field:2->nsh_flags,move:nsh_c1[]->nsh_c4[],1",
			"table=1,ip,actions=dec_ttl,1")
	}
	for port := 1; port <= 4; port++ {
		frame := harness.UDP{DstPort: port, Payload: make([]byte, 100)}.Frame()
		expectRoundTripAsOnOVS(near, far, frame)
		crashAndRestart(ours)
	}

	// The pieces of a large segment come back with their checksums.
	const headersLen, segmentSize = 54, 1000
	near[0].SendLarge(harness.TCP{Payload: make([]byte, 2*segmentSize)}.Frame(), headersLen-20, segmentSize)
	far[0].Send(far[0].Receive())
	first := near[0].Receive()
	if want := (harness.TCP{TTL: 63, Payload: make([]byte, segmentSize)}).Frame(); !bytes.Equal(first, want) {
		t.Errorf("the first piece is %.60x, want %.60x", first, want)
	}
}
