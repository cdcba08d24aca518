package ci

import (
	"bytes"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// startGuest runs testpmd, which returns every frame on the virtio_user device that it came by.
func startGuest(h *harness.Host, queues int, devices ...string) *harness.Process {
	argv := []string{"nice", "dpdk-testpmd", "--lcores=(0,1)@(0-1)", "--no-pci", "--no-huge", "--no-shconf", "--no-telemetry", "-m", "256"}
	for i, device := range devices {
		argv = append(argv, fmt.Sprintf("--vdev=net_virtio_user%d,queues=%d,%s", i, queues, device))
	}
	return h.Start(append(argv, "--", "--port-topology=loop", "--total-num-mbufs=16384", fmt.Sprint("--rxq=", queues), fmt.Sprint("--txq=", queues))...)
}

// awaitReturn repeats a frame until it comes back. Frames of earlier calls may come first.
func awaitReturn(t testing.TB, wire *harness.Wire, what string) {
	t.Helper()
	frame := harness.UDP{Payload: []byte(what)}.Frame()
	harness.Eventually(t, "traffic "+what, func() bool {
		wire.Send(frame)
		for {
			if got, err := wire.TryReceive(100 * time.Millisecond); err != nil || bytes.Equal(got, frame) {
				return err == nil
			}
		}
	})
}

// loopThroughGuests sends what port 1 receives through ports 2, 3 and so on, and back.
func loopThroughGuests(s *harness.Switch, guests int) {
	flows := []string{fmt.Sprintf("in_port=%d,actions=1", guests+1)}
	for port := 1; port <= guests; port++ {
		flows = append(flows, fmt.Sprintf("in_port=%d,actions=%d", port, port+1))
	}
	s.AddFlows("br0", flows...)
}

func TestTrafficResumesAfterEitherSideRestarts(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	wire, device := s.AddWire("br0", "wire", 1), "server=1,path="+s.Path("vm")
	s.AddPort("br0", "vm", 2, "type=dpdkvhostuserclient", "options:vhost-server-path="+s.Path("vm"))
	loopThroughGuests(s, 1)
	s.WaitFor("Interface", "vm", "link_state", "down")
	guest := startGuest(s.Host, 2, device)
	awaitReturn(t, wire, "with a guest that came second")
	s.WaitFor("Interface", "vm", "status:n_rxq", "2")

	if err := s.Daemon.Stop(); err != nil {
		t.Fatal(err)
	}
	s.Launch()
	s.Set("dpdk-init=true") // returns once the bridge is back
	loopThroughGuests(s, 1)
	awaitReturn(t, wire, "after the switch restarted")

	guest.Kill()
	s.WaitFor("Interface", "vm", "link_state", "down")
	s.Run("rm", s.Path("vm"))
	startGuest(s.Host, 1, device)
	awaitReturn(t, wire, "after the guest restarted")
	s.WaitFor("Interface", "vm", "status:n_rxq", "1")
}

func TestSixtyFourGuestPorts(t *testing.T) {
	t.Parallel()
	const ports, perGuest = 64, 32 // all that one testpmd can hold
	s := harness.Start(t)
	s.AddBridge("br0")
	wire := s.AddWire("br0", "wire", 1)
	var adds, devices []string
	for i := range ports {
		name := fmt.Sprint("vm", i)
		adds = append(adds, "--", "add-port", "br0", name, "--", "set", "Interface", name, "type=dpdkvhostuser", fmt.Sprint("ofport_request=", i+2))
		devices = append(devices, "path="+s.Path(name))
	}
	s.Vsctl(adds...)
	loopThroughGuests(s, ports)
	startGuest(s.Host, 1, devices[:perGuest]...)
	startGuest(s.Host, 1, devices[perGuest:]...)
	awaitReturn(t, wire, "through every guest port")
}

func TestAStalledGuestCostsOnlyItsOwnFrames(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	in, out := s.AddTap("br0", "in", 1), s.AddTap("br0", "out", 3)
	s.AddPort("br0", "vm", 2, "type=dpdkvhostuser", "mtu_request=9000")
	loopThroughGuests(s, 1)
	guest := startGuest(s.Host, 1, "path="+s.Path("vm"))
	awaitReturn(t, in, "before the guest stalls")
	guest.Signal(syscall.SIGSTOP)
	defer guest.Signal(syscall.SIGCONT)

	s.AddFlows("br0", "priority=40000,in_port=1,udp,tp_dst=1,actions=2,3")
	var frames [][]byte
	for n := range 2000 {
		frames = append(frames, serialFrame(0, n))
	}
	in.Send(frames...)
	out.Expect(frames...)
	if _, tx := s.Counters("br0", 2); tx.Dropped < len(frames)/2 {
		t.Errorf("the guest's port counts %+v", tx)
	}
}
