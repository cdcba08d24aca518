package emc

import (
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// The kernels hash with CRC32C, whose collisions a sender can choose. That costs
// it only its own hits: a lookup ends with its window, and dpcls has a keyed hash.
var useKernel = cpu.X86.HasSSE42 && cpu.X86.HasAVX2

//go:noescape
func gatherNarrow(c *Cache, packets []*flow.Packet, rows unsafe.Pointer)

//go:noescape
func gatherWide(c *Cache, packets []*flow.Packet, rows unsafe.Pointer)

//go:noescape
func placeNarrow(c *Cache, rows unsafe.Pointer, count int)

//go:noescape
func findNarrow(c *Cache, rows, records unsafe.Pointer, values []uint64) (unsettled uint64)

//go:noescape
func agree(mask *commonMask, packets []*flow.Packet) bool
