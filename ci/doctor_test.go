package ci

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// runDoctor returns what doctor prints, and then "failed" if it exits with an error.
func runDoctor(s *harness.Switch, flags ...string) string {
	s.T.Helper()
	return s.Run(append([]string{"sh", "-c", `"$0" doctor "$@" 2>&1 || echo failed`, harness.Binary(s.T)}, flags...)...)
}

func TestDoctorFindsBridgesThatNobodyGivesFlows(t *testing.T) {
	s := dummyBridge(t)
	expectText(t, runDoctor(s), `Bridge "br0": it has no flows and no controller`, "\nfailed")
	dialController(s, "unix:"+s.Path("controller"))
	expectText(t, runDoctor(s), "does not reach its controller", "it has no flows")
	s.Start("ovs-testcontroller", "-O", "OpenFlow13", "punix:"+s.Path("controller"))
	harness.Eventually(t, "a clean bill of health", func() bool { return !strings.Contains(runDoctor(s), "problem") })

	s.AddBridge("br1", "datapath_type=dummy", "fail_mode=standalone")
	s.Ofctl("del-flows", "br1")
	expectText(t, runDoctor(s), `Bridge "br1": it has no flows`)
}

func TestAlertsFire(t *testing.T) {
	t.Parallel()
	cases, _ := filepath.Abs("testdata/alerts_test.yml")
	harness.NewHost(t).Run("promtool", "test", "rules", cases)
}
