package ci

import (
	"io/fs"
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func TestSystemdHearsReadinessAndWatchdog(t *testing.T) {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	systemd, err := net.ListenPacket("unixgram", s.Path("notify"))
	if err != nil {
		t.Fatal(err)
	}
	defer systemd.Close()
	s.Start("env", "NOTIFY_SOCKET="+s.Path("notify"), "WATCHDOG_USEC=300000", harness.Binary(t), "run")
	for _, want := range []string{"READY=1", "WATCHDOG=1", "WATCHDOG=1"} {
		message := make([]byte, 100)
		_ = systemd.SetReadDeadline(time.Now().Add(harness.Patience))
		if n, _, err := systemd.ReadFrom(message); string(message[:n]) != want {
			t.Fatalf("got %q, %v; want %s", message[:n], err, want)
		}
		s.Vsctl("show") // without waiting for the socket: ready means ready
	}
}

func TestNothingIsOpenToOtherUsers(t *testing.T) {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	s.Run("chmod", "755", ".")
	s.WaitForSocket(s.Start("sh", "-c", `umask 0; exec "$0" run`, harness.Binary(t)), "db.sock")
	s.Set("dpdk-extra=--no-pci")
	s.AddBridge("br0")
	s.AddPort("br0", "guest", 1, "type=dpdkvhostuser")
	s.AddDPDK("br0", "memif", 2, "net_memif0,role=server,socket-abstract=no,socket="+s.Path("memif"))
	s.AddFlows("br0", "actions=drop")
	s.Appctl("ovsdb-server/compact")

	var seen []string
	err := filepath.WalkDir(s.Dir, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == s.Dir || strings.HasSuffix(path, ".log") { // the harness writes the logs
			return err
		}
		if info, err := entry.Info(); err == nil && info.Mode().Perm()&0o007 != 0 {
			t.Errorf("%s has mode %v", entry.Name(), info.Mode())
		}
		seen = append(seen, entry.Name())
		return nil
	})
	for _, name := range []string{"conf.db", "db.sock", "br0.mgmt", "forwarder.sock", "guest", "memif"} {
		if err != nil || !strings.Contains(strings.Join(seen, " ")+" ", name+" ") {
			t.Errorf("%s was not among %v: %v", name, seen, err)
		}
	}
	asNobody := []string{"setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"}
	for _, argv := range [][]string{
		{"ovs-vsctl", "--db=unix:db.sock", "show"},
		{"ovs-ofctl", "show", "unix:br0.mgmt"},
		{"ovs-appctl", "version"},
		{"cat", "conf.db"},
		{"sh", "-c", "ls /proc/$0/fd", s.Run("cat", "ovs-vswitchd.pid")}, // the only way to the shared memory
	} {
		dbRefuses(t, s.Host, "Permission denied", append(asNobody, argv...)...)
	}
}

func TestManualAndVersion(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	dbExpect(t, h.Run(harness.Binary(t), "version"), "\nDPDK 2")
	manual := h.Run(harness.Binary(t), "manual")
	dbExpect(t, manual, `.SS \&dpdkswitchd db show\-log [FILE]`)
	dbExpect(t, manual, `\-\-rundir`)
}

func TestCIRecipeNeedsNoRoot(t *testing.T) {
	t.Parallel()
	h := harness.NewHost(t)
	recipe, err := filepath.Abs("../examples/ci-recipe.sh")
	if err != nil {
		t.Fatal(err)
	}
	h.Run("chmod", "755", ".")
	h.Run("install", recipe, "recipe")
	h.Run("install", harness.Binary(t), "dpdkswitchd")
	dbExpect(t, h.Run("setpriv", "--reuid=65534", "--regid=65534", "--clear-groups", "env", "-i", "PATH="+h.Dir+":/usr/bin", "./recipe"), "the packet was forwarded")
}
