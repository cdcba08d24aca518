package flow

import (
	"fmt"
	"strings"
)

// FieldID names a row of the field table. The order is the one in which a
// match is written out.
type FieldID uint8

// Sizes of the families of fields. Their members have consecutive ids.
const (
	NumRegs        = 32
	NumXRegs       = NumRegs / 2
	NumXXRegs      = NumRegs / 4
	NumTunMetadata = 64
)

// The fields. Some are other views of the same bits of a Key.
const (
	NoField FieldID = iota
	FieldPktMark
	FieldRecircID
	FieldDPHash
	FieldConjID
	FieldPriority
	FieldActsetOutput
	FieldCTState
	FieldCTZone
	FieldCTMark
	FieldCTLabel
	FieldCTIPv4Src
	FieldCTIPv4Dst
	FieldCTIPv6Src
	FieldCTIPv6Dst
	FieldCTProto
	FieldCTL4Src
	FieldCTL4Dst
	FieldPacketType
	FieldReg0
	FieldXReg0  = FieldReg0 + NumRegs
	FieldXXReg0 = FieldXReg0 + NumXRegs
)

// The fields that follow the registers.
const (
	FieldTunID FieldID = FieldXXReg0 + NumXXRegs + iota
	FieldTunSrc
	FieldTunDst
	FieldTunIPv6Src
	FieldTunIPv6Dst
	FieldTunTOS
	FieldTunTTL
	FieldTunERSPANVersion
	FieldTunERSPANIndex
	FieldTunERSPANDirection
	FieldTunERSPANHardware
	FieldTunFlags
	FieldTunMetadata0
)

// The fields that follow the tunnel options.
const (
	FieldMetadata  FieldID = FieldTunMetadata0 + NumTunMetadata + iota
	FieldInPort            // 16 bits
	FieldInPortOXM         // 32 bits
	FieldVLANTCI
	FieldDLVLAN
	FieldVLANVID
	FieldDLVLANPCP
	FieldVLANPCP
	FieldEthSrc
	FieldEthDst
	FieldEthType
	FieldIPv6Src
	FieldIPv6Dst
	FieldIPv6Label
	FieldARPSPA
	FieldARPTPA
	FieldIPv4Src
	FieldIPv4Dst
	FieldARPOp
	FieldIPProto
	FieldARPSHA
	FieldARPTHA
	FieldIPTOS // DSCP, in place
	FieldIPDSCP
	FieldIPECN
	FieldIPTTL
	FieldMPLSLabel
	FieldMPLSTC
	FieldMPLSTTL
	FieldMPLSBOS
	FieldNSHFlags
	FieldNSHTTL
	FieldNSHMetadataType
	FieldNSHNext
	FieldNSHPath
	FieldNSHIndex
	FieldNSHC1
	FieldNSHC2
	FieldNSHC3
	FieldNSHC4
	FieldIPFrag
	FieldICMPType
	FieldICMPCode
	FieldICMPv6Type
	FieldICMPv6Code
	FieldNDTarget
	FieldNDSLL
	FieldNDTLL
	FieldTCPSrc
	FieldTCPDst
	FieldUDPSrc
	FieldUDPDst
	FieldSCTPSrc
	FieldSCTPDst
	FieldL4Src // of TCP, UDP or SCTP, as mod_tp_src sets it
	FieldL4Dst
	FieldTCPFlags
	NumFields
)

// MaxFieldBytes is the width of the widest field.
const MaxFieldBytes = 124

// Notation is how a field's values are written.
type Notation uint8

// The notations.
const (
	Hex Notation = iota
	Decimal
	EthernetAddress
	IPv4Address
	IPv6Address
	PortNumber
	CTStateFlags
	TCPFlagNames
	TunnelFlagNames
	FragmentName
	PacketTypePair
)

// Traits say what can be done with a field.
type Traits uint8

// The traits.
const (
	Maskable Traits = 1 << iota
	Writable
	Pipeline // not read from the packet's headers
	View     // Match.Fields reports these bits under another field
)

// Code is one of the NXM or OXM headers that name a field on the wire.
type Code struct {
	Name         string
	Class        uint16
	Number       uint8
	Since        uint8  // the first wire version that prefers this code; 0 for NXM
	Experimenter uint32 // if Class is 0xffff
}

// Field is a row of the field table.
type Field struct {
	ID          FieldID
	Name, Alias string
	Bytes       int // the width on the wire; for tun_metadata, the greatest
	Bits        int // the low bits that may be set
	Notation    Notation
	Needs       Prereq
	Traits      Traits
	Codes       []Code // oldest first

	at    place
	spots []spot // see Layout
}

// place says that the field's bits from skip up to skip+bits are in the key,
// the lowest of them shift bits above the bottom of the byte before end.
type place struct{ end, shift, skip, bits int }

// Field returns the field's row.
func (id FieldID) Field() *Field { return &fields[id] }

func (id FieldID) String() string { return fields[id].Name }

// Is reports whether the field has all the traits.
func (id FieldID) Is(t Traits) bool { return fields[id].Traits&t == t }

// IsTunMetadata reports whether a TLVMap places the field.
func (id FieldID) IsTunMetadata() bool { return id-FieldTunMetadata0 < NumTunMetadata }

// Size returns the field's width in bytes: 0 for a tun_metadata that is not mapped.
func (id FieldID) Size(tlv *TLVMap) int {
	if id.IsTunMetadata() {
		return id.place(tlv).bits / 8
	}
	return fields[id].Bytes
}

// Whole returns all the bits of the field.
func (id FieldID) Whole(tlv *TLVMap) Subfield {
	if id.IsTunMetadata() {
		return Subfield{Field: id, Bits: uint16(id.place(tlv).bits)}
	}
	return Subfield{Field: id, Bits: uint16(fields[id].Bits)}
}

// Code returns the header that names the field to a peer of a wire version, or nil if it has none.
func (id FieldID) Code(version uint8) *Code {
	codes := fields[id].Codes
	if len(codes) == 0 {
		return nil
	}
	i := len(codes) - 1
	for i > 0 && codes[i].Since > version {
		i--
	}
	return &codes[i]
}

func (id FieldID) place(tlv *TLVMap) place {
	if id.IsTunMetadata() {
		return tlv.place(uint8(id - FieldTunMetadata0))
	}
	return fields[id].at
}

// FieldByName finds a field by its name, its alias or the name of one of its codes.
func FieldByName(name string) FieldID {
	if id, ok := fieldNames[name]; ok {
		return id
	}
	return fieldNames[strings.TrimSuffix(name, "_W")]
}

// FieldByCode finds a field by its header on the wire.
func FieldByCode(class uint16, number uint8, experimenter uint32) FieldID {
	if i := classIndex(class, experimenter); i >= 0 {
		return fieldCodes[i][number&0x7f]
	}
	return NoField
}

// The classes of codes.
const (
	classNXM0         = 0x0000
	classNXM1         = 0x0001
	classBasic        = 0x8000
	classPacketRegs   = 0x8001
	ClassExperimenter = 0xffff

	experimenterONF    = 0x4f4e4600
	experimenterNicira = 0x2320
	experimenterNSH    = 0x005ad650
)

func classIndex(class uint16, experimenter uint32) int {
	switch {
	case class&0x7ffe == 0:
		return int(class>>14 | class&1)
	case class == ClassExperimenter && experimenter == experimenterONF:
		return 4
	case class == ClassExperimenter && experimenter == experimenterNicira:
		return 5
	case class == ClassExperimenter && experimenter == experimenterNSH:
		return 6
	}
	return -1
}

var fieldNames, fieldCodes = indexFields()

func indexFields() (names map[string]FieldID, codes [7][128]FieldID) {
	names = make(map[string]FieldID)
	for id := NumFields - 1; id > NoField; id-- {
		f := &fields[id]
		names[f.Name], names[f.Alias] = id, id
		for _, c := range f.Codes {
			names[c.Name] = id
			codes[classIndex(c.Class, c.Experimenter)][c.Number] = id
		}
	}
	delete(names, "")
	return names, codes
}

// AppendBinary appends the field's name, which unlike its number is the same in every version.
func (id FieldID) AppendBinary(b []byte) ([]byte, error) { return append(b, fields[id].Name...), nil }

// UnmarshalBinary reads what AppendBinary wrote.
func (id *FieldID) UnmarshalBinary(name []byte) error {
	for *id = fieldNames[string(name)]; fields[*id].Name != string(name); { // an alias has taken the name
		if *id++; *id == NumFields {
			*id = NoField
			return fmt.Errorf("there is no field %q", name)
		}
	}
	return nil
}
