package sampling

import (
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"net"
	"net/netip"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/xlate"
)

// SFlow holds the settings of an sFlow agent, of version 5.
type SFlow struct {
	Targets []netip.AddrPort
	// Agent is an address, or a device that has one. If empty, it is the address from which the first target is reached.
	Agent              string
	OneIn, HeaderBytes uint32
}

// MaxHeaderBytes is as much of a packet as leaves room in a datagram for the rest of its sample.
const MaxHeaderBytes = 1024

type sflowAgent struct {
	config *SFlow
	collectors
	subAgent uint32
	started  time.Time
	sequence uint32
	sources  map[uint32]*sflowSource // by ifIndex

	address   netip.Addr
	addressAt time.Time // when to look for it again

	samples xdr // of the next datagram
	count   uint32
	scratch xdr
}

// sflowSource is what a port has reported so far.
type sflowSource struct{ samples, pool, polls uint32 }

func newSFlowAgent(config *SFlow, subAgent uint32, now time.Time) *sflowAgent {
	if config == nil {
		return nil
	}
	return &sflowAgent{
		config: config, collectors: newCollectors("sflow", config.Targets), subAgent: subAgent, started: now, sources: map[uint32]*sflowSource{},
	}
}

func (a *sflowAgent) source(ifIndex uint32) *sflowSource {
	if a.sources[ifIndex] == nil {
		a.sources[ifIndex] = new(sflowSource)
	}
	return a.sources[ifIndex]
}

// xdr is data in the encoding of RFC 4506.
type xdr []byte

func (x *xdr) words(words ...uint32) {
	for _, word := range words {
		*x = binary.BigEndian.AppendUint32(*x, word)
	}
}

func (x *xdr) long(value uint64) { *x = binary.BigEndian.AppendUint64(*x, value) }

func (x *xdr) opaque(data []byte) {
	x.words(uint32(len(data)))
	*x = append(append(*x, data...), make([]byte, -len(data)&3)...)
}

// structure writes a format, a length, and what body writes.
func (x *xdr) structure(format uint32, body func()) {
	x.words(format, 0)
	start := len(*x)
	body()
	binary.BigEndian.PutUint32((*x)[start-4:], uint32(len(*x)-start))
}

// list writes a count, and the structures that body adds.
func (x *xdr) list(body func(add func(format uint32, body func()))) {
	at, count := len(*x), uint32(0)
	x.words(0)
	body(func(format uint32, body func()) {
		count++
		x.structure(format, body)
	})
	binary.BigEndian.PutUint32((*x)[at:], count)
}

// The formats of sflow.org's structures.
const (
	flowSample, counterSample = 1, 2

	sampledHeader, extendedSwitch       = 1, 1001
	ipv4TunnelEgress, ipv4TunnelIngress = 1023, 1024
	ipv6TunnelEgress, ipv6TunnelIngress = 1025, 1026
	vniEgress, vniIngress               = 1029, 1030

	interfaceCounters, openFlowPort, portName = 1, 1004, 1005
)

// MaxIfIndex is the highest index by which sFlow's compact samples can name a source.
const MaxIfIndex = 1<<24 - 1

func (a *sflowAgent) sample(s *sampled, lost uint32, now time.Time) {
	const ethernet, checksumLen = 1, 4
	a.Samples++
	// A large segment is reported as one of its frames, sampled that much more rarely.
	rate := uint32(min(uint64(s.OneIn)*uint64(s.WireFrames), math.MaxUint32))
	source, x := a.source(s.in.IfIndex), &a.scratch
	source.samples, source.pool = source.samples+1, source.pool+rate
	x.structure(flowSample, func() {
		x.words(source.samples, s.in.IfIndex, rate, source.pool, lost, s.in.IfIndex, sflowOutput(s))
		x.list(func(add func(uint32, func())) {
			add(sampledHeader, func() {
				length := s.WireBytes / s.WireFrames
				x.words(ethernet, length+checksumLen, checksumLen)
				x.opaque(s.header[:min(len(s.header), int(length))])
			})
			if id, priority := s.vlan(); s.tagged() {
				const unknown = math.MaxUint32
				add(extendedSwitch, func() { x.words(uint32(id), uint32(priority), unknown, unknown) })
			}
			x.tunnel(add, &s.InTunnel, ipv4TunnelIngress, ipv6TunnelIngress, vniIngress)
			x.tunnel(add, &s.OutTunnel, ipv4TunnelEgress, ipv6TunnelEgress, vniEgress)
		})
	})
	a.addScratch(now)
}

// sflowOutput says where a packet went. Zero is unknown.
func sflowOutput(s *sampled) uint32 {
	const discarded, unknownReason, several = 1 << 30, 256, 1 << 31
	switch {
	case s.Outputs > 1 && s.GoesOn:
		return several
	case s.Outputs > 1:
		return several | uint32(s.Outputs)
	case s.Outputs == 0 && !s.GoesOn:
		return discarded | unknownReason
	}
	return s.out.IfIndex
}

func (x *xdr) tunnel(add func(uint32, func()), t *datapath.SampleTunnel, ipv4, ipv6, vni uint32) {
	if t.Type == 0 {
		return
	}
	format, addressLen := ipv6, net.IPv6len
	if overIPv4(t) {
		format, addressLen = ipv4, net.IPv4len
	}
	add(format, func() {
		x.words(0, uint32(tunnelProto(t))) // the outer length, source port, flags and TOS are not known
		*x = append(append(*x, t.Src[net.IPv6len-addressLen:]...), t.Dst[net.IPv6len-addressLen:]...)
		x.words(0, uint32(t.Port), 0, 0)
	})
	add(vni, func() { x.words(t.Key) })
}

// PortCounters is a port at one moment.
type PortCounters struct {
	Port
	openflow.PortStats
	AdminUp, LinkUp, FullDuplex bool
	Speed                       uint64 // bits a second; zero if unknown
}

// SendCounters has a bridge's sFlow agent report on its ports.
func (e *Exporter) SendCounters(name string, datapathID uint64, ports []PortCounters) {
	e.mu.Lock()
	defer e.mu.Unlock()
	b := e.bridges[xlate.StableID(name)]
	if b == nil || b.sflow == nil {
		return
	}
	a, now := b.sflow, time.Now()
	present := make(map[uint32]*sflowSource, len(ports))
	for i := range ports {
		present[ports[i].IfIndex] = a.source(ports[i].IfIndex)
		a.counters(datapathID, &ports[i], now)
	}
	a.sources = present
	a.flush(now)
}

func flag(set bool, bit uint32) uint32 {
	if set {
		return bit
	}
	return 0
}

func (a *sflowAgent) counters(datapathID uint64, p *PortCounters, now time.Time) {
	const ethernetCSMACD, unknown, halfDuplex = 6, math.MaxUint32, 2
	source, x := a.source(p.IfIndex), &a.scratch
	source.polls++
	x.structure(counterSample, func() {
		x.words(source.polls, p.IfIndex)
		x.list(func(add func(uint32, func())) {
			add(interfaceCounters, func() {
				x.words(p.IfIndex, ethernetCSMACD)
				x.long(p.Speed)
				x.words(flag(p.Speed != 0, halfDuplex-flag(p.FullDuplex, 1)), flag(p.AdminUp, 1)|flag(p.LinkUp, 2))
				x.long(p.RxBytes)
				x.words(uint32(p.RxPackets), unknown, unknown, uint32(p.RxDropped), uint32(p.RxErrors), unknown)
				x.long(p.TxBytes)
				x.words(uint32(p.TxPackets), unknown, unknown, uint32(p.TxDropped), uint32(p.TxErrors), 1)
			})
			add(openFlowPort, func() {
				x.long(datapathID)
				x.words(uint32(p.PortStats.Port))
			})
			add(portName, func() { x.opaque([]byte(p.Name[:min(len(p.Name), 255)])) })
		})
	})
	a.addScratch(now)
}

// addScratch moves a finished sample to the next datagram.
func (a *sflowAgent) addScratch(now time.Time) {
	const longestHeader = 40
	if longestHeader+len(a.samples)+len(a.scratch) > maxDatagram {
		a.flush(now)
	}
	a.samples, a.scratch, a.count = append(a.samples, a.scratch...), a.scratch[:0], a.count+1
}

func (a *sflowAgent) flush(now time.Time) {
	const version, ipv4, ipv6 = 5, 1, 2
	if a.count == 0 {
		return
	}
	a.sequence++
	if err := a.findAddress(now); err != nil {
		a.fail(err, now)
	} else {
		x := make(xdr, 0, maxDatagram)
		x.words(version, ipv6-flag(a.address.Is4(), ipv6-ipv4))
		x = append(x, a.address.AsSlice()...)
		x.words(a.subAgent, a.sequence, uint32(now.Sub(a.started).Milliseconds()), a.count)
		a.send(append(x, a.samples...), now)
	}
	a.samples, a.count = a.samples[:0], 0
}

func (a *sflowAgent) close(now time.Time) {
	a.flush(now)
	a.hangUp()
}

// findAddress keeps the first address that it finds, as collectors know the agent by that.
func (a *sflowAgent) findAddress(now time.Time) error {
	if !a.address.IsValid() && !now.Before(a.addressAt) {
		a.address, a.addressAt = a.lookUpAddress(now), now.Add(redialGap)
	}
	switch {
	case a.address.IsValid():
		return nil
	case a.config.Agent == "":
		return errors.New("there is no route to the first target")
	}
	return fmt.Errorf("agent %q is neither an IP address nor a device that has one", a.config.Agent)
}

func (a *sflowAgent) lookUpAddress(now time.Time) (address netip.Addr) {
	if a.config.Agent == "" {
		if first := &a.links[0]; first.dial(now) == nil {
			address = first.conn.LocalAddr().(*net.UDPAddr).AddrPort().Addr().Unmap()
		}
		return address
	}
	if address, err := netip.ParseAddr(a.config.Agent); err == nil {
		return address.Unmap()
	}
	device, err := net.InterfaceByName(a.config.Agent)
	if err != nil {
		return address
	}
	addresses, _ := device.Addrs() // a failure leaves none
	for _, own := range addresses {
		if prefix, err := netip.ParsePrefix(own.String()); err == nil && !prefix.Addr().IsLinkLocalUnicast() {
			return prefix.Addr()
		}
	}
	return address
}
