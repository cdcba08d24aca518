package device

import (
	"bytes"
	"net"
	"net/netip"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

func socketPort(kind flow.TunnelType, port uint16) datapath.PortConfig {
	return datapath.PortConfig{Type: datapath.TunnelSocket, Endpoint: datapath.Endpoint{Type: kind, Port: port}}
}

// What a socket sends over the loopback device it receives itself.
func TestATunnelSocketKeepsWhatTheHeadersSay(t *testing.T) {
	ip(t, "link set lo up")
	for _, c := range []struct {
		config datapath.PortConfig
		proto  uint8
		header string
	}{
		{socketPort(flow.VXLAN, 4789), packet.ProtoUDP, "\xc0\x01\x12\xb5\x00\x00\x00\x00\x08\x00\x00\x00\x00\x00\x07\x00"},
		{socketPort(flow.GRE, 0), packet.ProtoGRE, "\x00\x00\x65\x58"},
	} {
		r := kernelRig(t)
		d := r.open(c.config)
		outer := packet.IPHeaders{Src: netip.MustParseAddr("127.0.0.3"), Dst: netip.MustParseAddr("127.0.0.2"), Proto: c.proto, TOS: 0x2a, TTL: 9}
		outer.DstMAC, outer.SrcMAC = datapath.Envelope{Mark: 0x1234}.Addresses()
		inner := tcpFrame(200)
		frame := outer.Frame(append([]byte(c.header), inner...))
		r.send(d, 0, r.buffer(frame))
		const ipEnd = packet.EthernetLen + packet.IPv4Len
		if got := r.receive(d, 0, 1)[0].Bytes(); !bytes.Equal(got[:ipEnd], frame[:ipEnd]) || !bytes.HasSuffix(got, inner) {
			t.Errorf("%v: sent %x, and got %x", c.config.Endpoint, frame, got)
		}

		large := packet.NewBuffer(tcpFrame(20_000))
		frame = outer.Frame(append([]byte(c.header), large.Bytes()...))
		large.AcceptOffload(1400)
		burst, received := make([]*packet.Buffer, packet.MaxBurst), 0
		allocations := testing.AllocsPerRun(100, func() {
			burst[0] = r.Alloc(len(frame))
			copy(burst[0].Bytes(), frame)
			burst[0].SetOffload(large.Offload())
			r.Free(burst[d.Send(r.Thread, 0, burst[:1]):1])
			for n := 1; n > 0; received += n {
				n = d.Receive(r.Thread, 0, burst)
				r.Free(burst[:n])
			}
		})
		if allocations != 0 || received == 0 {
			t.Errorf("%v: %v allocations for each large segment, and %d frames came", c.config.Endpoint, allocations, received)
		}
	}
}

func TestATakenUDPPortIsNamed(t *testing.T) {
	other, err := net.ListenUDP("udp4", &net.UDPAddr{Port: 6081})
	must(t, err)
	defer other.Close()
	kernelRig(t).refuses(socketPort(flow.Geneve, 6081), "UDP port 6081 is taken by another program")
}
