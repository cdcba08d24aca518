package ci

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func reportGaps(b *testing.B, name string, gaps []time.Duration) {
	slices.Sort(gaps)
	b.ReportMetric(gaps[len(gaps)/2].Seconds()*1000, name+"-median-ms")
	b.ReportMetric(gaps[len(gaps)-1].Seconds()*1000, name+"-worst-ms")
}

// measureUpgrades reports the longest silence of a stream during each upgrade, which must lose nothing.
func measureUpgrades(b *testing.B, s *harness.Switch, lane *stream) {
	var gaps, calm []time.Duration
	lane.flows()
	for b.Loop() {
		lane.takeSilence()
		time.Sleep(200 * time.Millisecond)
		calm = append(calm, lane.takeSilence())
		s.Upgrade()
		lane.flows()
		gaps = append(gaps, lane.takeSilence())
	}
	reportGaps(b, "gap", gaps)
	reportGaps(b, "calm-gap", calm)
	b.ReportMetric(float64(lane.end())/b.Elapsed().Seconds(), "frames/s")
}

// BenchmarkUpgrade sends 10,000 frames a second, whatever becomes of them.
func BenchmarkUpgrade(b *testing.B) {
	start := func(b *testing.B) *harness.Switch {
		s := harness.Start(b).Upgradable()
		s.AddBridge("br0")
		return s
	}
	b.Run("kernel", func(b *testing.B) {
		s := start(b)
		s.AddFlows("br0", statefulFlows("ip", "nat(src=10.0.0.100)")...)
		measureUpgrades(b, s, startStream(b, "system ports", s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2), noWindow))
	})
	b.Run("kernel-full", func(b *testing.B) {
		s, in, out := fullSwitch(b, 2)
		measureUpgrades(b, s, startStream(b, "system ports", in, out, noWindow))
	})
	b.Run("testpmd", func(b *testing.B) {
		s := start(b)
		wire := addGuestLane(s, "g", 1, "dpdkvhostuserclient")
		measureUpgrades(b, s, startStream(b, "a guest", wire, wire, noWindow))
	})
	b.Run("linux", func(b *testing.B) {
		s := start(b)
		host := s.AddHost("br0", "p1", 1, "10.0.0.1/24")
		s.AddFlows("br0", "actions=NORMAL")
		startLinuxGuest(b, s, "10.0.0.2")
		host.Ping("10.0.0.2")
		var gaps, calm []time.Duration
		for b.Loop() {
			quiet, _ := pingThrough(host, "10.0.0.2", "0.001", func() { time.Sleep(200 * time.Millisecond) })
			gap, lost := pingThrough(host, "10.0.0.2", "0.001", s.Upgrade)
			if gaps, calm = append(gaps, gap), append(calm, quiet); lost != 0 {
				b.Errorf("%d pings were lost", lost)
			}
		}
		if resets := s.Get("Interface", "vm", "link_resets"); resets != "1" {
			b.Errorf("the guest's link changed %s times", resets)
		}
		reportGaps(b, "gap", gaps)
		reportGaps(b, "calm-gap", calm)
	})
}

// startLinuxGuest boots as far as an initial RAM disk that answers pings. It needs the root that ci/nics/tools makes.
func startLinuxGuest(b *testing.B, s *harness.Switch, address string) {
	root := os.Getenv("DPDKSWITCHD_QEMU")
	if root == "" {
		b.Skip(`this needs QEMU; run "make check-upgrade"`)
	}
	socket := "/tmp/" + s.Name
	s.AddPort("br0", "vm", 2, "type=dpdkvhostuserclient", "options:vhost-server-path="+root+socket)
	harness.NewHost(b).Start("chroot", root, "qemu-system-x86_64", "-nodefaults", "-nographic", "-no-reboot", "-serial", "stdio",
		"-machine", "q35,memory-backend=ram", "-accel", cmp.Or(os.Getenv("ACCEL"), "tcg"), "-m", "512M", "-object", "memory-backend-memfd,id=ram,size=512M,share=on",
		"-chardev", "socket,id=vm,server=on,path="+socket, "-netdev", "vhost-user,id=vm,chardev=vm", "-device", "virtio-net-pci,netdev=vm,romfile=",
		"-kernel", "/vmlinuz", "-initrd", "/initrd.img", "-append", `console=ttyS0 quiet panic=-1 rdinit=/bin/sh -- -c "mkdir -p /sys; mount -t sysfs sysfs /sys; `+
			`modprobe -a virtio_pci virtio_net; ipconfig `+address+`:::255.255.255.0::eth0:off; echo ready; sleep 100000"`).WaitForLog("ready")
}

// pingThrough pings from before an event until after it. It returns the longest time between two answers, and how many were missing.
func pingThrough(from *harness.Host, address, interval string, event func()) (gap time.Duration, lost int) {
	ping := from.Start("ping", "-nD", "-i", interval, address)
	answered := func() {
		before := len(ping.Log())
		harness.Eventually(from.T, "answers from "+address, func() bool { return strings.Count(ping.Log()[before:], "bytes from") > 10 })
	}
	answered()
	event()
	answered()
	ping.Kill()
	var last, lastNumber float64
	for i, answer := range regexp.MustCompile(`\[([\d.]+)\] \d+ bytes from .* icmp_seq=(\d+) `).FindAllStringSubmatch(ping.Log(), -1) {
		at, _ := strconv.ParseFloat(answer[1], 64)
		number, _ := strconv.ParseFloat(answer[2], 64)
		if i > 0 {
			gap, lost = max(gap, time.Duration((at-last)*float64(time.Second))), lost+int(number-lastNumber-1)
		}
		last, lastNumber = at, number
	}
	return gap, lost
}

// fullSwitch has a million translated connections, and 100,000 flows that each have a megaflow. Its wires are the last of its ports to open.
func fullSwitch(b *testing.B, ports int) (s *harness.Switch, in, out *harness.Wire) {
	const connections, flows = 1_000_000, fullFlows
	s = harness.Start(b, "max-idle=3600000").Upgradable()
	s.AddBridge("br0")
	for port := 3; port <= ports; port++ {
		s.AddWire("br0", fmt.Sprint("p", port), port)
	}
	in, _ = s.AddWire("br0", "p1", 1), s.AddWire("br0", "p2", 2)
	s.Vsctl("--id=@d", "create", "Datapath", "datapath_version=0", "--", "set", "Open_vSwitch", ".", "datapaths:netdev=@d")
	s.Vsctl("add-zone-tp", "netdev", "zone=1", "udp_first=3600", "udp_single=3600")
	s.Appctl("classifier/pin", "br0", "1", "cached")
	rules := []string{"udp,actions=ct(commit,zone=1,nat(src=192.0.2.0-192.0.2.255),table=1)", "table=1,udp,nw_dst=10.0.0.2,actions=2"}
	for i := range flows {
		rules = append(rules, fmt.Sprintf("table=1,udp,nw_dst=11.%d.%d.%d,actions=drop", i>>16, i>>8&0xff, i&0xff))
	}
	s.AddFlows("br0", rules...)
	visitFlows(s, in, connections/flows)
	return s, in, s.Wire("p2-w")
}

const fullFlows = 100_000

// visitFlows sends each flow of a fullSwitch a frame of each of its first connections.
func visitFlows(s *harness.Switch, in *harness.Wire, connections int) {
	const batch = 2000
	arrived := func() uint64 { return snapshotOf(s).Drops["rule"] }
	before := arrived()
	for n := range connections * fullFlows {
		if in.Send(connectionFrame(11<<24|uint32(n%fullFlows), uint16(1+n/fullFlows))); (n+1)%batch == 0 {
			harness.Eventually(s.T, "the frames to arrive", func() bool { return arrived() == before+uint64(n+1) })
		}
	}
	if megaflows := snapshotOf(s).SlowPath.Cache.Flows; megaflows < fullFlows {
		s.T.Fatalf("there are only %d megaflows", megaflows)
	}
}

var connectionTemplate = harness.UDP{}.Frame()

// connectionFrame is quicker than harness.UDP.
func connectionFrame(dst uint32, dstPort uint16) []byte {
	frame := slices.Clone(connectionTemplate)
	ip, udp, sum := frame[14:34], frame[34:], uint32(0)
	binary.BigEndian.PutUint32(ip[16:], dst)
	binary.BigEndian.PutUint16(udp[2:], dstPort)
	clear(ip[10:12])
	clear(udp[6:8])
	for word := range slices.Chunk(ip, 2) {
		sum += uint32(binary.BigEndian.Uint16(word))
	}
	sum = sum&0xffff + sum>>16
	binary.BigEndian.PutUint16(ip[10:], ^uint16(sum+sum>>16))
	return frame
}

// BenchmarkKill reports how long kernel ports are silent when the forwarder of a full switch is killed.
func BenchmarkKill(b *testing.B) {
	for _, ports := range []int{2, 32} {
		b.Run(fmt.Sprint(ports, "-ports"), func(b *testing.B) { measureKills(b, ports) })
	}
}

func measureKills(b *testing.B, ports int) {
	s, in, out := fullSwitch(b, ports)
	lane := startStream(b, "system ports", in, out, noWindow)
	var gaps []time.Duration
	for b.Loop() {
		visitFlows(s, in, 1)
		lane.flows()
		forwarder := forwarderOf(s)
		lane.takeSilence()
		must(b, syscall.Kill(forwarder, syscall.SIGKILL))
		time.Sleep(time.Second) // without the commands of a wait, which would compete
		lane.flows()
		gaps = append(gaps, lane.takeSilence())
	}
	if kept, _ := strconv.Atoi(s.Appctl("dpctl/ct-get-nconns")); kept < 1_000_000 {
		b.Errorf("only %d connections are left", kept)
	}
	reportGaps(b, "gap", gaps)
}
