package conntrack

import (
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

var useKernel = cpu.X86.HasAVX2 && cpu.X86.HasBMI2

// What the kernels need of other packages.
//
//nolint:unused // the assembly reads them through go_asm.h
const (
	bufferStart, bufferFlags = packet.StartOffset, unsafe.Offsetof(packet.Buffer{}.Flags)
	bufferL3, bufferL4       = unsafe.Offsetof(packet.Buffer{}.Layers), unsafe.Offsetof(packet.Buffer{}.Layers) + 2
	bufferType, offloadBit   = unsafe.Offsetof(packet.Buffer{}.PacketType), packet.OffloadFlagBit

	checksumVerdicts, checksumsGood = packet.ChecksumVerdicts, packet.ChecksumsGood
	typeTCP, typeUDP                = packet.TypeTCP, packet.TypeUDP
	ipv4Len, protoTCP, protoUDP     = packet.IPv4Len, packet.ProtoTCP, packet.ProtoUDP

	packetBuf, keyIP = unsafe.Offsetof(flow.Packet{}.Buf), unsafe.Offsetof(flow.Packet{}.IPProto)
	keyIPv4, keyL4   = unsafe.Offsetof(flow.Packet{}.IPv4Src), unsafe.Offsetof(flow.Packet{}.L4Src)
	keyCTState       = unsafe.Offsetof(flow.Packet{}.CTState) + 1
	tracked, invalid = flow.CTTracked, flow.CTInvalid
	fragmentBit      = flow.FragAny << 24 // of flow.WordIP
)

// Up to so many bytes, the kernel sums a segment faster than packet.Sum does.
//
//nolint:unused // likewise
const shortSegment = 192

// screenKernel hashes and screens the IPv4 packets that are plain and short, or need no check of
// their checksums, and prefetches their buckets. It returns the set of all others. Zones has a step of 0 or 2 bytes.
//
//go:noescape
func screenKernel(s *secret, l level, packets []*flow.Packet, zones *uint16, step uintptr, hashes *uint32) (others uint64)

// guessKernel is level.guess, and prefetches the connections.
//
//go:noescape
func guessKernel(l level, hashes []uint32, offsets *uintptr, connections *connection)
