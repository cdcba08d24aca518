package ci

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func TestLaunchContract(t *testing.T) {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	s.Launch()
	s.Vsctl("add-br", "br0") // needs the root row, and waits for cur_cfg
	if got := s.Ofctl("dump-flows", "br0"); !strings.Contains(got, "actions=NORMAL") {
		t.Errorf("a new bridge is no learning switch:\n%s", got)
	}
	for _, target := range []string{"ovs-vswitchd", "ovsdb-server"} {
		if got := s.Appctl("-t", target, "version"); !strings.HasPrefix(got, "dpdkswitchd ") {
			t.Errorf("version of %s: %q", target, got)
		}
	}
	if listening := s.Run("ss", "-Hltn"); listening != "" {
		t.Errorf("a TCP port is open unasked: %s", listening)
	}
	if _, err := s.Try(harness.Binary(t), "run", "--rundir", s.Dir, "--db", s.Path("other.db")); err == nil ||
		!strings.Contains(err.Error(), "already running") {
		t.Errorf("a second daemon in the same directory: %v", err)
	}
	s.Appctl("vlog/set", "bridge:off")
	s.Vsctl("add-br", "quiet")
	s.Appctl("vlog/set", "bridge:info")
	s.Vsctl("add-br", "loud")
	if log := s.Daemon.Log(); strings.Contains(log, "bridge|INFO|added bridge bridge=quiet") || !strings.Contains(log, "bridge|INFO|added bridge bridge=loud") ||
		strings.Contains(log, "|WARN|") || strings.Contains(log, "|ERR|") {
		t.Errorf("unexpected log:\n%s", log)
	}
}

func TestDefaultPathsFollowTheEnvironment(t *testing.T) {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	s.WaitForSocket(s.Start(harness.Binary(t), "run"), "db.sock")
	s.Vsctl("add-br", "br0")
	if log := s.Run("ovsdb-tool", "show-log", "-m", "conf.db"); !strings.Contains(log, "br0") {
		t.Errorf("conf.db lacks the bridge:\n%s", log)
	}
}

func TestStoppingLeavesNothing(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*harness.Switch){
		"SIGTERM": func(s *harness.Switch) { s.Daemon.Signal(syscall.SIGTERM) },
		"SIGINT":  func(s *harness.Switch) { s.Daemon.Signal(syscall.SIGINT) },
		"exit":    func(s *harness.Switch) { s.Appctl("exit") },
		"cleanup": func(s *harness.Switch) { s.Appctl("exit", "--cleanup") },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := harness.Start(t)
			s.AddBridge("br0")
			stop(s)
			if err := s.Daemon.Wait(); err != nil {
				t.Fatal(err)
			}
			if pids := s.Pids(); len(pids) > 0 {
				t.Errorf("processes %v are left", pids)
			}
			entries, _ := os.ReadDir(s.Dir)
			for _, entry := range entries {
				if entry.Type() == os.ModeSocket || filepath.Ext(entry.Name()) == ".pid" {
					t.Errorf("%s is left", entry.Name())
				}
			}
			if _, err := s.Try("ip", "link", "show", "br0"); name == "cleanup" && err == nil {
				t.Error("the bridge's device is left")
			}
		})
	}
}

func TestRestartKeepsPortNumbers(t *testing.T) {
	t.Parallel()
	for name, stop := range map[string]func(*harness.Process){
		"stopped": func(p *harness.Process) { _ = p.Stop() },
		"killed":  (*harness.Process).Kill,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := harness.Start(t)
			s.AddBridge("br0")
			for _, port := range []string{"z", "gone", "a"} {
				s.Veth(port, s.Host, port+"-w")
				s.Vsctl("add-port", "br0", port)
			}
			s.Vsctl("del-port", "gone")
			id := s.Get("Bridge", "br0", "datapath_id")
			stop(s.Daemon)
			s.Launch()
			s.Set("restarted=")
			if got, want := []string{s.Get("Interface", "z", "ofport"), s.Get("Interface", "a", "ofport"), s.Get("Bridge", "br0", "datapath_id")},
				[]string{"1", "3", id}; !slices.Equal(got, want) {
				t.Errorf("ofports and datapath ID are %q, want %q", got, want)
			}
			s.AddFlows("br0", "in_port=1,actions=output:3")
			in, out := s.Wire("z-w"), s.Wire("a-w")
			in.Send(harness.UDP{}.Frame())
			out.Expect(harness.UDP{}.Frame())
		})
	}
}

func TestAnotherSchemaIsServedWithNoSwitch(t *testing.T) {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	s.Run("ovsdb-tool", "create", "conf.db", "/usr/share/ovn/ovn-nb.ovsschema")
	s.Run("ovsdb-tool", "create", "sb.db", "/usr/share/ovn/ovn-sb.ovsschema")
	s.Launch("--db", s.Path("sb.db"), "--remote", "punix:extra.sock")
	s.WaitForSocket(s.Daemon, "extra.sock")
	got := strings.Fields(s.Run("ovsdb-client", "list-dbs", "unix:"+s.Path("extra.sock")))
	slices.Sort(got)
	if want := []string{"OVN_Northbound", "OVN_Southbound", "_Server"}; !slices.Equal(got, want) {
		t.Errorf("databases %q, want %q", got, want)
	}
	if pids := s.Pids(); len(pids) != 1 {
		t.Errorf("processes %v run, want no forwarder", pids)
	}
}

// A file that stock Open vSwitch made keeps its schema, whichever release that is from.
func TestOlderAndNewerSchemas(t *testing.T) {
	t.Parallel()
	for name, edit := range map[string]string{
		"older": `del t["Datapath"], t["CT_Zone"], t["CT_Timeout_Policy"], t["Port"]["columns"]["protected"]
for c in "datapaths", "dpdk_initialized", "dpdk_version", "iface_types": del t["Open_vSwitch"]["columns"][c]
for c in "mtu_request", "ingress_policing_kpkts_rate", "error", "link_resets": del t["Interface"]["columns"][c]`,
		"newer": `t["Interface"]["columns"]["colour"] = {"type": "string"}
t["Novelty"] = {"isRoot": True, "columns": {"x": {"type": "integer"}}}`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := &harness.Switch{Host: harness.NewHost(t)}
			s.Run("/usr/bin/python3", "-c", "import json\ns = json.load(open('"+harness.StockSchema+"')); t = s['tables']\n"+edit+
				"\ns['version'] = '99.0.0'; json.dump(s, open('edited', 'w'))")
			s.Run("ovsdb-tool", "create", "conf.db", "edited")
			s.Launch()
			// ovs-vsctl refuses a database that lacks columns which it knows.
			s.Run("ovsdb-client", "transact", `["Open_vSwitch",
				{"op": "insert", "table": "Interface", "uuid-name": "i", "row": {"name": "p1", "type": "dummy"}},
				{"op": "insert", "table": "Port", "uuid-name": "p", "row": {"name": "p1", "interfaces": ["named-uuid", "i"]}},
				{"op": "insert", "table": "Bridge", "uuid-name": "b", "row": {"name": "br0", "ports": ["named-uuid", "p"]}},
				{"op": "update", "table": "Open_vSwitch", "where": [], "row": {"bridges": ["named-uuid", "b"], "next_cfg": 7}}]`)
			s.Run("ovsdb-client", "transact", `["Open_vSwitch",
				{"op": "wait", "table": "Open_vSwitch", "where": [], "columns": ["cur_cfg"], "until": "==", "rows": [{"cur_cfg": 7}]}]`)
			if got := s.Run("ovsdb-client", "-f", "csv", "dump", "Interface", "ofport", "link_state"); !strings.HasSuffix(got, "up,1") {
				t.Errorf("the interface's status is %q", got)
			}
			if got := s.Run("ovsdb-tool", "db-version", "conf.db"); got != "99.0.0" {
				t.Errorf("the file's schema became %s", got)
			}
		})
	}
}

func TestRunsWithoutRootOrHugePages(t *testing.T) {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	s.Run("install", "-m", "755", harness.Binary(t), "dpdkswitchd")
	s.Run("chown", "65534", ".")
	// The command has a /sys of its own, in which the kernel then seems to have no huge pages.
	s.Daemon = s.Start("sh", "-ec", `for pools in /sys/kernel/mm/hugepages /sys/devices/system/node/node*/hugepages; do
			[ ! -d $pools ] || mount -t tmpfs none $pools
		done
		HOME=$PWD XDG_RUNTIME_DIR=$PWD exec setpriv --reuid=65534 --regid=65534 --clear-groups ./dpdkswitchd run`)
	s.WaitForSocket(s.Daemon, "db.sock")
	s.Set("dpdk-extra=--no-pci")
	s.AddBridge("br0", "datapath_type=dummy")
	s.AddDPDK("br0", "sink", 2, "net_null1,no-rx=1")
	s.AddFlows("br0", "in_port=1,actions=output:2")
	s.AddDPDK("br0", "source", 1, "net_null0")
	harness.Eventually(t, "packets at the sink", func() bool {
		_, tx := s.Counters("br0", 2)
		return tx.Packets > 0
	})
	if log := s.Daemon.Log(); strings.Count(log, "ordinary memory") != 1 {
		t.Errorf("the log should say once that there are no huge pages:\n%s", log)
	}
}
