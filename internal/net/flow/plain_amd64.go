package flow

import (
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

var useKernel = cpu.X86.HasAVX2

// Offsets for the kernels.
//
//nolint:unused // the assembly reads them through go_asm.h
const (
	bufferStart  = packet.StartOffset
	bufferLen    = packet.LenOffset
	plainL4In6   = plainL3 + packet.IPv6Len
	tagLen       = packet.VLANLen
	loadedTag    = packet.EthVLAN>>8 | packet.EthVLAN&0xff<<8
	bufferLayers = unsafe.Offsetof(packet.Buffer{}.Layers)
)

// The kernels clear these runs of words whole.
var _ = [...][9 + 8]byte{[WordTunID - WordPriority + WordTunOpts - WordTunID]byte{}, [WordTunID - WordPriority + 8]byte{}}

// The kernels take at least one packet.

//go:noescape
func parseKernel(packets []*Packet, stale Residue) (others uint64)

//go:noescape
func admitKernel(packets []*Packet, frames **packet.Buffer, origin uint64) (others, bytes uint64)

//go:noescape
func sift(s *Sieve, frames []*packet.Buffer, rows *Row) (count int, bytes uint64)
