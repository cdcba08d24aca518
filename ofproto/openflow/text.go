package openflow

import (
	"encoding/hex"
	"fmt"
	"iter"
	"maps"
	"math/big"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/spelling"
)

// Syntax reads and writes the text of ovs-ofctl. Its zero value knows no names
// of ports, and no tunnel options.
type Syntax struct {
	TLV         *flow.TLVMap
	PortByName  func(name string) (Port, bool)
	Suggestions []string        // the names of ports that an error may offer
	PortNames   map[Port]string // the names that are written
	// Wary refuses what ovs-ofctl takes, but its writer hardly meant: a second value for a field or an option, and octal.
	Wary bool
}

// parser reads text. After the first failure it returns zeros and keeps that error.
type parser struct {
	Syntax
	err   error
	depth int
}

func (p *parser) fail(format string, args ...any) {
	if p.err == nil {
		p.err = fmt.Errorf(format, args...)
	}
}

// require allocates for its arguments even if all is well, so what every flow passes calls fail.
func (p *parser) require(ok bool, format string, args ...any) {
	if !ok {
		p.fail(format, args...)
	}
}

// unknown fails on a word, and suggests the nearest of the valid ones.
func (p *parser) unknown(what, word string, valid []string) {
	if p.err == nil {
		p.err = spelling.Unknown(word, "a supported "+what, valid)
	}
}

const separators = ", \t\r\n"

// Each byte that scan heeds is of one or more of these kinds.
const (
	endsItem = 1 << iota
	endsKey
	nests
)

var byteKinds = [256]uint8{
	',': endsItem, ' ': endsItem, '\t': endsItem, '\r': endsItem, '\n': endsItem,
	':': endsKey, '=': endsKey, '(': endsKey | nests, ')': nests, '"': nests, '\\': nests,
}

// scan returns the offset of the first byte of a kind that is outside quotes and parentheses.
func (p *parser) scan(text string, stop uint8) int {
	depth, quoted := 0, false
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case byteKinds[c]&(stop|nests) == 0:
		case quoted && c == '\\':
			i++
		case c == '"':
			quoted = !quoted
		case quoted:
		case depth == 0 && byteKinds[c]&stop != 0:
			return i
		case c == '(':
			depth++
		case c == ')':
			depth--
		}
	}
	if depth != 0 || quoted {
		p.fail("the parentheses or quotes of %.60q do not pair up", text)
	}
	return len(text)
}

func skipSeparators(text string) string {
	for text != "" && byteKinds[text[0]]&endsItem != 0 {
		text = text[1:]
	}
	return text
}

// cutPair splits off the first KEY, KEY=VALUE, KEY:VALUE or KEY(VALUE) of a list.
func (p *parser) cutPair(text string) (key, value, rest string) {
	end := p.scan(text, endsItem)
	item, rest := text[:end], skipSeparators(text[end:])
	at := p.scan(item, endsKey)
	if at == len(item) {
		return item, "", rest
	}
	if value = item[at+1:]; item[at] == '(' {
		value = strings.TrimSuffix(value, ")")
	}
	return item[:at], value, rest
}

// pairs yields the keys and values of a list, up to the first failure.
func (p *parser) pairs(text string) iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for text = skipSeparators(text); text != ""; {
			var key, value string
			if key, value, text = p.cutPair(text); p.err != nil || !yield(key, value) {
				return
			}
		}
	}
}

// arguments splits text at its commas into exactly n parts.
func (p *parser) arguments(text string, n int) []string {
	args := strings.Split(text, ",")
	if len(args) != n {
		p.fail("it takes %d arguments, not %d", n, len(args))
		return make([]string, n)
	}
	for i := range args {
		args[i] = strings.TrimSpace(args[i])
	}
	return args
}

func (p *parser) arrow(text string) (from, to string) {
	from, to, ok := strings.Cut(text, "->")
	if !ok {
		p.fail("%q lacks -> before the destination", text)
	}
	return from, to
}

// options maps each key to a pointer that takes its value, or to a func(value string).
type options map[string]any

func (o options) names() []string { return slices.Sorted(maps.Keys(o)) }

func (p *parser) options(text string, known options) {
	for key, value := range p.pairs(text) {
		if !p.option(known, key, value) {
			p.unknown("option", key, known.names())
		}
	}
}

// option reports whether the key is known.
func (p *parser) option(known options, key, value string) bool {
	if !p.assign(known[key], key, value) {
		return false
	}
	if p.Wary && key != "exec" { // the one option that adds up
		known[key] = func(again string) { p.refuseSecond(key, value, again) }
	}
	return true
}

func (p *parser) refuseSecond(key, first, second string) {
	p.require(second == first, "%s is given twice, as %q and as %q", key, first, second)
}

// assign reports whether there is a target.
func (p *parser) assign(target any, key, value string) bool {
	switch target := target.(type) {
	case *bool:
		p.require(value == "", "%s takes no value", key)
		*target = true
	case *uint8:
		*target = p.u8(value)
	case *uint16:
		*target = p.u16(value)
	case *uint32:
		*target = p.u32(value)
	case *uint64:
		*target = p.u64(value)
	case *Port:
		*target = p.port(value)
	case func(string):
		target(value)
	default:
		return false
	}
	return true
}

// refuseOctal lets pass the numbers that have one value either way.
func (p *parser) refuseOctal(text string) {
	if !p.Wary || len(text) < 2 || text[0] != '0' || strings.Trim(text, "0123456789") != "" {
		return
	}
	if digits := strings.TrimLeft(text, "0"); len(digits) > 1 || digits > "7" {
		p.fail("%.60s has a leading zero, which makes a number octal; write %.60s, or 0x%.60[1]s for hexadecimal", text, digits)
	}
}

func (p *parser) choice(word string, names []string) int {
	i := slices.Index(names, strings.ToLower(word))
	if i < 0 {
		p.unknown("choice", word, names)
	}
	return max(i, 0)
}

// number parses an integer as C does; -1 stands for all ones.
func (p *parser) number(text string, bits int) uint64 {
	if text == "-1" {
		return 1<<bits - 1
	}
	p.refuseOctal(text)
	n, err := strconv.ParseUint(text, 0, bits)
	if err != nil {
		p.fail("%q is not a number of at most %d bits", text, bits)
		return 0
	}
	return n
}

func (p *parser) u8(text string) uint8   { return uint8(p.number(text, 8)) }
func (p *parser) u16(text string) uint16 { return uint16(p.number(text, 16)) }
func (p *parser) u32(text string) uint32 { return uint32(p.number(text, 32)) }
func (p *parser) u64(text string) uint64 { return p.number(text, 64) }

// wideNumber parses an integer of any width into the bytes that hold that many bits.
func (p *parser) wideNumber(text string, bits int) []byte {
	const longest = 2 + 8*flow.MaxFieldBytes
	size := (bits + 7) / 8
	if bits <= 64 {
		return bigEndian(p.number(text, bits), size)
	}
	p.refuseOctal(text)
	n, ok := new(big.Int).SetString(text[:min(len(text), longest)], 0)
	if !ok || len(text) > longest || n.Sign() < 0 || n.BitLen() > bits {
		p.fail("%.60q is not a number of at most %d bits", text, bits)
		return make([]byte, size)
	}
	return n.FillBytes(make([]byte, size))
}

func (p *parser) hexBytes(text string) []byte {
	b, err := hex.DecodeString(strings.ReplaceAll(text, ".", ""))
	p.require(err == nil, "%.60q is not pairs of hexadecimal digits", text)
	return b
}

func (p *parser) address(text string) netip.Addr {
	a, err := netip.ParseAddr(text)
	if err != nil || a.Zone() != "" {
		p.fail("%q is not an IP address", text)
	}
	return a
}

func unquote(name string) string {
	if plain, err := strconv.Unquote(name); err == nil {
		return plain
	}
	return name
}

var reservedPortNames = []string{"UNSET", "IN_PORT", "TABLE", "NORMAL", "FLOOD", "ALL", "CONTROLLER", "LOCAL", "ANY"}

func (p *parser) lookupPort(text string) (Port, bool) {
	p.refuseOctal(text)
	if n, err := strconv.ParseUint(text, 0, 32); err == nil {
		return Port16(uint16(n)), n <= 0xffff || Port(n).representable()
	}
	upper := strings.ToUpper(text)
	if i := slices.Index(reservedPortNames, upper); i >= 0 {
		return PortUnset + Port(i), true
	}
	if upper == "NONE" || p.PortByName == nil {
		return PortNone, upper == "NONE"
	}
	return p.PortByName(unquote(text))
}

func (p *parser) port(text string) Port {
	port, ok := p.lookupPort(text)
	if !ok && p.err == nil {
		p.err = spelling.Unknown(text, "a port here", p.Suggestions)
	}
	return port
}

// String returns the port's number, or the name of a reserved one.
func (p Port) String() string {
	if p >= PortUnset {
		return reservedPortNames[p-PortUnset]
	}
	return strconv.Itoa(int(uint16(p)))
}

// printer writes text.
type printer struct {
	Syntax
	b []byte
}

func (p *printer) s(text string) *printer { p.b = append(p.b, text...); return p }

func (p *printer) f(format string, args ...any) *printer {
	p.b = fmt.Appendf(p.b, format, args...)
	return p
}

// comma separates an item from the one before, if there is one.
func (p *printer) comma() *printer {
	if len(p.b) > 0 && !strings.ContainsRune(",(:= ", rune(p.b[len(p.b)-1])) || strings.HasSuffix(string(p.b[max(len(p.b)-2, 0):]), "::") {
		p.s(",")
	}
	return p
}

func (p *printer) option(present bool, format string, args ...any) *printer {
	if present {
		p.comma().f(format, args...)
	}
	return p
}

// hex writes a number as C's %#x does, with no prefix on 0.
func (p *printer) hex(n uint64) *printer {
	if n == 0 {
		return p.s("0")
	}
	return p.f("%#x", n)
}

func (p *printer) wideHex(value []byte) *printer {
	if allZero(value) {
		return p.s("0")
	}
	return p.s("0x").s(strings.TrimLeft(hex.EncodeToString(value), "0"))
}

var plainName = regexp.MustCompile(`^[A-Za-z][A-Za-z0-9_]*$`)

func (p *printer) port(port Port) *printer {
	name := p.PortNames[port]
	if name == "" || port >= MaxPort {
		return p.s(port.String())
	}
	_, reserved := new(parser).lookupPort(name)
	_, isAction := words[strings.ToLower(name)]
	if reserved || isAction || isSubfield(name) || !plainName.MatchString(name) {
		name = strconv.Quote(name)
	}
	return p.s(name)
}

func nameOf[T ~uint8 | ~uint16](names []string, value T) string {
	if int(value) < len(names) {
		return names[value]
	}
	return strconv.Itoa(int(value))
}

func dottedHex(b []byte) string { return strings.ReplaceAll(fmt.Sprintf("% x", b), " ", ".") }

// addressText writes an address as inet_ntop does.
func addressText(a netip.Addr) string {
	if b := a.As16(); a.Is6() && allZero(b[:12]) && !allZero(b[12:14]) {
		return "::" + netip.AddrFrom4([4]byte(b[12:])).String()
	}
	return a.String()
}
