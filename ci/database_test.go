package ci

import (
	"os"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

func dbCommand(h *harness.Host, args ...string) []string {
	return append([]string{harness.Binary(h.T), "db"}, args...)
}

func dbExpect(t *testing.T, got, want string) {
	t.Helper()
	if !strings.Contains(got, want) {
		t.Errorf("got:\n%s\nwant it to contain:\n%s", got, want)
	}
}

// dbRefuses runs a command that must fail, and say why.
func dbRefuses(t *testing.T, h *harness.Host, want string, argv ...string) {
	t.Helper()
	if output, err := h.Try(argv...); err == nil {
		t.Errorf("%v succeeded: %s", argv, output)
	} else {
		dbExpect(t, err.Error(), want)
	}
}

func dbWrite(t testing.TB, path, text string) {
	t.Helper()
	if err := os.WriteFile(path, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestDatabaseCommands(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	server := "unix:" + s.Path("db.sock")
	note := func() string { return s.Vsctl("get", "Open_vSwitch", ".", "external_ids:note") }
	s.Vsctl("set", "Open_vSwitch", ".", "external_ids:note=first")
	s.Run(dbCommand(s.Host, "backup", "from-file")...)
	s.Vsctl("set", "Open_vSwitch", ".", "external_ids:note=second", "--", "add-br", "br0")
	s.Run(dbCommand(s.Host, "backup", server, "from-server")...)
	dbExpect(t, s.Run(dbCommand(s.Host, "show-log", "-mm")...), `table Bridge insert row "br0"`)
	dbExpect(t, s.Run("ovsdb-tool", "show-log", "-mm", "conf.db"), "note=second")

	dbRefuses(t, s.Host, "exists", dbCommand(s.Host, "backup", "from-file")...)
	dbRefuses(t, s.Host, "exists", dbCommand(s.Host, "create")...)
	dbRefuses(t, s.Host, "ovsdb-server/compact", dbCommand(s.Host, "compact")...)
	dbRefuses(t, s.Host, "in use", dbCommand(s.Host, "restore", "from-file")...)
	dbRefuses(t, s.Host, "in use", harness.Binary(t), "run", "--rundir", s.Path("second"), "--db", "conf.db")
	dbRefuses(t, s.Host, "already running", harness.Binary(t), "run", "--db", "second.db")
	dbRefuses(t, s.Host, "lock", "ovsdb-tool", "compact", "conf.db")
	stock := s.Run("ovsdb-client", "backup", server)
	dbWrite(t, s.Path("cut"), stock[:len(stock)-20])
	dbRefuses(t, s.Host, "cut short", dbCommand(s.Host, "restore", "cut", server)...)

	s.Run(dbCommand(s.Host, "restore", "from-file", server)...)
	s.Vsctl("set", "Open_vSwitch", ".", "external_ids:other=1") // the switch still answers, though its counters went back
	dbExpect(t, note()+"/"+s.Vsctl("list-br")+"/", "first//")
	if err := s.Daemon.Stop(); err != nil {
		t.Fatal(err)
	}
	dbWrite(t, s.Path("conf.db"), "ruined")
	s.Run(dbCommand(s.Host, "restore", "from-server")...)
	s.Run(dbCommand(s.Host, "compact")...)
	s.Launch()
	dbExpect(t, note()+"/"+s.Vsctl("list-br"), "second/br0")
}

// launchWithSchema starts a switch on Open vSwitch's schema with pairs of replacements, saved as Windows would.
func launchWithSchema(t *testing.T, replacements ...string) *harness.Switch {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	stock, err := os.ReadFile(harness.StockSchema)
	if err != nil {
		t.Fatal(err)
	}
	dbWrite(t, s.Path("other.schema"), "\uFEFF"+strings.NewReplacer(append(replacements, "\n", "\r\n")...).Replace(string(stock)))
	s.Run(dbCommand(s.Host, "create", "conf.db", "other.schema")...)
	s.Launch()
	return s
}

// A file of another version of the schema is served as it is, converted on request, and can go back.
func TestDatabaseOfAnotherSchemaVersion(t *testing.T) {
	s := launchWithSchema(t, `"system_type"`, `"from_the_future"`, `"mtu_request"`, `"mtu_wish"`)
	s.AddBridge("br0")
	s.Run("ovsdb-client", "transact", `["Open_vSwitch",{"op":"update","table":"Open_vSwitch","where":[],"row":{"from_the_future":"hello"}}]`)
	s.Run("ovs-appctl", "-t", "ovsdb-server", "ovsdb-server/compact")
	dbExpect(t, s.Run("ovsdb-tool", "query", "conf.db", `["Open_vSwitch",{"op":"select","table":"Open_vSwitch","where":[]}]`), `"from_the_future":"hello"`)

	server := "unix:" + s.Path("db.sock")
	dbRefuses(t, s.Host, "Open_vSwitch.from_the_future; add --force", dbCommand(s.Host, "convert", server)...)
	s.Run(dbCommand(s.Host, "convert", "--force", server, harness.StockSchema)...)
	s.Vsctl("set", "Interface", "br0", "mtu_request=1400")
	s.WaitFor("Interface", "br0", "mtu", "1400")
	dbExpect(t, s.Run("ovsdb-tool", "needs-conversion", "conf.db", harness.StockSchema), "no")
}

func TestDatabaseManagerOverTLS(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	pki := func(args ...string) {
		s.Run(append([]string{"ovs-pki", "--dir=" + s.Path("pki"), "--log=" + s.Path("pki.log")}, args...)...)
	}
	pki("init")
	pki("req+sign", "friend", "switch")
	pki("req+sign", "stranger", "controller")
	ca := s.Path("pki/switchca/cacert.pem")
	as := func(who string) []string {
		return []string{"ovs-vsctl", "--db=ssl:127.0.0.1:6640", "-p", who + "-privkey.pem", "-c", who + "-cert.pem", "-C", ca, "get-manager"}
	}
	s.Vsctl("set-ssl", s.Path("friend-privkey.pem"), s.Path("friend-cert.pem"), ca, "--", "set-manager", "pssl:6640:127.0.0.1")
	s.WaitFor("Manager", "pssl:6640:127.0.0.1", "status:bound_port", "6640")
	dbExpect(t, s.Run(as("friend")...), "pssl:6640")
	dbRefuses(t, s.Host, "connection failed", as("stranger")...)
	s.Run(dbCommand(s.Host, "backup", "ssl:127.0.0.1", "backup", "--private-key=friend-privkey.pem", "--certificate=friend-cert.pem", "--ca-cert="+ca)...)
	s.Vsctl("del-manager")
	harness.Eventually(t, "the listener to close", func() bool {
		_, err := s.Try(as("friend")...)
		return err != nil
	})
}

func TestDatabasesOfOVN(t *testing.T) {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	s.Run(dbCommand(s.Host, "create", "conf.db", "/usr/share/ovn/ovn-nb.ovsschema")...)
	s.Run("ovsdb-tool", "create", "sb.db", "/usr/share/ovn/ovn-sb.ovsschema")
	s.Launch("--db", "sb.db", "--remote=db:OVN_Southbound,SB_Global,connections")
	server := "unix:" + s.Path("db.sock")
	ctl := func(program, command string) string {
		return s.Run(append([]string{program, "--db=" + server}, strings.Fields(command)...)...)
	}
	control := func(command string, args ...string) string {
		return s.Run(append([]string{"ovs-appctl", "-t", "ovsdb-server", "ovsdb-server/" + command}, args...)...)
	}
	s.Start("ovn-northd", "--ovnnb-db="+server, "--ovnsb-db="+server, "--unixctl="+s.Path("northd.ctl"))
	ctl("ovn-nbctl", "init")
	ctl("ovn-nbctl", "--wait=sb ls-add ls -- lsp-add ls vm1 -- lsp-add ls vm2 -- lsp-set-addresses vm1 00:00:00:00:00:01 -- pg-add group vm1 vm2 -- lr-add lr")
	dbExpect(t, ctl("ovn-sbctl", "lflow-list ls"), "eth.dst == 00:00:00:00:00:01")
	ctl("ovn-sbctl", "set-connection read-only ptcp:6642:127.0.0.1")
	harness.Eventually(t, "the read-only remote", func() bool {
		_, err := s.Try("ovn-sbctl", "--db=tcp:127.0.0.1:6642", "chassis-add", "c", "geneve", "127.0.0.1")
		return err != nil && strings.Contains(err.Error(), "not allowed")
	})

	control("remove-db", "OVN_Southbound")
	dbExpect(t, control("list-dbs"), "OVN_Northbound\n_Server")
	s.Run("ovsdb-tool", "compact", "sb.db")
	control("add-db", s.Path("sb.db"))
	control("add-remote", "punix:nb.sock")
	dbExpect(t, control("list-remotes"), "punix:nb.sock")
	control("reconnect")
	s.Run("ovn-nbctl", "--db=unix:"+s.Path("nb.sock"), "--wait=sb", "lsp-del", "vm1")
	control("remove-remote", "punix:nb.sock")
	if got := ctl("ovn-sbctl", "--bare --columns=logical_port list Port_Binding"); got != "vm2" {
		t.Errorf("port bindings: %q", got)
	}
}
