package datapath

import (
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

var useKernel = cpu.X86.HasAVX2

// Offsets for the kernel.
//
//nolint:unused // the assembly reads them through go_asm.h
const (
	bufferStart = packet.StartOffset
	bufferL3    = unsafe.Offsetof(packet.Buffer{}.Layers)
)

// sortFrames shifts a bit for each frame into taken, which is set unless the frame is left to the interpreter.
//
//go:noescape
func sortFrames(x *Exits, code unsafe.Pointer, frames []*packet.Buffer, programs *ProgramRef) (taken uint64, edits Edits)
