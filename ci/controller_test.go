package ci

import (
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// controlledBridge returns a switch whose bridge joins two hosts, and the first of them.
func controlledBridge(t *testing.T) (*harness.Switch, *harness.Host) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	s.AddHost("br0", "p2", 2, "10.0.0.2/24")
	return s, s.AddHost("br0", "p1", 1, "10.0.0.1/24")
}

func waitForFlow(s *harness.Switch, pattern string) {
	s.T.Helper()
	flow := regexp.MustCompile(pattern)
	harness.Eventually(s.T, "a flow like "+pattern, func() bool { return flow.MatchString(s.Ofctl("dump-flows", "br0")) })
}

// dialController makes the bridge connect to a controller that may still be starting.
func dialController(s *harness.Switch, target string, columns ...string) {
	s.Vsctl(append([]string{"set-controller", "br0", target, "--", "set", "Controller", "br0", "max_backoff=1000"}, columns...)...)
}

// expectLearning checks that the controller's flows come to carry a ping both ways.
func expectLearning(s *harness.Switch, host *harness.Host) {
	s.T.Helper()
	waitForFlow(s, "CONTROLLER")
	host.Ping("10.0.0.2", "-c", "3", "-i", "0.1")
	waitForFlow(s, `n_packets=[1-9].*in_port=1.*output:2`)
	waitForFlow(s, `n_packets=[1-9].*in_port=2.*output:1`)
}

func TestOSKenRunsABridge(t *testing.T) {
	s, host := controlledBridge(t)
	app, err := filepath.Abs("testdata/learning_switch.py")
	if err != nil {
		t.Fatal(err)
	}
	s.Start("env", "PYTHONDONTWRITEBYTECODE=1", "/usr/bin/python3", app, "--ofp-listen-host=127.0.0.1", "--ofp-tcp-listen-port=6653")
	dialController(s, "tcp:127.0.0.1")
	expectLearning(s, host)
	s.WaitFor("Controller", "br0", "is_connected", "true")
	s.WaitFor("Controller", "br0", "role", "other")
}

func TestTestControllerDialsInWithOpenFlow10(t *testing.T) {
	s, host := controlledBridge(t)
	dialController(s, "ptcp:6653:127.0.0.1")
	s.Start("ovs-testcontroller", "-O", "OpenFlow10", "tcp:127.0.0.1")
	harness.Eventually(t, "a ping", func() bool {
		_, err := host.Try("ping", "-c", "2", "-i", "0.1", "-W", "0.3", "10.0.0.2")
		return err == nil
	})
	waitForFlow(s, `idle_timeout=60.*icmp.*in_port=1.*output:2`)
}

func TestTestControllerRunsABridgeOverTLS(t *testing.T) {
	s, host := controlledBridge(t)
	key, certificate := s.Path("key.pem"), s.Path("certificate.pem")
	s.Run("openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes",
		"-subj", "/CN=test", "-keyout", key, "-out", certificate)
	s.Start("ovs-testcontroller", "-O", "OpenFlow13", "-p", key, "-c", certificate, "-C", certificate, "pssl:6653:127.0.0.1")
	s.Vsctl("set-ssl", key, certificate, certificate)
	dialController(s, "ssl:127.0.0.1")
	expectLearning(s, host)
}

func TestFailModes(t *testing.T) {
	s, host := controlledBridge(t)
	dialController(s, "unix:"+s.Path("controller"))
	s.AddFlows("br0", "priority=5,actions=drop")
	s.Appctl("time/warp", "16000")
	waitForFlow(s, "priority=5 actions=drop")

	s.Vsctl("set-fail-mode", "br0", "standalone")
	waitForFlow(s, "NORMAL")
	host.Ping("10.0.0.2")

	s.Start("ovs-testcontroller", "--hub", "-O", "OpenFlow13", "punix:"+s.Path("controller"))
	waitForFlow(s, "CONTROLLER")
	if flows := s.Ofctl("dump-flows", "br0"); strings.Contains(flows, "NORMAL") {
		t.Errorf("the bridge has not handed back to its controller:\n%s", flows)
	}
}
