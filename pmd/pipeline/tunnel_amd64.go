package pipeline

import (
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

var useKernel = cpu.X86.HasAVX2 && cpu.X86.HasBMI2

// What the kernels need of other packages.
//
//nolint:unused // the assembly reads them through go_asm.h
const (
	bufferStart, bufferLen, bufferDataLen = packet.StartOffset, packet.LenOffset, packet.DataLenOffset
	bufferFlags, bufferLayers             = unsafe.Offsetof(packet.Buffer{}.Flags), unsafe.Offsetof(packet.Buffer{}.Layers)
	offloadBit, encapsulatedBit           = packet.OffloadFlagBit, packet.EncapsulatedFlagBit
	checksumVerdicts                      = packet.ChecksumVerdicts

	packetBuf, packetResidue, packetProgram = unsafe.Offsetof(flow.Packet{}.Buf), unsafe.Offsetof(flow.Packet{}.Residue), unsafe.Offsetof(flow.Packet{}.Program)
	residueMetadata, residueTunnel          = flow.ResidueMetadata, flow.ResidueTunnel

	keyEthType, keyIP       = unsafe.Offsetof(flow.Packet{}.EthType), unsafe.Offsetof(flow.Packet{}.IPProto)
	keyIPv4, keyL4          = unsafe.Offsetof(flow.Packet{}.IPv4Src), unsafe.Offsetof(flow.Packet{}.L4Src)
	keyCT, keyCTLabel       = unsafe.Offsetof(flow.Packet{}.CTState), unsafe.Offsetof(flow.Packet{}.CTLabel)
	keyTunID, keyTunIPv4    = unsafe.Offsetof(flow.Packet{}.TunID), unsafe.Offsetof(flow.Packet{}.TunIPv4Src)
	keyTunType, keyTunFlags = unsafe.Offsetof(flow.Packet{}.TunType), unsafe.Offsetof(flow.Packet{}.TunFlags)
	fragmentBit             = flow.FragAny << 24 // of flow.WordIP
	vxlan, hasKey           = flow.VXLAN, flow.TunHasKey

	templateBytes, templateIPSum = unsafe.Sizeof(datapath.TunnelTemplate{}), unsafe.Offsetof(datapath.TunnelTemplate{}.IPSum)

	outerL3, outerL4 = packet.EthernetLen, packet.EthernetLen + packet.IPv4Len
	protoUDP         = packet.ProtoUDP
)

// pushKernel is pushTunnel for short headers of UDP over IPv4, but for what follows encapsulate. It
// stops at a packet that is no whole IPv4, or is not ready as it is, and returns the number of those before.
//
//go:noescape
func pushKernel(group []*flow.Packet, first *datapath.TunnelTemplate, mask uint32, headerLen int) int

// popKernel opens plain VXLAN over IPv4 with no UDP checksum. It stops at a packet that is
// anything else, or has metadata, and returns the number of those before.
//
//go:noescape
func popKernel(group []*flow.Packet) int
