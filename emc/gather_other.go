//go:build !amd64

package emc

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// There are no kernels, so nothing calls these.
var useKernel = false

func gatherNarrow(*Cache, []*flow.Packet, unsafe.Pointer)                {}
func gatherWide(*Cache, []*flow.Packet, unsafe.Pointer)                  {}
func placeNarrow(*Cache, unsafe.Pointer, int)                            {}
func findNarrow(*Cache, unsafe.Pointer, unsafe.Pointer, []uint64) uint64 { return 0 }
func agree(*commonMask, []*flow.Packet) bool                             { return false }
