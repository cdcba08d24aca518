package ci

import (
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// limitMemory is all that the control process may use while its limits are tried.
const limitMemory = 2 << 30

// limitCase goes just past a limit of docs/limits.md, and returns what the switch said of it.
type limitCase struct {
	name, says string
	exceed     func(*harness.Switch) string
}

func tryLimits(t *testing.T, cases []limitCase) {
	table, err := os.ReadFile("../docs/limits.md")
	if err != nil {
		t.Fatal(err)
	}
	s := dummyBridge(t)
	s.Set("bundle-idle-timeout=600")
	s.Run("prlimit", fmt.Sprint("--pid=", s.Daemon.Pid), fmt.Sprint("--data=", limitMemory))
	for _, c := range cases {
		if !strings.Contains(string(table), "`"+c.says+"`") {
			t.Errorf("docs/limits.md does not quote %q", c.says)
		}
		began := time.Now()
		harness.Eventually(t, c.name+" to be refused with "+c.says, limitSays(s, c))
		t.Logf("%s: %q after %v", c.name, c.says, time.Since(began).Round(time.Millisecond))
		s.Vsctl("set", "Bridge", "br0", "external_ids:survived="+c.name) // the database and the switch both still work
		s.Ofctl("del-flows", "br0")
	}
}

// limitSays looks for the refusal in the answer, the log, and the drop counters.
func limitSays(s *harness.Switch, c limitCase) func() bool {
	logged := len(s.Daemon.Log())
	answer := c.exceed(s)
	return func() bool {
		return strings.Contains(answer+s.Daemon.Log()[logged:], c.says) || strings.Contains(s.Get("Interface", "p1", "statistics"), c.says)
	}
}

func limitDial(s *harness.Switch, socket string) net.Conn {
	conn, err := net.Dial("unix", s.Path(socket))
	if err != nil {
		s.T.Fatal(err)
	}
	_ = conn.SetDeadline(time.Now().Add(2 * harness.Patience))
	return conn
}

// limitRPC sends count pieces after a head, and returns the first error in the replies.
func limitRPC(s *harness.Switch, socket, head string, count int, piece func(int) string) string {
	conn := limitDial(s, socket)
	defer conn.Close()
	go func() {
		_, err := io.WriteString(conn, head)
		for i := 0; i < count && err == nil; i++ {
			_, err = io.WriteString(conn, piece(i))
		}
	}()
	for reader := jsonrpc.NewReader(conn, math.MaxInt32); ; {
		if reply, err := reader.Read(); err != nil || reply.Error.Kind() > jsonrpc.Null {
			return reply.Error.Raw()
		}
	}
}

func limitRequests(count int, method, params string) func(*harness.Switch) string {
	return func(s *harness.Switch) string {
		return limitRPC(s, "db.sock", "", count, func(i int) string { return fmt.Sprintf(`{"id":%d,"method":%q,"params":[`+params+`]}`, i, method) })
	}
}

func limitLongRequest(s *harness.Switch, socket string, megabytes int) string {
	megabyte := strings.Repeat("x", 1<<20)
	return limitRPC(s, socket, `{"id":1,"method":"echo","params":["`, megabytes, func(int) string { return megabyte })
}

func limitConnections(socket string) func(*harness.Switch) string {
	return func(s *harness.Switch) string {
		var conn net.Conn
		for range 4096 + 1 {
			harness.Eventually(s.T, "room in the listener's backlog", func() bool {
				var err error
				conn, err = net.Dial("unix", s.Path(socket))
				return err == nil
			})
			defer conn.Close()
		}
		_ = conn.SetDeadline(time.Now().Add(harness.Patience))
		_, err := conn.Read(make([]byte, 1))
		return fmt.Sprint(err)
	}
}

func TestLimitsOfTheDatabase(t *testing.T) {
	tryLimits(t, []limitCase{
		{"request-size", "message is too long: the limit is 268435456 bytes", func(s *harness.Switch) string { return limitLongRequest(s, "db.sock", 256) }},
		{"nesting", "JSON is nested more than 1000 levels deep", limitRequests(1, "echo", strings.Repeat("[", 999)+strings.Repeat("]", 999))},
		{"monitors", "a connection may have at most 1000 monitors", limitRequests(1001, "monitor", `"Open_vSwitch",%[1]d,{}`)},
		{"locks", "a connection may have at most 1000 locks", limitRequests(1001, "lock", `"lock%[1]d"`)},
		{"waits", "a connection may have at most 1000 waiting transactions",
			limitRequests(1001, "transact", `"Open_vSwitch",{"op":"wait","table":"Bridge","where":[],"until":"==","rows":[]}`)},
		{"results", "the results exceed 134217728 bytes; split the transaction", func(s *harness.Switch) string {
			conn := limitDial(s, "db.sock")
			defer conn.Close()
			fmt.Fprintf(conn, `{"id":1,"method":"transact","params":["Open_vSwitch",{"op":"insert","table":"Queue","row":{"external_ids":["map",[["k",%q]]]}}%s]}`,
				strings.Repeat("x", 1<<20), strings.Repeat(`,{"op":"select","table":"Queue","where":[]}`, 130))
			reply, err := jsonrpc.NewReader(conn, math.MaxInt32).Read()
			return fmt.Sprint(reply.Result.At(130).Raw(), err)
		}},
		{"control-request", "a request may have at most 16777216 bytes", func(s *harness.Switch) string {
			return limitLongRequest(s, fmt.Sprintf("ovs-vswitchd.%d.ctl", s.Daemon.Pid), 16)
		}},
		{"connections", "a listener serves at most 4096 connections", limitConnections("db.sock")},
	})
}

// limitOpenFlow sends messages that must be accepted, and one more that must not. Each is a prefix in hexadecimal, then the suffix.
func limitOpenFlow(kind byte, accepted int, prefix func(int) string, suffix []byte) func(*harness.Switch) string {
	return func(s *harness.Switch) string {
		p := dialOpenFlow(s, "br0.mgmt")
		defer p.Close()
		go func() {
			var pending []byte
			for i := range accepted + 1 {
				body, _ := hex.DecodeString(strings.ReplaceAll(prefix(i), " ", ""))
				pending = binary.BigEndian.AppendUint16(append(pending, 4, kind), uint16(8+len(body)+len(suffix)))
				pending = append(append(binary.BigEndian.AppendUint32(pending, uint32(i)), body...), suffix...)
				if len(pending) > 1<<16 || i == accepted {
					_, _ = p.Write(pending) // a failure shows as a missing error
					pending = pending[:0]
				}
			}
		}()
		// An error quotes its request, whose transaction ID is its number.
		refusal := p.await(ofError)
		if quoted := refusal[4+4*int(refusal[0]&1):]; binary.BigEndian.Uint32(quoted[4:]) != uint32(accepted) {
			s.T.Errorf("message %d was refused, but %d should have been accepted", binary.BigEndian.Uint32(quoted[4:]), accepted)
		}
		return ""
	}
}

func limitOfctl(args ...string) func(*harness.Switch) string {
	return func(s *harness.Switch) string { return fmt.Sprint(s.TryOfctl(args...)) }
}

func TestLimitsOfOpenFlow(t *testing.T) {
	const (
		experimenter, meterMod = 4, 29
		onf                    = "4f4e4600"
		anyMatch               = "0001 0004 00000000"
		packetOutBytes         = 1 << 15
	)
	nestedClones := ""
	for depth := range 101 {
		nestedClones = fmt.Sprintf("ffff %04x 00002320 002a 000000000000", 16*(depth+1)) + nestedClones
	}
	const packetOutHead = "ffffffff fffffffd %04x 000000000000"
	tryLimits(t, []limitCase{
		{"bundles", "OFPBFC_OUT_OF_BUNDLES", limitOpenFlow(experimenter, 1024, func(i int) string { return fmt.Sprintf(onf+"000008fc %08x 0000 0001", i) }, nil)},
		{"bundled-bytes", "OFPBFC_MSG_TOO_MANY", limitOpenFlow(experimenter, 512<<20/packetOutBytes, func(i int) string {
			return fmt.Sprintf(onf+"000008fd 00000001 0000 0001 040d %04x %08x"+packetOutHead, packetOutBytes, i, 0)
		}, make([]byte, packetOutBytes-24))},
		{"flow-monitors", "OFPBRC_EPERM", limitOpenFlow(ofMultipart, 4096, func(i int) string {
			return fmt.Sprintf("ffff 0000 00000000"+onf+"0000074e %08x 0002 0004 ffffffff ff 000000"+anyMatch, i)
		}, nil)},
		{"action-nesting", "OFPBAC_TOO_MANY", limitOpenFlow(13, 0, func(int) string { return fmt.Sprintf(packetOutHead, 101*16) + nestedClones + dummyFrame }, nil)},
		{"meter-bands", "OFPMMFC_OUT_OF_BANDS", limitOfctl("add-meter", "br0", "meter=1,kbps,bands="+strings.Repeat("type=drop,rate=1,", 9))},
		{"flows", "OFPFMFC_TABLE_FULL", func(s *harness.Switch) string {
			s.Vsctl("--id=@t", "create", "Flow_Table", "flow_limit=2", "--", "set", "Bridge", "br0", "flow_tables:1=@t")
			s.AddFlows("br0", "table=1,in_port=1,actions=drop", "table=1,in_port=2,actions=drop")
			return limitOfctl("add-flow", "br0", "table=1,in_port=3,actions=drop")(s)
		}},
		{"connections", "a listener serves at most 4096 connections", limitConnections("br0.mgmt")},
		{"meters", "OFPMMFC_OUT_OF_METERS", limitOpenFlow(meterMod, 1<<18, func(i int) string {
			return fmt.Sprintf("0000 0001 %08x 0001 0010 00000001 00000000 00000000", i+1)
		}, nil)},
	})
}

// limitPackets gives p1 the flows, and frames in the hexadecimal that netdev-dummy/receive takes.
func limitPackets(s *harness.Switch, flows []string, count int, frame func(int) []byte) string {
	s.AddFlows("br0", flows...)
	const batch = 250
	for first := 0; first < count; first += batch {
		args := []string{"netdev-dummy/receive", "p1"}
		for i := first; i < min(first+batch, count); i++ {
			args = append(args, hex.EncodeToString(frame(i)))
		}
		s.Appctl(args...)
	}
	s.Appctl("revalidator/wait")
	return ""
}

func TestLimitsOfPackets(t *testing.T) {
	flowNumber := func(i int) []byte { return harness.UDP{SrcPort: 1 + i}.Frame() }
	tryLimits(t, []limitCase{
		{"resubmits", "drop_too_deep", func(s *harness.Switch) string {
			s.Set("stats-update-interval=100")
			return limitPackets(s, []string{"actions=resubmit(,0)"}, 1, flowNumber)
		}},
		{"stack", "drop_too_many_actions", func(s *harness.Switch) string {
			return limitPackets(s, []string{"actions=" + strings.Repeat("resubmit(,1),", 65), "table=1,actions=" + strings.Repeat("push:xxreg0,", 64)}, 1, flowNumber)
		}},
		{"recirculations", "drop_recirculation_limit", func(s *harness.Switch) string {
			return limitPackets(s, []string{"ip,actions=ct(table=0)"}, 1, flowNumber)
		}},
		{"conntrack", "drop_conntrack_full", func(s *harness.Switch) string {
			s.Appctl("dpctl/ct-set-maxconns", "100")
			return limitPackets(s, []string{"ip,actions=ct(commit),output:2"}, 101, flowNumber)
		}},
		{"fragments", "drop_reassembly", func(s *harness.Switch) string {
			return limitPackets(s, []string{"ip,actions=ct(table=1)"}, 5001, limitFirstFragment)
		}},
		{"megaflows", "flow-limit", func(s *harness.Switch) string {
			s.Set("flow-limit=50")
			var flows []string
			for i := range 60 {
				flows = append(flows, fmt.Sprintf("udp,tp_src=%d,actions=output:2", 1+i))
			}
			s.Appctl("revalidator/purge")
			limitPackets(s, flows, len(flows), flowNumber)
			cached, counted := strings.Count(s.Appctl("dpctl/dump-flows"), "actions:"), s.Ofctl("dump-aggregate", "br0")
			if cached > 50 || !strings.Contains(counted, "packet_count=60 ") {
				s.T.Errorf("%d megaflows, and %s", cached, counted)
			}
			return "flow-limit" // nothing is refused: the packets above the limit were forwarded uncached
		}},
	})
}

// limitFirstFragment begins a datagram of its own that never ends.
func limitFirstFragment(id int) []byte {
	frame := harness.UDP{Payload: make([]byte, 1200)}.Frame()
	header := frame[14:34]
	binary.BigEndian.PutUint64(header[4:], uint64(id)<<48|0x2000<<32|64<<24|17<<16)
	sum := 0
	for i := 0; i < len(header); i += 2 {
		sum += int(binary.BigEndian.Uint16(header[i:]))
	}
	binary.BigEndian.PutUint16(header[10:], ^uint16(sum%0xffff))
	return frame
}

// BenchmarkScale gives the cost of each item at a usual size and at ten times that, which should be alike.
func BenchmarkScale(b *testing.B) {
	flow := func(i int) string { return fmt.Sprintf("ip,nw_dst=10.%d.%d.%d,actions=drop\n", i>>16, i>>8&255, i&255) }
	for _, job := range []struct {
		name  string
		usual int
		run   func(s *harness.Switch, n int)
	}{
		{"rows-in-a-transaction", 20_000, func(s *harness.Switch, n int) {
			limitRPC(s, "db.sock", `{"id":1,"method":"transact","params":["Open_vSwitch"`+strings.Repeat(`,{"op":"insert","table":"Queue","row":{}}`, n)+"]}",
				1, func(int) string { return `{"id":2,"method":"end","params":[]}` })
		}},
		{"connections", 400, func(s *harness.Switch, n int) {
			for range n {
				dialOpenFlow(s, "br0.mgmt").barrier()
			}
		}},
		{"flows-in-a-bundle", 30_000, func(s *harness.Switch, n int) {
			var flows strings.Builder
			for i := range n {
				flows.WriteString(flow(i))
			}
			dbWrite(s.T, s.Path("flows"), flows.String())
			s.Ofctl("--bundle", "add-flows", "br0", "flows")
		}},
		{"megaflows-and-tracked-connections", 3000, func(s *harness.Switch, n int) {
			limitPackets(s, []string{"udp,actions=multipath(symmetric_l3l4+udp,0,modulo_n,2,0,reg0[]),ct(commit)"}, n,
				func(i int) []byte { return harness.UDP{SrcPort: 1 + i}.Frame() })
		}},
	} {
		for _, n := range []int{job.usual, 10 * job.usual} {
			b.Run(fmt.Sprint(job.name, "/", n), func(b *testing.B) {
				for range b.N {
					b.StopTimer()
					s := harness.Start(b)
					s.AddBridge("br0", "datapath_type=dummy")
					s.AddPort("br0", "p1", 1, "type=dummy")
					b.StartTimer()
					job.run(s, n)
				}
				b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N*n), "ns/item")
			})
		}
	}
}
