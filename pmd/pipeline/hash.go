package pipeline

import (
	"encoding/binary"
	"math/bits"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/flow"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// A connection's hash is the same on every worker and after a restart, so that
// it keeps its bucket, its bond member and its tunnel source port.
const saltA, saltB, saltC = 0x9e3779b97f4a7c15, 0xc2b2ae3d27d4eb4f, 0x165667b19e3779f9

func setHash(group []*flow.Packet, basis uint32, symmetric bool) {
	var hashes [packet.MaxBurst]uint32
	hashConnections(group, hashes[:], basis, symmetric)
	for i, pkt := range group {
		pkt.DPHash.Set(max(hashes[i], 1))
		pkt.Residue |= flow.ResidueMetadata
	}
}

func choose(group []*flow.Packet, tables operands[datapath.ChooseOperand]) {
	const notZero = 1 << 31
	for _, pkt := range group {
		hash := pkt.DPHash.Get()
		pkt.DPHash.Set(hash&^0xff | notZero | uint32(tables.of(pkt).Choice(hash)))
	}
}

func hashConnections(group []*flow.Packet, hashes []uint32, basis uint32, symmetric bool) {
	hashes = hashes[:len(group)]
	for i, pkt := range group {
		// Each holds the source in its low half, and the destination in its high half.
		addresses, ports := pkt.Words()[flow.WordIPv4], uint32(pkt.Words()[flow.WordL4])
		proto := pkt.IPProto
		if pkt.EthType != (flow.U16{packet.EthIPv4 >> 8, packet.EthIPv4 & 0xff}) {
			addresses = foldAddresses(pkt)
		}
		if pkt.IsFragment() || pkt.Buf.Layers.L4 == 0 {
			proto = 0
		}
		ports &= portBits[proto]
		if symmetric {
			if back := bits.RotateLeft64(addresses, 32); back < addresses || back == addresses && bits.RotateLeft32(ports, 16) < ports {
				addresses, ports = back, bits.RotateLeft32(ports, 16)
			}
		}
		hash := flow.Mix(addresses^saltA, (uint64(ports)<<8|uint64(proto))^saltB)
		hashes[i] = uint32((hash ^ uint64(basis)) * saltC >> 32)
	}
}

var portBits = [256]uint32{packet.ProtoTCP: ^uint32(0), packet.ProtoUDP: ^uint32(0), packet.ProtoSCTP: ^uint32(0)}

// foldAddresses reduces IPv6 addresses, or else Ethernet addresses, to the size of IPv4's.
func foldAddresses(pkt *flow.Packet) uint64 {
	fold := func(high, low uint64) uint64 { return flow.Mix(high^saltA, low^saltB) & (1<<32 - 1) }
	words := pkt.Words()
	if network(pkt) == packet.EthIPv6 {
		return fold(words[flow.WordIPv6Src], words[flow.WordIPv6Src+1]) | fold(words[flow.WordIPv6Dst], words[flow.WordIPv6Dst+1])<<32
	}
	const macBits = 1<<48 - 1
	return fold(binary.LittleEndian.Uint64(pkt.Bytes()[len(pkt.EthDst):])&macBits, 0) | fold(words[flow.WordEthDst]&macBits, 0)<<32
}
