//go:build !amd64

package resident

// There are no kernels, so nothing calls these.
var useKernel = false

func locateSparse(*Shared, *byteColumn, *hits)                 {}
func locateDense(*Shared, *byteColumn, *hits)                  {}
func descend(*Searcher, *byteColumn, *hits) ref                { return 0 }
func passRoot(*Searcher, *byteColumn, *hits)                   {}
func probeIndex(*Searcher, *groupHead, uint64, []uint8, *hits) {}
func probeExact(*Searcher, *groupHead, uint64, []uint8, *hits) {}
func scanBuckets(*Searcher, *hits)                             {}
