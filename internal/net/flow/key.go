// Package flow defines the flow key, the one table of match fields, and the
// extraction of a key from a frame.
//
// A Key holds no pointers, and every value in it is in network byte order, so
// it can be masked, hashed and compared as plain words. A field that a packet
// lacks is zero. A mask is a Key too.
package flow

import (
	"encoding/binary"
	"unsafe"
)

// U16, U32 and U64 are integers in network byte order.
type (
	U16 [2]byte
	U32 [4]byte
	U64 [8]byte
)

func (v *U16) Get() uint16  { return binary.BigEndian.Uint16(v[:]) }
func (v *U16) Set(n uint16) { binary.BigEndian.PutUint16(v[:], n) }
func (v *U32) Get() uint32  { return binary.BigEndian.Uint32(v[:]) }
func (v *U32) Set(n uint32) { binary.BigEndian.PutUint32(v[:], n) }
func (v *U64) Get() uint64  { return binary.BigEndian.Uint64(v[:]) }
func (v *U64) Set(n uint64) { binary.BigEndian.PutUint64(v[:], n) }

// Addresses, as they stand in a frame.
type (
	MAC  = [6]byte
	IPv4 = [4]byte
	IPv6 = [16]byte
)

// VLANPresent is set in a TCI of the key when the frame has that tag. It takes
// the place of the tag's DEI bit.
const VLANPresent = 0x1000

// Bits of Key.IPFrag.
const (
	FragAny   = 1 << iota // the packet is a fragment
	FragLater             // and not the first, so it has no L4 fields

	// These belong to no field. They let a megaflow that lowers the TTL match
	// every packet that survives it, whatever its TTL is.
	TTLSpent // the TTL of an IP packet is at most one
	TTLLow   // it is less than AmpleTTL
)

// AmpleTTL is the least TTL that is not low. It is a power of two.
const AmpleTTL = 8

// TTLShift is the place of Key.IPTTL in WordIP.
const TTLShift = 8 * (unsafe.Offsetof(Key{}.IPTTL) % 8)

// Bits of Key.CTState.
const (
	CTNew = 1 << iota
	CTEstablished
	CTRelated
	CTReply
	CTInvalid
	CTTracked
	CTSrcNAT
	CTDstNAT
)

// Bits of Key.TunFlags.
const (
	TunOAM = 1 << iota
	TunDontFragment
	TunChecksum
	TunHasKey
	// TunReturned marks an ICMP error that the forwarder has made. Its key is the one that the tunnel sends.
	TunReturned
)

// TunnelType names an encapsulation.
type TunnelType uint8

// The zero TunnelType means that the packet came through no tunnel.
const (
	VXLAN TunnelType = iota + 1
	Geneve
	GRE
	ERSPAN
)

// OverUDP reports whether the encapsulation lies in UDP. The others lie in GRE.
func (t TunnelType) OverUDP() bool { return t == VXLAN || t == Geneve }

// Depths of the header stacks that a key describes.
const (
	MaxVLANs  = 2
	MaxLabels = 3
)

// Key is everything that a packet can be matched on. Each paragraph is a whole
// number of words, and what most packets use comes first, in one cache line.
// The tags name the parts for forwarders of other versions, and never change.
type Key struct {
	_ [0]uint64

	EthDst  MAC `part:"eth_dst"`
	EthSrc  MAC `part:"eth_src"`
	EthType U16 `part:"eth_type"` // the type behind the parsed VLAN tags
	VLANTCI U16 `part:"vlan_tci"` // the outer tag

	IPProto   uint8 `part:"ip_proto"` // or the ARP opcode
	IPTOS     uint8 `part:"ip_tos"`   // DSCP and ECN
	IPTTL     uint8 `part:"ip_ttl"`
	IPFrag    uint8 `part:"ip_frag"`
	IPv6Label U32   `part:"ipv6_label"`

	IPv4Src IPv4 `part:"ipv4_src"` // or the ARP sender's
	IPv4Dst IPv4 `part:"ipv4_dst"` // or the ARP target's

	L4Src    U16 `part:"l4_src"` // or the type of ICMP, ICMPv6 or IGMP
	L4Dst    U16 `part:"l4_dst"` // or its code
	TCPFlags U16 `part:"tcp_flags"`
	_        [2]byte

	InPort   U32 `part:"in_port"` // a datapath port in the forwarder, an OpenFlow port in the pipeline
	RecircID U32 `part:"recirc_id"`

	CTState U16 `part:"ct_state"`
	CTZone  U16 `part:"ct_zone"`
	CTMark  U32 `part:"ct_mark"`

	PktMark U32 `part:"pkt_mark"`
	DPHash  U32 `part:"dp_hash"`

	// Less common headers.

	IPv6Src IPv6 `part:"ipv6_src"`
	IPv6Dst IPv6 `part:"ipv6_dst"`

	VLANTPID     U16 `part:"vlan_tpid"`
	InnerVLANTCI U16 `part:"inner_tci"`
	InnerTPID    U16 `part:"inner_tpid"`
	_            [2]byte

	MPLS [MaxLabels]U32 `part:"mpls"` // whole label stack entries, outermost first
	_    [4]byte

	ARPSHA MAC `part:"arp_sha"` // or the source link-layer option of neighbour discovery
	_      [2]byte
	ARPTHA MAC `part:"arp_tha"` // or its target link-layer option
	_      [2]byte

	NDTarget IPv6 `part:"nd_target"`

	// Less common metadata.

	Priority U32 `part:"priority"` // the queue that set_queue chose
	_        [4]byte

	CTLabel [16]byte `part:"ct_label"`

	// The connection's tuple in its original direction.
	CTProto   uint8 `part:"ct_proto"`
	_         [3]byte
	CTL4Src   U16  `part:"ct_l4_src"`
	CTL4Dst   U16  `part:"ct_l4_dst"`
	CTIPv4Src IPv4 `part:"ct_ipv4_src"`
	CTIPv4Dst IPv4 `part:"ct_ipv4_dst"`
	CTIPv6Src IPv6 `part:"ct_ipv6_src"`
	CTIPv6Dst IPv6 `part:"ct_ipv6_dst"`

	TunID U64 `part:"tun_id"`

	TunIPv4Src IPv4 `part:"tun_ipv4_src"`
	TunIPv4Dst IPv4 `part:"tun_ipv4_dst"`

	TunType    TunnelType `part:"tun_type"`
	TunTOS     uint8      `part:"tun_tos"`
	TunTTL     uint8      `part:"tun_ttl"`
	TunOptsLen uint8      `part:"tun_opts_len"` // bytes of raw Geneve options in TunOpts
	TunFlags   U16        `part:"tun_flags"`
	TunUDPDst  U16        `part:"tun_udp_dst"`

	TunIPv6Src IPv6 `part:"tun_ipv6_src"`
	TunIPv6Dst IPv6 `part:"tun_ipv6_dst"`

	TunERSPAN U32 `part:"tun_erspan"` // see ERSPANPart
	_         [4]byte

	// In the forwarder, the Geneve options as they arrived. In the pipeline,
	// the tun_metadata fields, placed by the bridge's TLV map.
	TunOpts [256]byte `part:"tun_opts"`

	// The rest belongs to the OpenFlow pipeline. The forwarder has it only from
	// the search of a resident table on, and then the last word is WordLeaf.

	TunOptsPresent U64          `part:"tun_opts_present"` // bit n: tun_metadata<n> has a value
	Metadata       U64          `part:"metadata"`
	Regs           [NumRegs]U32 `part:"regs"`
	ConjID         U32
	ActsetOutput   U32
}

// Word is the index of a 64-bit word of a Key.
type Word uint8

// NumWords counts the words of a Key. A packet that arrives has only the first DatapathWords.
const (
	NumWords      = int(unsafe.Sizeof(Key{}) / 8)
	DatapathWords = int(unsafe.Offsetof(Key{}.TunOptsPresent) / 8)
)

// The words in which fields begin.
const (
	WordEthDst    = Word(unsafe.Offsetof(Key{}.EthDst) / 8)
	WordEthType   = Word(unsafe.Offsetof(Key{}.EthType) / 8)
	WordIP        = Word(unsafe.Offsetof(Key{}.IPProto) / 8)
	WordIPv4      = Word(unsafe.Offsetof(Key{}.IPv4Src) / 8)
	WordL4        = Word(unsafe.Offsetof(Key{}.L4Src) / 8)
	WordInPort    = Word(unsafe.Offsetof(Key{}.InPort) / 8)
	WordCT        = Word(unsafe.Offsetof(Key{}.CTState) / 8)
	WordPktMark   = Word(unsafe.Offsetof(Key{}.PktMark) / 8)
	WordIPv6Src   = Word(unsafe.Offsetof(Key{}.IPv6Src) / 8)
	WordIPv6Dst   = Word(unsafe.Offsetof(Key{}.IPv6Dst) / 8)
	WordVLANTPID  = Word(unsafe.Offsetof(Key{}.VLANTPID) / 8)
	WordMPLS      = Word(unsafe.Offsetof(Key{}.MPLS) / 8)
	WordARPSHA    = Word(unsafe.Offsetof(Key{}.ARPSHA) / 8)
	WordARPTHA    = Word(unsafe.Offsetof(Key{}.ARPTHA) / 8)
	WordNDTarget  = Word(unsafe.Offsetof(Key{}.NDTarget) / 8)
	WordPriority  = Word(unsafe.Offsetof(Key{}.Priority) / 8)
	WordCTLabel   = Word(unsafe.Offsetof(Key{}.CTLabel) / 8)
	WordCTTuple   = Word(unsafe.Offsetof(Key{}.CTProto) / 8)
	WordTunID     = Word(unsafe.Offsetof(Key{}.TunID) / 8)
	WordTunIPv4   = Word(unsafe.Offsetof(Key{}.TunIPv4Src) / 8)
	WordTunIPv6   = Word(unsafe.Offsetof(Key{}.TunIPv6Src) / 8)
	WordTunERSPAN = Word(unsafe.Offsetof(Key{}.TunERSPAN) / 8)
	WordTunOpts   = Word(unsafe.Offsetof(Key{}.TunOpts) / 8)
	WordMetadata  = Word(unsafe.Offsetof(Key{}.Metadata) / 8)
	WordConjID    = Word(unsafe.Offsetof(Key{}.ConjID) / 8)
	// WordLeaf holds, in the forwarder, what the last search of a resident table found.
	WordLeaf = WordConjID
)

// Words views the key as words in the machine's byte order.
func (k *Key) Words() *[NumWords]uint64 { return (*[NumWords]uint64)(unsafe.Pointer(k)) }

// Bytes views the key as bytes.
func (k *Key) Bytes() *[NumWords * 8]byte { return (*[NumWords * 8]byte)(unsafe.Pointer(k)) }

// IsFragment reports whether the packet is an IP fragment.
func (k *Key) IsFragment() bool { return k.IPFrag&FragAny != 0 }

// SetTTL sets IPTTL, and the bits that follow from it.
func (k *Key) SetTTL(ttl uint8) { k.IPTTL, k.IPFrag = ttl, k.IPFrag&^(TTLSpent|TTLLow)|gradeOf(ttl) }

func gradeOf(ttl uint8) uint8 {
	switch {
	case ttl >= AmpleTTL:
		return 0
	case ttl > 1:
		return TTLLow
	}
	return TTLLow | TTLSpent
}

// ClearConntrack makes the packet untracked.
func (k *Key) ClearConntrack() {
	k.Words()[WordCT] = 0
	clear(k.Words()[WordCTLabel:WordTunID])
}

// Stage is a step of a staged lookup.
type Stage uint8

// The stages, in the order of lookup.
const (
	StageMetadata Stage = iota
	StageL2
	StageL3
	StageL4
	NumStages
)

// Stage returns the stage at which a lookup reads the word.
func (w Word) Stage() Stage {
	switch w {
	case WordEthDst, WordEthType, WordVLANTPID, WordMPLS, WordMPLS + 1:
		return StageL2
	case WordIP, WordIPv4, WordIPv6Src, WordIPv6Src + 1, WordIPv6Dst, WordIPv6Dst + 1, WordARPSHA, WordARPTHA:
		return StageL3
	case WordL4, WordNDTarget, WordNDTarget + 1:
		return StageL4
	}
	return StageMetadata
}
