//go:build !amd64

package flow

import "github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"

func parsePlain(packets []*Packet, stale Residue) int { return parsePlainPortable(packets, stale) }

// Without byte shuffles, a sieve is no faster than the parser.
func hasSieve() bool { return false }

func sift(*Sieve, []*packet.Buffer, *Row) (count int, bytes uint64) { return 0, 0 }
