package ci

import (
	"fmt"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// randomVsctl returns one command that changes a few small bridges.
func randomVsctl(rng *rand.Rand) string {
	bridge, n := fmt.Sprint("br", rng.IntN(2)), rng.IntN(6)
	port := fmt.Sprint("p", n)
	kind := []string{"dummy", "internal", "patch", "system", "nonesuch"}[rng.IntN(5)]
	set := "--if-exists set Interface " + port
	switch rng.IntN(10) {
	case 0:
		return "--if-exists del-port " + port
	case 1:
		return fmt.Sprintf("del-br %[1]s -- add-br %[1]s -- set Bridge %[1]s datapath_type=dummy", bridge)
	case 2:
		return set + " type=" + kind
	case 3, 4, 5:
		return set + " ofport_request=" + []string{"[]", "1", "2", "3"}[rng.IntN(4)]
	default:
		return fmt.Sprintf("--if-exists del-port %[1]s -- add-port %[2]s %[1]s -- set Interface %[1]s type=%[3]s options:peer=p%[4]d", port, bridge, kind, n^1)
	}
}

// After any transaction, the database, OpenFlow and the forwarder agree on the ports.
func TestRandomEditsLeaveAllPartsInStep(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0", "datapath_type=dummy")
	s.AddBridge("br1", "datapath_type=dummy")
	rng := rand.New(rand.NewPCG(7, 0))
	names := func(pattern, text string) (found []string) {
		for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
			found = append(found, strings.Join(match[1:], " "))
		}
		slices.Sort(found)
		return found
	}
	for range 40 {
		command := strings.Join([]string{"", randomVsctl(rng), randomVsctl(rng), randomVsctl(rng), randomVsctl(rng)}, " -- ")
		s.Vsctl(strings.Fields(command)...)
		var numbered, devices []string
		for line := range strings.Lines(s.Vsctl("-f", "csv", "-d", "bare", "--no-headings", "--columns=name,type,ofport,error", "list", "Interface")) {
			column := strings.SplitN(strings.TrimSpace(line), ",", 4)
			name, kind := column[0], column[1]
			ofport, _ := strconv.Atoi(column[2])
			if works := kind != "system" && kind != "nonesuch"; works != (ofport > 0) || works != (column[3] == "") {
				t.Fatalf("after %s: %s", command, line)
			}
			if ofport > 0 && name[0] == 'p' {
				numbered = append(numbered, fmt.Sprint(ofport, " ", name))
			}
			if ofport > 0 && kind != "patch" {
				devices = append(devices, name)
			}
		}
		slices.Sort(numbered)
		slices.Sort(devices)
		if got := names(`(\d+)\((p\d)\)`, s.Ofctl("dump-ports-desc", "br0")+s.Ofctl("dump-ports-desc", "br1")); !slices.Equal(got, numbered) {
			t.Fatalf("after %s: OpenFlow has %q, and the database %q", command, got, numbered)
		}
		if got := names(`port \d+: (\w+)`, s.Appctl("dpctl/show")); !slices.Equal(got, devices) {
			t.Fatalf("after %s: the open devices are %q, want %q", command, got, devices)
		}
	}
	if trouble := regexp.MustCompile(`.*\|ERR\|.*`).FindString(s.Daemon.Log()); trouble != "" {
		t.Error(trouble)
	}
}

func TestControllerSocketsStayInTheRunDirectory(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	elsewhere := t.TempDir() + "/br0.sock"
	s.AddBridge("br0", "datapath_type=dummy")
	for _, target := range []string{"punix:" + elsewhere, "unix:" + elsewhere, "punix:db.sock"} {
		s.Vsctl("set-controller", "br0", target, "punix:br0.extra")
		if got := s.Get("Bridge", "br0", "status:refused"); !strings.Contains(got, target) {
			t.Errorf("with %s, the bridge's status says %q", target, got)
		}
		s.Ofctl("show", "unix:"+s.Path("br0.extra"))
	}
}

func TestPortsOutliveTheForwarder(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0")
	s.AddAddress("br0", "10.0.0.9/24")
	s.AddFlows("br0", "actions=NORMAL")
	s.AddDPDK("br0", "null", 2, "net_null0,no-rx=1")
	host := s.AddHost("br0", "p1", 1, "10.0.0.1/24")
	host.Ping("10.0.0.9")

	s.Set("dpdk-extra=--no-pci --nonesuch") // which the running forwarder refuses, and the next must try
	killForwarder(s)
	harness.Eventually(t, "the port to fail", func() bool { return s.Get("Interface", "null", "error") != "" })
	wantFailed(t, s, "null", "dpdk-extra")
	host.Ping("10.0.0.9")
	s.Set("dpdk-extra=--no-pci")
	wantColumns(t, s, "Interface", "null", "ofport=2", "error=")
	host.Ping("10.0.0.9")
	if trouble := regexp.MustCompile(`.*cannot close.*`).FindString(s.Daemon.Log()); trouble != "" {
		t.Error(trouble)
	}
}

func TestARejectedSettingLeavesThePortWorking(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.AddBridge("br0", "fail_mode=standalone")
	s.AddAddress("br0", "10.0.0.9/24")
	host := s.AddHost("br0", "p1", 1, "10.0.0.1/24")
	s.Vsctl("set", "Interface", "br0", "mtu_request=65535") // more than a tap takes
	wantColumns(t, s, "Interface", "br0", "ofport=65534", "error=", "mtu=1500")
	if got := s.Get("Interface", "br0", "status:refused"); !strings.Contains(got, "65535") {
		t.Errorf("the status says %q", got)
	}
	host.Ping("10.0.0.9")
	s.Vsctl("set", "Interface", "br0", "mtu_request=9000")
	wantColumns(t, s, "Interface", "br0", "mtu=9000", "status:refused=")
}
