//go:build !amd64

package packet

const hasSumKernel = false

func sumBlocks([]byte) uint64         { panic("no kernel") }
func copyBlocks(*byte, []byte) uint64 { panic("no kernel") }
