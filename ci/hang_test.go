package ci

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// forwarderOf waits until the host has just one.
func forwarderOf(s *harness.Switch) (pid int) {
	s.T.Helper()
	harness.Eventually(s.T, "the host to have one forwarder", func() bool {
		all := forwardersOf(s)
		if len(all) == 1 {
			pid = all[0]
		}
		return pid != 0
	})
	return pid
}

func forwardersOf(s *harness.Switch) []int {
	return slices.DeleteFunc(s.Pids(), func(pid int) bool {
		command, _ := os.ReadFile(fmt.Sprintf("/proc/%d/cmdline", pid)) // it may have ended
		return !strings.Contains(string(command), "\x00forwarder\x00")
	})
}

func suspendForwarder(s *harness.Switch) {
	s.T.Helper()
	if err := syscall.Kill(forwarderOf(s), syscall.SIGSTOP); err != nil {
		s.T.Fatal(err)
	}
}

// holdPMD stops one thread of the forwarder, as a debugger does, until the process is killed.
func holdPMD(s *harness.Switch) {
	s.T.Helper()
	names, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/comm", forwarderOf(s))) // the pattern is well formed
	at := slices.IndexFunc(names, func(path string) bool {
		name, _ := os.ReadFile(path) // a thread may have ended
		return strings.HasPrefix(string(name), "pmd-c")
	})
	thread, _ := strconv.Atoi(filepath.Base(filepath.Dir(names[at])))
	held := make(chan error)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread() // a thread that ends takes the processes that it started with it
		err := unix.PtraceSeize(thread)
		if err == nil {
			err = unix.PtraceInterrupt(thread)
		}
		held <- err
		for status := unix.WaitStatus(0); !status.Signaled(); {
			if _, err := unix.Wait4(thread, &status, unix.WALL, nil); err != nil && err != unix.EINTR {
				return
			}
		}
	}()
	if err := <-held; err != nil {
		s.T.Fatal(err)
	}
}

func TestAHungForwarderIsReplaced(t *testing.T) {
	t.Parallel()
	var cases sync.WaitGroup // they mostly wait, so they share one turn
	defer cases.Wait()
	cases.Go(func() { t.Run("but not for a slow device", startSlowDevice) })
	for name, c := range map[string]struct {
		hang   func(*harness.Switch)
		reason string
	}{
		"the process": {suspendForwarder, "has hung"},
		"one PMD":     {holdPMD, "worker 1 has hung"},
		"while control is away": {func(s *harness.Switch) {
			suspendForwarder(s)
			crashAndRestart(s)
		}, "found hung"},
	} {
		test := func(t *testing.T) {
			s := harness.Start(t)
			s.AddBridge("br0")
			s.AddDPDK("br0", "null", 2, "net_null0,no-rx=1")
			wire := s.AddWire("br0", "wire", 1)
			s.AddFlows("br0", "actions=in_port")
			began := time.Now()
			c.hang(s)
			s.Daemon.WaitForLog(c.reason)
			awaitReturn(t, wire, "through the next forwarder")
			t.Log("frames passed again after", time.Since(began))
		}
		cases.Go(func() { t.Run(name, test) })
	}
}

func startSlowDevice(t *testing.T) {
	s := harness.Start(t)
	s.AddBridge("br0")
	s.AddDPDK("br0", "null", 2, "net_null0,no-rx=1")
	wire := s.AddWire("br0", "wire", 1)
	s.AddFlows("br0", "actions=in_port")
	awaitReturn(t, wire, "at first")
	forwarder := forwarderOf(s)

	// The driver waits for somebody to read the pipe.
	s.Run("mkfifo", "pipe")
	s.Vsctl("--no-wait", "add-port", "br0", "slow", "--", "set", "Interface", "slow", "type=dpdk",
		fmt.Sprintf(`options:dpdk-devargs="net_pcap0,tx_pcap=%s"`, s.Path("pipe")))
	time.Sleep(5 * time.Second) // longer than a hang may last
	awaitReturn(t, wire, "while the device starts")
	if number := s.Get("Interface", "slow", "ofport"); number != "" {
		t.Fatal("the device did not wait, and has the number", number)
	}
	(&slowDevice{Switch: s}).allow()
	s.WaitFor("Interface", "slow", "ofport", "3")
	s.Vsctl("del-port", "slow")
	if forwarderOf(s) != forwarder {
		t.Error("the forwarder was replaced")
	}
}
