//go:build !amd64

package pipeline

import (
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// There are no kernels, so nothing calls these.
var useKernel = false

func pushKernel([]*flow.Packet, *datapath.TunnelTemplate, uint32, int) int { return 0 }
func popKernel([]*flow.Packet) int                                         { return 0 }
