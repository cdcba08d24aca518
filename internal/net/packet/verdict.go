package packet

// What a NIC says of a frame that it has received, in DPDK's values.
const (
	ChecksumVerdicts, ChecksumsGood = 0x198, 0x180         // of Flags
	TypeOfPayload, TypeTCP, TypeUDP = 0xff00, 0x100, 0x200 // of PacketType
)

// Vouched reports whether a NIC has found the IP and L4 checksums of a parsed frame to be right.
// Some call good whatever they have not checked, so they are believed only of plain TCP, and of
// plain UDP over IPv4.
func (b *Buffer) Vouched() bool {
	if b.Flags&ChecksumVerdicts != ChecksumsGood {
		return false
	}
	payload, ipLen := b.PacketType&TypeOfPayload, b.Layers.L4-b.Layers.L3
	return payload == TypeTCP && (ipLen == IPv4Len || ipLen == IPv6Len) || payload == TypeUDP && ipLen == IPv4Len
}

// ForgetVerdict is for a frame that is no longer the one that the NIC checked, or that the switch encapsulated.
func (b *Buffer) ForgetVerdict() { b.Flags &^= ChecksumVerdicts | encapsulatedFlag }
