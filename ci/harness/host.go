// Package harness starts switches, hosts and wires for end-to-end tests.
//
// Everything lives in network namespaces and directories that belong to one
// test, and is gone when that test ends, so tests may run in parallel. Methods
// fail the test on error, except those whose names begin with Try. It needs root.
package harness

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strconv"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netns"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/memfile"
)

// Patience is how long anything may take. It is generous because a test that
// passes never waits it out.
const Patience = 40 * time.Second

// TestClock is in the Env of every host, so that time/warp works with real ports.
const TestClock = "DPDKSWITCHD_TEST_CLOCK=1"

// Eventually waits until done returns true.
func Eventually(t testing.TB, what string, done func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := time.Millisecond; !done(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Host is a network namespace with a scratch directory. Its loopback device is
// up. Its other devices have IPv6 off, so that they send nothing by themselves.
type Host struct {
	T    testing.TB
	Name string   // of the namespace
	Dir  string   // with a name short enough for unix sockets
	Env  []string // of its commands; points OVS's and OVN's directories at Dir

	logDir string // of its processes
}

var hostSerial atomic.Int64

// NewHost makes an empty host.
func NewHost(t testing.TB) *Host {
	t.Helper()
	if os.Geteuid() != 0 {
		t.Fatal(`this test makes network namespaces, which needs root; run "make test"`)
	}
	h := &Host{T: t, Name: fmt.Sprintf("dsd-%d-%d", os.Getpid(), hostSerial.Add(1)), Env: append(os.Environ(), TestClock)}
	var err error
	h.Dir, err = os.MkdirTemp("", "dsd")
	check(t, err)
	h.logDir = h.Dir
	t.Cleanup(func() { os.RemoveAll(h.logDir) })
	h.pointAtDir()
	_, err = h.output("", "ip", "netns", "add", h.Name)
	check(t, err)
	t.Cleanup(h.remove)
	h.Sysctl("net/ipv6/conf/default/disable_ipv6", "1")
	h.IP("link", "set", "lo", "up")
	return h
}

func (h *Host) pointAtDir() {
	for _, kind := range []string{"RUN", "DB", "LOG", "SYSCONF"} {
		h.Env = append(h.Env, "OVS_"+kind+"DIR="+h.Dir, "OVN_"+kind+"DIR="+h.Dir)
	}
}

func (h *Host) remove() {
	for _, pid := range h.Pids() {
		_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended since it was listed
	}
	_ = memfile.Remove(datapath.ConnectionStore(h.Dir)) // which a switch that was killed leaves outside Dir
	if _, err := h.output("", "ip", "netns", "del", h.Name); err != nil {
		h.T.Error(err)
	}
}

// Recreate deletes the namespace, and gives its name to a new one that has nothing set up.
func (h *Host) Recreate() {
	h.T.Helper()
	h.remove()
	h.must(h.output("", "ip", "netns", "add", h.Name))
}

// Pids lists the processes that run on the host.
func (h *Host) Pids() []int {
	listed, _ := h.output("", "ip", "netns", "pids", h.Name)
	var pids []int
	for word := range strings.FieldsSeq(listed) {
		// The test's own main thread may be visiting the namespace, in Do.
		if pid, _ := strconv.Atoi(word); pid > 0 && pid != os.Getpid() {
			pids = append(pids, pid)
		}
	}
	return pids
}

// output runs a command outside the namespace and returns what it printed,
// without the last line end. The error holds its standard error.
func (h *Host) output(stdin string, argv ...string) (string, error) {
	ctx, cancel := context.WithTimeout(context.Background(), Patience)
	defer cancel()
	cmd := exec.CommandContext(ctx, argv[0], argv[1:]...)
	var stderr bytes.Buffer
	cmd.Env, cmd.Dir, cmd.Stdin, cmd.Stderr, cmd.WaitDelay = h.Env, h.Dir, strings.NewReader(stdin), &stderr, time.Second
	out, err := cmd.Output()
	if err != nil {
		err = fmt.Errorf("%.400s: %w\n%s%.2000s", strings.Join(argv, " "), errors.Join(err, ctx.Err()), &stderr, out)
	}
	return strings.TrimSuffix(string(out), "\n"), err
}

func (h *Host) must(out string, err error) string {
	h.T.Helper()
	check(h.T, err)
	return out
}

func (h *Host) inside(argv []string) []string {
	return append([]string{"ip", "netns", "exec", h.Name}, argv...)
}

// Try runs a command on the host, in Dir, and returns its standard output
// without the last line end. The error holds its standard error.
func (h *Host) Try(argv ...string) (string, error) { return h.output("", h.inside(argv)...) }

// Run is Try for a command that must succeed.
func (h *Host) Run(argv ...string) string {
	h.T.Helper()
	return h.must(h.Try(argv...))
}

// IP runs ip(8) on the host.
func (h *Host) IP(args ...string) string {
	h.T.Helper()
	return h.must(h.output("", append([]string{"ip", "-n", h.Name}, args...)...))
}

// Sysctl writes a file under the host's /proc/sys.
func (h *Host) Sysctl(path, value string) {
	h.T.Helper()
	h.Do(func() error { return os.WriteFile("/proc/sys/"+path, []byte(value), 0) })
}

// Do calls f on a thread inside the namespace. Sockets that f opens stay there.
func (h *Host) Do(f func() error) {
	h.T.Helper()
	result := make(chan error)
	go func() {
		runtime.LockOSThread()
		result <- visit(h.Name, f)
	}()
	check(h.T, <-result)
}

// visit unlocks its thread only once the thread is back where it came from.
func visit(name string, f func() error) error {
	home, err := netns.Get()
	if err != nil {
		return err
	}
	defer home.Close()
	away, err := netns.GetFromName(name)
	if err != nil {
		return err
	}
	defer away.Close()
	if err := netns.Set(away); err != nil {
		return err
	}
	result := f()
	if err := netns.Set(home); err != nil {
		return err
	}
	runtime.UnlockOSThread()
	return result
}

// Veth joins h to peer, which may be h itself. Both ends are up, with the
// kernel's default offloads.
func (h *Host) Veth(name string, peer *Host, peerName string) {
	h.T.Helper()
	h.IP("link", "add", "name", name, "up", "type", "veth", "peer", "name", peerName, "netns", peer.Name)
	peer.IP("link", "set", "dev", peerName, "up")
}

// Ping waits until address answers a ping. Options go to ping(8).
func (h *Host) Ping(address string, options ...string) {
	h.T.Helper()
	Eventually(h.T, "an answer from "+address, func() bool {
		_, err := h.Try(append([]string{"ping", "-nc1", "-W1", address}, options...)...)
		return err == nil
	})
}
