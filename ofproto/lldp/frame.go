package lldp

import (
	"encoding/binary"
	"encoding/hex"
	"net"
	"net/netip"
	"strings"
	"unicode"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// EthType is the Ethernet type of LLDP.
const EthType = 0x88cc

var nearestBridge = flow.MAC{0x01, 0x80, 0xc2, 0, 0, 0x0e}

// The types of TLV.
const (
	endTLV = iota
	chassisTLV
	portTLV
	ttlTLV
	portDescriptionTLV
	systemNameTLV
	systemDescriptionTLV
	capabilitiesTLV
	managementTLV
)

// The subtypes of chassis and port IDs that are not text, and the one that a port is named by.
const (
	chassisMAC, chassisAddress     = 4, 5
	portMAC, portAddress, portName = 3, 4, 5
)

const maxText, minFrame = 255, 60

// Sample returns a frame like those that the port sends.
func (c *Config) Sample(source flow.MAC) []byte { return c.appendFrame(nil, source, timeToLive) }

func (c *Config) appendFrame(b []byte, source flow.MAC, ttl uint16) []byte {
	be := binary.BigEndian
	begin := func(kind, length int) { b = be.AppendUint16(b, uint16(kind<<9|length)) }
	text := func(kind int, prefix, s string) {
		if s = s[:min(len(s), maxText)]; s != "" {
			begin(kind, len(prefix)+len(s))
			b = append(append(b, prefix...), s...)
		}
	}
	b = packet.AppendEthernet(b, nearestBridge, source, EthType)
	begin(chassisTLV, 1+len(c.Chassis))
	b = append(append(b, chassisMAC), c.Chassis[:]...)
	text(portTLV, string(rune(portName)), c.Port)
	begin(ttlTLV, 2)
	if b = be.AppendUint16(b, ttl); ttl != 0 {
		const bridge = 1 << 2
		text(portDescriptionTLV, "", c.PortDescription)
		text(systemNameTLV, "", c.SystemName)
		text(systemDescriptionTLV, "", c.SystemDescription)
		begin(capabilitiesTLV, 4)
		b = append(b, 0, bridge, 0, bridge)
	}
	begin(endTLV, 0)
	return append(b, make([]byte, max(0, minFrame-len(b)))...)
}

// next cuts the first TLV off some. One that is cut short counts as the end.
func next(tlvs []byte) (kind int, value, rest []byte) {
	if len(tlvs) < 2 {
		return endTLV, nil, nil
	}
	head := int(binary.BigEndian.Uint16(tlvs))
	if end := 2 + head&0x1ff; end <= len(tlvs) {
		return head >> 9, tlvs[2:end], tlvs[end:]
	}
	return endTLV, nil, nil
}

// split returns a frame's TLVs and the first two of them, if it begins with the three that it must.
func split(frame []byte) (tlvs, sender []byte, ttl uint16, ok bool) {
	tlvs = frame[min(len(frame), packet.EthernetLen):]
	rest := tlvs
	for _, want := range [...]int{chassisTLV, portTLV, ttlTLV} {
		kind, value, after := next(rest)
		if kind != want || len(value) < 2 {
			return nil, nil, 0, false
		}
		sender, ttl, rest = tlvs[:len(tlvs)-len(rest)], binary.BigEndian.Uint16(value), after
	}
	for kind, _, after := next(rest); kind != endTLV; kind, _, after = next(rest) {
		rest = after
	}
	return tlvs[:len(tlvs)-len(rest)], sender, ttl, true
}

// Neighbor is what a neighbour says of itself. Its texts are printable UTF-8.
type Neighbor struct {
	Chassis, Port                                  string
	TTL                                            uint16   // seconds
	PortDescription, SystemName, SystemDescription string   `json:",omitzero"`
	Addresses                                      []string `json:",omitzero"`
}

func describe(tlvs []byte) (n Neighbor) {
	for kind, value, rest := next(tlvs); kind != endTLV; kind, value, rest = next(rest) {
		switch {
		case kind == chassisTLV && n.Chassis == "":
			n.Chassis = identifier(value, chassisMAC, chassisAddress)
		case kind == portTLV && n.Port == "":
			n.Port = identifier(value, portMAC, portAddress)
		case kind == ttlTLV && n.TTL == 0 && len(value) >= 2:
			n.TTL = binary.BigEndian.Uint16(value)
		case kind == portDescriptionTLV:
			n.PortDescription = printable(value)
		case kind == systemNameTLV:
			n.SystemName = printable(value)
		case kind == systemDescriptionTLV:
			n.SystemDescription = printable(value)
		case kind == managementTLV && len(value) > 0 && value[0] >= 2 && int(value[0]) < len(value):
			n.Addresses = append(n.Addresses, address(value[1:][:value[0]]))
		}
	}
	return n
}

func identifier(value []byte, macSubtype, addressSubtype uint8) string {
	switch {
	case len(value) < 2:
		return ""
	case value[0] == macSubtype:
		return net.HardwareAddr(value[1:]).String()
	case value[0] == addressSubtype:
		return address(value[1:])
	}
	return printable(value[1:])
}

// address reads an address behind the number of its family.
func address(value []byte) string {
	if addr, ok := netip.AddrFromSlice(value[1:]); ok {
		return addr.String()
	}
	return hex.EncodeToString(value[1:])
}

func printable(text []byte) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsSpace(r) {
			return ' '
		} else if !unicode.IsPrint(r) {
			return unicode.ReplacementChar
		}
		return r
	}, strings.TrimRight(string(text), "\x00"))
}
