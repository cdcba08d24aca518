package harness

import "testing"

// The comparisons with stock Open vSwitch rest on this.
func TestStockSwitchCarriesFrames(t *testing.T) {
	s := StartOVS(t)
	s.AddBridge("br0")
	in, out := s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	s.AddFlows("br0", "in_port=1,actions=output:2")
	frames := [][]byte{UDP{}.Frame(), Tagged(UDP{Src: "fd00::1", Dst: "fd00::2"}.Frame(), 0x8100, 7)}
	in.Send(frames...)
	out.Expect(frames...)
	in.ExpectNothing()
	if _, tx := s.Counters("br0", 2); tx.Packets != len(frames) {
		t.Errorf("port 2 sent %+v, want %d packets", tx, len(frames))
	}
}
