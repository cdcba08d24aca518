package ci

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/perf"
)

const (
	metricsAddress = "127.0.0.1:9475"
	oddPortName    = "odd\"\\\x1b[2J日本"
)

// httpGet fetches a page from a server on the host's own loopback device. The status is 0 if none listens.
func httpGet(h *harness.Host, address string) (status int, body string) {
	h.T.Helper()
	target, _ := url.Parse(address)
	var conn net.Conn
	h.Do(func() error { conn, _ = net.Dial("tcp", target.Host); return nil })
	if conn == nil {
		return 0, ""
	}
	defer conn.Close()
	client := http.Client{Transport: &http.Transport{DialContext: func(context.Context, string, string) (net.Conn, error) { return conn, nil }}}
	response, err := client.Get(address)
	if err != nil {
		h.T.Fatal(err)
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		h.T.Fatal(err)
	}
	return response.StatusCode, string(text)
}

func startWithMetrics(t testing.TB) *harness.Switch {
	s := &harness.Switch{Host: harness.NewHost(t)}
	s.Launch("--metrics-listen", metricsAddress)
	s.Set("dpdk-extra=--no-pci")
	s.AddBridge("br0", "datapath_type=dummy")
	return s
}

// loadedSwitch returns a switch, and a function that sends it some traffic of which a third is dropped.
func loadedSwitch(t *testing.T) (*harness.Switch, func()) {
	s := startWithMetrics(t)
	s.Vsctl("set-controller", "br0", "punix:br0.controller")
	in := s.AddTap("br0", "p1", 1)
	out := s.AddWire("br0", "p2", 2)
	s.Vsctl("add-port", "br0", oddPortName, "--", "set", "Interface", oddPortName, "type=dummy")
	s.AddFlows("br0", "udp,tp_dst=1,actions=drop", "udp,tp_dst=2,actions=ct(commit),output:2")
	return s, func() {
		in.Send(serialFrame(0, 0), serialFrame(1, 0), serialFrame(1, 1))
		out.Expect(serialFrame(1, 0), serialFrame(1, 1))
	}
}

func TestMetricsAndHealth(t *testing.T) {
	t.Parallel()
	s, send := loadedSwitch(t)
	send()
	var page string
	harness.Eventually(t, "the packets to be counted", func() bool {
		_, page = httpGet(s.Host, "http://"+metricsAddress+"/metrics")
		return strings.Contains(page, "\ndpdkswitchd_sent_packets_total 2\n") && strings.Contains(page, `dpdkswitchd_dropped_packets_total{reason="rule"} 1`)
	})
	if err := os.WriteFile(s.Path("page"), []byte(page), 0o600); err != nil {
		t.Fatal(err)
	}
	alerts, _ := filepath.Abs("../monitoring/alerts.yml")
	s.Run("sh", "-c", "promtool check metrics <page")
	s.Run("promtool", "check", "rules", "--lint-fatal", alerts)

	s.Vsctl("del-port", "p1") // the totals must not fall with it
	_, later := httpGet(s.Host, "http://"+metricsAddress+"/metrics")
	for _, want := range []string{
		`received_packets_total 3`, `dropped_packets_total{reason="rule"} 1`, `conntrack_connections 1`, `openflow_flows{bridge="br0"} 2`,
		`interface_sent_bytes_total{bridge="br0",interface="p2"} 120`, `interface_link_up{bridge="br0",interface="odd\"\\\\\\x1b[2J日本"} 1`,
	} {
		if want = "\ndpdkswitchd_" + want + "\n"; !strings.Contains(page, want) || !strings.Contains(later, want) {
			t.Errorf("no %q in:\n%s", want, later)
		}
	}

	wantStatus := func(path string, want int) {
		t.Helper()
		if got, body := httpGet(s.Host, "http://"+metricsAddress+path); got != want {
			t.Errorf("%s: status %d, want %d: %s", path, got, want, body)
		}
	}
	wantStatus("/readyz", http.StatusOK)
	s.Set("flow-restore-wait=true")
	if err := s.Daemon.Stop(); err != nil {
		t.Fatal(err)
	}
	s.Launch("--metrics-listen", metricsAddress)
	wantStatus("/readyz", http.StatusServiceUnavailable)
	wantStatus("/healthz", http.StatusOK)
	wantStatus("/debug/pprof/", http.StatusNotFound)
}

func TestEveryDashboardQueryReturnsData(t *testing.T) {
	t.Parallel()
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text, err := os.ReadFile("../monitoring/dashboard.json")
	if err == nil {
		err = json.Unmarshal(text, &dashboard)
	}
	s, send := loadedSwitch(t)
	config := "scrape_configs: [{job_name: switch, scrape_interval: 500ms, static_configs: [{targets: ['" + metricsAddress + "']}]}]"
	if err != nil || len(dashboard.Panels) == 0 || os.WriteFile(s.Path("prometheus.yml"), []byte(config), 0o600) != nil {
		t.Fatal("cannot read the dashboard or configure Prometheus: ", err)
	}
	s.Start("prometheus", "--config.file=prometheus.yml", "--storage.tsdb.path=tsdb", "--web.listen-address=127.0.0.1:9090")
	variables := strings.NewReplacer("$instance", ".*", "$__rate_interval", "1m")
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			harness.Eventually(t, "data for "+target.Expr, func() bool {
				_, body := httpGet(s.Host, "http://127.0.0.1:9090/api/v1/query?query="+url.QueryEscape(variables.Replace(target.Expr)))
				if regexp.MustCompile(`"value":\[[\d.]+,"\d`).MatchString(body) { // a number, and not NaN
					return true
				}
				s.Appctl("revalidator/purge") // so that there are misses to time
				send()
				return false
			})
		}
	}
}

func TestCtlAndShow(t *testing.T) {
	t.Parallel()
	s, send := loadedSwitch(t)
	s.Vsctl("add-port", "br0", "absent")
	s.Vsctl("set", "Port", "p2", "qos=@q", "--", "--id=@q", "create", "QoS", "type=egress-policer", "other_config:cir=1000000")
	send()
	run := func(command string) string {
		return s.Run(append([]string{harness.Binary(t)}, strings.Fields(command)...)...)
	}
	harness.Eventually(t, "the packets to be counted", func() bool { return run("ctl coverage/read-counter netdev_sent") == "2" })
	for command, want := range map[string]string{
		"show":                              `(?s)br0 +1 +p1 +dpdk +up +3 +0 +rule=1\n.*odd"\\\\x1b\[2J日本.*\nabsent +could not open network device`,
		"ctl coverage/show":                 `\ndrop_action_of_pipeline +[\d.]+/sec +[\d.]+/sec +[\d.]+/sec +total: 1\n`,
		"ctl memory/show":                   `^connections:1 keys:\d+ ofconns:\d+ ports:5 rows:\d+ rules:2 sessions:\d+$`,
		"ctl dpif-netdev/pmd-perf-show -nh": `(?s)busy iterations: +[1-9].*Rx packets: +3 `,
		"ctl qos/show p2":                   `^QoS: p2 egress-policer\ncbs: 100000\ncir: 1000000\n`,
		"ctl netdev-dpdk/get-mempool-info":  `pool 1: node \d+, \d+ buffers`,
		"ctl -f json dpctl/show":            `"Name": "p1"`,
		"ctl --format json version":         `"reply-format": "plain",\s+"reply": "dpdkswitchd `,
	} {
		if got := run(command); !regexp.MustCompile(want).MatchString(got) {
			t.Errorf("%s printed:\n%s\nwant %s", command, got, want)
		}
	}
	var snapshot perf.Snapshot
	if err := json.Unmarshal([]byte(run("show --format json")), &snapshot); err != nil || snapshot.Rx.Packets != snapshot.Tx.Packets+perf.Sum(snapshot.Drops) {
		t.Errorf("the snapshot does not add up: %v, %+v", err, snapshot.State)
	}
	for command, want := range map[string]string{"ctl nonesuch": "list-commands", "ctl -f yaml version": "text or json", "show --rundir none": "no switch runs", "top": "terminal"} {
		if _, err := s.Try(append([]string{harness.Binary(t)}, strings.Fields(command)...)...); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want an error that says %q", command, err, want)
		}
	}

	known := strings.Fields(run("ctl list-commands"))
	for name := range strings.FieldsSeq(`ofproto/trace dpctl/dump-flows dpif-netdev/pmd-rxq-show dpif-netdev/pmd-stats-show
		dpif-netdev/pmd-stats-clear dpctl/show dpctl/dump-conntrack fdb/show bond/show lacp/show vlog/set exit dpif/show upcall/show
		ovs/route/show tnl/neigh/show tnl/arp/show bfd/show dpctl/flush-conntrack bridge/dump-flows dpif/dump-flows vlog/reopen vlog/list
		fdb/flush dpif-netdev/pmd-rxq-rebalance revalidator/purge dpif/show-dp-features dpctl/dump-dps dpctl/ct-stats-show
		dpctl/ct-get-limits dpctl/ct-set-limits tnl/ports/show bond/set-active-member ovs/route/add
		ovsdb-server/add-remote ovsdb-server/compact ovsdb-server/list-dbs`) {
		if !slices.Contains(known, name) {
			t.Errorf("operators' scripts use %s, which is missing", name)
		}
	}
}

func TestTopInATerminal(t *testing.T) {
	t.Parallel()
	s, send := loadedSwitch(t)
	tmux := func(args ...string) (string, error) {
		return s.Try(append([]string{"tmux", "-u", "-f", "/dev/null", "-S", s.Path("tmux")}, args...)...)
	}
	if _, err := tmux("new-session", "-d", "-x", "150", "-y", "40", harness.Binary(t), "top", "-d", "300ms"); err != nil {
		t.Fatal(err)
	}
	want := regexp.MustCompile(`(?s)CORE.*\nkernel .*\np1 +br0 +dpdk +up +[1-9].*odd"\\\\x1b\[2J.*MEGAFLOW.*in_port\(p1\).*\nrule +[1-9]`)
	harness.Eventually(t, "top to show the traffic", func() bool {
		send()
		screen, _ := tmux("capture-pane", "-p")
		return want.MatchString(screen)
	})
	harness.Eventually(t, "top to quit", func() bool {
		_, err := tmux("send-keys", "q")
		return err != nil
	})
}

// BenchmarkScrape times one compressed scrape of a switch with 1,000 devices.
func BenchmarkScrape(b *testing.B) {
	s := startWithMetrics(b)
	var ports []string
	for n := range 1000 {
		ports = append(ports, strings.Fields(fmt.Sprintf("-- add-port br0 p%[1]d -- set Interface p%[1]d type=dummy", n))...)
	}
	s.Vsctl(ports...)
	for b.Loop() {
		if status, _ := httpGet(s.Host, "http://"+metricsAddress+"/metrics"); status != http.StatusOK {
			b.Fatal("status ", status)
		}
	}
}
