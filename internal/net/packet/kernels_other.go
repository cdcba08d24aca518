//go:build !amd64

package packet

const useKernel = false

func sumBlocks([]byte) uint64         { panic("no kernel") }
func copyBlocks(*byte, []byte) uint64 { panic("no kernel") }

func surveyKernel([]*Buffer) Survey { return Survey{} }
