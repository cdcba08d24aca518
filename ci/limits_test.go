package ci

import (
	"fmt"
	"io"
	"math"
	"net"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// limitMemory is how much more memory each process may ask for while the limits are tried.
const limitMemory = 2 << 30

// limitCase goes just past a limit of docs/limits.md, and returns what the switch said of it, but for its log.
type limitCase struct {
	name, says string
	exceed     func(*harness.Switch) string
}

func TestLimitsOfTheDatabase(t *testing.T) { tryLimits(t, databaseLimits()) }
func TestLimitsOfOpenFlow(t *testing.T)    { tryLimits(t, openFlowLimits()) }
func TestLimitsOfPackets(t *testing.T)     { tryLimits(t, packetLimits()) }
func TestLimitsOfTheRest(t *testing.T)     { tryLimits(t, otherLimits()) }

func TestLimitsTableQuotesWhatIsTried(t *testing.T) {
	page, err := os.ReadFile("../docs/limits.md")
	if err != nil {
		t.Fatal(err)
	}
	var quoted, tried []string
	for _, row := range regexp.MustCompile("(?m)^\\|.*\\|.*\\|(.*`.*)\\|$").FindAllStringSubmatch(string(page), -1) {
		quoted = append(quoted, strings.Split(row[1], "`")[1])
	}
	for _, c := range slices.Concat(databaseLimits(), openFlowLimits(), packetLimits(), otherLimits()) {
		tried = append(tried, c.says)
	}
	for _, text := range slices.Concat(quoted, tried) {
		if inTable, inTests := slices.Contains(quoted, text), slices.Contains(tried, text); inTable != inTests {
			t.Errorf("%q: in the table: %v; tried: %v", text, inTable, inTests)
		}
	}
}

// limitsSwitch has a bridge with two dummy ports.
func limitsSwitch(t testing.TB) *harness.Switch {
	s := startWithMetrics(t)
	s.AddPort("br0", "p1", 1, "type=dummy")
	s.AddPort("br0", "p2", 2, "type=dummy")
	s.Set("bundle-idle-timeout=600")
	return s
}

// memoryOf returns a line of /proc/PID/status, in bytes.
func memoryOf(t testing.TB, pid int, line string) int {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	found := regexp.MustCompile(line + `:\s*(\d+) kB`).FindSubmatch(status)
	if found == nil {
		t.Fatalf("process %d has no %s: %v", pid, line, err)
	}
	kibibytes, _ := strconv.Atoi(string(found[1]))
	return kibibytes << 10
}

func tryLimits(t *testing.T, cases []limitCase) {
	t.Parallel()
	for len(cases) > 0 {
		cases = tryLimitsOnOneSwitch(t, cases)
	}
}

// tryLimitsOnOneSwitch returns the cases after the first that takes much memory. The cap
// counts addresses, which the Go runtime keeps, so that case would be charged to the next too.
func tryLimitsOnOneSwitch(t *testing.T, cases []limitCase) (rest []limitCase) {
	s := limitsSwitch(t)
	defer func() {
		if err := s.Daemon.Stop(); err != nil {
			t.Error(err)
		}
	}()
	processes := s.Pids()
	for _, pid := range processes {
		s.Run("prlimit", fmt.Sprint("--pid=", pid), fmt.Sprint("--data=", memoryOf(t, pid, "VmData")+limitMemory))
	}
	initial := memoryOf(t, s.Daemon.Pid, "VmData")
	for i, c := range cases {
		began, logged := time.Now(), len(s.Daemon.Log())
		answer := c.exceed(s)
		harness.Eventually(t, fmt.Sprintf("%s to be refused with %q, not %.200q", c.name, c.says, answer), func() bool {
			return strings.Contains(answer+s.Daemon.Log()[logged:], c.says)
		})
		taken := memoryOf(t, s.Daemon.Pid, "VmData") - initial
		t.Logf("%s: %q after %v, with %d MiB taken by control", c.name, c.says, time.Since(began).Round(time.Millisecond), taken>>20)
		s.Vsctl("set", "Bridge", "br0", "external_ids:survived="+c.name) // the database and the switch both still work
		s.Ofctl("del-flows", "br0")
		if now := s.Pids(); slices.ContainsFunc(processes, func(pid int) bool { return !slices.Contains(now, pid) }) {
			t.Fatalf("%s ended the forwarder", c.name)
		}
		if taken > limitMemory/8 {
			return cases[i+1:]
		}
	}
	return nil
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

func databaseLimits() []limitCase {
	return []limitCase{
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
	}
}

// limitInserts adds count rows in one transaction, and puts them in a column of br0. Rows is a row's operations, of which one is named r.
func limitInserts(s *harness.Switch, column string, count int, rows string) {
	var operations, references strings.Builder
	for i := range count {
		fmt.Fprintf(&operations, rows+",", i)
		fmt.Fprintf(&references, `,["named-uuid","r%d"]`, i)
	}
	limitTransact(s, fmt.Sprintf(`%s{"op":"mutate","table":"Bridge","where":[],"mutations":[[%q,"insert",["set",[%s]]]]}`,
		&operations, column, references.String()[1:]))
	s.Set(fmt.Sprint("max-idle=", 600_000+count)) // returns once the switch has caught up
}

func limitTransact(s *harness.Switch, operations string) {
	conn := limitDial(s, "db.sock")
	defer conn.Close()
	fmt.Fprintf(conn, `{"id":1,"method":"transact","params":["Open_vSwitch",%s]}`, operations)
	if reply, err := jsonrpc.NewReader(conn, math.MaxInt32).Read(); err != nil || strings.Contains(reply.Result.Raw(), `"error"`) {
		s.T.Fatalf("the transaction failed: %v %.500s", err, reply.Result.Raw())
	}
}

func limitPorts(s *harness.Switch, count int) {
	limitInserts(s, "ports", count, `{"op":"insert","table":"Interface","uuid-name":"i%[1]d","row":{"name":"d%[1]d","type":"dummy"}},`+
		`{"op":"insert","table":"Port","uuid-name":"r%[1]d","row":{"name":"d%[1]d","interfaces":["named-uuid","i%[1]d"]}}`)
}

func limitApply(s *harness.Switch) string {
	return fmt.Sprint(s.Try("prlimit", fmt.Sprint("--data=", limitMemory), harness.Binary(s.T), "apply", "switch.yaml"))
}

// limitScrapes asks for the metrics several times at once, while none can be finished, and returns the first answer.
func limitScrapes(s *harness.Switch, count int) string {
	for _, pid := range s.Pids() {
		if pid != s.Daemon.Pid {
			_ = syscall.Kill(pid, syscall.SIGSTOP)   // a failure shows as a page of metrics
			defer syscall.Kill(pid, syscall.SIGCONT) //nolint:errcheck // the next command would hang
		}
	}
	answers := make(chan []byte, count)
	for range count {
		conn, err := dialFrom(s.Host, "tcp", metricsAddress, harness.Patience)
		if err != nil {
			s.T.Fatal(err)
		}
		go func() {
			fmt.Fprint(conn, "GET /metrics HTTP/1.0\r\n\r\n")
			answer, _ := io.ReadAll(conn)
			answers <- answer
		}()
	}
	return string(<-answers)
}

func otherLimits() []limitCase {
	return []limitCase{
		{"scrapes", "Limit of concurrent requests reached (4)", func(s *harness.Switch) string { return limitScrapes(s, 4+1) }},
		{"file-size", "is larger than 128 MiB", func(s *harness.Switch) string {
			s.Run("truncate", "--size", fmt.Sprint(128<<20+1), "switch.yaml")
			return limitApply(s)
		}},
		{"aliases", "aliases expand the file beyond 128 MiB", func(s *harness.Switch) string {
			declare(s.Host, "bridges:\n- {name: b, external_ids: {k: &big "+strings.Repeat("x", 1<<20)+"}, flows: ["+strings.Repeat("*big,", 127)+"]}")
			return limitApply(s)
		}},
		{"mirrors", "a bridge can have 64 mirrors", func(s *harness.Switch) string {
			limitInserts(s, "mirrors", 64+1, `{"op":"insert","table":"Mirror","uuid-name":"r%[1]d","row":{"name":"m%[1]d","select_all":true,"output_vlan":5}}`)
			s.Vsctl("clear", "Bridge", "br0", "mirrors")
			return ""
		}},
		{"devices", "the switch has its limit of 8190 devices", func(s *harness.Switch) string {
			const present = 3
			limitPorts(s, 8190-present+1)
			failures := s.Vsctl("--bare", "--columns=error", "find", "Interface", "ofport=-1")
			if strings.Contains(failures, "\n") {
				s.T.Errorf("more than one port failed: %.500s", failures)
			}
			return failures
		}},
	}
}
