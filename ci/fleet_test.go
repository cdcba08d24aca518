package ci

import (
	"encoding/json"
	"flag"
	"fmt"
	"os"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/fleet"
)

var fleetSize = flag.Int("fleet.size", 6, "how many switches TestWatchKeepsAFleet runs")

// fleetSwitch is one switch that an operator's host reaches over TCP.
type fleetSwitch struct {
	*harness.Switch
	name    string
	in, out *harness.Wire
}

const fleetFile = `managers: ["ptcp:6640"]
bridges:
  - name: br0
    datapath_type: dummy
    controllers: ["ptcp:6653"]
    ports:
      - {name: in, external_ids: {iface-id: web, host: "${name}"}}
      - out
    flows: |
      udp,tp_dst=23,actions=drop
      cookie=0x2a,udp,tp_dst=7,actions=ct(commit,zone=${zone}),normal
      cookie=0x2b,udp,tp_dst=9,actions=drop
`

// startFleet writes fleet.yaml and switch.yaml on the operator's host.
func startFleet(t *testing.T, size int) (operator *harness.Host, switches []*fleetSwitch) {
	operator, inventory := harness.NewHost(t), "switches:\n"
	for i := range size {
		s, link := &fleetSwitch{Switch: harness.Start(t), name: fmt.Sprint("s", i)}, fmt.Sprint("to", i)
		operator.Veth(link, s.Host, "mgmt")
		operator.AddAddress(link, fmt.Sprintf("10.9.%d.1/24", i))
		s.AddAddress("mgmt", fmt.Sprintf("10.9.%d.2/24", i))
		s.Vsctl("set-manager", "ptcp:6640")
		s.Veth("in", s.Host, "in-w")
		s.Veth("out", s.Host, "out-w")
		s.in, s.out = s.Wire("in-w"), s.Wire("out-w")
		switches, inventory = append(switches, s), inventory+fmt.Sprintf("  - {name: %s, target: 'tcp:10.9.%d.2', values: {zone: %d}}\n", s.name, i, i+1)
	}
	if err := os.WriteFile(operator.Path("fleet.yaml"), []byte(inventory), 0o600); err != nil {
		t.Fatal(err)
	}
	declare(operator, fleetFile)
	return operator, switches
}

// count sends one frame to the flow with cookie 0x2a, and waits until it has counted it.
func (s *fleetSwitch) count() {
	s.in.Send(harness.UDP{DstPort: 7}.Frame())
	harness.Eventually(s.T, "the flow to count", s.counted)
}

func (s *fleetSwitch) counted() bool {
	return strings.Contains(s.Ofctl("dump-flows", "br0", "cookie=0x2a/-1"), "n_packets=1,")
}

func (s *fleetSwitch) awaitFlow(match string) {
	harness.Eventually(s.T, s.name+" to have "+match, func() bool {
		flows, _ := s.TryOfctl("dump-flows", "br0", match)
		return strings.Contains(flows, "actions=")
	})
}

func TestWatchKeepsAFleet(t *testing.T) {
	t.Parallel()
	operator, switches := startFleet(t, *fleetSize)
	var wires []*harness.Wire
	for _, s := range switches {
		wires = append(wires, s.in)
	}
	nag(t, time.Duration(len(wires))*500*time.Microsecond, wires...)
	// The interval is too long to help, so each repair is an answer to an event.
	watch := func() *harness.Process {
		return operator.Start(harness.Binary(t), "apply", "switch.yaml", "--inventory", "fleet.yaml", "--watch", "--interval", "1h")
	}
	dead := switches[0]
	dead.Daemon.Signal(syscall.SIGSTOP)
	first := watch()
	for _, s := range switches[1:] {
		first.WaitForLog(" " + s.name + ": applied")
	}
	dead.Daemon.Signal(syscall.SIGCONT)
	first.WaitForLog(" s0: applied")
	second := watch()
	for _, s := range switches {
		second.WaitForLog(" " + s.name + ": kept by another process")
		s.count()
	}

	for round := range 2 {
		emptied := map[*fleetSwitch]bool{}
		for i, s := range switches {
			switch (i + 3*round) % 6 {
			case 0:
				s.Daemon.Kill()
				s.Launch()
			case 1:
				for _, pid := range s.Pids() {
					_ = syscall.Kill(pid, syscall.SIGKILL) // it may have ended since it was listed
				}
				_ = s.Daemon.Wait()
				fallthrough
			case 2:
				_ = s.Daemon.Stop() // a standalone bridge comes back from this with no flows
				s.Launch()
				emptied[s] = true
			case 3:
				s.Vsctl("del-port", "out")
			case 4:
				s.Vsctl("remove", "Interface", "in", "external_ids", "host")
			}
		}
		for _, s := range switches {
			s.awaitFlow("cookie=0x2b/-1")
			s.Ofctl("del-flows", "br0", "cookie=0x2b/-1")
		}
		for _, s := range switches {
			s.awaitFlow("cookie=0x2b/-1")
			s.WaitFor("Interface", "in", "external_ids:host", s.name)
			passesOnlyAllowed(t, fmt.Sprint("in round ", round, " on ", s.name), s.in, s.out)
			if !s.counted() && emptied[s] {
				s.count()
			} else if !s.counted() {
				t.Errorf("round %d: %s lost the counters of a flow that was right", round, s.name)
			}
		}
		first.Kill()
	}

	declare(operator, fleetFile+"      tp_dst=10,actions=drop\n    nonsense: true\n")
	second.Signal(syscall.SIGHUP)
	second.WaitForLog("kept as before")
	declare(operator, fleetFile+"      udp,tp_dst=10,actions=drop\n")
	second.Signal(syscall.SIGHUP)
	for _, s := range switches {
		if s.awaitFlow("udp,tp_dst=10"); !s.counted() {
			t.Errorf("a new file cost %s its counters", s.name)
		}
	}
	if err := second.Stop(); err != nil {
		t.Error(err)
	}
}

func TestQueryCombinesTheAnswersOfAnInventory(t *testing.T) {
	t.Parallel()
	operator, switches := startFleet(t, 3)
	switches[2].Daemon.Signal(syscall.SIGSTOP)
	slow := operator.Start(harness.Binary(t), "apply", "switch.yaml", "--inventory", "fleet.yaml", "--keep-going")
	slow.WaitForLog("s2: still reading the switch")
	for _, s := range switches[:2] {
		s.awaitFlow("cookie=0x2a/-1")
	}
	switches[2].Daemon.Signal(syscall.SIGCONT)
	if err := slow.Wait(); err != nil {
		t.Fatal(err)
	}
	for _, s := range switches {
		s.count()
	}
	for question, want := range map[string]string{
		"ports web":                   "web s0 s1 s2 rx_packets=3",
		"flows 0x2a":                  "0x2a s0 s1 s2 packets=3",
		"flows 0x2a/0xfe":             "0x2a s0 s1 s2 0x2b s0 s1 s2 flows=6",
		"addresses 02:00:00:00:00:01": "02:00:00:00:00:01 s0 s1 s2 entries=3",
		"connections 10.0.0.2":        "udp 10.0.0.1:1000>10.0.0.2:7 s0 s1 s2 entries=3",
		"connections -s s1":           "udp 10.0.0.1:1000>10.0.0.2:7 s1 entries=1",
	} {
		var result fleet.Result
		if err := json.Unmarshal([]byte(tool(operator, "query --timeout 30s --inventory fleet.yaml --format json --about "+question, 0)), &result); err != nil {
			t.Fatal(err)
		}
		got, counter := "", regexp.MustCompile(`(\w+)=`).FindStringSubmatch(want)[1]
		for _, thing := range result.Things {
			got += thing.Name + " "
			for _, place := range thing.Places {
				got += place.Switch + " "
			}
		}
		if got += fmt.Sprint(counter, "=", result.Totals[counter]); got != want {
			t.Errorf("%s: got %s, want %s", question, got, want)
		}
	}
	tool(operator, "query --timeout 30s --inventory fleet.yaml --about flows 0x99", 1, `no switch has flows for ["0x99"]`)

	// The subcommands for one switch take the same flags.
	tool(operator, "show --inventory fleet.yaml -s s1", 0, "br0")
	tool(operator, "trace --inventory fleet.yaml -s s1 br0 in_port=in,udp,tp_dst=7", 0, "zone=2")
	tool(operator, "export --inventory fleet.yaml -s s1", 0, "host: s1")
	tool(operator, "ctl -s tcp:10.9.1.2 exit", 1, "cannot be run through the database")
	tool(operator, "show --inventory fleet.yaml", 1, "one switch at a time")
	tool(operator, "show --inventory fleet.yaml -s s11", 1, `the nearest is "s1"`)
	tool(switches[0].Host, "query web --rundir .", 0, "web")
	tool(operator, "--version", 0, tool(operator, "version", 0))

	if err := switches[2].Daemon.Stop(); err != nil {
		t.Fatal(err)
	}
	tool(operator, "query --timeout 30s --inventory fleet.yaml --about flows", 2, "s2 is not counted", "total")
	declare(operator, strings.Replace(fleetFile, "tp_dst=9", "tp_dst=10", 1))
	tool(operator, "apply switch.yaml --inventory fleet.yaml -k", 2, "s0: applied", "s1: applied", "s2: unchanged")
}
