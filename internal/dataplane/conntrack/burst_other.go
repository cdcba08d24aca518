//go:build !amd64

package conntrack

import "github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"

// There are no kernels, so nothing calls these.
var useKernel = false

func screenKernel(*secret, level, []*flow.Packet, *uint16, uintptr, *uint32) uint64 { return 0 }
func guessKernel(level, []uint32, *uintptr, *connection)                            {}
