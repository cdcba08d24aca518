package ci

import (
	"bufio"
	"fmt"
	"io"
	"net"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// echoes checks that a connection to a serveGreeting still works.
func echoes(conn net.Conn) error {
	const text = "still there?"
	back := make([]byte, len(text))
	err := conn.SetDeadline(time.Now().Add(harness.Patience))
	if err == nil {
		_, err = io.WriteString(conn, text)
	}
	if err == nil {
		_, err = io.ReadFull(conn, back)
	}
	if err == nil && string(back) != text {
		err = fmt.Errorf("the echo is %q", back)
	}
	return err
}

// dialGreeting connects to a serveGreeting, from a port of the kernel's choice if port is zero.
func dialGreeting(h *harness.Host, address string, port int) (conn *net.TCPConn) {
	h.T.Helper()
	h.Do(func() error {
		dialer := net.Dialer{Timeout: harness.Patience, LocalAddr: &net.TCPAddr{Port: port}, KeepAlive: -1}
		dialled, err := dialer.Dial("tcp", address)
		if err != nil {
			return err
		}
		conn = dialled.(*net.TCPConn)
		h.T.Cleanup(func() { conn.Close() })
		if err = conn.SetDeadline(time.Now().Add(harness.Patience)); err == nil {
			_, err = bufio.NewReader(conn).ReadString('\n')
		}
		return err
	})
	return conn
}

// strictFirewall lets a client reach a server, and counts in table 1 what it finds invalid.
func strictFirewall(t *testing.T) (s *harness.Switch, client, server *harness.Host) {
	t.Parallel()
	s = harness.Start(t)
	s.AddBridge("br0")
	client, server = s.AddHost("br0", "p1", 1, "10.0.0.1/24"), s.AddHost("br0", "p2", 2, "10.0.0.2/24")
	s.AddFlows("br0", append(statefulFlows("ip", "nat"), "arp,actions=flood", "table=1,priority=40000,ct_state=+inv,actions=drop")...)
	serveGreeting(server, "server", 80)
	return s, client, server
}

func expectNothingInvalid(s *harness.Switch) {
	s.T.Helper()
	expectText(s.T.(*testing.T), s.Ofctl("dump-flows", "br0", "table=1,ct_state=+inv"), "n_packets=0,")
}

func TestLinuxKeepsAConnectionThatAKeepalivePickedUp(t *testing.T) {
	s, client, _ := strictFirewall(t)
	conn := dialGreeting(client, "10.0.0.2:80", 0)
	harness.Eventually(t, "the last acknowledgement", func() bool { return !strings.Contains(client.Run("ss", "-tin"), "unacked") })
	time.Sleep(250 * time.Millisecond) // for a delayed one, which would pick the connection up instead
	s.Appctl("dpctl/flush-conntrack")
	before, _ := s.Counters("br0", 2)
	if err := conn.SetKeepAliveConfig(net.KeepAliveConfig{Enable: true, Idle: time.Second, Interval: time.Second, Count: 30}); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "two probes to be answered", func() bool {
		now, _ := s.Counters("br0", 2)
		return now.Packets >= before.Packets+2
	})
	expectNothingInvalid(s)
	if err := echoes(conn); err != nil {
		t.Fatal(err)
	}
}

func TestLinuxKeepsAConnectionThatARetransmissionPickedUp(t *testing.T) {
	s, client, server := strictFirewall(t)
	client.IP("route", "change", "10.0.0.0/24", "dev", "eth0", "initcwnd", "200", "congctl", "reno")
	server.Sysctl("net/ipv4/tcp_rmem", "4096 2000000 6000000")
	client.Sysctl("net/ipv4/tcp_wmem", "4096 2000000 6000000")
	conn := dialGreeting(client, "10.0.0.2:80", 0)
	sent := patterned(150_000)
	for range 10 { // which opens the windows
		if _, err := conn.Write(sent); err != nil {
			t.Fatal(err)
		}
		if _, err := io.ReadFull(conn, sent); err != nil {
			t.Fatal(err)
		}
	}
	// The server gets many segments, and the client none of their acknowledgements.
	s.AddFlows("br0", "priority=50000,tcp,in_port=2,actions=drop")
	if _, err := conn.Write(sent); err != nil {
		t.Fatal(err)
	}
	harness.Eventually(t, "the client to start again", func() bool { return strings.Contains(client.Run("ss", "-tin"), "backoff:") })
	s.Appctl("dpctl/flush-conntrack")
	s.Ofctl("del-flows", "--strict", "br0", "priority=50000,tcp,in_port=2")
	if _, err := io.ReadFull(conn, sent); err != nil {
		t.Fatal(err)
	}
	expectNothingInvalid(s)
}

func TestLinuxConnectsOverAStaleConnection(t *testing.T) {
	s, client, server := strictFirewall(t)
	conn := dialGreeting(client, "10.0.0.2:80", 700)
	// Both ends forget it, and the tracker sees no reset.
	s.AddFlows("br0", "priority=50000,tcp,in_port=1,actions=2", "priority=50000,tcp,in_port=2,actions=1")
	if err := conn.SetLinger(0); err != nil {
		t.Fatal(err)
	}
	conn.Close()
	harness.Eventually(t, "the server to forget it", func() bool { return !strings.Contains(server.Run("ss", "-tn"), ":700") })
	s.Ofctl("del-flows", "--strict", "br0", "priority=50000,tcp,in_port=1")
	s.Ofctl("del-flows", "--strict", "br0", "priority=50000,tcp,in_port=2")
	if err := echoes(dialGreeting(client, "10.0.0.2:80", 700)); err != nil {
		t.Fatal(err)
	}
	expectNothingInvalid(s)
}

func TestLinuxRetriesReachANewBackend(t *testing.T) {
	s, client, _ := strictFirewall(t)
	s.Vsctl("--id=@d", "create", "Datapath", "datapath_version=0", "--", "set", "Open_vSwitch", ".", "datapaths:netdev=@d")
	s.Vsctl("add-zone-tp", "netdev", "zone=1", "tcp_syn_sent=2")
	const balance = "table=1,priority=39000,tcp,tp_dst=8080,ct_state=+new-dnat,actions=ct(commit,zone=1,nat(dst=%s:80)),2"
	s.AddFlows("br0", fmt.Sprintf(balance, "10.0.0.99"))
	connects := func() (connected bool) {
		client.Do(func() error {
			dialer := net.Dialer{Timeout: 300 * time.Millisecond, LocalAddr: &net.TCPAddr{Port: 700}}
			conn, err := dialer.Dial("tcp", "10.0.0.2:8080")
			connected = err == nil && conn.Close() == nil
			return nil
		})
		return connected
	}
	harness.Eventually(t, "a try of the dead backend", func() bool { return !connects() && s.Appctl("dpctl/ct-get-nconns") == "1" })
	s.AddFlows("br0", fmt.Sprintf(balance, "10.0.0.2"))
	harness.Eventually(t, "a retry to reach the new backend", connects)
}

func trackerSettings(s *harness.Switch) string {
	shown := s.Appctl("dpctl/ct-get-limits") + s.Appctl("dpctl/ct-get-maxconns") + s.Appctl("dpctl/ct-get-tcp-seq-chk") + s.Appctl("dpctl/ipf-get-status")
	return regexp.MustCompile(`count=\d+`).ReplaceAllString(shown, "")
}

func changeTrackerSettings(s *harness.Switch) {
	for _, command := range []string{
		"ct-set-limits default=7000 zone=1,limit=2000 zone=2,limit=0", "ct-set-maxconns 12345", "ct-disable-tcp-seq-chk", "ipf-set-disabled v6", "ipf-set-max-nfrags 50",
	} {
		s.Appctl(strings.Fields("dpctl/" + command)...)
	}
}

func TestTheTrackersSettingsLastUntilTheSwitchIsStopped(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	defaults := trackerSettings(s)
	changeTrackerSettings(s)
	want := trackerSettings(s)
	for _, crash := range []func(*harness.Switch){crashBothAndRestart, replaceForwarder, crashAndRestart, crashBothAndRestart} {
		if crash(s); trackerSettings(s) != want {
			t.Fatalf("the settings are:\n%s\nwant:\n%s", trackerSettings(s), want)
		}
	}
	store, _ := os.Readlink(s.Path("connections"))
	if err := s.Daemon.Stop(); err != nil {
		t.Fatal(err)
	}
	if s.Launch(); trackerSettings(s) != defaults {
		t.Errorf("after a stop the settings are:\n%s", trackerSettings(s))
	}
	if _, err := os.Stat(store); err == nil {
		t.Errorf("%s was left behind", store)
	}
}

func TestConnectionsOutlastEitherProcessOrBoth(t *testing.T) {
	s, client, server := natGateway(t)
	// Random ports, so that no connection could be picked up again as it was.
	s.AddFlows("br0", statefulFlows("ip", "nat(src=10.0.0.100:2000-60000,random),exec(set_field:5->ct_mark)")...)
	serveGreeting(server, "server", 80)
	conns := []net.Conn{dialGreeting(client, "10.0.0.2:80", 0), dialGreeting(client, "[fd00::2]:80", 0)}
	before := s.Appctl("dpctl/dump-conntrack", "-m")
	for _, crash := range []func(*harness.Switch){replaceForwarder, crashBothAndRestart} {
		if crash(s); s.Appctl("dpctl/dump-conntrack", "-m") != before {
			t.Fatalf("the connections were:\n%s\nand are:\n%s", before, s.Appctl("dpctl/dump-conntrack", "-m"))
		}
		for _, conn := range conns {
			if err := echoes(conn); err != nil {
				t.Fatal(err)
			}
		}
	}
	if info, err := os.Stat(s.Path("connections")); err != nil || info.Mode().Perm() != 0o600 {
		t.Errorf("the store is %v: %v", info, err)
	}

	s.Daemon.Kill()
	killForwarder(s)
	s.Run("sh", "-c", "printf damage | dd of=connections conv=notrunc")
	s.Launch()
	s.Daemon.WaitForLog("the stored connections cannot be read")
	expectGreeting(client, "10.0.0.2:80", 1000, "server 10.0.0.100")
}
