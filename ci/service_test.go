package ci

import (
	"net"
	"path/filepath"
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
