package ci

import (
	"encoding/binary"
	"slices"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
)

// nextTunnelled skips ARP.
func nextTunnelled(outside *harness.Wire) []byte {
	for {
		if frame := outside.Receive(); len(frame) >= vxlanOverhead+packet.EthernetLen {
			return frame
		}
	}
}

func TestATunnelFollowsItsNextHopsNewMAC(t *testing.T) {
	for name, remote := range map[string]string{"peer": "192.0.2.2", "gateway": "198.51.100.7"} {
		t.Run(name, func(t *testing.T) {
			s, inside, outside := wiredTunnel(t, "options:remote_ip="+remote)
			s.IP("route", "add", "default", "via", "192.0.2.2")
			inner := harness.UDP{}.Frame()
			for _, mac := range []string{stationMAC(0x20), stationMAC(0x21)} {
				arriving := harness.UDP{
					SrcMAC: mac, DstMAC: underlayMAC, Src: remote, Dst: "192.0.2.1", DstPort: 4789, Payload: append([]byte{0: 8, 7: 0}, inner...),
				}
				harness.Eventually(t, "a packet to "+mac, func() bool {
					outside.Send(arriving.Frame())
					inside.Send(inner)
					for {
						switch frame, err := outside.TryReceive(20 * time.Millisecond); {
						case err != nil:
							return false
						case binary.BigEndian.Uint16(frame[12:]) == packet.EthARP:
							outside.Send(packet.ARPFrame(packet.ARPReply, [6]byte(harness.MAC(mac)), [4]byte{192, 0, 2, 2}, [4]byte{192, 0, 2, 1}))
						case slices.Equal(frame[:6], harness.MAC(mac)):
							return true
						}
					}
				})
			}
		})
	}
}

func TestOuterPacketsThatMayBeFragmentedHaveTheirOwnIDs(t *testing.T) {
	s, inside, outside := wiredTunnel(t, "options:remote_ip=192.0.2.2", "options:df_default=false")
	s.Appctl("tnl/neigh/set", "br-phy", "192.0.2.2", stationMAC(9))
	const count = 200
	inside.Send(slices.Repeat([][]byte{harness.UDP{}.Frame()}, count)...)
	ids := map[uint16]bool{}
	for range count {
		ip := nextTunnelled(outside)[packet.EthernetLen:][:packet.IPv4Len]
		if ids[binary.BigEndian.Uint16(ip[4:])] = true; !packet.Sum(0).AddBytes(ip).Valid() {
			t.Fatalf("header %x has a wrong checksum", ip)
		}
	}
	if len(ids) != count {
		t.Errorf("%d packets have %d IDs", count, len(ids))
	}
}

func TestATunnelLeavesADeletedNexthopObject(t *testing.T) {
	s, inside, outside := wiredTunnel(t, "options:remote_ip=198.51.100.7")
	s.Appctl("tnl/neigh/set", "br-phy", "192.0.2.253", stationMAC(8))
	s.Appctl("tnl/neigh/set", "br-phy", "192.0.2.254", stationMAC(9))
	s.IP("route", "add", "default", "via", "192.0.2.254")
	s.IP("nexthop", "add", "id", "1", "via", "192.0.2.253", "dev", "br-phy")
	s.IP("route", "add", "198.51.100.0/24", "nhid", "1")
	goesTo := func(station byte) {
		t.Helper()
		harness.Eventually(t, "a packet to "+stationMAC(int(station)), func() bool {
			inside.Send(harness.UDP{}.Frame())
			frame, err := outside.TryReceive(time.Second)
			return err == nil && frame[5] == station
		})
	}
	goesTo(8)
	s.IP("nexthop", "del", "id", "1")
	goesTo(9)
}
