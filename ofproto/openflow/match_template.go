package openflow

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// matchTemplate is the wire form of the latest match of a dump. The next one
// mostly has the same fields, and then only their values need to be written.
type matchTemplate struct {
	mask  flow.Key
	kind  packetKind
	wire  []byte
	slots []valueSlot
}

// packetKind holds the values that decide which fields a match has, and in which form.
type packetKind struct {
	ethType, vlanTCI, ctState flow.U16
	icmpType, icmpCode        flow.U16
	proto, frag               uint8
}

type valueSlot struct {
	field    flow.FieldID
	at, size int
}

func packetKindOf(k *flow.Key) packetKind {
	kind := packetKind{ethType: k.EthType, vlanTCI: k.VLANTCI, ctState: k.CTState, proto: k.IPProto, frag: k.IPFrag}
	if k.IPProto == packet.ProtoICMPv6 {
		kind.icmpType, kind.icmpCode = k.L4Src, k.L4Dst
	}
	return kind
}

func (t *matchTemplate) write(e *encoder, m *flow.Match, version Version) {
	start, kind := len(e.b), packetKindOf(&m.Key)
	if kind == t.kind && *m.Mask.Words() == *t.mask.Words() {
		wire := e.bytes(t.wire).b[start:]
		for _, slot := range t.slots {
			slot.field.Read(&m.Key, e.tlv, wire[slot.at:][:slot.size])
		}
		return
	}
	t.mask, t.kind, t.slots = m.Mask, kind, t.slots[:0]
	e.eachField(m, version)
	t.wire = append(t.wire[:0], e.b[start:]...)
	for i := range t.slots {
		t.slots[i].at -= start
	}
}

// note records where the encoder has written a field's value.
func (t *matchTemplate) note(field flow.FieldID, at, size int) {
	if t != nil {
		t.slots = append(t.slots, valueSlot{field, at, size})
	}
}
