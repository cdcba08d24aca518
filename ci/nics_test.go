package ci

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/perf/cable"
)

const plenty = 512 // megabytes of huge pages

// expectBulk sends TCP to a NIC's peer and back, and checks that the NIC had no trouble with it.
func (m machine) expectBulk(from *harness.Host, n nic, peer *harness.Host, address string) {
	m.t.Helper()
	from.Ping(address)
	serveEcho(peer, address)
	expectEcho(m.t, from, address)
	if _, tx := m.Counters("br0", int(n)); tx.Errors != 0 || m.Get("Interface", n.String(), "status:last_fault") != "" {
		m.t.Errorf("%v counts %+v, and has the status %s", n, tx, m.Get("Interface", n.String(), "status"))
	}
}

func TestNICsCarryLargeSegments(t *testing.T) {
	m := onMachine(t, plenty, plenty)
	local := m.local(m.Switch, "10.0.0.100")
	local.AddAddress("eth0", "fd00::100/64")
	var peers []*harness.Host
	for n := e1000; n <= igb; n++ {
		m.add(n)
		wantColumns(t, m.Switch, "Interface", n.String(), "status:tx_csum_offload=true", fmt.Sprint("status:tx_tso_offload=", n > e1000e))
		peer, address := m.peer(n)
		m.expectBulk(local, n, peer, address)
		peer.AddAddress("eth0", fmt.Sprintf("fd00::%d/64", n))
		m.expectBulk(local, n, peer, fmt.Sprintf("fd00::%d", n))
		expectLargeSegments(t, m.Switch, int(n), n > e1000e)
		peers = append(peers, peer)
	}
	// Each NIC gets frames from the PMDs of both nodes.
	for _, peer := range peers {
		peer.Ping("10.0.0.2")
		peer.Ping("10.0.0.5")
	}
}

// The second switch plays the guest. Its frames pass the tracker, which takes the NIC's word for checksums.
func TestNICServesAGuestAndOutlivesTheForwarder(t *testing.T) {
	m := onMachine(t, plenty, plenty)
	m.add(igb)
	wantColumns(t, m.Switch, "Interface", "nic5", "status:tx_tso_offload=false", "status:rx_csum_offload=true", "status:n_txq=2")
	m.AddPort("br0", "vm", 20, "type=dpdkvhostuser")
	m.Set("pmd-cpu-mask=0xe")
	m.WaitFor("Interface", "nic5", "status:tx_tso_offload", "true")
	m.WaitFor("Interface", "nic5", "status:n_txq", "3")
	m.Set("pmd-cpu-mask=0x8")
	m.AddFlows("br0", "priority=9,tcp,actions=ct(commit,table=1)", "table=1,ct_state=-inv+trk,actions=NORMAL")
	guest := harness.Start(t, "pmd-sleep-max=10000")
	guest.AddBridge("br0", "fail_mode=standalone")
	guest.AddDPDK("br0", "nic", 1, "net_virtio_user0,queue_size=1024,path="+m.Path("vm"))
	peer, address := m.peer(igb)
	m.expectBulk(m.local(guest, "10.0.0.101"), igb, peer, address)
	expectLargeSegments(t, m.Switch, int(igb), true)

	m.AddAddress("br0", "10.0.0.100/24")
	inside, outside := m.Wire("br0"), peer.Wire("eth0")
	damaged, sound := harness.TCP{Dst: "10.9.9.9", Payload: []byte("damaged")}.Frame(), harness.TCP{Dst: "10.9.9.9", Payload: []byte("is sound")}.Frame()
	damaged[len(damaged)-1]++
	outside.Send(damaged, sound)
	for got := ""; got != string(sound); {
		if got = string(inside.Receive()); got == string(damaged) {
			t.Error("a wrong checksum passed the tracker")
		}
	}

	killForwarder(m.Switch)
	peer.Ping("10.0.0.100")
	wantColumns(t, m.Switch, "Interface", "nic5", "status:tx_tso_offload=true")
	m.Vsctl("set", "Interface", "nic5", "options:tx-offload=off")
	wantColumns(t, m.Switch, "Interface", "nic5", "status:tx_tso_offload=false")
	peer.Ping("10.0.0.100")
}

func TestNICIsAttachedWithItsArgumentsAndReleased(t *testing.T) {
	m := onMachine(t, plenty, 3*plenty)  // for jumbo frames
	m.bind(virtio.address(), "vfio-pci") // before DPDK starts
	m.add(e1000e)
	expectText(t, m.Appctl("netdev-dpdk/detach", virtio.address()), "is not attached")
	m.AddDPDK("br0", "nic4", 4, virtio.address()+",speed=25000")
	m.WaitFor("Interface", "nic4", "link_speed", "25000000000")
	m.AddAddress("br0", "10.0.0.100/24")
	peer, _ := m.peer(virtio)
	killForwarder(m.Switch)
	peer.Ping("10.0.0.100")
	m.WaitFor("Interface", "nic4", "link_speed", "25000000000")

	m.Vsctl("set", "Interface", "nic4", "mtu_request=9000", "options:n_rxq=2", "--", "set", "Interface", "br0", "mtu_request=9000")
	wantColumns(t, m.Switch, "Interface", "nic4", "mtu=9000", "status:refused=")
	peer.IP("link", "set", "eth0", "mtu", "9000")
	peer.Ping("10.0.0.100", "-s8900", "-Mdo")

	m.Vsctl("del-port", "nic2")
	m.unbind(e1000e.address())
	m.unbind(virtio.address()) // while it is in use
	m.WaitFor("Interface", "nic4", "ofport", "-1")
	m.bind(virtio.address(), "vfio-pci")
	peer.Ping("10.0.0.100")
	expectText(t, m.doctor(), "unbound from its driver")
}

func TestNICWorksWithTheHugePagesOfEitherNode(t *testing.T) {
	for name, megabytes := range map[string][2]int{"node0": {plenty, 0}, "node1": {0, plenty}} {
		t.Run(name, func(t *testing.T) {
			m := onMachine(t, megabytes[0], megabytes[1])
			m.add(vmxnet3)
			m.add(virtio)
			_, address := m.peer(vmxnet3)
			peer, _ := m.peer(virtio)
			peer.Ping(address)
			expectText(t, m.doctor(), "has no huge pages, so the frames of")
		})
	}
}

func TestNICWhoseQueueStopsIsRestarted(t *testing.T) {
	m := onMachine(t, plenty, plenty)
	m.AddAddress("br0", "10.0.0.100/24")
	m.add(e1000e, "options:n_txq_desc=128")
	peer, _ := m.peer(e1000e)
	peer.Ping("10.0.0.100")

	const commandRegister, mapsMemory = 4, 2 // and so is no bus master
	config, err := os.OpenFile(sysfsOf(e1000e.address(), "config"), os.O_WRONLY, 0)
	if err == nil {
		defer config.Close()
		_, err = config.WriteAt([]byte{mapsMemory}, commandRegister)
	}
	if err != nil {
		t.Fatal(err)
	}
	inside := m.Wire("br0")
	harness.Eventually(t, "the fault to be noticed", func() bool {
		for range 100 {
			inside.Send(harness.UDP{}.Frame())
		}
		return m.Get("Interface", "nic2", "status:last_fault") == "a transmit queue stopped"
	})
	peer.Ping("10.0.0.100")
	expectText(t, m.doctor(), `problem: Interface "nic2": faults of its device: 1`)
	if state := snapshotOf(m.Switch); state.Interfaces[1].DeviceFaults != 1 {
		t.Errorf("the metrics have %+v", state.Interfaces)
	}
}

func TestNICThatIsAVirtualFunctionOutlivesAReset(t *testing.T) {
	m := onMachine(t, plenty, plenty)
	physical := igbWithVFs.address()
	m.bind(physical, "igb")
	m.write(sysfsOf(physical, "sriov_numvfs"), "1")
	devices, _ := os.ReadDir(sysfsOf(physical, "net"))
	link, _ := os.Readlink(sysfsOf(physical, "virtfn0"))
	if len(devices) != 1 || link == "" {
		t.Fatalf("the physical function has the devices %v, and the virtual function %q", devices, link)
	}
	const mac = "02:00:00:00:03:01"
	onPhysical := func(args ...string) {
		m.Run(append([]string{"nsenter", "--net=/proc/1/ns/net", "ip", "link", "set", devices[0].Name()}, args...)...)
	}
	onPhysical("up", "vf", "0", "mac", mac)
	m.bind(filepath.Base(link), "vfio-pci")
	m.AddDPDK("br0", "vf", 1, filepath.Base(link))
	m.Vsctl("set", "Bridge", "br0", `other_config:hwaddr="`+mac+`"`)
	m.AddAddress("br0", "10.0.0.100/24")
	peer, _ := m.peer(igbWithVFs)
	peer.Ping("10.0.0.100")

	onPhysical("down")
	onPhysical("up")
	harness.Eventually(t, "the reset to be noticed", func() bool { return strings.Contains(m.doctor(), "it asked for a reset") })
	peer.Ping("10.0.0.100")
}

// The far ends of both cables belong to a second switch.
func TestNICsFormABondThatWaitsForNoOtherPort(t *testing.T) {
	m, partner := onMachine(t, plenty, plenty), harness.Start(t)
	partner.AddBridge("br0", "fail_mode=standalone")
	bond := []string{"add-bond", "br0", "bond", "nic2", "nic5", "lacp=active", "bond_mode=balance-tcp", "other_config:lacp-time=slow"}
	ours := bond
	for _, n := range []nic{e1000e, igb} {
		m.plug(n, partner.Host, n.String())
		m.bind(n.address(), "vfio-pci")
		ours = append(ours, "--", "set", "Interface", n.String(), "type=dpdk", "options:dpdk-devargs="+n.address(), "options:rx-steering=rss+lacp")
	}
	partner.Vsctl(bond...)
	m.Vsctl(ours...)
	wantColumns(t, m.Switch, "Interface", "nic5", "status:rx-steering=rss+lacp", "status:rx_steering_queue=1", "status:rss_queues=0")
	wantColumns(t, m.Switch, "Interface", "nic2", "status:rx-steering=unsupported", "status:n_rxq=1")
	waitForBond(m.Switch, "nic2: enabled")
	waitForBond(m.Switch, "nic5: enabled")
	m.AddAddress("br0", "10.0.0.100/24")
	partner.AddAddress("br0", "10.0.0.101/24")
	m.Ping("10.0.0.101")

	defer addStuckPort(m.Switch)()
	m.qemu("set_link", igb, "off")
	defer m.qemu("set_link", igb, "on")
	waitForBond(m.Switch, "nic5: disabled")
	partner.IP("link", "set", "nic5", "down")
	m.Ping("10.0.0.101")
}

func TestNICsAreExaminedByDoctor(t *testing.T) {
	m := onMachine(t, plenty, plenty)
	m.Set("pmd-cpu-mask=0x2")
	m.add(igb)
	m.unbind(e1000.address())
	for _, n := range []nic{e1000, withoutIOMMU} {
		_, _ = m.TryVsctl("add-port", "br0", n.String(), "--", "set", "Interface", n.String(), "type=dpdk", "options:dpdk-devargs="+n.address()) // they fail
	}
	expectText(t, m.doctor(), e1000.address()+" is not bound to vfio-pci", withoutIOMMU.address()+" is behind no IOMMU",
		"no PMD runs on NUMA node 1", "other tasks may run on the cores of PMDs (1)")
	m.Vsctl("del-port", "nic1", "--", "del-port", "nic7")
	m.Set("pmd-cpu-mask=0x8") // which is isolated
	if findings := m.doctor(); strings.Contains(findings, "PMD") || strings.Contains(findings, "IOMMU") {
		t.Errorf("doctor still says:\n%s", findings)
	}
}

func TestNICWorksByPhysicalAddresses(t *testing.T) {
	m := onMachine(t, plenty, plenty)
	local := m.local(m.Switch, "10.0.0.100")
	m.bind(withoutIOMMU.address(), "uio_pci_generic")
	defer m.unbind(withoutIOMMU.address()) // or later switches would use physical addresses too
	m.AddDPDK("br0", "nic7", 7, withoutIOMMU.address())
	peer, address := m.peer(withoutIOMMU)
	m.expectBulk(local, withoutIOMMU, peer, address)
	expectText(t, m.doctor(), "can write to any memory")
	m.Vsctl("del-port", "nic7")
}

func TestNICsAreTriedByTheBench(t *testing.T) {
	m := onMachine(t, 2*plenty, 2*plenty)
	m.IP("link", "add", "cable", "up", "type", "bridge", "mcast_snooping", "0")
	for _, n := range []nic{vmxnet3, igb} {
		m.bind(n.address(), "vfio-pci")
		m.plug(n, m.Host, n.String())
		m.IP("link", "set", n.String(), "mtu", "9100", "master", "cable")
	}
	bench := m.Start(harness.Binary(t), "bench", "--window=100ms", "--json=report", "--nic="+vmxnet3.address()+","+igb.address())
	for bench.Running() {
		time.Sleep(time.Second)
	}
	var report cable.Report
	if json.Unmarshal([]byte(m.Run("cat", "report")), &report) != nil || len(report.Rates) == 0 {
		t.Fatalf("%.6000s", bench.Log())
	}
	for _, c := range report.Checks {
		// vmxnet3 gives no verdicts. Its driver offers 16 receive queues, and QEMU's device has 8.
		known := map[string]cable.Outcome{"verdict on received checksums, B to A": cable.Unsupported, "n_rxq 16": cable.Failed}
		if c.Outcome != cmp.Or(known[c.Name], cable.Passed) {
			t.Errorf("%+v", c)
		}
	}
}

// Control waits a minute for a forwarder that does not answer.
func TestNICOutlivesAForwarderThatHangsButNotItsRemoval(t *testing.T) {
	m := onMachine(t, plenty, plenty)
	m.AddAddress("br0", "10.0.0.100/24")
	m.add(e1000e)
	peer, _ := m.peer(e1000e)
	for _, pid := range m.Pids() {
		if pid != m.Daemon.Pid {
			_ = syscall.Kill(pid, syscall.SIGSTOP) // or nothing is logged
		}
	}
	time.Sleep(time.Minute)
	m.Daemon.WaitForLog("killed the forwarder")
	expectText(t, m.Daemon.Log(), "1m0s")
	peer.Ping("10.0.0.100")

	m.qemu("device_del", e1000e)
	harness.Eventually(t, "the slot to be empty", func() bool { return e1000e.address() == "" })
	m.WaitFor("Interface", "nic2", "ofport", "-1")
}
