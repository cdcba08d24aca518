package flow

import (
	"slices"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// NSH views the fixed part of a network service header, which lies in the place of MPLS labels. It has no length.
func (k *Key) NSH() *packet.NSH { return (*packet.NSH)(k.Bytes()[8*int(WordMPLS):]) }

// NSHContext views its metadata of type 1, which lies in the place of NDTarget.
func (k *Key) NSHContext() *[packet.NSHType1Len - packet.NSHLen]byte { return &k.NDTarget }

func (k *Key) extractNSH(l3 []byte) int {
	h, whole := packet.AsNSH(l3)
	if !whole {
		return noL3
	}
	*k.NSH() = *h
	if k.NSH().SetLen(0); h.MetadataType() == packet.NSHType1 {
		copy(k.NSHContext()[:], l3[packet.NSHLen:])
	}
	return noL4
}

// StoreNSH writes the key's fields to a whole header.
func (k *Key) StoreNSH(l3 []byte) {
	h := (*packet.NSH)(l3)
	length := h.Len()
	*h = *k.NSH()
	if h.SetLen(length); h.MetadataType() == packet.NSHType1 {
		copy(l3[packet.NSHLen:length], k.NSHContext()[:])
	}
}

func (k *Key) appendNSH(frame []byte) []byte {
	h, context := *k.NSH(), k.NSHContext()[:]
	if h.MetadataType() != packet.NSHType1 {
		context = nil
	}
	h.SetLen(packet.NSHLen + len(context))
	return slices.Concat(frame, h[:], context)
}
