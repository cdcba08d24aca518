package bridge

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"

	"go.uber.org/zap"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/route"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/tunnel"
)

// TunnelStatus says how a tunnel leaves the host. Unless its far end is fixed, only a Problem is known.
type TunnelStatus struct {
	Egress  string // the device of its route
	Carrier bool
	// Problem says why it cannot work, and what to do.
	Problem string
	Fault   TunnelFault
}

// TunnelFault is the kind of a tunnel's Problem.
type TunnelFault uint8

// The faults. Zero is none.
const (
	NoRoute TunnelFault = iota + 1
	NotABridge
	ForeignSource
	SilentNextHop
	NoSocket
)

type switchTunnels struct {
	tunnels map[*Port]struct{}
	// followRoutes starts to watch the kernel, which is done only while there are tunnels.
	followRoutes   func()
	stopFollowing  context.CancelFunc
	kernelUnderlay KernelUnderlay
}

type portTunnel struct {
	tunnel       *tunnel.Config // as filed in the pipeline
	pinned       route.Hop
	needs        []tunnel.Need
	tunnelStatus TunnelStatus
}

func (s *Switch) startTunnels() {
	s.tunnels = map[*Port]struct{}{}
	s.Pipeline.Neighbors = route.NewNeighbors(underlay{s}, s.Pipeline.Invalidate)
	s.followRoutes = func() {
		ctx, stop := context.WithCancel(context.Background())
		s.stopFollowing = stop
		s.Go(func(running context.Context) {
			defer context.AfterFunc(running, stop)()
			if err := (route.Kernel{}).Watch(ctx, s.resurvey); err != nil {
				s.Log.Error("tunnels no longer follow the host's routes", zap.Error(err))
			}
		})
	}
}

func (s *Switch) resurvey() error {
	s.Lock()
	defer s.Unlock()
	var err error
	survey := s.Pipeline.Routes.NewSurvey()
	if s.Unlocked(func() { err = survey.Run() }); err == nil {
		s.Pipeline.Routes.Apply(survey)
		s.ReviewTunnels()
	}
	return err
}

// SurveyNow reads the host's routes without letting go of the lock.
func (s *Switch) SurveyNow() error {
	survey := s.Pipeline.Routes.NewSurvey()
	if err := survey.Run(); err != nil {
		return err
	}
	s.Pipeline.Routes.Apply(survey)
	return nil
}

// CheckTunnel returns the error with which SetPort would refuse a tunnel whose packets another port takes.
func (s *Switch) CheckTunnel(config *PortConfig) error {
	if config.Tunnel == nil {
		return nil
	}
	if holder, taken := s.Pipeline.Tunnels.Holder(config.Tunnel); taken && holder.Name != config.Name {
		return fmt.Errorf("tunnel %s has the same type, dst_port, remote_ip, local_ip and in_key; change one of them", holder.Name)
	}
	for _, l := range s.Pipeline.Tunnels.Listeners() {
		if l.Port != 0 && l.Port == config.Tunnel.Port && l.Type != config.Tunnel.Type { // GRE and ERSPAN have no port
			return fmt.Errorf("UDP port %d is taken by tunnels of another type; choose another options:dst_port", l.Port)
		}
	}
	return nil
}

func (s *Switch) fileTunnel(p *Port) {
	config := p.Config.Tunnel
	if config != nil && p.tunnel != nil && *config == *p.tunnel {
		return
	}
	if s.unfileTunnel(p); config == nil {
		return
	}
	if len(s.tunnels) == 0 {
		_ = s.SurveyNow() // the watch tries until it succeeds
		s.followRoutes()
	}
	p.tunnel, s.tunnels[p] = config, struct{}{}
	s.Pipeline.Tunnels.Add(config, p.Pipeline)
	s.reviewTunnel(p)
}

func (s *Switch) unfileTunnel(p *Port) {
	if p.tunnel == nil {
		return
	}
	s.pin(p, route.Hop{})
	s.need(p)
	s.Pipeline.Tunnels.Remove(p.tunnel)
	p.portTunnel = portTunnel{}
	if delete(s.tunnels, p); len(s.tunnels) == 0 {
		s.stopFollowing()
	}
}

func (s *Switch) tickTunnels() {
	s.Pipeline.Neighbors.Review(func(sender route.Hop) route.Hop {
		u, _ := s.Pipeline.FindUnderlay(route.Query{Dst: sender.Addr}) // with no route there is no hop
		return u.Hop
	})
	s.Pipeline.Neighbors.Run(s.Now())
	s.ReviewTunnels()
}

func (s *Switch) ReviewTunnels() {
	for p := range s.tunnels {
		s.reviewTunnel(p)
	}
}

// reviewUnderlay resolves a tunnel's next hop ahead of traffic, or asks for its socket, and works out its status.
func (s *Switch) reviewUnderlay(p *Port) TunnelStatus {
	if p.tunnel.Remote.FromFlow {
		return s.reviewOpenTunnel(p)
	}
	u, err := s.Pipeline.FindUnderlay(p.tunnel.Query(new(flow.Key), p.tunnel.Mark))
	if err == nil && u.Port == nil {
		s.pin(p, route.Hop{})
		return s.reviewKernelRoute(p, &u)
	}
	s.need(p)
	status := TunnelStatus{Egress: u.Device}
	if err != nil {
		s.pin(p, route.Hop{})
		if status.Problem, status.Fault = err.Error(), NoRoute; u.Hop.Addr.IsValid() {
			status.Fault = NotABridge
		}
		return status
	}
	s.pin(p, u.Hop)
	status.Carrier = s.BySerial[u.Port.Serial].HasCarrier()
	if !s.Pipeline.Routes.Owns(u.Device, u.Src) {
		status.Fault = ForeignSource
		status.Problem = fmt.Sprintf("nothing can arrive, for %v is not an address of %s; add it there, or change options:local_ip", u.Src, u.Device)
	} else if s.Pipeline.Neighbors.Find(u.Hop).Unreachable() {
		status.Fault = SilentNextHop
		status.Problem = fmt.Sprintf("the next hop %v does not answer on %s; check that it is up, and that the flows of bridge %s "+
			"pass ARP and neighbour discovery", u.Hop.Addr, u.Device, u.Port.Bridge().Name)
	}
	return status
}

func (s *Switch) reviewTunnel(p *Port) {
	status := s.reviewUnderlay(p)
	if status == p.tunnelStatus {
		return
	}
	if status.Problem != p.tunnelStatus.Problem && status.Problem != "" {
		p.Bridge.Log.Info("a tunnel cannot work", zap.String("interface", p.Config.Name), zap.String("problem", status.Problem))
	}
	p.tunnelStatus = status
	s.linkChanged(p)
}

func (s *Switch) pin(p *Port, hop route.Hop) {
	if hop == p.pinned {
		return
	}
	if p.pinned.Addr.IsValid() {
		s.Pipeline.Neighbors.Unpin(p.pinned)
	}
	if p.pinned = hop; hop.Addr.IsValid() {
		s.Pipeline.Neighbors.Pin(hop, s.Now())
	}
}

func (s *Switch) hearNeighbor(p *Port, frame []byte) {
	if claim, ok := route.ParseClaim(frame); ok {
		toUs := s.Pipeline.Routes.Owns(p.Config.Name, claim.To)
		s.Pipeline.Neighbors.Hear(route.Hop{Device: p.Config.Name, Addr: claim.Addr}, claim.MAC, toUs, s.Now())
	}
}

// hold keeps an encapsulated frame until its next hop is resolved.
func (s *Switch) hold(frame []byte, mark uint32, bySource bool) {
	key := s.OwnKey(frame)
	q := route.Query{Src: netip.AddrFrom16(key.IPv6Src), Dst: netip.AddrFrom16(key.IPv6Dst), Mark: mark}
	if q.Dst.IsUnspecified() {
		q.Src, q.Dst = netip.AddrFrom4(key.IPv4Src), netip.AddrFrom4(key.IPv4Dst)
	}
	if !bySource {
		q.Src = netip.Addr{}
	}
	held := route.Held{Frame: bytes.Clone(frame), Mark: mark}
	if u, err := s.Pipeline.FindUnderlay(q); err == nil && u.Port != nil {
		s.Pipeline.Neighbors.Hold(u.Hop, held, s.Now())
	} else {
		underlay{s}.drop(u.Hop, held, datapath.DropNoRoute)
	}
}

// underlay lets the neighbour cache send as the host does.
type underlay struct{ *Switch }

func (s underlay) Probe(hop route.Hop) {
	if p, src := s.Pipeline.Host(hop.Device), s.Pipeline.Routes.SourceOn(hop.Device, hop.Addr); p != nil && src.IsValid() {
		s.Send(hop, route.Held{Frame: route.Request(p.MAC, src, hop.Addr)})
	}
}

func (s underlay) Send(hop route.Hop, h route.Held) {
	p := s.Pipeline.Host(hop.Device)
	if p == nil {
		s.drop(hop, h, datapath.DropNoRoute)
		return
	}
	key := s.OwnKey(h.Frame)
	key.PktMark.Set(h.Mark)
	s.ExecuteOwn(p.Inject(key, s.Now()), h.Frame)
}

func (s underlay) Discard(hop route.Hop, h route.Held) { s.drop(hop, h, datapath.DropNoNeighbor) }

// drop has the forwarder count a frame as lost, on the port that it was to enter by.
func (s underlay) drop(hop route.Hop, h route.Held, reason datapath.DropReason) {
	var key flow.Key
	if p := s.Pipeline.Host(hop.Device); p != nil {
		key.InPort.Set(uint32(p.Device))
	}
	_ = s.Flows.Execute(&key, h.Frame, []datapath.Action{datapath.Drop{Reason: reason}}) // it is lost either way
}
