package openflow

import (
	"net/netip"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// CT sends the packet through the connection tracker.
type CT struct {
	Commit  bool          `journal:"1"`
	Force   bool          `journal:"2"`
	Zone    uint16        `journal:"3"`
	ZoneSrc flow.Subfield `journal:"4"` // gives the zone, unless it is flow.NoField
	Table   uint8         `journal:"5"` // where the tracked packet goes on; TableAll for nowhere
	ALG     uint16        `journal:"6"` // ALGFTP, ALGTFTP or 0
	Actions []Action      `journal:"7"` // NAT, and SetField or Move into ct_mark and ct_label
}

// The helpers of CT, named by their ports.
const (
	ALGFTP  = 21
	ALGTFTP = 69
)

var opCT = nx(35)

const (
	ctCommit uint16 = 1 << iota
	ctForce
)

func init() {
	defineAction(opCT, atLeast(24), decodeCT)
	defineWord("ct", parseCT)
}

func decodeCT(d *decoder) Action {
	flags := d.u16()
	d.require(flags&^(ctCommit|ctForce) == 0, ErrBadArgument)
	a := &CT{Commit: flags&ctCommit != 0, Force: flags&ctForce != 0}
	if d.err == nil && allZero(d.b[:4]) {
		d.skip(4)
		a.Zone = d.u16()
	} else {
		a.ZoneSrc = packedRange(d.operandField(), d.u16())
	}
	a.Table = d.u8()
	d.zero(3, ErrMustBeZero)
	a.ALG = d.u16()
	a.Actions = d.actions(nil, len(d.b))
	return a
}

func parseCT(p *parser, arg string) Action {
	a := &CT{Table: TableAll}
	p.options(arg, options{
		"commit": &a.Commit, "force": &a.Force,
		"table": &a.Table,
		"alg":   func(v string) { a.ALG = []uint16{ALGFTP, ALGTFTP}[p.choice(v, []string{"ftp", "tftp"})] },
		"nat":   func(v string) { a.Actions = append(a.Actions, parseNAT(p, v)) },
		"exec":  func(v string) { a.Actions = append(a.Actions, p.actions(v)...) },
		"zone": func(v string) {
			if isSubfield(v) {
				a.ZoneSrc = p.subfield(v)
			} else {
				a.Zone = p.u16(v)
			}
		},
	})
	return a
}

func (a *CT) encode(e *encoder) {
	start := e.open(opCT)
	e.u16(bit(a.Commit, ctCommit) | bit(a.Force, ctForce))
	if a.ZoneSrc.Field == flow.NoField {
		e.pad(4).u16(a.Zone)
	} else {
		e.shortField(a.ZoneSrc.Field).u16(packRange(a.ZoneSrc))
	}
	e.u8(a.Table).pad(3).u16(a.ALG).actions(a.Actions).closePadded(start)
}

func (a *CT) format(p *printer) {
	p.s("ct(").option(a.Commit, "commit").option(a.Force, "force").option(a.Table != TableAll, "table=%d", a.Table)
	if a.ZoneSrc.Field != flow.NoField {
		p.comma().s("zone=").subfield(a.ZoneSrc)
	} else {
		p.option(a.Zone != 0, "zone=%d", a.Zone)
	}
	rest := a.Actions
	if len(rest) > 0 {
		if nat, ok := rest[0].(*NAT); ok {
			nat.format(p.comma())
			rest = rest[1:]
		}
	}
	if len(rest) > 0 {
		p.comma().s("exec(").actions(rest).s(")")
	}
	p.option(a.ALG == ALGFTP, "alg=ftp").option(a.ALG == ALGTFTP, "alg=tftp").s(")")
}

func (a *CT) check(c *checker) {
	c.require(a.Commit || !a.Force, ErrBadArgument)
	for _, nested := range a.Actions {
		nat, ok := nested.(*NAT)
		c.require(a.Commit || ok && *nat == NAT{}, ErrBadArgument)
	}
	c.needs(flow.NeedsIP)
	c.require(!a.Commit || c.key().CTState.Get()&flow.CTInvalid == 0, ErrMatchInconsistent)
	switch a.ALG {
	case 0:
	case ALGFTP:
		c.needsProtocol(flow.NeedsTCP)
	case ALGTFTP:
		c.needsProtocol(flow.NeedsUDP)
	default:
		c.require(false, ErrBadArgument)
	}
	if a.ZoneSrc.Field != flow.NoField {
		c.require(a.ZoneSrc.Bits == 16, ErrBadSetLen)
		c.source(a.ZoneSrc)
		c.short(a.ZoneSrc)
	}
	c.list(a.Actions, inCT)
}

func (a *CT) nested() []Action          { return a.Actions }
func (a *CT) operands() []flow.Subfield { return []flow.Subfield{a.ZoneSrc} }

// NAT, inside CT, translates the connection. With neither Src nor Dst it only
// applies a translation that exists.
type NAT struct {
	Src        bool       `journal:"1"`
	Dst        bool       `journal:"2"`
	Persistent bool       `journal:"3"`
	Hash       bool       `journal:"4"`
	Random     bool       `journal:"5"`
	MinAddr    netip.Addr `journal:"6"` // both invalid, or both valid
	MaxAddr    netip.Addr `journal:"7"`
	MinPort    uint16     `journal:"8"` // both 0, or a range
	MaxPort    uint16     `journal:"9"`
}

var opNAT = nx(36)

// Which ends of the ranges follow the action's flags.
const (
	natMinIPv4 uint16 = 1 << iota
	natMaxIPv4
	natMinIPv6
	natMaxIPv6
	natMinPort
	natMaxPort
)

// flags lists the flags from the lowest bit up.
func (a *NAT) flags() [5]*bool { return [...]*bool{&a.Src, &a.Dst, &a.Persistent, &a.Hash, &a.Random} }

func init() {
	defineAction(opNAT, atLeast(16), decodeNAT)
	defineWord("nat", func(p *parser, arg string) Action { return parseNAT(p, arg) })
}

func decodeNAT(d *decoder) Action {
	a := new(NAT)
	d.skip(2)
	flags, present := d.u16(), d.u16()
	for i, flag := range a.flags() {
		*flag = flags>>i&1 != 0
	}
	mins, maxes := present&(natMinIPv4|natMinIPv6|natMinPort), present&(natMaxIPv4|natMaxIPv6|natMaxPort)
	d.require(flags>>len(a.flags()) == 0 && mins|maxes == present && maxes>>1&^mins == 0, ErrBadArgument)
	d.require(present&natMinIPv4 == 0 || present&natMinIPv6 == 0, ErrBadArgument)
	for i, size := range []int{4, 4, 16, 16} {
		if present>>i&1 != 0 {
			if a.MaxAddr, _ = netip.AddrFromSlice(d.take(size)); i%2 == 0 {
				a.MinAddr = a.MaxAddr
			}
		}
	}
	if present&natMinPort != 0 {
		a.MinPort = d.u16()
	}
	if a.MaxPort = a.MinPort; present&natMaxPort != 0 {
		a.MaxPort = d.u16()
	}
	return a
}

func parseNAT(p *parser, arg string) *NAT {
	a := new(NAT)
	p.options(arg, options{
		"src":        func(v string) { a.Src = true; a.parseRange(p, v) },
		"dst":        func(v string) { a.Dst = true; a.parseRange(p, v) },
		"persistent": &a.Persistent, "hash": &a.Hash, "random": &a.Random,
	})
	return a
}

// parseRange parses ADDR[-ADDR][:PORT[-PORT]], with IPv6 addresses in brackets if there are ports.
func (a *NAT) parseRange(p *parser, text string) {
	if text == "" {
		return
	}
	if i := strings.LastIndexByte(text, ':'); i > 0 && (text[i-1] == ']' || strings.Count(text, ":") == 1) {
		low, high := cutRange(text[i+1:])
		a.MinPort, a.MaxPort, text = p.u16(low), p.u16(high), text[:i]
	}
	low, high := cutRange(text)
	a.MinAddr, a.MaxAddr = p.address(strings.Trim(low, "[]")), p.address(strings.Trim(high, "[]"))
}

func cutRange(text string) (low, high string) {
	if low, high, ok := strings.Cut(text, "-"); ok {
		return low, high
	}
	return text, text
}

func (a *NAT) encode(e *encoder) {
	var flags uint16
	for i, flag := range a.flags() {
		flags |= bit(*flag, uint16(1)<<i)
	}
	minAddr := bit(a.MinAddr.Is4(), natMinIPv4) | bit(a.MinAddr.Is6(), natMinIPv6)
	addrs, ports := a.MaxAddr != a.MinAddr, a.MaxPort != a.MinPort
	start := e.open(opNAT)
	e.pad(2).u16(flags).u16(minAddr | bit(addrs, minAddr<<1) | bit(a.MaxPort != 0, natMinPort) | bit(ports, natMaxPort))
	if e.bytes(a.MinAddr.AsSlice()); addrs {
		e.bytes(a.MaxAddr.AsSlice())
	}
	if a.MaxPort != 0 {
		e.u16(a.MinPort)
	}
	if ports {
		e.u16(a.MaxPort)
	}
	e.closePadded(start)
}

func (a *NAT) format(p *printer) {
	if p.s("nat"); !a.Src && !a.Dst {
		return
	}
	p.s("(").option(a.Src, "src").option(a.Dst, "dst")
	if a.MinAddr.IsValid() {
		layout := "%s"
		if a.MinAddr.Is6() && a.MaxPort != 0 {
			layout = "[%s]"
		}
		if p.s("=").f(layout, addressText(a.MinAddr)); a.MaxAddr != a.MinAddr {
			p.s("-").f(layout, addressText(a.MaxAddr))
		}
		if a.MaxPort != 0 {
			p.f(":%d", a.MinPort)
		}
		if a.MaxPort != a.MinPort {
			p.f("-%d", a.MaxPort)
		}
	}
	p.option(a.Persistent, "persistent").option(a.Hash, "hash").option(a.Random, "random").s(")")
}

func (a *NAT) check(c *checker) {
	c.require(a.Src != a.Dst || *a == NAT{}, ErrBadArgument)
	c.require(!a.Hash || !a.Random, ErrBadArgument)
	c.require(a.MinAddr.BitLen() == a.MaxAddr.BitLen() && !a.MaxAddr.Less(a.MinAddr), ErrBadArgument)
	c.require(a.MinPort <= a.MaxPort && (a.MaxPort == 0 || a.MinAddr.IsValid()), ErrBadArgument)
	switch {
	case a.MinAddr.Is4():
		c.needs(flow.NeedsIPv4)
	case a.MinAddr.Is6():
		c.needs(flow.NeedsIPv6)
	}
}

// CTClear makes the packet untracked.
type CTClear struct{}

var opCTClear = nxScalar(43, 0)

func init() { opCTClear.defineBare("ct_clear", &CTClear{}) }

func (*CTClear) encode(e *encoder) { opCTClear.encode(e, 0) }
func (*CTClear) format(p *printer) { p.s("ct_clear") }
