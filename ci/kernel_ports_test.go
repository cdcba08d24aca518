package ci

import (
	"errors"
	"os"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func TestBigTCPLosesNothing(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0", "fail_mode=standalone")
	client, server := s.AddHost("br0", "near", 1, "10.0.0.1/24"), s.AddHost("br0", "far", 2, "10.0.0.2/24")
	client.Do(func() error {
		link, err := netlink.LinkByName("eth0")
		if err != nil {
			return err
		}
		return errors.Join(netlink.LinkSetGSOMaxSize(link, 500_000), netlink.LinkSetGSOIPv4MaxSize(link, 500_000))
	})
	client.Sysctl("net/ipv4/tcp_min_tso_segs", "200")
	wire := s.Wire("near")
	echoOverBothIPs(t, client, server, "eth0")
	for longest := 0; longest < 70_000; {
		frame, err := wire.TryReceive(time.Second)
		if longest = max(longest, len(frame)); err != nil {
			t.Fatalf("the longest segment had only %d bytes", longest)
		}
	}
	sent, _ := strconv.Atoi(client.Run("cat", "/sys/class/net/eth0/statistics/tx_bytes"))
	// Pieces have more headers than the whole.
	harness.Eventually(t, "every byte to be counted", func() bool { rx, _ := s.Counters("br0", 1); return sent > 0 && rx.Bytes >= sent })
}

// moveInternalPort gives a new host the device of an internal port, as container tools do.
func moveInternalPort(t *testing.T) (s *harness.Switch, client, container *harness.Host) {
	t.Parallel()
	s, container = harness.Start(t), harness.NewHost(t)
	s.AddBridge("br0", "fail_mode=standalone")
	client = s.AddHost("br0", "near", 1, "10.0.0.1/24")
	s.AddPort("br0", "inner", 2, "type=internal")
	s.IP("link", "set", "inner", "netns", container.Name)
	container.IP("link", "set", "inner", "name", "eth0")
	container.AddAddress("eth0", "10.0.0.2/24")
	client.Ping("10.0.0.2")
	harness.Eventually(t, "the move to be noted", func() bool { _, err := os.Stat(s.Path("inner.moved")); return err == nil })
	return s, client, container
}

func hasDevice(h *harness.Host, name string) bool {
	return strings.Contains(h.IP("link"), " "+name+":")
}

func TestAMovedInternalPortOutlivesTheForwarder(t *testing.T) {
	s, client, container := moveInternalPort(t)
	killForwarder(s)
	client.Ping("10.0.0.2")
	s.Daemon.Kill()
	killForwarder(s)
	s.Launch()
	client.Ping("10.0.0.2")
	if hasDevice(s.Host, "inner") {
		t.Error("the port has a second device")
	}

	s.Vsctl("set", "Interface", "near", "mtu_request=9000")
	client.IP("link", "set", "eth0", "mtu", "9000")
	container.IP("link", "set", "eth0", "mtu", "9000")
	client.Ping("10.0.0.2", "-s8000", "-Mdo")

	s.Vsctl("del-port", "inner")
	if _, err := os.Stat(s.Path("inner.moved")); err == nil || hasDevice(container, "eth0") {
		t.Error("the device or its note outlived the port")
	}
}

func TestAMovedInternalPortComesBackWhenItsDeviceEnds(t *testing.T) {
	for name, reclaimed := range map[string]bool{"first forwarder": false, "second forwarder": true} {
		t.Run(name, func(t *testing.T) {
			s, client, container := moveInternalPort(t)
			if reclaimed {
				killForwarder(s)
				client.Ping("10.0.0.2")
			}
			container.Recreate()
			harness.Eventually(t, "a new device", func() bool { return hasDevice(s.Host, "inner") })
		})
	}
}
