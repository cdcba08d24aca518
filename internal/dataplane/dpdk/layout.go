package dpdk

// #include "shim.h"
import "C"

import (
	"fmt"
	"reflect"

	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// These do not compile unless package packet has DPDK's values.
var (
	_ [packet.ChecksumVerdicts]byte        = [C.RTE_MBUF_F_RX_IP_CKSUM_MASK | C.RTE_MBUF_F_RX_L4_CKSUM_MASK]byte{}
	_ [packet.ChecksumsGood]byte           = [C.RTE_MBUF_F_RX_IP_CKSUM_GOOD | C.RTE_MBUF_F_RX_L4_CKSUM_GOOD]byte{}
	_ [packet.TypeOfPayload]byte           = [C.RTE_PTYPE_L4_MASK | C.RTE_PTYPE_TUNNEL_MASK]byte{}
	_ [packet.TypeTCP][packet.TypeUDP]byte = [C.RTE_PTYPE_L4_TCP][C.RTE_PTYPE_L4_UDP]byte{}
)

// checkBufferLayout compares packet.Buffer with this DPDK's rte_mbuf.
func checkBufferLayout() error {
	mirror := reflect.TypeFor[packet.Buffer]()
	if mirror.Size() != C.MBUF_SIZE || packet.Headroom != C.RTE_PKTMBUF_HEADROOM {
		return fmt.Errorf("this DPDK's mbufs have %d bytes and %d of headroom, not %d and %d; use a DPDK built with the default configuration",
			C.MBUF_SIZE, C.RTE_PKTMBUF_HEADROOM, mirror.Size(), packet.Headroom)
	}
	for name, offset := range map[string]uintptr{
		"base": C.AT_BUF_ADDR, "start": C.AT_DATA_OFF, "refs": C.AT_REFCNT, "segments": C.AT_NB_SEGS,
		"Flags": C.AT_OL_FLAGS, "PacketType": C.AT_PACKET_TYPE, "frameLen": C.AT_PKT_LEN, "dataLen": C.AT_DATA_LEN, "RSSHash": C.AT_HASH,
		"size": C.AT_BUF_LEN, "Pool": C.AT_POOL, "TxOffload": C.AT_TX_OFFLOAD,
	} {
		if field, found := mirror.FieldByName(name); !found || field.Offset != offset {
			return fmt.Errorf("this DPDK's mbufs have %s at offset %d, not %d; use DPDK 22.11 to 25.11", name, offset, field.Offset)
		}
	}
	return nil
}
