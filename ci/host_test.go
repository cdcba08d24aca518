package ci

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func TestTheLogFileCanBeRotated(t *testing.T) {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	s.Launch("--log-file", "switch.log")
	s.Appctl("vlog/set", "console:off", "syslog:off", "pmd:file:dbg")
	s.AddBridge("before", "datapath_type=dummy")
	s.Run("mv", "switch.log", "switch.log.1")
	s.Appctl("vlog/reopen")
	s.AddBridge("after", "datapath_type=dummy")
	s.Set("dpdk-extra=--no-pci", "dpdk-init=true")
	rotated, present := s.Run("cat", "switch.log.1"), s.Run("cat", "switch.log")
	expectText(t, rotated, "starting dpdkswitchd", "bridge=before")
	expectText(t, present, "bridge=after", "|pmd|DBG|starting DPDK")
	if console := s.Daemon.Log(); strings.Contains(rotated, "bridge=after") || strings.Contains(console, "added bridge") {
		t.Errorf("the rotated file has:\n%s\nand the console:\n%s", rotated, console)
	}
}

func TestCommandsOfStartScriptsWorkWithoutALogFile(t *testing.T) {
	s := dummyBridge(t)
	s.Appctl("vlog/set", "console:off")
	s.Appctl("vlog/reopen")
	s.Appctl("-t", "ovsdb-server", "ovsdb-server/memory-trim-on-compaction", "on")
	s.Appctl("-t", "ovsdb-server", "ovsdb-server/compact")
	expectText(t, s.Daemon.Log(), "compacted the database", "gave free memory back")
	_, err := s.TryAppctl("ovsdb-server/memory-trim-on-compaction", "yes")
	expectText(t, fmt.Sprint(err), "neither on nor off")
}

func TestTheHostIsIdentifiedAsOvsCtlDoes(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	get := func(column string) string { return s.Get("Open_vSwitch", ".", column) }
	for column, want := range map[string]string{
		"ovs_version": "4.0.0", "db_version": s.Run("ovsdb-tool", "db-version", "conf.db"), "external_ids:rundir": s.Dir,
		"system_type":           s.Run("sh", "-c", `. /etc/os-release; echo "$ID"`),
		"external_ids:hostname": s.Run("sh", "-c", "hostname -f || uname -n"),
	} {
		if got := get(column); got != want {
			t.Errorf("%s is %q, want %q", column, got, want)
		}
	}
	id := get("external_ids:system-id")
	s.Vsctl("set", "Open_vSwitch", ".", "external_ids:hostname=chosen", "ovs_version=2.0.0")
	if err := os.WriteFile(s.Path("system-id.conf"), []byte("from-file\r\n"), 0o600); err != nil {
		t.Fatal(err)
	}
	restart := func() { s.Run(harness.Binary(t), "restart") }
	restart()
	if got := get("external_ids:system-id") + " " + get("external_ids:hostname") + " " + get("ovs_version"); len(id) != 36 || got != id+" chosen 4.0.0" {
		t.Errorf("the ID was %q, and a restart leaves %q", id, got)
	}
	s.Vsctl("remove", "Open_vSwitch", ".", "external_ids", "system-id")
	if restart(); get("external_ids:system-id") != "from-file" {
		t.Errorf("system-id.conf was not read: %q", get("external_ids:system-id"))
	}
}

func TestRefusedSettingsShowInStatus(t *testing.T) {
	s := dummyBridge(t)
	s.Set("max-idel=5")
	s.Vsctl(strings.Fields(`set-controller br0 punix:br0.c -- set Controller br0 connection_mode=in-band -- set Bridge br0 other_config:hwaddr=zz
		-- set Interface p1 mtu_request=5 options:n_rxq=2 -- set Interface p2 ofport_request=1
		-- set Port p2 qos=@q -- --id=@q create QoS type=no-such-qos`)...)
	places := [][4]string{
		{"Open_vSwitch", ".", "statistics", "did you mean max-idle?"}, {"Bridge", "br0", "status", `other_config:hwaddr="zz" is refused`},
		{"Controller", "br0", "status", "in-band is refused"}, {"Port", "p2", "status", `"no-such-qos" is refused`},
		{"Interface", "p1", "status", "mtu_request=5 is refused"}, {"Interface", "p1", "status", "n_rxq"},
	}
	check := func() {
		t.Helper()
		for _, p := range places {
			expectText(t, s.Get(p[0], p[1], p[2]+":refused_settings"), p[3])
		}
	}
	check()
	expectText(t, s.Get("Interface", "p2", "status:refused"), "ofport_request=1")
	s.Appctl("netdev-dummy/set-admin-state", "p1", "down") // which writes the status anew
	check()
	s.Run(harness.Binary(t), "restart")
	check()

	s.Vsctl(strings.Fields(`clear Open_vSwitch . other_config -- clear Bridge br0 other_config -- clear Controller br0 connection_mode
		-- clear Interface p1 mtu_request options -- set QoS p2 type=linux-noop`)...)
	for _, p := range places {
		if got := s.Get(p[0], p[1], p[2]+":refused_settings"); got != "" {
			t.Errorf("%s %s still says %s", p[0], p[1], got)
		}
	}
}

func TestAGuestsUserGetsItsSocketAndNoOther(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	s.Run("chmod", "755", ".")
	s.AddBridge("br0", "datapath_type=dummy")
	s.AddPort("br0", "early", 1, "type=dpdkvhostuser")
	opens := func(user, group int, socket string) bool {
		_, err := s.Try("setpriv", fmt.Sprint("--reuid=", user), fmt.Sprint("--regid=", group), "--clear-groups", "socat", "-u", "/dev/null", "UNIX:"+socket)
		return err == nil
	}
	check := func(when string) {
		t.Helper()
		for _, socket := range []string{"early", "late"} {
			if !opens(65534, 7001, socket) || !opens(7001, 7000, socket) || opens(7001, 7001, socket) {
				t.Errorf("%s: %s", when, s.Run("stat", "-c", "%n %u:%g %a", socket))
			}
		}
		if opens(65534, 7000, "db.sock") || opens(65534, 7000, "br0.mgmt") {
			t.Errorf("%s, the guest's user can run the switch", when)
		}
	}
	s.Set("vhost-sock-owner=nobody:7000")
	s.AddPort("br0", "late", 2, "type=dpdkvhostuser")
	check("at first")
	s.Run(harness.Binary(t), "restart")
	check("after a reload")
	replaceForwarder(s)
	check("under a new forwarder")

	s.Set("vhost-sock-owner=no-such-user")
	expectText(t, s.Get("Open_vSwitch", ".", "statistics:refused_settings"), "vhost-sock-owner")
	if opens(65534, 7000, "early") {
		t.Error("the socket was not taken back")
	}
}

func TestPMDSleepIsSetByCore(t *testing.T) {
	t.Parallel()
	s := harness.Start(t, "pmd-cpu-mask=3", "pmd-sleep-max=300,1:2000")
	s.AddBridge("br0", "datapath_type=dummy")
	s.AddDPDK("br0", "p1", 1, "net_null0,no-rx=1", "options:n_rxq=2")
	expectText(t, s.Appctl("dpif-netdev/pmd-sleep-show"), "Default max sleep:  300 us", "core_id 0:\n  max sleep:  300 us", "core_id 1:\n  max sleep: 2000 us")
	s.Set("pmd-sleep-max=0:500")
	expectText(t, s.Appctl("dpif-netdev/pmd-sleep-show"), "core_id 0:\n  max sleep:  500 us", "core_id 1:\n  max sleep:  100 us")
	s.Set("pmd-sleep-max=1:5,1:6")
	expectText(t, s.Get("Open_vSwitch", ".", "statistics:refused_settings"), "pmd-sleep-max")
}
