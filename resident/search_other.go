//go:build !amd64

package resident

import (
	"unsafe"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
)

// There are no kernels, so nothing calls these.
var useKernel = false

func locateSparse(*Shared, *byteColumn, *hits, uintptr)        {}
func locateDense(*Shared, *byteColumn, *hits)                  {}
func descend(*Searcher, *byteColumn, *hits) ref                { return 0 }
func passRoot(*Searcher, *byteColumn, *hits)                   {}
func probeIndex(*Searcher, *groupHead, uint64, []uint8, *hits) {}
func probeExact(*Searcher, *groupHead, uint64, []uint8, *hits) {}
func scanBuckets(*Searcher, *hits)                             {}
func take(*Searcher, []*flow.Packet, unsafe.Pointer) Leaf      { return 0 }
