package xlate

import (
	"math"
	"net/netip"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Sampling says where a bridge's packets are sampled. The zero value is nowhere.
type Sampling struct {
	// Each samples one packet in so many.
	SFlow, IPFIXInput, IPFIXOutput, NetFlow uint32
	SFlowBytes                              uint32
	// Sets lists, in order, the collector sets that sample actions can report to.
	Sets []uint32
}

// headerBytes holds the headers that IPFIX describes, with room for extension headers.
const headerBytes = 192

func (x *translation) newSample(purpose datapath.SamplePurpose) *datapath.SamplePacket {
	s := &datapath.SamplePacket{SnapLen: headerBytes}
	s.Bridge, s.Purpose, s.InPort = StableID(x.bridge.Name), purpose, uint32(x.inPort())
	x.own(tunnelSpan)
	if k := &x.key; k.TunType != 0 {
		s.InTunnel = datapath.SampleTunnel{Src: k.TunIPv6Src, Dst: k.TunIPv6Dst, Key: uint32(k.TunID.Get()), Port: k.TunUDPDst.Get(), Type: k.TunType}
		if k.TunIPv4Dst != (flow.IPv4{}) {
			s.InTunnel.Src, s.InTunnel.Dst = netip.AddrFrom4(k.TunIPv4Src).As16(), netip.AddrFrom4(k.TunIPv4Dst).As16()
		}
	}
	return s
}

// sampleArrival samples a packet that enters a bridge. Where it goes is filled in as the translation finds out.
func (x *translation) sampleArrival() {
	clear(x.arrivals[:])
	sampling := &x.bridge.Sampling
	if sampling.SFlow != 0 {
		s := x.newSample(datapath.ForSFlow)
		s.OneIn, s.SnapLen, x.arrivals[0] = sampling.SFlow, sampling.SFlowBytes, s
		x.emit(s)
	}
	if sampling.IPFIXInput != 0 {
		s := x.newSample(datapath.ForIPFIX)
		s.OneIn, x.arrivals[1] = sampling.IPFIXInput, s
		x.emit(s)
	}
	if sampling.NetFlow != 0 {
		s := x.newSample(datapath.ForNetFlow)
		s.OneIn, x.arrivals[2] = sampling.NetFlow, s
		x.emit(s)
	}
}

// sampleOutput samples a packet that is about to leave by a port.
func (x *translation) sampleOutput(port *Port) {
	for _, s := range &x.arrivals {
		if s != nil {
			x.noteOutput(s, port)
		}
	}
	if rate := x.bridge.Sampling.IPFIXOutput; rate != 0 {
		s := x.newSample(datapath.ForIPFIX)
		s.OneIn, s.Egress = rate, true
		x.noteOutput(s, port)
		x.emit(s)
	}
}

func (x *translation) noteOutput(s *datapath.SamplePacket, port *Port) {
	if s.Outputs = min(s.Outputs, math.MaxUint16-1) + 1; s.Outputs > 1 {
		s.OutPort, s.OutTunnel = 0, datapath.SampleTunnel{}
		return
	}
	s.OutPort = uint32(port.Number)
	if port.Tunnel != nil {
		s.OutTunnel = x.sampledTunnel(port)
	}
}

// noteGoesOn says that more will happen to the packet than this translation sees.
func (x *translation) noteGoesOn() {
	for _, s := range &x.arrivals {
		if s != nil {
			s.GoesOn = true
		}
	}
}

// sampledTunnel describes the headers that an output to a tunnel port would push.
func (x *translation) sampledTunnel(port *Port) datapath.SampleTunnel {
	x.own(tunnelSpan)
	c, mark := port.Tunnel, port.Tunnel.Mark
	if !c.SetMark {
		packetMark := read(x, &x.key.PktMark)
		mark = packetMark.Get()
	}
	q := c.Query(&x.key, mark)
	if !q.Dst.IsValid() {
		return datapath.SampleTunnel{}
	}
	u, _ := x.route(q) // without a route, the source stays unknown
	t := datapath.SampleTunnel{Src: u.Src.As16(), Dst: q.Dst.As16(), Key: c.OutKey.Value, Port: c.Port, Type: c.Type}
	if c.OutKey.FromFlow {
		t.Key = uint32(x.key.TunID.Get())
	}
	return t
}
