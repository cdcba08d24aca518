package ci

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// docsPrelude confines a block of the manual. Only the scratch directory can be
// written, and only the listed programs run: the others would load drivers,
// install packages or start guests. A subcommand that needs hardware, other
// hosts or a terminal, or that runs for long, has its flags checked instead.
const docsPrelude = `set -e
mount --bind "$PWD" "$PWD"; cd "$PWD"; mount -o remount,bind,ro /; mount -t tmpfs tmpfs /run
export TMPDIR=$PWD
mkdir -p bin
for program in ovs-vsctl ovs-ofctl ovs-appctl ovsdb-client ovn-nbctl ip cat sed grep head sort sleep hostname; do
    ln -sf "$(command -v $program)" bin/
done
PATH=$PWD/bin
command_not_found_handle() { echo "not run: $1"; }
sudo() { "$@"; }
dpdkswitchd() {
    case " $* " in
        *" --switch "* | *" -s "* | *" --reserve "*) "$BINARY" "$@" --help ;;
        " run "*--rundir*) exec "$BINARY" "$@" ;;
        " run "* | " bench "* | " pktgen "* | " top "* | " capture "*) "$BINARY" "$@" --help ;;
        " doctor "*) "$BINARY" "$@" || "$BINARY" "$@" --help ;;
        *) "$BINARY" "$@" ;;
    esac
}
trap 'kill $(jobs -p) 2>/dev/null || true; wait' EXIT
`

var (
	fencedBlock   = regexp.MustCompile("(?ms)^ *```(\\w*)\n(.*?)^ *```")
	promptedLine  = regexp.MustCompile(`(?m)^\$ ((?:.*\\\n)*.*\n)`)
	anotherDaemon = regexp.MustCompile(`(?m)^dpdkswitchd run .*--rundir (\S+).*&$`)
	pciDevice     = regexp.MustCompile(`dpdk-devargs=0000:\w\w:\w\w\.(\d)`)
	// The ports that examples take for granted.
	examplePort = regexp.MustCompile(`\b(vm\d|nic\d|p\d|probe|gnv0)\b`)
)

// manualPages returns the text of each page, by its path.
func manualPages(t *testing.T) map[string]string {
	paths, _ := filepath.Glob("../docs/*.md")
	front, _ := filepath.Glob("../*.md")
	pages := map[string]string{}
	for _, path := range append(paths, front...) {
		text, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		pages[path] = string(text)
	}
	return pages
}

// TestDocsCommandsRun runs each block of commands in the manual against a switch that has what the block assumes.
// Those that change the host are in text blocks, which "make check-install" runs.
func TestDocsCommandsRun(t *testing.T) {
	t.Parallel()
	pages := manualPages(t)
	delete(pages, tutorialPage) // its blocks build on each other
	s, blocks := harness.Start(t), 0
	for page, text := range pages {
		files := map[string]string{"flows.txt": "priority=1,actions=drop\n", "switch.yaml": "bridges: []\n"}
		for _, block := range fencedBlock.FindAllStringSubmatch(text, -1) {
			script := block[2]
			switch block[1] {
			case "yaml":
				files["switch.yaml"] = script
				continue
			case "console":
				script = ""
				for _, line := range promptedLine.FindAllStringSubmatch(block[2], -1) {
					script += line[1]
				}
			case "sh":
			case "":
				t.Errorf("%s: name the language of this block:\n%s", page, script)
			default:
				continue
			}
			blocks++
			if out, err := runExample(s, script, files); err != nil {
				t.Errorf("%s:\n%s\n%s\n%v", filepath.Base(page), script, out, err)
			}
		}
	}
	if blocks < len(pages)/2 {
		t.Errorf("found only %d blocks of commands", blocks)
	}
}

func runExample(s *harness.Switch, script string, files map[string]string) (string, error) {
	for name, text := range files {
		if err := os.WriteFile(s.Path(name), []byte(text), 0o600); err != nil {
			return "", err
		}
	}
	given := "remove Open_vSwitch . other_config pmd-cpu-mask -- --all destroy Flow_Sample_Collector_Set"
	for bridge := range strings.FieldsSeq(s.Vsctl("list-br")) {
		given += " -- del-br " + bridge
	}
	s.Vsctl(strings.Fields(given)...)
	if !strings.Contains(script, "add-br br0") && !strings.Contains(script, "switch.yaml") {
		given = "add-br br0 -- set-controller br0 tcp:127.0.0.1:6653"
		if strings.Contains(script, "add-port br-int") || strings.Contains(script, "Bridge br-int") {
			given += " -- add-br br-int"
		}
		for _, port := range examplePort.FindAllString(script, -1) {
			if !regexp.MustCompile(`add-(port|bond) .*\b` + port + `\b`).MatchString(script) {
				given += fmt.Sprintf(" -- --may-exist add-port br0 %s -- set Interface %[1]s type=dummy", port)
			}
		}
		s.Vsctl(strings.Fields(given)...)
	}
	script = pciDevice.ReplaceAllString(script, "dpdk-devargs=net_null$1,no-rx=1")
	script = anotherDaemon.ReplaceAllString(script, "$0\nuntil [[ -S $1/db.sock ]]; do kill -0 $$!; sleep 0.05; done")
	if err := os.WriteFile(s.Path("example.sh"), []byte(docsPrelude+script), 0o600); err != nil {
		return "", err
	}
	return s.Try("env", "BINARY="+harness.Binary(s.T), "unshare", "--mount", "bash", "example.sh")
}
