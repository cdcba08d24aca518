package openflow

import (
	"encoding/binary"
	"fmt"
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// Message is a pointer to one of this package's message structs.
type Message any

// Codec is the switch's side of one connection. Decode must not run
// concurrently with itself, nor a change of a field with anything else.
type Codec struct {
	Version Version
	TLV     *flow.TLVMap

	// WholeTCI sends vlan_tci=0 as it is. OXM has only "no tag", which a switch takes for another match.
	WholeTCI bool

	// Decode keeps these as the peer sets them.
	NXM            bool // 1.0 reports flows with NXM
	FlowModTableID bool // 1.0 flow mods name a table
	PacketInFormat PacketInFormat
	Keep10         bool // see the message of that name

	decoder   decoder
	request   request
	checker   checker
	unchecked bool
	flowMod   *FlowMod
	bundleAdd BundleAdd
	recent    recentActions
}

// MessageLen returns the length that a message's header gives, which a peer may make less than HeaderLen.
func MessageLen(header []byte) int { return int(binary.BigEndian.Uint16(header[2:])) }

// XID returns the transaction id in a message's header.
func XID(header []byte) uint32 { return binary.BigEndian.Uint32(header[4:]) }

// Decode reads one whole message, and makes every check that needs no switch
// state. Its errors wrap an Error. The next call reuses a *FlowMod or a
// *BundleAdd, though not the flow mod's actions.
func (c *Codec) Decode(message []byte) (Message, error) {
	d := &c.decoder
	*d = decoder{b: message, tooShort: ErrBadLen, version: c.Version, tlv: c.TLV}
	k := d.header()
	d.require(len(message) < HeaderLen || MessageLen(message) == len(message), ErrBadLen)
	if d.err != nil {
		return nil, d.err
	}
	form := messageForms[k]
	switch {
	case Version(message[0]) != c.Version && k != kindHello && k != kindError:
		return nil, ErrBadVersion
	case form.decode == nil || !form.versions.Has(c.Version):
		return nil, k.unknown()
	}
	c.request = request{d, c, message}
	m := form.decode(&c.request)
	if d.require(!d.more(), ErrBadLen); d.err != nil {
		return nil, d.err
	}
	if m, ok := m.(interface{ configure(*Codec) }); ok {
		m.configure(c)
	}
	return m, nil
}

// DecodeUnchecked is Decode without the check of a flow's actions against its match.
func (c *Codec) DecodeUnchecked(message []byte) (Message, error) {
	c.unchecked = true
	defer func() { c.unchecked = false }()
	return c.Decode(message)
}

// Encoded is a whole message that is already encoded. It is sent with a new xid.
type Encoded []byte

func (m Encoded) encode(e *encoder) { e.bytes(m[:4]).u32(e.xid).bytes(m[HeaderLen:]) }

// request is a message being decoded.
type request struct {
	*decoder
	codec *Codec
	whole []byte
}

func (r *request) check(list []Action, m *flow.Match, table uint8, within container) {
	if r.codec.unchecked {
		return
	}
	c := &r.codec.checker
	*c = checker{match: m, tlv: r.tlv, table: table, strict: r.version > V10 && !r.has10, err: r.err}
	c.list(list, within)
	r.fail(c.err)
}

// encodable is a message that the switch, or a client of it, sends.
type encodable interface {
	// encode writes whole messages, from start to finish. In a reply, e.kind is already the one that suits the request.
	encode(e *encoder)
}

func (c *Codec) encoder(dst []byte, xid uint32) encoder {
	return encoder{b: dst, version: c.Version, tlv: c.TLV, keep10: c.Keep10, codec: c, xid: xid}
}

func (c *Codec) replyEncoder(dst, request []byte) encoder {
	e := c.encoder(dst, XID(request))
	d := decoder{b: request, version: c.Version}
	e.kind = d.header().reply()
	return e
}

// Append appends a message that answers no request, or nothing if the version lacks it.
func (c *Codec) Append(dst []byte, xid uint32, m Message) []byte {
	e := borrowEncoder(c.encoder(dst, xid))
	m.(encodable).encode(e)
	return e.release()
}

// AppendReply appends the reply to a request that Decode accepted, in as many
// parts as it needs. Only the request's headers matter.
func (c *Codec) AppendReply(dst, request []byte, m Message) []byte {
	e := borrowEncoder(c.replyEncoder(dst, request))
	m.(encodable).encode(e)
	return e.release()
}

// AppendError appends the error that refuses a request.
func (c *Codec) AppendError(dst, request []byte, err error) []byte {
	e := c.encoder(dst, XID(request))
	code := errorOf(err)
	if code == ErrHelloIncompatible || code == ErrHelloPermission {
		request = []byte(err.Error())
	}
	e.error(code, request)
	return e.b
}

// AppendInstructions appends a flow's actions as the version's flow mods and statistics hold them.
func (c *Codec) AppendInstructions(dst []byte, list []Action) []byte {
	e := borrowEncoder(c.encoder(dst, 0))
	e.keep10 = false // callers share the result among the connections of a version
	e.instructions(list)
	return e.release()
}

// Hello opens a connection. It is sent in the highest of its versions.
type Hello struct{ Versions Versions }

const helloBitmap = 1

// Highest returns the latest version of the set.
func (s Versions) Highest() Version { return Version(bits.Len32(uint32(s >> 1))) }

func upTo(v Version) Versions { return 1<<(int(v)+1) - 1<<V10 }

func decodeHello(d *decoder, header Version) *Hello {
	m := &Hello{upTo(header)}
	// Elements that are unknown or broken are to be ignored.
	elements := decoder{b: d.rest()}
	for kind := range elements.properties() {
		if value := elements.rest(); kind == helloBitmap && len(value) >= 4 && number(value[:4])>>1 != 0 {
			m.Versions = Versions(number(value[:4])) &^ 1
		}
	}
	return m
}

func (m *Hello) encode(e *encoder) {
	e.version = m.Versions.Highest()
	if e.start(kindHello); m.Versions != upTo(e.version) {
		e.property32(helloBitmap, uint32(m.Versions))
	}
	e.finish()
}

// Negotiate returns the version to speak, given a peer's first message. On
// failure it returns the version in which to send the error.
func Negotiate(ours Versions, hello []byte) (Version, error) {
	theirs := Version(hello[0])
	fallback := max(min(theirs, ours.Highest()), V10)
	if hello[1] != kindHello.message {
		return fallback, fmt.Errorf("%w: the first message is not a hello", ErrHelloIncompatible)
	}
	offered := decodeHello(&decoder{b: hello[HeaderLen:]}, theirs).Versions
	if ours&offered == 0 {
		return fallback, fmt.Errorf("%w: the switch allows %v, and the peer %v", ErrHelloIncompatible, ours, offered)
	}
	return (ours & offered).Highest(), nil
}

func (v Version) String() string { return fmt.Sprintf("OpenFlow1%d", int(v)-1) }

func (s Versions) String() string {
	var p printer
	for v := V10; v <= s.Highest(); v++ {
		p.option(s.Has(v), "%v", v)
	}
	return string(p.b)
}
