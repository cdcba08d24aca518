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
	bufferLayers = unsafe.Offsetof(packet.Buffer{}.Layers)
)

func parsePlain(packets []*Packet, stale Residue) int {
	if useKernel {
		return parsePlainAVX2(packets, stale)
	}
	return parsePlainPortable(packets, stale)
}

//go:noescape
func parsePlainAVX2(packets []*Packet, stale Residue) int

func hasSieve() bool { return useKernel }

//go:noescape
func sift(s *Sieve, frames []*packet.Buffer, rows *Row) (count int, bytes uint64)
