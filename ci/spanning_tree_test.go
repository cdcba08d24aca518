package ci

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// treeRing is a ring of three bridges, of which the first is the root. Port "next" of
// each leads to port "prev" of the next, so "prev" of the last is the one that blocks.
type treeRing struct {
	testing.TB
	protocol string
	switches []*harness.Switch
	wires    []*harness.Wire
	sent     int
}

func newTreeRing(t testing.TB, protocol string, switches ...*harness.Switch) *treeRing {
	r := &treeRing{TB: t, protocol: protocol, switches: switches}
	for i, s := range switches {
		s.Veth("next", switches[(i+1)%len(switches)].Host, "prev")
	}
	for i, s := range switches {
		s.AddBridge("br0", "fail_mode=standalone", protocol+"_enable=true", fmt.Sprintf("other_config:%s-priority=%d", protocol, 4096*(1+i)),
			"other_config:stp-forward-delay=4", "other_config:stp-max-age=6", "other_config:stp-hello-time=1")
		s.AddPort("br0", "next", 1)
		s.AddPort("br0", "prev", 2)
		r.wires = append(r.wires, s.AddWire("br0", "host", 3))
		s.Vsctl("set", "Port", "host", "other_config:rstp-port-admin-edge=true")
	}
	return r
}

// states reads the states of the ring's ports, as "next" and "prev" of each bridge.
func (r *treeRing) states() string {
	var states []string
	for _, s := range r.switches {
		for _, port := range []string{"next", "prev"} {
			column := map[string]string{"stp": "status:stp_state", "rstp": "rstp_status:rstp_port_state"}[r.protocol]
			states = append(states, strings.ToUpper(s.Get("Port", port, column) + "?")[:1])
		}
	}
	return strings.ReplaceAll(strings.Join(states, ""), "B", "D")
}

func (r *treeRing) awaitTree() {
	r.Helper()
	harness.Eventually(r, "one port to block", func() bool { return r.states() == "FFFFFD" })
}

// reachOnce checks that each host's broadcast reaches each other host, and none twice.
func (r *treeRing) reachOnce() {
	r.Helper()
	for from, in := range r.wires {
		harness.Eventually(r, fmt.Sprint("a broadcast from host ", from), func() bool {
			r.sent++
			frame, everywhere := harness.UDP{SrcMAC: stationMAC(1 + from), DstMAC: broadcastMAC, SrcPort: r.sent}.Frame(), true
			in.Send(frame)
			for _, out := range r.wires {
				copies := 0
				for got, err := out.TryReceive(30 * time.Millisecond); err == nil; got, err = out.TryReceive(30 * time.Millisecond) {
					if bytes.Equal(got, frame) {
						copies++
					}
					if copies > 1 || copies > 0 && out == in {
						r.Fatalf("a broadcast of host %d goes round", from)
					}
				}
				everywhere = everywhere && (copies == 1 || out == in)
			}
			return everywhere
		})
	}
}

func TestSpanningTreeBreaksARing(t *testing.T) {
	t.Parallel()
	for _, protocol := range []string{"stp", "rstp"} {
		// Each of the two gets to be the root, and to block.
		for _, stock := range [][]int{{1}, {0, 2}} {
			t.Run(fmt.Sprint(protocol, stock), func(t *testing.T) {
				t.Parallel()
				var switches []*harness.Switch
				for i := range 3 {
					if slices.Contains(stock, i) {
						switches = append(switches, harness.StartOVS(t))
					} else {
						switches = append(switches, harness.Start(t))
					}
				}
				r := newTreeRing(t, protocol, switches...)
				r.awaitTree()
				r.reachOnce()
				column := map[string]string{"stp": "status:stp_designated_root", "rstp": "rstp_status:rstp_root_id"}[protocol]
				if a, b := switches[0].Get("Bridge", "br0", column), switches[1].Get("Bridge", "br0", column); a != b || a == "" {
					t.Errorf("the roots are %q and %q", a, b)
				}
			})
		}
	}
}

func TestRSTPMendsACutAndOutlastsRestarts(t *testing.T) {
	t.Parallel()
	r := newTreeRing(t, "rstp", harness.Start(t), harness.Start(t), harness.Start(t))
	r.awaitTree()
	r.reachOnce()
	last := r.switches[2]
	if shown := last.Appctl("rstp/show", "br0"); !strings.Contains(shown, "root-port       next") || !strings.Contains(shown, "prev       Alternate  Discarding 2000     128.2") {
		t.Errorf("rstp/show:\n%s", shown)
	}
	if shown := last.Run(harness.Binary(t), "show"); !strings.Contains(shown, "Alternate") {
		t.Errorf("show:\n%s", shown)
	}

	// Mininet waits for these words.
	if shown := last.Run("ovs-ofctl", "-O", "OpenFlow10", "show", "br0"); strings.Count(shown, "STP_FORWARD") != 2 || strings.Count(shown, "STP_BLOCK") != 1 {
		t.Errorf("OpenFlow 1.0 shows:\n%s", shown)
	}

	last.Vsctl("set", "Port", "host", "other_config:rstp-enable=false")
	if status := last.Get("Port", "host", "rstp_status"); status != "{}" {
		t.Errorf("a port that has left the tree has %s", status)
	}

	// Each port has changed its state for the last time.
	for _, s := range r.switches {
		s.Daemon.Kill()
		s.Launch()
		if states := r.states(); states != "FFFFFD" || strings.Contains(s.Daemon.Log(), "spanning tree changed") {
			t.Errorf("after a restart the states are %s, and the log says:\n%s", states, s.Daemon.Log())
		}
	}
	for _, pid := range last.Pids() {
		_ = syscall.Kill(pid, syscall.SIGKILL) // both processes
	}
	_ = last.Daemon.Wait() // it was killed
	last.Launch()
	r.awaitTree()
	r.reachOnce()

	// The stations that were learnt along the old way must be forgotten.
	unicast := stationFrame(2, stationMAC(3))
	comesOut(t, r.wires[1], r.wires[2], unicast)
	r.switches[0].IP("link", "set", "prev", "down")
	comesOut(t, r.wires[1], r.wires[2], unicast)
	r.reachOnce()

	// A bridge whose control is away still blocks the port that would close the ring.
	last.Daemon.Signal(syscall.SIGSTOP)
	t.Cleanup(func() { last.Daemon.Signal(syscall.SIGCONT) })
	r.switches[0].IP("link", "set", "prev", "up")
	r.switches[0].WaitFor("Port", "prev", "rstp_status:rstp_port_state", "Forwarding")
	frame := stationFrame(2, broadcastMAC)
	harness.Eventually(t, "the blocked port to drop", func() bool {
		r.wires[1].Send(frame)
		_, err := r.wires[2].TryReceive(100 * time.Millisecond)
		return err != nil
	})
	last.Daemon.Signal(syscall.SIGCONT)
	r.awaitTree()
	r.reachOnce()
}

// The bridges of one switch are joined as by Mininet's "--topo torus,3,3".
func TestSTPBreaksTheLoopsOfATorus(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	r := &treeRing{TB: t}
	var ports []string
	for n := range 9 {
		bridge := fmt.Sprint("s", n)
		s.AddBridge(bridge, "fail_mode=standalone", "stp_enable=true", "other_config:stp-forward-delay=4", "other_config:stp-max-age=6")
		for way, far := range []int{n/3*3 + (n+1)%3, (n + 3) % 9} {
			name := fmt.Sprint(bridge, "-", way)
			s.Veth(name, s.Host, name+"-far")
			ports = append(ports, "--", "add-port", bridge, name, "--", "add-port", fmt.Sprint("s", far), name+"-far")
		}
		if n%4 == 0 {
			r.wires = append(r.wires, s.AddWire(bridge, bridge+"-host", 9))
		}
	}
	s.Vsctl(ports...)
	harness.Eventually(t, "a tree of 8 links and 3 hosts", func() bool {
		shown := s.Appctl("stp/show")
		return strings.Count(shown, "blocking") == 10 && strings.Count(shown, "forwarding") == 29
	})
	r.reachOnce()
}

func TestSTPAgreesWithTheLinuxBridge(t *testing.T) {
	t.Parallel()
	s, linux := harness.Start(t), harness.NewHost(t)
	if _, err := linux.Try("ip", "link", "add", "br", "up", "type", "bridge", "stp_state", "1", "priority", "61440", "forward_delay", "400"); err != nil {
		t.Skip("this kernel has no bridge: ", err)
	}
	s.AddBridge("br0", "fail_mode=standalone", "stp_enable=true", "other_config:stp-forward-delay=4", "other_config:stp-max-age=6")
	for n, name := range []string{"a", "b"} {
		s.Veth(name, linux, name)
		linux.IP("link", "set", "dev", name, "master", "br")
		s.AddPort("br0", name, 1+n)
	}
	s.AddAddress("br0", "10.0.0.1/24")
	linux.AddAddress("br", "10.0.0.2/24")
	linux.Ping("10.0.0.1")
	if shown := linux.IP("-details", "link", "show", "dev", "b"); !strings.Contains(shown, "state blocking") {
		t.Errorf("Linux has:\n%s", shown)
	}
	// Linux repeats its notice of the change until we acknowledge it.
	harness.Eventually(t, "the acknowledgement", func() bool {
		return strings.Contains(linux.IP("-details", "link", "show", "dev", "br"), "topology_change 1 topology_change_detected 0")
	})
}

func TestLLDPSeesAndIsSeenByLLDPD(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	s.Vsctl("set", "Open_vSwitch", ".", "external_ids:hostname=switch-one")
	host := s.AddHost("br0", "p1", 1, "10.0.0.1/24", "lldp:enable=true")
	socket := "/run/lldpd-" + host.Name // lldpd's other user cannot reach Dir
	lldpd := host.Start("lldpd", "-d", "-u", socket, "-p", host.Path("lldpd.pid"), "-O", "/dev/null", "-S", "a test host")
	t.Cleanup(func() {
		_ = lldpd.Stop() // it reports the signal
		host.Run("rm", "-f", socket, socket+".lock")
	})
	sees := func() bool {
		shown, _ := host.Try("lldpcli", "-u", socket, "-f", "keyvalue", "show", "neighbors")
		return strings.Contains(shown, "chassis.name=switch-one") && strings.Contains(shown, "port.ifname=p1")
	}
	harness.Eventually(t, "lldpd to see the switch", sees)
	s.WaitFor("Interface", "p1", "status:lldp_port_description", "eth0")
	if shown := s.Appctl("lldp/neighbor", "p1"); !strings.Contains(shown, "a test host") || !strings.Contains(shown, "10.0.0.1") {
		t.Errorf("lldp/neighbor:\n%s", shown)
	}
	if shown := s.Run(harness.Binary(t), "show"); !strings.Contains(shown, "NEIGHBOUR") {
		t.Errorf("show:\n%s", shown)
	}
	s.Vsctl("clear", "Interface", "p1", "lldp")
	harness.Eventually(t, "lldpd to forget the switch", func() bool { return !sees() })
}

// BenchmarkRSTPMending cuts the link on which frames cross a ring, and times the first that comes round the other way.
// Each cut follows another link's change, after which the kernel holds back its events.
func BenchmarkRSTPMending(b *testing.B) {
	r := newTreeRing(b, "rstp", harness.Start(b), harness.Start(b), harness.Start(b))
	root, frame := r.switches[0], stationFrame(2, stationMAC(3))
	root.Veth("other", root.Host, "other-w")
	var worst, total time.Duration
	for b.Loop() {
		root.IP("link", "set", "prev", "up")
		r.awaitTree()
		r.reachOnce()
		root.IP("link", "set", "other", "up")
		root.IP("link", "set", "other", "down")
		began := time.Now()
		root.IP("link", "set", "prev", "down")
		for arrived := []byte(nil); !bytes.Equal(arrived, frame); arrived, _ = r.wires[2].TryReceive(2 * time.Millisecond) {
			r.wires[1].Send(frame)
		}
		worst, total = max(worst, time.Since(began)), total+time.Since(began)
	}
	b.ReportMetric(total.Seconds()*1000/float64(b.N), "ms-mean")
	b.ReportMetric(worst.Seconds()*1000, "ms-worst")
}
