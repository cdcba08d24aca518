package resident

import (
	"unsafe"

	"golang.org/x/sys/cpu"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// Each kernel does what the method of a like name does, and prefetches what comes next as it goes.
var useKernel = cpu.X86.HasAVX2 && cpu.X86.HasBMI2

// Offsets for the kernels.
//
//nolint:unused // the assembly reads them through go_asm.h
const (
	termBytes = unsafe.Sizeof(flow.Term{})
	termWord  = unsafe.Offsetof(flow.Term{}.Word)
	termMask  = unsafe.Offsetof(flow.Term{}.Mask)
	termValue = unsafe.Offsetof(flow.Term{}.Value)
	packetBuf = unsafe.Offsetof(flow.Packet{}.Buf)
	bufferLen = packet.LenOffset
)

//go:noescape
func locateSparse(shared *Shared, values *byteColumn, active *hits, runBytes uintptr)

// locateDense is for nodes that all have a run for each value.
//
//go:noescape
func locateDense(shared *Shared, values *byteColumn, active *hits)

//go:noescape
func descend(s *Searcher, next *byteColumn, active *hits) (kinds ref)

// passRoot takes packets that are all at the root of a broad trie through that, and locates them in the next level.
//
//go:noescape
func passRoot(s *Searcher, values *byteColumn, active *hits)

//go:noescape
func probeIndex(s *Searcher, group *groupHead, secret uint64, packets []uint8, found *hits)

//go:noescape
func probeExact(s *Searcher, group *groupHead, secret uint64, packets []uint8, found *hits)

//go:noescape
func scanBuckets(s *Searcher, found *hits)

//go:noescape
func take(s *Searcher, packets []*flow.Packet, counts unsafe.Pointer) (differences Leaf)
