package conntrack

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"math/big"
	"net/netip"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// The text forms here are those of Open vSwitch's dpctl commands.

func (s TCPState) String() string {
	return [...]string{"CLOSED", "SYN_SENT", "ESTABLISHED", "CLOSING", "FIN_WAIT_2", "TIME_WAIT"}[s]
}

// TCPState sums up both ends of a TCP connection.
func (e *Entry) TCPState() TCPState {
	if state := max(e.TCP[original].State, e.TCP[reply].State); state != FinWait2 {
		return state
	}
	return Reset
}

// Format says how much to print of an Entry.
type Format struct{ Verbose, Timeouts bool }

var protocolNames = map[uint8]string{
	packet.ProtoICMP: "icmp", packet.ProtoIGMP: "igmp", packet.ProtoTCP: "tcp", packet.ProtoUDP: "udp",
	packet.ProtoICMPv6: "icmpv6", packet.ProtoSCTP: "sctp",
}

// JSON returns a value to marshal, which spells out addresses and states and leaves out what does not apply.
func (e *Entry) JSON() any {
	type tuple struct {
		Src, Dst           netip.Addr
		SrcPort, DstPort   uint16 `json:",omitzero"`
		ICMPID             uint16 `json:",omitzero"`
		ICMPType, ICMPCode uint8  `json:",omitzero"`
	}
	spell := func(t *Tuple) tuple {
		return tuple{e.Addr(&t.Src), e.Addr(&t.Dst), t.SrcPort, t.DstPort, t.ICMPID, t.ICMPType, t.ICMPCode}
	}
	var state string
	if e.Proto == packet.ProtoTCP {
		state = e.TCPState().String()
	}
	return struct {
		Proto                uint8
		Zone                 uint16
		Original, Reply      tuple
		Mark, SecondsLeft    uint32
		Label, Helper, State string `json:",omitzero"`
	}{e.Proto, e.Zone, spell(&e.Original), spell(&e.Reply), e.Mark, e.SecondsLeft, e.labelText(), e.Helper.String(), state}
}

// labelText is empty for a label of zero.
func (e *Entry) labelText() string {
	if e.Label == [16]byte{} {
		return ""
	}
	return "0x" + strings.TrimLeft(hex.EncodeToString(e.Label[:]), "0")
}

// AppendText appends one line, without its end.
func (e *Entry) AppendText(b []byte, format Format) []byte {
	if name, known := protocolNames[e.Proto]; known {
		b = append(b, name...)
	} else {
		b = appendNumber(b, "", e.Proto)
	}
	b = e.appendTuple(append(b, ",orig="...), &e.Original)
	b = e.appendTuple(append(b, ",reply="...), &e.Reply)
	if e.Zone != 0 {
		b = appendNumber(b, ",zone=", e.Zone)
	}
	if format.Timeouts {
		b = appendNumber(b, ",timeout=", e.SecondsLeft)
	}
	if e.Mark != 0 {
		b = appendNumber(b, ",mark=", e.Mark)
	}
	if label := e.labelText(); label != "" {
		b = append(append(b, ",labels="...), label...)
	}
	if e.Proto == packet.ProtoTCP {
		b = e.appendTCP(b, format.Verbose)
	}
	if e.Helper != 0 {
		b = append(append(b, ",helper="...), e.Helper.String()...)
	}
	return b
}

func appendNumber[T uint8 | uint16 | uint32](b []byte, label string, n T) []byte {
	return strconv.AppendUint(append(b, label...), uint64(n), 10)
}

func (e *Entry) appendTuple(b []byte, t *Tuple) []byte {
	b = e.Addr(&t.Src).AppendTo(append(b, "(src="...))
	b = e.Addr(&t.Dst).AppendTo(append(b, ",dst="...))
	if e.IsICMP() {
		b = appendNumber(appendNumber(appendNumber(b, ",id=", t.ICMPID), ",type=", t.ICMPType), ",code=", t.ICMPCode)
	} else {
		b = appendNumber(appendNumber(b, ",sport=", t.SrcPort), ",dport=", t.DstPort)
	}
	return append(b, ')')
}

func (e *Entry) appendTCP(b []byte, verbose bool) []byte {
	if !verbose {
		return append(append(append(b, ",protoinfo=(state="...), e.TCPState().String()...), ')')
	}
	a, z := e.TCP[original], e.TCP[reply]
	b = fmt.Appendf(b, ",protoinfo=(state_orig=%s,state_reply=%s", a.State, z.State)
	if a.Scales || z.Scales {
		b = fmt.Appendf(b, ",wscale_orig=%d,wscale_reply=%d", a.Scale, z.Scale)
	}
	return fmt.Appendf(b, ",flags_orig=%s,flags_reply=%s)", a.flags(), z.flags())
}

func (e TCPEnd) flags() string {
	if e.Scales {
		return "WINDOW_SCALE"
	}
	return "0"
}

func (a *Assembly) String() string {
	ethType, state := packet.EthIPv4, "other frag"
	if a.IPv6 {
		ethType = packet.EthIPv6
	}
	switch {
	case a.HasFirst && a.HasLast:
		state = "first/last frag"
	case a.HasFirst:
		state = "first frag"
	case a.HasLast:
		state = "last frag"
	}
	return fmt.Sprintf("(src=%s,dst=%s,recirc_id=%d,ip_id=%d,dl_type=%#x,zone=%d,nw_proto=%d,num_fragments=%d,state=%s)",
		addrOf(&a.Src, a.IPv6), addrOf(&a.Dst, a.IPv6), a.RecircID, a.ID, ethType, a.Zone, a.Proto, a.Fragments, state)
}

// ParseTuples reads a tuple in the original direction and one in the reply
// direction, such as "ct_nw_src=10.0.0.1,ct_nw_proto=6,ct_tp_dst=80". Either may be empty.
func (f *Filter) ParseTuples(forward, back string) error {
	for t, text := range map[*TupleFilter]string{&f.Original: forward, &f.Reply: back} {
		for _, field := range strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(", \t\r\n", r) }) {
			name, value, _ := strings.Cut(field, "=")
			if err := f.parseField(t, name, value); err != nil {
				return err
			}
		}
	}
	families := map[bool]bool{}
	for _, t := range []*TupleFilter{&f.Original, &f.Reply} {
		for _, a := range []netip.Addr{t.Src, t.Dst} {
			if a.IsValid() {
				families[a.Is4()] = true
			}
		}
		icmp := f.Proto == packet.ProtoICMP || f.Proto == packet.ProtoICMPv6
		switch {
		case len(families) > 1:
			return errors.New("the tuples mix IPv4 and IPv6 addresses")
		case t.SrcPort|t.DstPort != 0 && !classOf(0, f.Proto, false).hasPorts():
			return errors.New("ports need a protocol that has them; add ct_nw_proto=6, 17 or 132")
		case (t.HasID || t.HasType || t.HasCode) && !icmp:
			return errors.New("ICMP's fields need its protocol; add ct_nw_proto=1 or 58")
		}
	}
	return nil
}

// ParseMark reads a mark as VALUE[/MASK].
func (f *Filter) ParseMark(text string) error {
	var value, mask [4]byte
	err := parseMasked("mark", text, value[:], mask[:])
	f.Mark, f.MarkMask = binary.BigEndian.Uint32(value[:]), binary.BigEndian.Uint32(mask[:])
	return err
}

// ParseLabel reads a label as VALUE[/MASK].
func (f *Filter) ParseLabel(text string) error {
	return parseMasked("labels", text, f.Label[:], f.LabelMask[:])
}

func parseMasked(name, text string, value, mask []byte) error {
	parts := strings.SplitN(text, "/", 2)
	copy(mask, bytes.Repeat([]byte{0xff}, len(mask)))
	for i, into := range [][]byte{value, mask}[:len(parts)] {
		n, ok := new(big.Int).SetString(parts[i], 0)
		if !ok || n.Sign() < 0 || n.BitLen() > 8*len(into) {
			return fmt.Errorf("%s: %q is no number of up to %d bits; write VALUE or VALUE/MASK", name, parts[i], 8*len(into))
		}
		n.FillBytes(into)
	}
	return nil
}

func (f *Filter) parseField(t *TupleFilter, name, value string) (err error) {
	switch name {
	case "ct_nw_src", "ct_ipv6_src":
		t.Src, err = parseAddr(value, name == "ct_ipv6_src")
	case "ct_nw_dst", "ct_ipv6_dst":
		t.Dst, err = parseAddr(value, name == "ct_ipv6_dst")
	case "ct_nw_proto":
		f.Proto, err = parseNumber[uint8](value)
	case "ct_tp_src":
		t.SrcPort, err = parseNumber[uint16](value)
	case "ct_tp_dst":
		t.DstPort, err = parseNumber[uint16](value)
	case "icmp_id":
		t.HasID = true
		t.ICMPID, err = parseNumber[uint16](value)
	case "icmp_type":
		t.HasType = true
		t.ICMPType, err = parseNumber[uint8](value)
	case "icmp_code":
		t.HasCode = true
		t.ICMPCode, err = parseNumber[uint8](value)
	default:
		return fmt.Errorf("%q is no part of a tuple; use ct_nw_src, ct_ipv6_src, ct_tp_src or their _dst, ct_nw_proto, icmp_id, icmp_type or icmp_code", name)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	return nil
}

func parseAddr(text string, ipv6 bool) (netip.Addr, error) {
	a, err := netip.ParseAddr(text)
	if err == nil && (a.Is6() != ipv6 || a.Zone() != "") {
		err = fmt.Errorf("%q is not a plain address of that family", text)
	}
	return a, err
}

func parseNumber[T uint8 | uint16](text string) (T, error) {
	n, err := strconv.ParseUint(text, 0, 16)
	if err != nil || n != uint64(T(n)) {
		return 0, fmt.Errorf("%q is no number from 0 to %d", text, ^T(0))
	}
	return T(n), nil
}
