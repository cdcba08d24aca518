//go:build !amd64

package emc

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/flow"
)

var useKernel = false

func gatherNarrow(c *Cache, packets []*flow.Packet, rows unsafe.Pointer) {
	c.gatherPortable(packets, rows)
}
func gatherWide(c *Cache, packets []*flow.Packet, rows unsafe.Pointer) {
	c.gatherPortable(packets, rows)
}
