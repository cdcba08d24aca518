//go:build !amd64

package flow

func parsePlain(packets []*Packet, stale Residue) int { return parsePlainPortable(packets, stale) }
