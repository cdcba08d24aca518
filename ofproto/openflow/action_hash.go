package openflow

import (
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// HashFields says what Bundle and Multipath hash.
type HashFields uint16

// The choices of fields.
const (
	HashEthSrc HashFields = iota
	HashSymmetricL4
	HashSymmetricL3L4
	HashSymmetricL3L4UDP
	HashIPSrc
	HashIPDst
	HashSymmetricL3
)

var hashFieldNames = []string{"eth_src", "symmetric_l4", "symmetric_l3l4", "symmetric_l3l4+udp", "nw_src", "nw_dst", "symmetric_l3"}

// BundleAlgorithm is how Bundle picks a live member.
type BundleAlgorithm uint16

// The algorithms.
const (
	BundleActiveBackup BundleAlgorithm = iota
	BundleHRW
)

var bundleAlgorithmNames = []string{"active_backup", "hrw"}

// Bundle picks a live port. It outputs there if Dst.Field is flow.NoField, and
// otherwise stores the port's 16-bit number in Dst.
type Bundle struct {
	Algorithm BundleAlgorithm `journal:"1"`
	Fields    HashFields      `journal:"2"`
	Basis     uint16          `journal:"3"`
	Dst       flow.Subfield   `journal:"4"`
	Members   []Port          `journal:"5"`
}

var opBundle, opBundleLoad = nx(12), nx(13)

const (
	maxBundleMembers = 2048
	memberIsPort     = 0x00000002 // the header of NXM_OF_IN_PORT
)

func init() {
	defineAction(opBundle, atLeast(32), func(d *decoder) Action { return decodeBundle(d, false) })
	defineAction(opBundleLoad, atLeast(32), func(d *decoder) Action { return decodeBundle(d, true) })
	defineWord("bundle", func(p *parser, arg string) Action { return parseBundle(p, arg, false) })
	defineWord("bundle_load", func(p *parser, arg string) Action { return parseBundle(p, arg, true) })
}

func decodeBundle(d *decoder, load bool) Action {
	a := &Bundle{Algorithm: BundleAlgorithm(d.u16()), Fields: HashFields(d.u16()), Basis: d.u16()}
	d.require(d.u32() == memberIsPort, ErrBadArgument)
	n := int(d.u16())
	if load {
		a.Dst = d.subfield()
	} else {
		d.zero(6, ErrBadArgument)
	}
	d.zero(4, ErrBadArgument)
	for ; n > 0 && d.err == nil; n-- {
		a.Members = append(a.Members, d.port16())
	}
	return a
}

func parseBundle(p *parser, arg string, load bool) Action {
	head, members, ok := strings.Cut(strings.Replace(arg, "slaves:", "members:", 1), "members:")
	p.require(ok, "the list of members: is missing")
	args := p.arguments(strings.TrimRight(head, separators), 4+int(bit(load, uint8(1))))
	a := &Bundle{
		Fields: HashFields(p.choice(args[0], hashFieldNames)), Basis: p.u16(args[1]),
		Algorithm: BundleAlgorithm(p.choice(args[2], bundleAlgorithmNames)),
	}
	p.choice(args[3], []string{"ofport"})
	if load {
		a.Dst = p.shortSubfield(args[4])
	}
	for member := range p.pairs(strings.Trim(members, "[]")) {
		a.Members = append(a.Members, p.port(member))
	}
	return a
}

func (a *Bundle) loads() bool { return a.Dst.Field != flow.NoField }

func (a *Bundle) encode(e *encoder) {
	code := opBundle
	if a.loads() {
		code = opBundleLoad
	}
	start := e.open(code)
	e.u16(uint16(a.Algorithm)).u16(uint16(a.Fields)).u16(a.Basis).u32(memberIsPort).u16(uint16(len(a.Members)))
	if a.loads() {
		e.subfield(a.Dst).pad(4)
	} else {
		e.pad(10)
	}
	for _, member := range a.Members {
		e.u16(uint16(member))
	}
	e.closePadded(start)
}

func (a *Bundle) format(p *printer) {
	if p.s("bundle"); a.loads() {
		p.s("_load")
	}
	p.f("(%s,%d,%s,ofport,", nameOf(hashFieldNames, a.Fields), a.Basis, nameOf(bundleAlgorithmNames, a.Algorithm))
	if a.loads() {
		p.subfield(a.Dst).s(",")
	}
	p.s("members:")
	for _, member := range a.Members {
		p.comma().port(member)
	}
	p.s(")")
}

func (a *Bundle) check(c *checker) {
	c.require(a.Fields <= HashSymmetricL3 && a.Algorithm <= BundleHRW && len(a.Members) <= maxBundleMembers, ErrBadArgument)
	if a.loads() {
		c.require(a.Dst.Bits >= 16, ErrBadArgument)
		c.destination(a.Dst)
		c.short(a.Dst)
	}
	c.require(!slices.ContainsFunc(a.Members, func(p Port) bool {
		return p == PortController || p != PortNone && !p.canOutput()
	}), ErrBadOutPort)
}

func (a *Bundle) operands() []flow.Subfield { return []flow.Subfield{a.Dst} }

// MultipathAlgorithm is how Multipath turns a hash into a link.
type MultipathAlgorithm uint16

// The algorithms.
const (
	MultipathModuloN MultipathAlgorithm = iota
	MultipathHashThreshold
	MultipathHRW
	MultipathIterHash
)

var multipathAlgorithmNames = []string{"modulo_n", "hash_threshold", "hrw", "iter_hash"}

// Multipath stores in Dst a link number from 0 to MaxLink.
type Multipath struct {
	Fields    HashFields         `journal:"1"`
	Basis     uint16             `journal:"2"`
	Algorithm MultipathAlgorithm `journal:"3"`
	MaxLink   uint16             `journal:"4"`
	Arg       uint32             `journal:"5"`
	Dst       flow.Subfield      `journal:"6"`
}

var opMultipath = nx(10)

func init() {
	defineAction(opMultipath, 32, func(d *decoder) Action {
		a := &Multipath{Fields: HashFields(d.u16()), Basis: d.u16()}
		d.skip(2)
		a.Algorithm, a.MaxLink, a.Arg = MultipathAlgorithm(d.u16()), d.u16(), d.u32()
		d.skip(2)
		a.Dst = d.subfield()
		return a
	})
	defineWord("multipath", func(p *parser, arg string) Action {
		args := p.arguments(arg, 6)
		links := p.u32(args[3])
		p.require(links >= 1 && links <= 1<<16, "there must be 1 to 65536 links")
		return &Multipath{
			HashFields(p.choice(args[0], hashFieldNames)), p.u16(args[1]), MultipathAlgorithm(p.choice(args[2], multipathAlgorithmNames)),
			uint16(links - 1), p.u32(args[4]), p.shortSubfield(args[5]),
		}
	})
}

func (a *Multipath) encode(e *encoder) {
	start := e.open(opMultipath)
	e.u16(uint16(a.Fields)).u16(a.Basis).pad(2).u16(uint16(a.Algorithm)).u16(a.MaxLink).u32(a.Arg).pad(2)
	e.subfield(a.Dst).closePadded(start)
}

func (a *Multipath) format(p *printer) {
	p.f("multipath(%s,%d,%s,%d,%d,", nameOf(hashFieldNames, a.Fields), a.Basis, nameOf(multipathAlgorithmNames, a.Algorithm), int(a.MaxLink)+1, a.Arg)
	p.subfield(a.Dst).s(")")
}

func (a *Multipath) check(c *checker) {
	c.require(a.Fields <= HashSymmetricL3 && a.Algorithm <= MultipathIterHash && a.MaxLink>>a.Dst.Bits == 0, ErrBadArgument)
	c.destination(a.Dst)
	c.short(a.Dst)
}

func (a *Multipath) operands() []flow.Subfield { return []flow.Subfield{a.Dst} }
