package ci

import (
	"crypto/tls"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// carelessSwitch runs with no umask in a directory that anyone can enter, and has made every kind of file and socket.
func carelessSwitch(t *testing.T) *harness.Switch {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	s.Run("chmod", "755", ".")
	careless := []string{"sh", "-c", `umask 0; exec "$0" "$@"`, harness.Binary(t)}
	s.WaitForSocket(s.Start(append(careless, "run", "--remote=punix:extra.sock")...), "db.sock")
	s.Set("dpdk-extra=--no-pci")
	s.AddBridge("br0")
	s.AddPort("br0", "guest", 1, "type=dpdkvhostuser")
	s.AddDPDK("br0", "memif", 2, "net_memif0,role=server,socket-abstract=no,socket="+s.Path("memif"))
	allowStaging(s)
	s.AddFlows("br0", "actions=drop")
	s.Appctl("ovsdb-server/compact")
	s.Run(append(careless, "db", "backup", "backup.db")...)
	s.Run(append(careless, "db", "create", "created.db")...)
	return s
}

func expectClosed(t *testing.T, path string) {
	t.Helper()
	if info, err := os.Stat(path); err != nil {
		t.Error(err)
	} else if info.Mode().Perm()&0o007 != 0 {
		t.Errorf("%s has mode %v", path, info.Mode())
	}
}

func TestNothingIsOpenToOtherUsers(t *testing.T) {
	s := carelessSwitch(t)
	var seen []string
	err := filepath.WalkDir(s.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err == nil && path != s.Dir && !strings.HasSuffix(path, ".log") { // the harness writes the logs
			expectClosed(t, path)
			seen = append(seen, entry.Name())
		}
		return err
	})
	for _, name := range []string{"conf.db", "switch.journal", "db.sock", "extra.sock", "br0.mgmt", "br0.controller", "forwarder.sock", "guest", "memif"} {
		if !slices.Contains(seen, name) {
			t.Errorf("%s was not among %v: %v", name, seen, err)
		}
	}

	// Whatever listens has a file to guard it, wherever that is: no TCP or UDP port, and no abstract socket.
	for line := range strings.Lines(s.Run("ss", "-Hlnxtu")) {
		switch fields := strings.Fields(line); {
		case !strings.HasPrefix(fields[0], "u_"):
			t.Errorf("open unasked: %s", line)
		case strings.HasPrefix(fields[4], "/proc/self/fd/"): // the vhost library's, whose file the forwarder removes
			if name := filepath.Base(fields[4]); !strings.HasPrefix(name, ".guest.") || slices.Contains(seen, name) {
				t.Errorf("open unasked: %s", line)
			}
		case fields[4] != "*": // which has no address, so nobody can connect
			expectClosed(t, strings.TrimSuffix(fields[4], ".new")) // under which it was bound
		}
	}

	refused := [][]string{
		{"ovs-vsctl", "--db=unix:db.sock", "show"},
		{"ovs-ofctl", "show", "unix:br0.mgmt"},
		{"ovs-appctl", "version"},
		{"socat", "-u", "UNIX-CONNECT:forwarder.sock", "-"}, // it would hand over the shared memory
		{"cat", "conf.db"},
		{"cat", "switch.journal"},
	}
	for _, pid := range s.Pids() {
		shared := regexp.MustCompile(`(?m)^\S+ rw.s \S+ \S+ \S+ +(.*)$`).FindAllStringSubmatch(s.Run("cat", fmt.Sprintf("/proc/%d/maps", pid)), -1)
		if len(shared) == 0 {
			t.Errorf("process %d shares no memory", pid)
		}
		for _, mapping := range shared {
			if name := mapping[1]; strings.HasPrefix(name, "/") && !strings.HasSuffix(name, " (deleted)") {
				expectClosed(t, name)
			}
		}
		refused = append(refused, []string{"ls", fmt.Sprintf("/proc/%d/fd", pid)}) // the way to memory without a name
	}
	for _, argv := range refused {
		dbRefuses(t, s.Host, "Permission denied", append([]string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}, argv...)...)
	}
}

// tlsSwitch trusts the certificate friend.pem, which it also shows. That of stranger.pem differs only in its key.
func tlsSwitch(t *testing.T) *harness.Switch {
	s := dummyBridge(t)
	for _, who := range []string{"friend", "stranger"} {
		s.Run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
			"-subj", "/CN=test", "-keyout", who+".key", "-out", who+".pem")
	}
	s.Vsctl("set-ssl", s.Path("friend.key"), s.Path("friend.pem"), s.Path("friend.pem"))
	return s
}

// credulous is a peer that checks nothing itself, so that only the switch can refuse.
func credulous(s *harness.Switch, who string) *tls.Config {
	config := &tls.Config{InsecureSkipVerify: true}
	if who != "nobody" {
		identity, err := tls.LoadX509KeyPair(s.Path(who+".pem"), s.Path(who+".key"))
		if err != nil {
			s.T.Fatal(err)
		}
		config.Certificates = []tls.Certificate{identity}
	}
	return config
}

// expectOnlyFriend checks that the switch answers a greeting if the peer is the friend, and otherwise sends TLS's alert.
func expectOnlyFriend(t *testing.T, what, who string, conn *tls.Conn, greeting string) {
	t.Helper()
	defer conn.Close()
	_ = conn.SetDeadline(time.Now().Add(harness.Patience))
	err := conn.Handshake()
	if err == nil {
		fmt.Fprint(conn, greeting)
		_, err = conn.Read(make([]byte, 1))
	}
	if who == "friend" && err != nil || who != "friend" && !strings.Contains(fmt.Sprint(err), "remote error: tls: ") {
		t.Errorf("%s, to %s: %v", what, who, err)
	}
}

func TestTLSVerifiesPeersInBothDirections(t *testing.T) {
	s := tlsSwitch(t)
	for _, service := range []struct{ table, set, greeting string }{
		{"Manager", "set-manager", `{"id":1,"method":"echo","params":[]}`},
		{"Controller", "set-controller br0", "\x04\x00\x00\x08\x00\x00\x00\x00"},
	} {
		s.Vsctl(strings.Fields(service.set + " pssl:7000:127.0.0.1")...)
		for _, who := range []string{"stranger", "nobody", "friend"} {
			var conn net.Conn
			harness.Eventually(t, "the listener", func() bool { conn, _ = dialFrom(s.Host, "tcp", "127.0.0.1:7000", harness.Patience); return conn != nil })
			expectOnlyFriend(t, "a listening "+service.table, who, tls.Client(conn, credulous(s, who)), service.greeting)
		}
		for _, who := range []string{"stranger", "friend"} {
			var listener *net.TCPListener
			s.Do(func() (err error) {
				listener, err = net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
				return err
			})
			s.Vsctl(strings.Fields(fmt.Sprint(service.set, " ssl:", listener.Addr()))...)
			_ = listener.SetDeadline(time.Now().Add(harness.Patience))
			conn, err := listener.Accept()
			if listener.Close(); err != nil {
				t.Fatal(err)
			}
			expectOnlyFriend(t, "a dialling "+service.table, who, tls.Server(conn, credulous(s, who)), service.greeting)
		}
	}
}

func TestApplyOverTLSVerifiesAndIsVerified(t *testing.T) {
	s := tlsSwitch(t)
	s.Vsctl("set-manager", "pssl:6640:127.0.0.1")
	s.WaitFor("Manager", "pssl:6640:127.0.0.1", "status:bound_port", "6640")
	declare(s.Host, strings.NewReplacer("ptcp:", "pssl:", "name: br0", "name: br1").Replace(declared))
	const apply = "apply switch.yaml -s ssl:127.0.0.1 --private-key %s.key --certificate %[1]s.pem --ca-cert %s.pem"
	tool(s.Host, fmt.Sprintf(apply, "friend", "stranger"), 1, "unchanged", "unknown authority")
	tool(s.Host, fmt.Sprintf(apply, "stranger", "friend"), 1, "unchanged")
	s.Daemon.WaitForLog("unknown authority")
	if bridges := s.Vsctl("list-br"); bridges != "br0" {
		t.Errorf("a refused apply left the bridges %q", bridges)
	}
	tool(s.Host, fmt.Sprintf(apply, "friend", "friend"), 0, "applied", "+3 flow")
}
