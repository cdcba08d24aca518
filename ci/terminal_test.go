package ci

import (
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// Every command that only shows something is tried, so that a new one is covered as it comes.
func TestNoOutputCarriesTerminalEscapes(t *testing.T) {
	t.Parallel()
	const odd = "\x1b[2J\u009b2J\x7f\r\u202e\nforged"
	s := startWithMetrics(t)
	bridge, port, bond := "b"+odd, "p"+odd, "l"+odd
	s.AddBridge(bridge, "datapath_type=dummy", "fail_mode=standalone")
	s.AddPort(bridge, port, 1, "type=dummy", "bfd:enable=true")
	s.Vsctl("add-port", bridge, "absent"+odd, "--", "add-bond", bridge, bond, "m"+odd, "n"+odd, "lacp=active",
		"--", "set", "Interface", "m"+odd, "type=dummy", "--", "set", "Interface", "n"+odd, "type=dummy")
	s.Set("max-idle=600000")
	s.Appctl("netdev-dummy/receive", port, dummyFrame)

	commands := [][]string{
		{"show"}, {"doctor"}, {"query"}, {"show", "-f", "json"}, {"doctor", "-f", "json"}, {"query", "--format", "json"},
		{"db", "show-log", "-mm", "conf.db"}, {"db", "show-log", "\x1b[2J\r"}, {"trace", bridge, "in_port=1"},
		{"ctl", "dpctl/dump-flows", "--names"}, {"ctl", "dpif/dump-flows", "-m", bridge}, {"ctl", "fdb/add", bridge, "none", "0", stationMAC(1)},
	}
	for line := range strings.Lines(s.Appctl("list-commands")) {
		words := strings.Fields(line)
		if !slices.ContainsFunc([]string{"show", "list", "dump"}, func(verb string) bool { return strings.Contains(words[0], verb) }) {
			continue
		}
		args := words[:1]
		if len(words) == 2 && words[1] == "bridge" {
			args = []string{words[0], bridge}
		}
		commands = append(commands, append([]string{"ctl"}, args...), append([]string{"ctl", "-f", "json"}, args...))
	}
	check := func(what any, text string) {
		if at := strings.IndexFunc(text, func(r rune) bool { return !unicode.IsPrint(r) && r != '\n' && r != '\t' }); at >= 0 {
			t.Errorf("%q prints %.60q", what, text[max(0, at-10):])
		}
		if strings.Contains(text, "\nforged") {
			t.Errorf("a name starts a line of %q", what)
		}
	}
	for _, command := range commands {
		check(command, s.Run(append([]string{"sh", "-c", `"$@" 2>&1 || true`, "sh", harness.Binary(t)}, command...)...))
	}
	_, page := httpGet(s.Host, "http://"+metricsAddress+"/metrics")
	check("/metrics", page)
	check("the log", s.Daemon.Log())
	expectText(t, s.Appctl("dpctl/dump-flows", "--names"), `in_port(p\x1b[2J\u009b2J`)
}
