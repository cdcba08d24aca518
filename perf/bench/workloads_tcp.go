package bench

import (
	"net"
	"slices"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"

	"github.com/dpdkswitchd/dpdkswitchd/perf/pktgen"
)

// The workloads here replay TCP through the connection tracker, which follows its flags and sequence numbers.

func tcpWorkloads() []Workload {
	bothWays := func(name, about string, connections, size int) Workload {
		t := traffic(connections, size)
		t.TCP = true
		back := t
		back.Reverse = true
		return Workload{Name: name, About: about, metrics: rate, run: func(s *subject) []float64 {
			s.addSwitch(1, firewall...)
			return s.replay(t.Frames(t.Flows), back.Frames(t.Flows))
		}, onVPP: func(v *vpp) []float64 { return v.replay(vppFirewall(), t.Frames(t.Flows), back.Frames(t.Flows)) }}
	}
	return []Workload{
		bothWays("tcp", "8,192 tracked TCP connections, both ways", 8192, pktgen.MinSize),
		bothWays("tcp-1518", "2,048 such connections, with frames of 1,518 bytes", 2048, 1518),
		{Name: "new-connections", About: "the firewall, where each frame begins a connection", metrics: rate, lasting: true, run: func(s *subject) []float64 {
			s.addSwitch(1, firewall...)
			return s.connect(s.addFeed(), servers, s.window)
		}},
		{Name: "short-connections", About: "tracked TCP connections of seven frames, from SYN to the last ACK, 512 at a time", run: shortConnections,
			metrics: []Metric{{Name: "connections", Unit: "k/s"}}},
	}
}

// conversation is a request and its answer. Numbers are relative to each side's first.
var conversation = []struct {
	fromServer    bool
	syn, fin      bool
	seq, ack      uint32
	payloadLength int
}{
	{syn: true},
	{fromServer: true, syn: true, ack: 1},
	{seq: 1, ack: 1, payloadLength: 6},
	{fromServer: true, seq: 1, ack: 7, payloadLength: 6},
	{fin: true, seq: 7, ack: 7},
	{fromServer: true, fin: true, seq: 7, ack: 8},
	{seq: 8, ack: 8},
}

// shortConnections counts only the last frame of each, which passes only if the tracker has followed all before it.
func shortConnections(s *subject) []float64 {
	const connections, together, lastTTL = 8192, 512, "63"
	s.addSwitch(1,
		"tcp,actions=ct(table=1)",
		"table=1,priority=3,tcp,ct_state=+trk+new,tcp_flags=+syn-ack,actions=ct(commit)",
		"table=1,priority=2,tcp,ct_state=+trk+est,nw_ttl="+lastTTL+",actions="+toSink,
		"table=1,priority=1,actions=drop")
	var frames [][]byte
	for first := 0; first < connections; first += together {
		for step := range conversation {
			for n := first; n < first+together; n++ {
				frames = append(frames, segment(n, step))
			}
		}
	}
	return []float64{s.replay(frames)[0] * 1e3}
}

func segment(connection, step int) []byte {
	const clientFirst, serverFirst = 1000, 2000
	c := conversation[step]
	ethernet := &layers.Ethernet{SrcMAC: net.HardwareAddr{2, 0, 0, 0, 0, 1}, DstMAC: net.HardwareAddr{2, 0, 0, 0, 0, 2}, EthernetType: layers.EthernetTypeIPv4}
	ip := &layers.IPv4{Version: 4, TTL: 64, Protocol: layers.IPProtocolTCP, SrcIP: pktgen.Source(connection).AsSlice(), DstIP: net.IP{198, 18, 0, 1}}
	tcp := &layers.TCP{SrcPort: 40000, DstPort: 80, SYN: c.syn, FIN: c.fin, ACK: c.ack != 0, Seq: clientFirst + c.seq, Window: 0xffff}
	if tcp.ACK {
		tcp.Ack = serverFirst + c.ack
	}
	if c.fromServer {
		ethernet.SrcMAC, ethernet.DstMAC, ip.SrcIP, ip.DstIP = ethernet.DstMAC, ethernet.SrcMAC, ip.DstIP, ip.SrcIP
		tcp.SrcPort, tcp.DstPort, tcp.Seq, tcp.Ack = tcp.DstPort, tcp.SrcPort, serverFirst+c.seq, clientFirst+c.ack
	}
	if step == len(conversation)-1 {
		ip.TTL--
	}
	out := gopacket.NewSerializeBuffer()
	_ = tcp.SetNetworkLayerForChecksum(ip) // neither can fail on these layers
	_ = gopacket.SerializeLayers(out, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ethernet, ip, tcp, gopacket.Payload(make([]byte, c.payloadLength)))
	return slices.Clone(out.Bytes())
}
