package openflow

import (
	"encoding/binary"
	"fmt"
)

// kind is what a message's headers say that it is.
type kind struct {
	message uint8  // numbered as in 1.1 and later
	stats   uint16 // of a multipart message
	vendor  uint32
	subtype uint32
}

// The types of messages that have further headers.
const (
	typeVendor           = 4
	typeMultipartRequest = 18
	typeMultipartReply   = 19

	statsVendor   = 0xffff
	multipartMore = 1
)

// 1.1 inserted the group and table mods into the numbering of 1.0.
const (
	typeGroupMod = 15
	typePortMod  = 16
	typeTableMod = 17
)

func standard(message uint8) kind { return kind{message: message} }
func nxt(subtype uint32) kind {
	return kind{message: typeVendor, vendor: vendorNicira, subtype: subtype}
}
func onft(subtype uint32) kind    { return kind{message: typeVendor, vendor: vendorONF, subtype: subtype} }
func multipart(stats uint16) kind { return kind{message: typeMultipartRequest, stats: stats} }

func vendorMultipart(vendor, subtype uint32) kind {
	return kind{typeMultipartRequest, statsVendor, vendor, subtype}
}

func nxst(subtype uint32) kind { return vendorMultipart(vendorNicira, subtype) }

var kindHello, kindError = standard(0), standard(1)

// IsChange reports whether a message, sound or not, claims to be a flow, group, meter or port mod.
func IsChange(message []byte) bool {
	d := decoder{b: message, tooShort: ErrBadLen}
	switch d.header() {
	case kindFlowMod, kindFlowModNX, kindGroupMod, kindGroupModNX, kindMeterMod, kindPortMod:
		return true
	}
	return false
}

// IsEchoRequest reports whether a message is one, in any version.
func IsEchoRequest(message []byte) bool { return message[1] == kindEchoRequest.message }

// IsError reports whether a message, sound or not, claims to be an error.
func IsError(message []byte) bool { return message[1] == kindError.message }

// RequestPart reports whether a message is a multipart request of a version that
// lets those come in parts, and whether another part follows.
func (c *Codec) RequestPart(message []byte) (isPart, more bool) {
	isPart = message[1] == typeMultipartRequest && c.Version >= V13 && len(message) >= HeaderLen+4
	return isPart, isPart && hasMoreParts(message)
}

func hasMoreParts(message []byte) bool { return message[HeaderLen+3]&multipartMore != 0 }

func (k kind) isMultipart() bool {
	return k.message == typeMultipartRequest || k.message == typeMultipartReply
}

func (k kind) reply() kind {
	switch {
	case k == kindBundleControl || k == kindBundleControlONF:
	case k.message == typeVendor:
		k.subtype++
	default:
		k.message++
	}
	return k
}

func (k kind) unknown() error {
	switch {
	case k.vendor == vendorNicira || k.vendor == vendorONF:
		return fmt.Errorf("%w: extension %d is not supported", ErrBadSubtype, k.subtype)
	case k.message == typeVendor || k.stats == statsVendor:
		return fmt.Errorf("%w: vendor %#x is not supported", ErrBadVendor, k.vendor)
	case k.message == typeMultipartRequest:
		return fmt.Errorf("%w: multipart request %d is not supported", ErrBadMultipart, k.stats)
	}
	return ErrBadType
}

// messageForm reads the body of one kind of message.
type messageForm struct {
	versions Versions
	decode   func(*request) Message
}

var messageForms = map[kind]messageForm{}

func since(v Version) Versions             { return between(v, V15) }
func between(first, last Version) Versions { return upTo(last) &^ upTo(first-1) }

func defineMessage(k kind, versions Versions, decode func(*request) Message) {
	messageForms[k] = messageForm{versions, decode}
}

// bare decodes a message that has no body.
func bare[T any](*request) Message { return new(T) }

func (d *decoder) header() (k kind) {
	d.skip(1)
	if k.message = d.u8(); d.version == V10 && k.message >= typeGroupMod && k.message < 0xfe {
		k.message += 1 + bit(k.message > typeGroupMod, uint8(1))
	}
	d.skip(6)
	if k.isMultipart() {
		k.stats = d.u16()
		if d.skip(2); d.version > V10 {
			d.skip(4)
		}
	}
	if k.message == typeVendor || k.stats == statsVendor {
		if k.vendor = d.u32(); k.vendor == vendorNicira || k.vendor == vendorONF {
			k.subtype = d.u32()
			if k.isMultipart() && d.version == V10 {
				d.skip(4)
			}
		}
	}
	return k
}

// start writes the headers of a message, for finish to end.
func (e *encoder) start(k kind) *encoder {
	e.kind, e.message = k, len(e.b)
	message := k.message
	if e.version == V10 && message >= typePortMod {
		message -= 1 + bit(message > typeTableMod, uint8(1))
	}
	e.u8(uint8(e.version)).u8(message).u16(0).u32(e.xid)
	if k.isMultipart() {
		if e.u16(k.stats).u16(0); e.version > V10 {
			e.pad(4)
		}
	}
	if k.vendor != 0 {
		if e.u32(k.vendor).u32(k.subtype); k.isMultipart() && e.version == V10 {
			e.pad(4)
		}
	}
	return e
}

// startReply starts the message that answers the request.
func (e *encoder) startReply() *encoder { return e.start(e.kind) }

// room returns how many more bytes the message can hold.
func (e *encoder) room() int { return MaxMessageLen - (len(e.b) - e.message) }

// finish ends a message. One that has outgrown the protocol's limit cannot be sent, and is taken back.
func (e *encoder) finish() {
	if e.room() < 0 {
		e.b = e.b[:e.message]
		return
	}
	e.setLength(e.message+2, e.message)
}

// maxItemLen is the longest item that fits in a multipart reply of any kind.
const maxItemLen = MaxMessageLen - 24

// closeItem ends an item of a multipart reply, and moves it to a new part if it does not fit in this one.
func (e *encoder) closeItem(start int) {
	if e.room() >= 0 {
		return
	}
	item := append([]byte(nil), e.b[start:]...)
	e.b = e.b[:start]
	binary.BigEndian.PutUint16(e.b[e.message+HeaderLen+2:], multipartMore)
	e.finish()
	e.startReply().bytes(item)
}

// replyWith writes a multipart reply of items. Each function is told where its item starts.
func replyWith[T any](e *encoder, items []T, write func(item *T, e *encoder, start int)) {
	e.startReply()
	for i := range items {
		start := len(e.b)
		write(&items[i], e, start)
		e.closeItem(start)
	}
	e.finish()
}
