package ci

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
	"github.com/dpdkswitchd/dpdkswitchd/fleet/manifest"
)

const tutorialPage = "../docs/tutorial.md"

// tutorialPrelude gives the tutorial a /run of its own. A step is tried until it
// prints what the page shows, or else succeeds, as a reader would wait for it.
const tutorialPrelude = `mount -t tmpfs tmpfs /run
unset OVS_RUNDIR
mkdir bin && ln -s "$BINARY" bin/dpdkswitchd && PATH=$PWD/bin:$PATH
step() {
    local command=$1 deadline=$((SECONDS + 30)) pattern
    echo "$ $1"
    shift
    until eval "$command" >output 2>&1; local good=$?
        for pattern; do good=0; grep -qE -- "$pattern" output || { good=1; break; }; done
        ((good == 0))
    do
        ((SECONDS < deadline)) || { echo "$command printed:"; cat output switch.log guest.log; exit 1; }
        sleep 0.1
    done
}
`

var tutorialStep = regexp.MustCompile(`(?m)^\$ ((?:.*\\\n)*.*)\n((?:[^$].*\n)*)`)

func shellQuoted(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" }

// TestDocsTutorialRuns follows the page from top to bottom in one shell. In what it shows, "..." stands for any text.
func TestDocsTutorialRuns(t *testing.T) {
	t.Parallel()
	h, script := harness.NewHost(t), tutorialPrelude
	for _, block := range fencedBlock.FindAllStringSubmatch(manualPages(t)[tutorialPage], -1) {
		if name, _, _ := strings.Cut(strings.TrimPrefix(block[2], "# "), "\n"); block[1] == "yaml" {
			if _, err := manifest.Parse(name, []byte(block[2])); err != nil {
				t.Error(err)
			}
			script += fmt.Sprintf("printf %%s %s >%s\n", shellQuoted(block[2]), name)
		}
		for _, step := range tutorialStep.FindAllStringSubmatch(block[2], -1) {
			script += "step " + shellQuoted(step[1])
			for line := range strings.Lines(step[2]) {
				script += " " + shellQuoted(strings.ReplaceAll(regexp.QuoteMeta(strings.TrimSpace(line)), `\.\.\.`, ".*"))
			}
			script += "\n"
		}
	}
	if err := os.WriteFile(h.Path("tutorial.sh"), []byte(script), 0o600); err != nil {
		t.Fatal(err)
	}
	if err := h.Start("env", "BINARY="+harness.Binary(t), "unshare", "--mount", "bash", "tutorial.sh").Wait(); err != nil || strings.Count(script, "\nstep ") < 20 {
		t.Errorf("the tutorial has too few steps, or one failed: %v", err)
	}
}
