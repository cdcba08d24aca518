// Package bfd runs Bidirectional Forwarding Detection (RFC 5880 and 5881) in
// asynchronous mode, without echo or authentication.
//
// A Session is driven only by the times and frames that it is given, takes no locks and
// allocates nothing. A frame that it sends is valid until its next call.
package bfd

import (
	"cmp"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

const (
	slowTx = time.Second // the least interval of a session that is not up
	// With ForwardingIfRx, data keeps a port forwarding for this many receive
	// intervals after the last control packet.
	dataTrust    = 100
	minDataPause = 2 * time.Second
	networkTOS   = 0xc0
	ttl          = 255
)

// Config holds a session's settings.
type Config struct {
	MinTx, MinRx time.Duration
	// DecayMinRx replaces MinRx while no data arrives; zero never does.
	DecayMinRx time.Duration
	Multiplier uint8
	// ForwardingIfRx takes arriving data as proof that the link works.
	ForwardingIfRx bool
	// PathDown tells the far end not to send traffic here.
	PathDown bool
	// CheckTunnelKey takes only packets whose tunnel key is zero; OAM marks those sent.
	CheckTunnelKey, OAM bool

	SrcMAC       flow.MAC // zero for the interface's own
	DstMAC       flow.MAC
	RemoteDstMAC flow.MAC // that arriving packets must have; zero for any
	Src, Dst     netip.Addr
}

// DefaultConfig returns the settings that Open vSwitch's defaults amount to.
func DefaultConfig() Config {
	return Config{
		MinTx: 100 * time.Millisecond, MinRx: time.Second, Multiplier: 3,
		DstMAC: flow.MAC{0x00, 0x23, 0x20, 0x00, 0x00, 0x01},
		Src:    netip.AddrFrom4([4]byte{169, 254, 1, 1}), Dst: netip.AddrFrom4([4]byte{169, 254, 1, 0}),
	}
}

// Sample returns a frame like those that a session sends, or with arriving set, like those of its far end.
func (c Config) Sample(mac flow.MAC, arriving bool) []byte {
	if arriving {
		c.Src, c.Dst, c.DstMAC = c.Dst, c.Src, cmp.Or(c.RemoteDstMAC, c.DstMAC)
	}
	return New(c, time.Time{}).frame(0, mac)
}

// Override forces a session's verdict.
type Override uint8

// The values of Override.
const (
	NoOverride Override = iota
	ForceForwarding
	ForceBlocked
)

// Session is one end of a session.
type Session struct {
	Override Override

	config        Config
	local, remote control
	// The intervals in force. They trail those of local while a poll is unanswered.
	minTx, minRx time.Duration
	sourcePort   uint16

	lastTx, lastRx time.Time
	jitter         time.Duration // hundredths of the interval until the next packet
	urgent, answer bool

	lastData, idleSince time.Time

	forwarding bool
	flaps      uint64

	out [packet.EthernetLen + packet.IPv4Len + packet.UDPLen + controlLen]byte
}

// New returns a session that is down.
func New(config Config, now time.Time) *Session {
	s := &Session{config: config, sourcePort: 49152 + rand.N[uint16](16384), idleSince: now, urgent: true}
	s.local = control{State: Down, Mine: 1 + rand.N[uint32](1<<32-1)}
	s.forgetRemote()
	s.advertise(now)
	return s
}

// Config returns the settings.
func (s *Session) Config() *Config { return &s.config }

// Configure changes the settings, without disturbing the session.
func (s *Session) Configure(config Config, now time.Time) {
	if config != s.config {
		s.config, s.idleSince, s.urgent = config, now, true
	}
}

func (s *Session) forgetRemote() { s.remote = control{State: Down, MinRx: time.Microsecond} }

// advertise brings the intervals in line with the settings and the state. While the
// session is up, a change that could upset the far end waits for its consent.
func (s *Session) advertise(now time.Time) {
	c := &s.config
	minTx, minRx := c.MinTx, c.MinRx
	s.local.Multiplier = c.Multiplier
	if s.local.State != Up {
		s.minTx, s.minRx = max(minTx, slowTx), minRx
		s.local.MinTx, s.local.MinRx, s.local.Flags = s.minTx, s.minRx, 0
		return
	}
	if c.DecayMinRx > minRx && now.Sub(s.idleSince) >= max(c.DecayMinRx, minDataPause) {
		minRx = c.DecayMinRx
	}
	if s.local.Flags&poll == 0 && (minTx != s.local.MinTx || minRx != s.local.MinRx) {
		s.local.MinTx, s.local.MinRx, s.local.Flags, s.urgent = minTx, minRx, poll, true
		s.minTx, s.minRx = min(s.minTx, minTx), max(s.minRx, minRx)
	}
}

func (s *Session) enter(state State, why Diagnostic) {
	s.local.State, s.local.Diagnostic, s.urgent = state, why, true
}

// Receive takes a frame that was sent to UDPPort on the session's interface. Call Run next.
func (s *Session) Receive(frame []byte, now time.Time) {
	var key flow.Key
	layers := key.Extract(frame, flow.MaxVLANs)
	if layers.L4 == 0 || key.IPProto != packet.ProtoUDP || key.IPTTL != ttl {
		return
	}
	remote, ok := parse(frame[layers.L4+packet.UDPLen:])
	if !ok || remote.Yours != 0 && remote.Yours != s.local.Mine {
		return
	}
	s.remote, s.lastRx = remote, now
	if remote.Flags&final != 0 && s.local.Flags&poll != 0 {
		s.local.Flags, s.minTx, s.minRx = 0, s.local.MinTx, s.local.MinRx
	}
	s.answer = s.answer || remote.Flags&poll != 0
	switch state := s.local.State; {
	case state != Down && remote.State == AdminDown, state == Up && remote.State == Down:
		s.enter(Down, neighborDown)
	case state == Down && remote.State == Down:
		s.enter(Init, s.local.Diagnostic)
	case state != Up && remote.State == Init, state == Init && remote.State == Up:
		s.enter(Up, noDiagnostic)
		s.idleSince = now
	}
}

// WatchesData reports whether a session needs Credit.
func (c *Config) WatchesData() bool { return c.ForwardingIfRx || c.DecayMinRx > 0 }

// Credit notes that packets other than BFD's have arrived on the interface.
func (s *Session) Credit(_, _ uint64, now time.Time) { s.lastData, s.idleSince = now, now }

func (s *Session) txInterval() time.Duration { return max(s.minTx, s.remote.MinRx) }
func (s *Session) rxInterval() time.Duration { return max(s.minRx, s.remote.MinTx) }

func (s *Session) detectAt() time.Time {
	return s.lastRx.Add(time.Duration(s.remote.Multiplier) * s.rxInterval())
}

func (s *Session) nextTx() time.Time { return s.lastTx.Add(s.txInterval() * s.jitter / 100) }

// periodic reports whether the far end wants packets that it did not ask for.
func (s *Session) periodic() bool {
	onDemand := s.remote.Flags&demand != 0 && s.local.State == Up && s.remote.State == Up && s.local.Flags&poll == 0
	return s.remote.MinRx > 0 && !onDemand
}

// Run advances the timers, hands send the frames that are due, and returns when
// it must run again. MAC is the interface's address.
func (s *Session) Run(now time.Time, mac flow.MAC, send func(frame []byte)) (next time.Time) {
	if s.remote.Mine != 0 && !now.Before(s.detectAt()) {
		if s.local.State != Down {
			s.enter(Down, detectionExpired)
		}
		s.forgetRemote()
	}
	s.advertise(now)
	if s.answer {
		s.answer = false
		send(s.frame(final, mac))
	}
	if s.periodic() && (s.urgent || !now.Before(s.nextTx())) {
		s.urgent, s.lastTx, s.jitter = false, now, 75+rand.N[time.Duration](16)
		send(s.frame(s.local.Flags, mac))
	}
	if forwarding := s.verdict(now); forwarding != s.forwarding {
		s.forwarding = forwarding
		s.flaps++
	}
	next = now.Add(slowTx)
	if s.periodic() && s.nextTx().Before(next) {
		next = s.nextTx()
	}
	if s.remote.Mine != 0 && s.detectAt().Before(next) {
		next = s.detectAt()
	}
	return next
}

// Farewell returns the frame which tells the far end that the session is being removed.
func (s *Session) Farewell(mac flow.MAC) []byte {
	s.enter(AdminDown, administrativelyDown)
	return s.frame(0, mac)
}

func (s *Session) diagnostic() Diagnostic {
	if s.config.PathDown && s.local.State != AdminDown {
		return concatenatedPathDown
	}
	return s.local.Diagnostic
}

func (s *Session) frame(f flags, mac flow.MAC) []byte {
	c := s.local
	c.Flags, c.Yours, c.Diagnostic = f, s.remote.Mine, s.diagnostic()
	udp := make([]byte, 0, packet.UDPLen+controlLen)
	for _, field := range []uint16{s.sourcePort, UDPPort, packet.UDPLen + controlLen, 0} {
		udp = binary.BigEndian.AppendUint16(udp, field)
	}
	headers := packet.IPHeaders{
		SrcMAC: cmp.Or(s.config.SrcMAC, mac), DstMAC: s.config.DstMAC, Src: s.config.Src, Dst: s.config.Dst,
		Proto: packet.ProtoUDP, TOS: networkTOS, TTL: ttl,
	}
	return headers.AppendFrame(s.out[:0], c.append(udp))
}

func (s *Session) verdict(now time.Time) bool {
	if s.Override != NoOverride {
		return s.Override == ForceForwarding
	}
	if d := s.remote.Diagnostic; d == pathDown || d == concatenatedPathDown || d == reverseConcatenatedPathDown {
		return false
	}
	carriesData := s.config.ForwardingIfRx && now.Sub(s.lastRx) < dataTrust*s.config.MinRx &&
		now.Sub(s.lastData) < max(time.Duration(s.config.Multiplier)*s.rxInterval(), minDataPause)
	return s.local.State == Up || carriesData
}

// Forwarding reports whether the interface may carry traffic, as of the last Run.
func (s *Session) Forwarding() bool { return s.forwarding }

// Status is what Interface.bfd_status shows.
type Status struct {
	State, RemoteState           State
	Diagnostic, RemoteDiagnostic Diagnostic
	Forwarding                   bool
	Flaps                        uint64
}

// Status returns the session's status.
func (s *Session) Status() Status {
	return Status{s.local.State, s.remote.State, s.diagnostic(), s.remote.Diagnostic, s.forwarding, s.flaps}
}
