package ci

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// scaleJob gives a switch a number of items of one kind.
type scaleJob struct {
	name  string
	usual int
	run   func(s *harness.Switch, n int)
}

// scaleRepeats is how often a job is run whose single cost would be too small to measure.
const scaleRepeats = 1000

// scaleRPC sends requests, and waits for the error of an unknown one after them.
func scaleRPC(s *harness.Switch, count int, method, params string) {
	limitRPC(s, "db.sock", "", count+1, func(i int) string {
		if i == count {
			return `{"id":0,"method":"end","params":[]}`
		}
		return fmt.Sprintf(`{"id":%d,"method":%q,"params":[`+params+`]}`, i, method)
	})
}

func scaleOpenFlow(kind byte, message func(int) string) func(*harness.Switch, int) {
	return func(s *harness.Switch, n int) {
		p := dialOpenFlow(s, "br0.mgmt")
		p.flood(kind, n, message, nil)
		p.await(ofBarrier + 1)
	}
}

// scaleFlow is a flow mod that drops the packets for one IPv4 address.
func scaleFlow(i int) string { return scaleFlowMod(openflow.FlowAdd, 0, i) }

func scaleFlowMod(command openflow.FlowCommand, priority uint16, address int) string {
	return fmt.Sprintf("%034x %02x 00000000 %04x ffffffff ffffffff ffffffff 00000000 0001 0012 80000a02 0800 80001804 %08x 000000000000",
		0, uint8(command), priority, address)
}

// scalePackets sends frames through a veth, which costs the switch far less than a command for each. None may be lost.
func scalePackets(s *harness.Switch, count int, frame func(int) []byte) {
	const batch = 250
	wire := s.AddWire("br0", "veth", 3)
	for first := 0; first < count; first += batch {
		for i := range batch {
			wire.Send(frame(first + i))
		}
		harness.Eventually(s.T, "the frames to arrive", func() bool {
			rx, _ := s.Counters("br0", 3)
			return rx.Packets == first+batch
		})
	}
	s.Appctl("revalidator/wait")
}

func scaleJobs() []scaleJob {
	return []scaleJob{
		{"request-kibibytes", 4096, func(s *harness.Switch, n int) { scaleRPC(s, 1, "echo", `"`+strings.Repeat("x", n<<10)+`"`) }},
		{"json-nesting", 99, func(s *harness.Switch, n int) {
			scaleRPC(s, scaleRepeats, "echo", strings.Repeat("[", n)+strings.Repeat("]", n))
		}},
		{"rows-in-a-transaction", 10_000, func(s *harness.Switch, n int) {
			limitTransact(s, strings.Repeat(`,{"op":"insert","table":"Queue","row":{}}`, n)[1:])
		}},
		{"database-monitors", 100, func(s *harness.Switch, n int) { scaleRPC(s, n, "monitor", `"Open_vSwitch",%[1]d,{"Interface":{}}`) }},
		{"database-connections", 400, func(s *harness.Switch, n int) {
			for range n {
				conn := limitDial(s, "db.sock")
				s.T.Cleanup(func() { conn.Close() })
				fmt.Fprint(conn, `{"id":1,"method":"echo","params":[]}`)
				if _, err := conn.Read(make([]byte, 100)); err != nil {
					s.T.Fatal(err)
				}
			}
		}},
		{"openflow-connections", 400, func(s *harness.Switch, n int) {
			for range n {
				dialOpenFlow(s, "br0.mgmt").barrier()
			}
		}},
		{"action-nesting", 10, func(s *harness.Switch, n int) {
			message := nestedPacketOut(n)
			scaleOpenFlow(ofPacketOut, func(int) string { return message })(s, scaleRepeats)
		}},
		{"open-bundles", 100, scaleOpenFlow(ofExperimenter, bundleOpening)},
		{"flow-monitors", 400, scaleOpenFlow(ofMultipart, flowMonitor)},
		{"meters", 25_000, scaleOpenFlow(ofMeterMod, newMeter)},
		{"flows", 50_000, scaleOpenFlow(ofFlowMod, scaleFlow)},
		{"flows-in-a-bundle", 50_000, func(s *harness.Switch, n int) {
			scaleOpenFlow(ofExperimenter, func(i int) string {
				if i == n {
					return onf + "000008fc 00000001 0004 0001"
				}
				return fmt.Sprintf(onf+"000008fd 00000001 0000 0001 040e 0048 %08x", i) + scaleFlow(i)
			})(s, n+1)
		}},
		{"priorities-of-a-match", 4000, scaleOpenFlow(ofFlowMod, func(i int) string { return scaleFlowMod(openflow.FlowAdd, uint16(i*40503), 0) })},
		{"loose-deletes", 2000, func(s *harness.Switch, n int) {
			scaleOpenFlow(ofFlowMod, func(i int) string {
				if i < n { // with in_port too, so that a delete names only a part of the mask
					return strings.Replace(scaleFlow(i), "0001 0012", "0001 001a 80000004 00000001", 1)
				}
				return scaleFlowMod(openflow.FlowDelete, 0, i-n)
			})(s, 2*n)
		}},
		{"learnt-flows", 8000, func(s *harness.Switch, n int) {
			s.AddFlows("br0", "udp,actions=learn(table=1,eth_type=0x800,ip_dst=ip_src),resubmit(,1),output:2")
			scalePackets(s, n, frameFrom)
		}},
		{"staged-flows", 50_000, func(s *harness.Switch, n int) {
			allowStaging(s)
			p := stagingController(s, rolePrimary)
			p.flood(ofFlowMod, n, scaleFlow, nil)
			p.await(ofBarrier + 1)
		}},
		{"devices", 800, limitPorts},
		{"megaflows", 5000, func(s *harness.Switch, n int) {
			s.Set("max-idle=600000")
			s.AddFlows("br0", "udp,actions=multipath(symmetric_l3l4+udp,0,modulo_n,2,0,reg0[]),output:2")
			scalePackets(s, n, limitFlow)
		}},
		{"tracked-connections", 5000, func(s *harness.Switch, n int) {
			s.AddFlows("br0", "udp,actions=ct(commit),output:2")
			scalePackets(s, n, limitFlow)
		}},
		{"fragments", 500, func(s *harness.Switch, n int) {
			s.Appctl("dpctl/ipf-set-max-nfrags", "5000")
			s.AddFlows("br0", "ip,actions=ct(table=1)")
			scalePackets(s, n, limitFirstFragment)
		}},
	}
}

// costOf adds up the CPU time and the peak memory of processes.
func costOf(b *testing.B, pids []int) (cpu time.Duration, memory int) {
	for _, pid := range pids {
		var used unix.Timespec
		if err := unix.ClockGettime(int32(^pid<<3|2), &used); err != nil { // the clock that clock_getcpuclockid(3) names
			b.Fatal(err)
		}
		cpu, memory = cpu+time.Duration(used.Nano()), memory+memoryOf(b, pid, "VmHWM")
	}
	return cpu, memory
}

// BenchmarkScale gives what each item costs the switch's two processes, at a usual size and at
// ten times that. The second should be no more than the first, or little more.
func BenchmarkScale(b *testing.B) {
	for _, job := range scaleJobs() {
		for _, n := range []int{job.usual, 10 * job.usual} {
			b.Run(fmt.Sprint(job.name, "/", n), func(b *testing.B) {
				var cpu, memory float64
				for range b.N {
					s := limitsSwitch(b)
					pids := s.Pids()
					cpuBefore, memoryBefore := costOf(b, pids)
					job.run(s, n)
					cpuAfter, memoryAfter := costOf(b, pids)
					cpu, memory = cpu+float64(cpuAfter-cpuBefore), memory+float64(memoryAfter-memoryBefore)
				}
				b.ReportMetric(0, "ns/op") // it would be mostly the clients'
				b.ReportMetric(cpu/float64(b.N*n), "cpu-ns/item")
				b.ReportMetric(memory/float64(b.N*n), "B/item")
			})
		}
	}
}
