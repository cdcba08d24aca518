package vswitch

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"net/netip"
	"slices"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/tunnel"
)

var tunnelListeners = map[string]tunnel.Listener{
	"vxlan":     {Type: flow.VXLAN, Port: tunnel.VXLANPort},
	"geneve":    {Type: flow.Geneve, Port: tunnel.GenevePort},
	"gre":       {Type: flow.GRE},
	"ip6gre":    {Type: flow.GRE},
	"erspan":    {Type: flow.ERSPAN},
	"ip6erspan": {Type: flow.ERSPAN},
}

// tunnelTypes are the types of interface, beside patch, that have no device.
var tunnelTypes = inNaturalOrder(tunnelListeners)

// inherit is the value of a TOS or TTL that is copied from the inner packet.
const inherit = -1

// The options of tunnels.
var (
	keyRemoteIP     = declare(interfaceOptions, "remote_ip", tunnelAddress, tunnelTypes...)
	keyLocalIP      = declare(interfaceOptions, "local_ip", tunnelAddress, tunnelTypes...)
	keyTunnelKey    = declare(interfaceOptions, "key", tunnelKey, tunnelTypes...)
	keyTunnelInKey  = declare(interfaceOptions, "in_key", tunnelKey, tunnelTypes...)
	keyTunnelOutKey = declare(interfaceOptions, "out_key", tunnelKey, tunnelTypes...)
	keyTunnelPort   = declare(interfaceOptions, "dst_port", between(1, math.MaxUint16), "vxlan", "geneve")
	keyTunnelTOS    = declare(interfaceOptions, "tos", tunnelTOS, tunnelTypes...)
	keyTunnelTTL    = declare(interfaceOptions, "ttl", tunnelTTL, tunnelTypes...)
	keyDontFragment = declare(interfaceOptions, "df_default", boolean, tunnelTypes...)
	keyChecksum     = declare(interfaceOptions, "csum", boolean, tunnelTypes...)
	keyEgressMark   = declare(interfaceOptions, "egress_pkt_mark", number32, tunnelTypes...)
	keySequence     = declare(interfaceOptions, "seq", boolean, "gre", "ip6gre", "erspan", "ip6erspan")
)

// missingTunnelOptions names the options that ask for a missing feature, unless
// they have the value given. A tunnel without that feature would send the wrong
// packets, or send in the clear, so it is not made.
var missingTunnelOptions = []struct{ key, harmless, feature string }{
	{"packet_type", "legacy_l2", "a tunnel without Ethernet inside"},
	{"exts", "", "a VXLAN extension"},
	{"psk", "", "IPsec"}, {"remote_cert", "", "IPsec"}, {"remote_name", "", "IPsec"},
}

func init() {
	for _, option := range missingTunnelOptions {
		addRule(interfaceOptions, option.key, keyRule{types: tunnelTypes})
	}
}

func tunnelAddress(text string) (tunnel.Address, error) {
	if strings.EqualFold(text, "flow") {
		return tunnel.Address{FromFlow: true}, nil
	}
	addr, err := netip.ParseAddr(text)
	if err != nil || addr.Zone() != "" {
		return tunnel.Address{}, errors.New(`use an IPv4 or IPv6 address, or "flow"`)
	}
	return tunnel.Address{Addr: addr.Unmap()}, nil
}

func number32(text string) (uint32, error) {
	n, err := strconv.ParseUint(text, 0, 32)
	if err != nil {
		return 0, errors.New("use a number of at most 32 bits")
	}
	return uint32(n), nil
}

func tunnelKey(text string) (tunnel.Key, error) {
	if strings.EqualFold(text, "flow") {
		return tunnel.Key{FromFlow: true, Present: true}, nil
	}
	n, err := number32(text)
	if err != nil {
		return tunnel.Key{}, fmt.Errorf(`%w, or "flow"`, err)
	}
	return tunnel.Key{Value: n, Present: n != 0}, nil
}

func tunnelTOS(text string) (int, error) {
	if strings.EqualFold(text, "inherit") {
		return inherit, nil
	}
	n, err := number32(text)
	if err != nil || n > math.MaxUint8 || n&tunnel.ECNMask != 0 {
		return 0, errors.New(`use a multiple of 4 up to 252, or "inherit"`)
	}
	return int(n), nil
}

func tunnelTTL(text string) (int, error) {
	if strings.EqualFold(text, "inherit") {
		return inherit, nil
	}
	n, err := between(0, math.MaxUint8)(text)
	if err != nil {
		return 0, fmt.Errorf(`%w, or "inherit"`, err)
	}
	return n, nil
}

// strictly reads a setting whose bad value no default can stand in for.
func strictly[T any](s setting[T], r row, fallback T, errs *[]error) T {
	value, present, err := s.read(r)
	if *errs = append(*errs, err); present {
		return value
	}
	return fallback
}

func (s *Switch) describeTunnel(i *iface, config *ofproto.PortConfig) (err error) {
	if config.Tunnel, err = tunnelConfig(i.row); err != nil || config.Tunnel == nil {
		return err
	}
	if err = s.OpenFlow.CheckTunnel(config); err != nil {
		s.clashing[i] = struct{}{}
	}
	return err
}

// retryClashing gives another chance to the tunnels that were refused because of
// another, which may have changed or gone since.
func (s *Switch) retryClashing() {
	clashing := slices.SortedFunc(maps.Keys(s.clashing), func(a, b *iface) int { return naturally(a.name, b.name) })
	clear(s.clashing)
	for _, i := range clashing {
		if s.interfaces[i.name] == i && i.failure != nil {
			s.open(i)
			s.attach(i)
		}
	}
}

// tunnelConfig returns nil for an interface of another type.
func tunnelConfig(r row) (*tunnel.Config, error) {
	listener, isTunnel := tunnelListeners[r.Text("type")]
	if !isTunnel {
		return nil, nil
	}
	var errs []error
	key := strictly(keyTunnelKey, r, tunnel.Key{}, &errs)
	tos, ttl := keyTunnelTOS.of(r), keyTunnelTTL.of(r)
	c := &tunnel.Config{
		Listener: listener,
		Remote:   strictly(keyRemoteIP, r, tunnel.Address{}, &errs), Local: strictly(keyLocalIP, r, tunnel.Address{}, &errs),
		InKey: strictly(keyTunnelInKey, r, key, &errs), OutKey: strictly(keyTunnelOutKey, r, key, &errs),
		TOS: uint8(max(tos, 0)), InheritTOS: tos == inherit, TTL: cmp.Or(uint8(max(ttl, 0)), tunnel.DefaultTTL), InheritTTL: ttl == inherit,
		DontFragment: keyDontFragment.or(r, true),
	}
	// Receivers drop IPv6 packets whose UDP checksum is zero, unless told not to (RFC 6935).
	c.Checksum, c.ChecksumIPv6 = keyChecksum.of(r), keyChecksum.or(r, c.Type.OverUDP())
	c.Sequence = keySequence.of(r)
	c.Mark, c.SetMark, _ = keyEgressMark.read(r)
	if c.Type == flow.ERSPAN {
		c.ERSPAN = erspanConfig(r, &errs)
	} else if c.Type.OverUDP() {
		c.Port = uint16(strictly(keyTunnelPort, r, int(c.Port), &errs))
	}
	if c.Local.IsUnspecified() {
		c.Local = tunnel.Address{}
	}
	for _, option := range missingTunnelOptions {
		if value, present := r.Lookup("options", option.key); present && !strings.EqualFold(value, option.harmless) {
			errs = append(errs, fmt.Errorf("options:%s is refused: %s is not implemented", option.key, option.feature))
		}
	}
	if i := slices.IndexFunc(errs, func(err error) bool { return err != nil }); i >= 0 {
		return nil, errs[i]
	}
	return c, c.Check()
}
