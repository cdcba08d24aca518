package ci

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// setQoS gives a port a QoS row with those columns, and a queue for each further list of columns.
func setQoS(s *harness.Switch, port, columns string, queues ...string) {
	args := slices.Concat([]string{"set", "Port", port, "qos=@qos", "--", "--id=@qos", "create", "QoS"}, strings.Fields(columns))
	for id := range queues {
		args = append(args, fmt.Sprintf("queues:%d=@q%[1]d", id))
	}
	for id, queue := range queues {
		args = slices.Concat(args, []string{"--", fmt.Sprint("--id=@q", id), "create", "Queue"}, strings.Fields(queue))
	}
	s.Vsctl(args...)
}

// queuedPorts are the three ways in which a port has its queues: the kernel's, a kernel-port worker's and a PMD's.
var queuedPorts = map[string]func(s *harness.Switch) *harness.Wire{
	"system": func(s *harness.Switch) *harness.Wire { return s.AddWire("br0", "p2", 2) },
	"dpdk":   func(s *harness.Switch) *harness.Wire { return s.AddTap("br0", "p2", 2) },
	"tap": func(s *harness.Switch) *harness.Wire {
		s.AddPort("br0", "p2", 2, "type=tap")
		s.IP("link", "set", "p2", "up")
		return s.Wire("p2")
	},
}

func TestQueuesShapeMarkAndCount(t *testing.T) {
	for kind, add := range queuedPorts {
		t.Run(kind, func(t *testing.T) {
			s := harness.Start(t)
			s.AddBridge("br0")
			in, out := s.AddWire("br0", "p1", 1), add(s)
			const bytesPerSecond, frames = 50_000, 12
			setQoS(s, "p2", "type=linux-htb other_config:max-rate=1000000000", "other_config:priority=1",
				fmt.Sprint("other_config:max-rate=", 8*bytesPerSecond), "dscp=46")
			s.AddFlows("br0", "udp,tp_dst=1,actions=set_queue:1,output:2", "udp,tp_dst=2,actions=set_queue:2,output:2,pop_queue,output:2",
				"udp,tp_dst=3,actions=set_queue:77,output:2")
			frame := func(port, n int) []byte {
				return harness.UDP{SrcPort: n, DstPort: port, Payload: make([]byte, 958)}.Frame()
			}

			var slow [][]byte
			for n := range frames {
				slow = append(slow, frame(1, 1+n))
			}
			began := time.Now()
			in.Send(slow...)
			out.Expect(slow...)
			// A shaper may be late, but never early. Two frames go by its first credit.
			if took, least := time.Since(began), (frames-2)*1000*time.Second/bytesPerSecond; took < least {
				t.Errorf("the slow queue sent its frames in %v, which is less than %v", took, least)
			}
			in.Send(frame(2, 1))
			out.Expect(withTOS(frame(2, 1), 46<<2), frame(2, 1))
			in.Send(frame(3, 1))
			out.Expect(frame(3, 1))

			// The counters outlast a change of the queues, and a restart.
			s.Vsctl("set", "QoS", s.Get("Port", "p2", "qos"), "other_config:max-rate=2000000000")
			s.Daemon.Kill()
			s.Launch()
			for command, want := range map[string]string{
				s.Ofctl("queue-stats", "br0", "2"):      `(?s)queue 0: bytes=2000, pkts=2,.*queue 1: bytes=12000, pkts=12, errors=0,.*queue 2: bytes=1000, pkts=1,`,
				s.Ofctl("queue-get-config", "br0", "2"): `(?s)queue 0:.*queue 1:.*queue 2:`,
				s.Appctl("qos/show", "p2"):              `(?s)^QoS: p2 linux-htb\nmax-rate: 2000000000\n.*Queue 1:\n  max-rate: 400000\n  priority: 0\n  tx_packets: 12\n`,
			} {
				if !regexp.MustCompile(want).MatchString(command) {
					t.Errorf("this lacks %s:\n%s", want, command)
				}
			}
			if qdiscs := s.Run("tc", "qdisc", "show", "dev", "p2"); strings.Contains(qdiscs, "htb") != (kind == "system") {
				t.Errorf("the kernel has these qdiscs:\n%s", qdiscs)
			}
			s.Vsctl("clear", "Port", "p2", "qos")
			in.Send(frame(2, 1))
			out.Expect(frame(2, 1), frame(2, 1))
			if qdiscs := s.Run("tc", "qdisc", "show", "dev", "p2"); strings.Contains(qdiscs, "htb") {
				t.Errorf("the shaper's qdisc has stayed:\n%s", qdiscs)
			}
		})
	}
}

func TestAFloodedQueueCostsAnotherNothing(t *testing.T) {
	for kind, add := range queuedPorts {
		t.Run(kind, func(t *testing.T) {
			s := harness.Start(t)
			s.AddBridge("br0")
			in, out := s.AddWire("br0", "p1", 1), add(s)
			setQoS(s, "p2", "type=linux-htb", "other_config:min-rate=10000000", "other_config:max-rate=80")
			s.AddFlows("br0", "udp,tp_dst=1,actions=set_queue:1,output:2", "udp,tp_dst=2,actions=output:2")
			flood, other := harness.UDP{DstPort: 1, Payload: make([]byte, 1400)}.Frame(), harness.UDP{DstPort: 2}.Frame()
			in.Send(slices.Repeat([][]byte{flood}, 500)...)
			out.Expect(flood)
			in.Send(other)
			for !slices.Equal(out.Receive(), other) { // the kernel forgives a debt of more than a minute
				continue
			}
			harness.Eventually(t, "the flood's drops to be counted", func() bool { return !strings.Contains(s.Ofctl("queue-stats", "br0", "2", "1"), "errors=0") })
		})
	}
}
