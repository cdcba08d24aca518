package ci

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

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

// addLinuxGuest is AddHost for a network stack behind vhost-user, with testpmd as its virtio driver.
func addLinuxGuest(s *harness.Switch, name string, ofport int, address string) *harness.Host {
	host := harness.NewHost(s.T)
	s.AddPort("br0", name, ofport, "type=dpdkvhostuser")
	host.Start("dpdk-testpmd", "--lcores=(0,1)@0", "--no-pci", "--no-huge", "--no-shconf", "--no-telemetry", "-m", "256",
		"--vdev=net_virtio_user0,queue_size=1024,path="+s.Path(name), "--vdev=net_tap0,iface=eth0", "--", "--total-num-mbufs=16384", "--rxd=1024", "--txd=1024")
	s.WaitFor("Interface", name, "link_state", "up")
	harness.Eventually(s.T, "the guest's device", func() bool {
		_, err := host.Try("ip", "link", "show", "eth0")
		return err == nil
	})
	host.AddAddress("eth0", address)
	return host
}

// wireRates runs iperf3 to ports 5201 and on at once, and returns the rates at which their frames arrived, in Mbit/s.
func wireRates(b *testing.B, client *harness.Host, address string, streams int, udp bool) []float64 {
	rates, payload, options := make([]float64, streams), 1448.0/1514, []string{}
	if udp {
		payload, options = 1400.0/1442, []string{"--udp", "--length=1400", "--bitrate=150M"}
	}
	var running errgroup.Group
	for i := range rates {
		running.Go(func() error {
			out, err := client.Try(append([]string{"iperf3", "--client=" + address, fmt.Sprint("--port=", 5201+i), "--omit=1", "--time=3", "--json", "--get-server-output"}, options...)...)
			if err != nil {
				return err
			}
			var report struct {
				Server struct {
					Intervals []struct {
						Sum struct {
							Rate float64 `json:"bits_per_second"`
						}
					}
				} `json:"server_output_json"`
			}
			if err := json.Unmarshal([]byte(out), &report); err != nil {
				return err
			}
			if len(report.Server.Intervals) < 3 {
				return fmt.Errorf("iperf3 did not finish: %s", out)
			}
			for _, second := range report.Server.Intervals[1:3] { // while all streams run
				rates[i] += second.Sum.Rate / 2 / payload / 1e6
			}
			return nil
		})
	}
	if err := running.Wait(); err != nil {
		b.Fatal(err)
	}
	time.Sleep(time.Second) // a server would take a datagram that is still queued for its next client's
	return rates
}

// BenchmarkQueueRates shapes real TCP and UDP. Two queues that are assured 30 and 50 Mbit/s
// compete with a third, of a better priority, for a port of 100. A fourth has a limit of 10.
// Last, the receiver sends through an ingress policer of 50 that has its default burst.
func BenchmarkQueueRates(b *testing.B) {
	for kind, add := range map[string]func(*harness.Switch, string, int, string) *harness.Host{
		"veth": func(s *harness.Switch, name string, ofport int, address string) *harness.Host {
			return s.AddHost("br0", name, ofport, address)
		},
		"guest": addLinuxGuest,
	} {
		for _, protocol := range []string{"tcp", "udp"} {
			b.Run(kind+"-"+protocol, func(b *testing.B) {
				s := harness.Start(b)
				s.AddBridge("br0")
				near, far := s.AddHost("br0", "near", 1, "10.0.0.1/24"), add(s, "far", 2, "10.0.0.2/24")
				s.AddFlows("br0", "priority=0,in_port=1,actions=2", "priority=0,in_port=2,actions=1")
				for i := range 3 {
					s.AddFlows("br0", fmt.Sprintf("in_port=1,%s,tp_dst=%d,actions=set_queue:%d,2", protocol, 5201+i, 1+i))
					for _, host := range []*harness.Host{near, far} {
						defer host.Start("iperf3", "--server", "--json", fmt.Sprint("--port=", 5201+i)).Signal(syscall.SIGKILL)
					}
				}
				near.Ping("10.0.0.2")
				for b.Loop() {
					setQoS(s, "far", "type=linux-htb other_config:max-rate=100000000", "other_config:min-rate=1000000",
						"other_config:min-rate=30000000 other_config:priority=1", "other_config:min-rate=50000000 other_config:priority=1", "other_config:priority=0")
					for i, rate := range wireRates(b, near, "10.0.0.2", 3, protocol == "udp") {
						b.ReportMetric(rate, []string{"Mbit/s-of-30", "Mbit/s-of-50", "Mbit/s-of-20-left"}[i])
					}
					setQoS(s, "far", "type=linux-htb", "other_config:priority=0", "other_config:max-rate=10000000")
					b.ReportMetric(wireRates(b, near, "10.0.0.2", 1, protocol == "udp")[0], "Mbit/s-of-10-at-most")
					s.Vsctl("clear", "Port", "far", "qos", "--", "set", "Interface", "far", "ingress_policing_rate=50000", "ingress_policing_burst=0")
					b.ReportMetric(wireRates(b, far, "10.0.0.1", 1, protocol == "udp")[0], "Mbit/s-policed-to-50")
				}
			})
		}
	}
}
