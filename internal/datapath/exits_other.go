//go:build !amd64

package datapath

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// There is no kernel, so nothing calls it.
var useKernel = false

func sortFrames(*Exits, unsafe.Pointer, []*packet.Buffer, *ProgramRef) (uint64, Edits) { return 0, 0 }
