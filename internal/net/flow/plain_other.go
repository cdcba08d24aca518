//go:build !amd64

package flow

import "github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"

// There are no kernels, so nothing calls these.
var useKernel = false

func parseKernel([]*Packet, Residue) uint64                           { return 0 }
func admitKernel([]*Packet, **packet.Buffer, uint64) (uint64, uint64) { return 0, 0 }
func sift(*Sieve, []*packet.Buffer, *Row) (int, uint64)               { return 0, 0 }
