package packet

import "golang.org/x/sys/cpu"

var hasSumKernel = cpu.X86.HasAVX2

// sumBlocks sums one or more whole blocks.
//
//go:noescape
func sumBlocks(data []byte) uint64

// copyBlocks is sumBlocks, and also copies them.
//
//go:noescape
func copyBlocks(to *byte, data []byte) uint64
