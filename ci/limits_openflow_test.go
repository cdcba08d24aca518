package ci

import (
	"bufio"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

const (
	ofExperimenter = 4
	ofPacketOut    = 13
	ofMeterMod     = 29

	onf           = "4f4e4600"
	packetOutHead = "ffffffff fffffffd %04x 000000000000"
)

func bundleOpening(i int) string { return fmt.Sprintf(onf+"000008fc %08x 0000 0001", i) }

func flowMonitor(i int) string {
	return fmt.Sprintf("ffff 0000 00000000"+onf+"0000074e %08x 0002 0004 ffffffff ff 000000 0001 0004 00000000", i)
}

func newMeter(i int) string {
	return fmt.Sprintf("0000 0001 %08x 0001 0010 00000001 00000000 00000000", i+1)
}

// nestedPacketOut has that many lists of actions, each in a clone of the last.
func nestedPacketOut(lists int) string {
	clones := ""
	for depth := 1; depth < lists; depth++ {
		clones = fmt.Sprintf("ffff %04x 00002320 002a 000000000000", 16*depth) + clones
	}
	return fmt.Sprintf(packetOutHead, (lists-1)*16) + clones + dummyFrame
}

// flood sends messages, each a prefix in hexadecimal and then the suffix, with their numbers as transaction IDs.
// It does not wait for that, and a failure shows as a missing answer.
func (p ofPeer) flood(kind byte, count int, prefix func(int) string, suffix []byte) {
	go func() {
		out := bufio.NewWriterSize(p, 1<<16)
		defer out.Flush()
		for i := range count {
			body, _ := hex.DecodeString(strings.ReplaceAll(prefix(i), " ", ""))
			message := binary.BigEndian.AppendUint16(append(out.AvailableBuffer(), 4, kind), uint16(8+len(body)+len(suffix)))
			_, _ = out.Write(append(append(binary.BigEndian.AppendUint32(message, uint32(i)), body...), suffix...))
		}
		_, _ = out.Write([]byte{4, ofBarrier, 0, 8, 0, 0, 0, 0})
	}()
}

// expectRefusalAfter sends messages that must be accepted, and one more that must not.
func expectRefusalAfter(p ofPeer, kind byte, accepted int, prefix func(int) string, suffix []byte) {
	defer p.Close()
	p.flood(kind, accepted+1, prefix, suffix)
	// An error quotes its request.
	refusal := p.await(ofError)
	if quoted := refusal[4+4*int(refusal[0]&1):]; binary.BigEndian.Uint32(quoted[4:]) != uint32(accepted) {
		p.Errorf("message %d was refused, but %d should have been accepted", binary.BigEndian.Uint32(quoted[4:]), accepted)
	}
}

func limitOpenFlow(kind byte, accepted int, prefix func(int) string, suffix []byte) func(*harness.Switch) string {
	return func(s *harness.Switch) string {
		expectRefusalAfter(dialOpenFlow(s, "br0.mgmt"), kind, accepted, prefix, suffix)
		return ""
	}
}

func limitOfctl(args ...string) func(*harness.Switch) string {
	return func(s *harness.Switch) string { return fmt.Sprint(s.TryOfctl(args...)) }
}

func openFlowLimits() []limitCase {
	const packetOutBytes = 1 << 15
	return []limitCase{
		{"bundles", "OFPBFC_OUT_OF_BUNDLES: a connection may have 1024 open", limitOpenFlow(ofExperimenter, 1024, bundleOpening, nil)},
		{"bundled-bytes", "OFPBFC_MSG_TOO_MANY: a connection's bundles may hold 536870912 bytes", limitOpenFlow(ofExperimenter, 512<<20/packetOutBytes, func(i int) string {
			return fmt.Sprintf(onf+"000008fd 00000001 0000 0001 040d %04x %08x"+packetOutHead, packetOutBytes, i, 0)
		}, make([]byte, packetOutBytes-24))},
		{"staged-bytes", "OFPBRC_EPERM: the transaction was dropped because it passed 536870912 bytes", func(s *harness.Switch) string {
			allowStaging(s)
			defer s.Vsctl("del-controller", "br0")
			// The shortest change costs the most memory for its size.
			const counted = 16 + 56
			expectRefusalAfter(stagingController(s, rolePrimary), ofMeterMod, 512<<20/counted, func(int) string { return "" }, []byte{0, 2, 0, 0, 0, 0, 0, 1})
			return ""
		}},
		{"flow-monitors", "OFPBRC_EPERM: a connection may have 4096 monitors", limitOpenFlow(ofMultipart, 4096, flowMonitor, nil)},
		{"multiparts", "OFPBRC_MULTIPART_BUFFER_OVERFLOW: a connection may have 16 unfinished requests",
			limitOpenFlow(ofMultipart, 16, func(i int) string { return strings.Replace(flowMonitor(i), "ffff 0000", "ffff 0001", 1) }, nil)},
		{"action-nesting", "OFPBAC_TOO_MANY", limitOpenFlow(ofPacketOut, 1, func(i int) string { return nestedPacketOut(100 + i) }, nil)},
		{"meter-bands", "OFPMMFC_OUT_OF_BANDS: a meter may have 8", limitOfctl("add-meter", "br0", "meter=1,kbps,bands="+strings.Repeat("type=drop,rate=1,", 9))},
		{"flows", "OFPFMFC_TABLE_FULL: table 1 is limited to 2 flows", func(s *harness.Switch) string {
			s.Vsctl("--id=@t", "create", "Flow_Table", "flow_limit=2", "--", "set", "Bridge", "br0", "flow_tables:1=@t")
			s.AddFlows("br0", "table=1,in_port=1,actions=drop", "table=1,in_port=2,actions=drop")
			return limitOfctl("add-flow", "br0", "table=1,in_port=3,actions=drop")(s)
		}},
		{"connections", "a listener serves at most 4096 connections", limitConnections("br0.mgmt")},
		{"meters", "OFPMMFC_OUT_OF_METERS: the switch has 262144", limitOpenFlow(ofMeterMod, 1<<18, newMeter, nil)},
	}
}
