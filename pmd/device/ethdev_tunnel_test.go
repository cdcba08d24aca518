package device

import (
	"bytes"
	"encoding/binary"
	"math/rand/v2"
	"net/netip"
	"slices"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// finishOuter does to the outer headers just what the driver was asked for. Cutting then keeps a checksum that is not zero right.
func (n *testNIC) finishOuter(frame []byte, o dpdk.Outer) {
	if o.Needs&dpdk.OuterIPChecksums != 0 {
		(*packet.IPv4)(frame[o.L3:]).Checksum().Set(packet.Sum(0).AddBytes(frame[o.L3:o.L4]))
	}
	if o.Needs&(dpdk.GRE|dpdk.OuterUDPChecksums) == 0 {
		clear(frame[o.L4+6:][:2])
	}
	geneve := o.Needs&dpdk.GRE == 0 && binary.BigEndian.Uint16(frame[o.L4+10:]) == packet.EthBridging
	if geneve != (o.Needs&dpdk.Geneve != 0) || o.Needs&dpdk.GRE != 0 && binary.BigEndian.Uint16(frame[o.L4:]) != packet.GREHasKey {
		n.Errorf("%x is not the tunnel that %+v describes", frame[:o.L4+16], o)
	}
}

// tunnelled returns a large segment in some tunnel, as the pipeline makes it.
func (r rig) tunnelled(rng *rand.Rand) *packet.Buffer {
	inner := []func(int) []byte{tcpFrame, tcp6Frame}[rng.IntN(2)](1500 + rng.IntN(60000))
	ends := [][2]string{{"192.0.2.1", "192.0.2.2"}, {"fd00::1", "fd00::2"}}[rng.IntN(2)]
	outer := packet.IPHeaders{Src: netip.MustParseAddr(ends[0]), Dst: netip.MustParseAddr(ends[1]), Proto: packet.ProtoUDP, TTL: 64, DontFragment: true}
	checksum, options := byte(rng.IntN(2)), []int{0, 2, 20, 30}[rng.IntN(4)]
	header := []byte{0xc0, 1, 0x12, 0xb5, 0, 0, 0, checksum, 8, 0, 0, 0, 0, 0, 7, 0}
	switch rng.IntN(4) {
	case 0:
		header[2] = 0
	case 1:
		header[2], header[3], header[8], header[10], header[11] = 0x17, 0xc1, byte(options), 0x65, 0x58
		header = append(header, make([]byte, 4*options)...)
	case 2:
		outer.Proto, header = packet.ProtoGRE, append([]byte{0x20 | checksum<<7, 0, 0x65, 0x58}, make([]byte, 4+4*checksum)...)
	}
	b := r.buffer(outer.Frame(append(header, inner...)))
	unwrapped := packet.NewBuffer(inner)
	unwrapped.AcceptOffload(1300)
	b.SetOffload(unwrapped.Offload())
	b.SetEncapsulated()
	return b
}

func TestDriversCutTunnelsOnlyAsTheyCan(t *testing.T) {
	defer func() { release = dpdk.Release }()
	for _, release = range []int{2211, 2411} {
		for name, driver := range drivers {
			t.Run(name, func(t *testing.T) {
				r, rng := pmdRig(t), rand.New(rand.NewPCG(3, 0))
				nic, x := r.testNIC(name, datapath.OffloadOn)
				for range 60 {
					b := r.tunnelled(rng)
					want := wireFrames(b)
					if nic.wire = nil; x.send(r.Thread.(*pmdThread), 0, []*packet.Buffer{b}) != 1 || !slices.EqualFunc(nic.wire, want, bytes.Equal) {
						t.Fatalf("DPDK %d: it was sent as %d frames, unlike the %d expected, which begin with %x", release, len(nic.wire), len(want), want[0][:120])
					}
				}
				if cuts := driver.tunnels != 0 && (release == 2411 || name == "mlx5_pci"); (nic.offloaded > 0) != cuts {
					t.Errorf("DPDK %d: the NIC cut %d segments", release, nic.offloaded)
				}
			})
		}
	}
}
