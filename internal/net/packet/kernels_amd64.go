package packet

import (
	"unsafe"

	"golang.org/x/sys/cpu"
)

var useKernel = cpu.X86.HasAVX2

// sumBlocks sums one or more whole blocks.
//
//go:noescape
func sumBlocks(data []byte) uint64

// copyBlocks is sumBlocks, and also copies them.
//
//go:noescape
func copyBlocks(to *byte, data []byte) uint64

// surveyKernel takes at least two frames, and at most a burst.
//
//go:noescape
func surveyKernel(frames []*Buffer) Survey

const _ = -(LenOffset - unsafe.Offsetof(Buffer{}.Flags) - 12) // where it expects the length
