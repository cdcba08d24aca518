package ci

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// serveEcho returns what one client sends to port 7 of an address.
func serveEcho(server *harness.Host, address string) {
	server.Do(func() error {
		listener, err := net.Listen("tcp", net.JoinHostPort(address, "7"))
		if err != nil {
			return err
		}
		server.T.Cleanup(func() { listener.Close() })
		go func() {
			if peer, err := listener.Accept(); err == nil {
				defer peer.Close()
				_, _ = io.Copy(peer, peer) // the client sees any failure
			}
		}()
		return nil
	})
}

// expectEcho sends megabytes over TCP, and checks that they come back.
func expectEcho(t *testing.T, client *harness.Host, address string) {
	t.Helper()
	var conn net.Conn
	client.Do(func() (err error) {
		conn, err = net.DialTimeout("tcp", net.JoinHostPort(address, "7"), harness.Patience)
		return err
	})
	defer conn.Close()
	sent, received := make([]byte, 4<<20), make([]byte, 4<<20)
	_, _ = rand.NewChaCha8([32]byte{}).Read(sent)
	go func() { _, _ = conn.Write(sent) }() // likewise
	deadline := conn.SetDeadline(time.Now().Add(harness.Patience))
	if n, err := io.ReadFull(conn, received); errors.Join(deadline, err) != nil || !bytes.Equal(sent, received) {
		t.Fatalf("%d bytes came back from %s, or the wrong ones: %v", n, address, err)
	}
}

// echoOverBothIPs gives two hosts that have 10.0.0.1 and 10.0.0.2 IPv6 too, and tries TCP over each.
func echoOverBothIPs(t *testing.T, client, server *harness.Host, serverDevice string) {
	t.Helper()
	client.AddAddress("eth0", "fd00::1/64")
	server.AddAddress(serverDevice, "fd00::2/64")
	for _, address := range []string{"10.0.0.2", "fd00::2"} {
		client.Ping(address)
		serveEcho(server, address)
		expectEcho(t, client, address)
	}
	for _, host := range []*harness.Host{client, server} {
		var damaged int
		if _, err := fmt.Sscanf(host.Run("nstat", "-asz", "TcpInCsumErrors"), "#kernel\nTcpInCsumErrors %d", &damaged); err != nil || damaged != 0 {
			t.Errorf("%d segments had a wrong checksum (%v)", damaged, err)
		}
	}
}

// expectLargeSegments checks whether what a port sent was, on average, too long for its MTU.
func expectLargeSegments(t *testing.T, s *harness.Switch, ofport int, want bool) {
	t.Helper()
	if _, tx := s.Counters("br0", ofport); tx.Bytes/tx.Packets > 1518 != want {
		t.Errorf("port %d sent %d bytes in %d frames", ofport, tx.Bytes, tx.Packets)
	}
}

func TestTCPWorksWithDefaultOffloads(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct {
		columns []string
		large   bool
	}{
		"veth":     {large: true},
		"internal": {[]string{"type=internal"}, true},
		"net_tap":  {[]string{"type=dpdk", `options:dpdk-devargs="net_tap0,iface=far"`}, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s, server := harness.Start(t), harness.NewHost(t)
			s.AddBridge("br0", "fail_mode=standalone")
			client := s.AddHost("br0", "near", 1, "10.0.0.1/24")
			device := "far"
			if c.columns == nil {
				device = "eth0"
				s.Veth("far", server, device)
			}
			s.AddPort("br0", "far", 2, c.columns...)
			if c.columns != nil {
				s.IP("link", "set", device, "netns", server.Name)
			}
			server.AddAddress(device, "10.0.0.2/24")
			echoOverBothIPs(t, client, server, device)
			expectLargeSegments(t, s, 2, c.large)
		})
	}
}

// The second switch plays a guest: its virtio_user device sends large segments, but takes none.
func TestTCPWorksOverVirtio(t *testing.T) {
	t.Parallel()
	s, guest := harness.Start(t), harness.Start(t)
	s.AddBridge("br0", "fail_mode=standalone")
	guest.AddBridge("br0", "fail_mode=standalone")
	s.AddPort("br0", "vm", 2, "type=dpdkvhostuser")
	guest.AddDPDK("br0", "nic", 2, "net_virtio_user0,queue_size=1024,path="+s.Path("vm"))
	echoOverBothIPs(t, s.AddHost("br0", "near", 1, "10.0.0.1/24"), guest.AddHost("br0", "far", 1, "10.0.0.2/24"), "eth0")
	expectLargeSegments(t, guest, 2, true)
	expectLargeSegments(t, s, 2, false)
}

// Large segments pass a veth under a tag or a label, with rewritten addresses.
func TestTCPWorksUnderPushedHeaders(t *testing.T) {
	t.Parallel()
	for name, actions := range map[string][3]string{
		"vlan": {"push_vlan:0x8100,set_field:4101->vlan_vid", "dl_vlan=5", "pop_vlan"},
		"mpls": {"push_mpls:0x8847", "mpls", "pop_mpls:0x0800"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := harness.Start(t)
			s.AddBridge("br0")
			client, server := s.AddHost("br0", "near", 1, "10.0.0.1/24"), s.AddHost("br0", "far", 2, "10.0.0.2/24")
			s.Veth("out", s.Host, "back")
			s.AddPort("br0", "out", 3, "mtu_request=1600")
			s.AddPort("br0", "back", 4, "mtu_request=1600")
			server.AddAddress("eth0", "10.0.0.3/24")
			s.AddFlows("br0", "in_port=1,arp,actions=2", "in_port=2,arp,actions=1", "in_port=2,ip,actions=set_field:10.0.0.2->ip_src,1",
				"in_port=1,ip,actions=set_field:10.0.0.3->ip_dst,"+actions[0]+",3", "in_port=4,"+actions[1]+",actions="+actions[2]+",2")
			serveEcho(server, "10.0.0.3")
			expectEcho(t, client, "10.0.0.2")
			expectLargeSegments(t, s, 3, name == "vlan")
		})
	}
}

func TestLargeUDPSegmentsAreCut(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0", "fail_mode=standalone")
	client, server := s.AddHost("br0", "near", 1, "10.0.0.1/24"), s.AddHost("br0", "far", 2, "10.0.0.2/24")
	client.Ping("10.0.0.2")
	address := &net.UDPAddr{IP: net.IP{10, 0, 0, 2}, Port: 7}
	var in *net.UDPConn
	server.Do(func() (err error) { in, err = net.ListenUDP("udp4", address); return err })
	defer in.Close()
	client.Do(func() error {
		out, err := unix.Socket(unix.AF_INET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
		defer unix.Close(out)
		return errors.Join(err, in.SetDeadline(time.Now().Add(harness.Patience)), unix.SetsockoptInt(out, unix.IPPROTO_UDP, unix.UDP_SEGMENT, 1000),
			unix.Sendto(out, make([]byte, 2500), 0, &unix.SockaddrInet4{Addr: [4]byte(address.IP), Port: address.Port}))
	})
	for _, want := range []int{1000, 1000, 500} {
		if got, err := in.Read(make([]byte, 3000)); got != want {
			t.Fatalf("got a datagram of %d bytes, want %d (%v)", got, want, err)
		}
	}
}
