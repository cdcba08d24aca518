package device

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/dataplane/dpdk"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/packet"
	"github.com/dpdkswitchd/dpdkswitchd/internal/net/pcapfile"
)

func dpdkPort(args string) datapath.PortConfig {
	return datapath.PortConfig{Name: devargs(args).name(), Type: datapath.DPDK, Devargs: args}
}

func writePcap(t testing.TB, count, length int) string {
	path := filepath.Join(t.TempDir(), "in.pcap")
	must(t, pcapfile.Write(path, slices.Repeat([][]byte{tcpFrame(length)}, count)))
	return path
}

func TestNetTapKeepsItsDeviceWhenReconfigured(t *testing.T) {
	r, kernel := pmdRig(t), kernelRig(t)
	config := dpdkPort("net_tap0,iface=wire,mac=fixed")
	tap := r.open(config)
	before, err := net.InterfaceByName("wire")
	must(t, err)
	config.RxQueues, config.MTU = 3, 1400
	if applied, err := tap.Update(config); !applied || err != nil {
		t.Fatalf("Update gave %v, %v", applied, err)
	}
	if s := tap.Status(); s.IfIndex != before.Index || !s.LinkUp || tap.Shape().RxQueues != 3 {
		t.Errorf("reopened with %+v and %+v", s, tap.Shape())
	}
	wire := kernel.open(systemPort("wire"))
	r.send(tap, 2, r.buffer(tcpFrame(1414)))
	if got := kernel.receive(wire, 0, 1)[0]; got.Len() != 1414 || tap.Statistics()["tx_good_packets"] != 1 {
		t.Errorf("%d bytes arrived; statistics are %v", got.Len(), tap.Statistics())
	}
	must(t, tap.Close(false))
	if !wire.Status().Gone {
		t.Error("the kernel device outlived its port")
	}
}

func TestMemifPortsCarryFrames(t *testing.T) {
	r := pmdRig(t)
	server, client := r.open(dpdkPort("net_memif0,role=server")), r.open(dpdkPort("net_memif1,role=client"))
	eventually(t, "the link", func() bool { return server.Status().LinkUp && client.Status().LinkUp })
	r.carries(client, server, 0, tcpFrame(60), tcpFrame(1514))
}

func TestChainsAreMadeContiguous(t *testing.T) {
	r := pmdRig(t)
	d := r.open(dpdkPort("net_pcap0,rx_pcap=" + writePcap(t, 3, 9000)))
	for _, b := range r.receive(d, 0, 3) {
		if string(b.Bytes()) != string(tcpFrame(9000)) {
			t.Fatalf("got %d bytes, or the wrong ones", b.Len())
		}
	}
}

func TestReplayOfMoreFramesThanAPoolHolds(t *testing.T) {
	r := pmdRig(t)
	d := r.open(dpdkPort("net_pcap0,infinite_rx=1,rx_pcap=" + writePcap(t, 40_000, 64)))
	if b := r.receive(d, 0, 1)[0]; string(b.Bytes()) != string(tcpFrame(64)) {
		t.Errorf("got %x", b.Bytes())
	}
}

func TestEthdevErrorsNameTheRemedy(t *testing.T) {
	r := pmdRig(t)
	r.open(dpdkPort("net_null0"))
	r.refuses(dpdkPort("net_null0,size=128"), "in use by port")
	r.refuses(dpdkPort(""), "set options:dpdk-devargs")
	r.refuses(dpdkPort("net_nonesuch0"), "install the driver")
	r.refuses(dpdkPort("net_null1,colour=red"), "check the arguments")
	r.refuses(dpdkPort("net_pcap0,rx_pcap=/nonesuch"), "No such file")
	r.refuses(dpdkPort("net_pcap0,rx_pcap=/nonesuch,infinite_rx=1"), "no such file")
	r.refuses(dpdkPort("net_virtio_user0,path=x,server=1"), "remove server=1")
	r.refuses(dpdkPort("ffff:ff:1f.7"), "no such PCI device")
	config := dpdkPort("net_null1")
	config.MTU = 50_000
	r.refuses(config, "mtu_request")
	config.MTU, config.FlowControl.Rx = 0, true
	r.refuses(config, "rx-flow-ctrl")
	if count := dpdk.CountPorts(); count != 1 {
		t.Errorf("%d devices are attached", count)
	}
	r.open(dpdkPort("net_null1"))
}

func TestPCIRemedies(t *testing.T) {
	const address = "0000:03:00.0"
	usable := pciHost{sysfs: t.TempDir(), hugePages: true}
	device := filepath.Join(usable.sysfs, "bus/pci/devices", address)
	must(t, os.MkdirAll(device, 0o755))
	expect := func(host pciHost, want string) {
		if got := host.remedy(address); !strings.Contains(got, want) {
			t.Errorf("the remedy does not say %q: %s", want, got)
		}
	}
	expect(pciHost{sysfs: usable.sysfs}, "huge pages")
	expect(pciHost{sysfs: usable.sysfs, hugePages: true, noPCI: true}, "remove --no-pci")
	expect(usable, "no IOMMU")
	must(t, os.Symlink("../../iommu_groups/7", device+"/iommu_group"))
	expect(usable, "--bind=vfio-pci "+address)
	must(t, os.Symlink("../../drivers/vfio-pci", device+"/driver"))
	expect(usable, "librte-net-")
}

func BenchmarkReplayToNull(b *testing.B) {
	for name, frames := range map[string]int{"1k": 1 << 10, "64k": 1 << 16} {
		b.Run(name, func(b *testing.B) {
			r := pmdRig(b)
			in := r.open(dpdkPort("net_pcap0,infinite_rx=1,rx_pcap=" + writePcap(b, frames, 64))).Device
			out, burst := r.open(dpdkPort("net_null0")).Device, make([]*packet.Buffer, packet.MaxBurst)
			for b.Loop() {
				out.Send(r.Thread, 0, burst[:in.Receive(r.Thread, 0, burst)])
			}
			b.ReportMetric(float64(b.N)*packet.MaxBurst/b.Elapsed().Seconds()/1e6, "Mpps")
		})
	}
}
