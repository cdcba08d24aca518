package device

import (
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

func TestEALArguments(t *testing.T) {
	type settings = datapath.EALSettings
	for _, c := range []struct {
		settings  settings
		hugePages bool
		want      string // the arguments, or part of the error
	}{
		{settings{}, true, "--no-telemetry -a 0000:00:00.0 -m 64 --single-file-segments --in-memory --lcores 0@(2,3)"},
		{settings{Extra: "--no-pci --in-memory", LcoreMask: "0x11"}, false,
			"--no-telemetry --iova-mode va -m 1024 --no-shconf --no-huge --lcores 0@(0,4) --no-pci"},
		{settings{Extra: `-l1 --socket-mem=5 --vdev "net_null0" --telemetry`, SocketMem: "9"}, true,
			"-a 0000:00:00.0 --single-file-segments --in-memory -l1 --socket-mem=5 --vdev net_null0 --telemetry"},
		{settings{HugepageDir: "/huge", SocketMem: "1,2", SocketLimit: "3,4"}, false,
			"--no-telemetry -a 0000:00:00.0 --socket-limit 3,4 --socket-mem 1,2 --huge-unlink --no-shconf --file-prefix dpdkswitchd7 --huge-dir /huge --lcores 0@(2,3)"},
		{settings{Extra: `"`}, true, "close its quotes"},
		{settings{Extra: "--help"}, true, "asks for help"},
		{settings{LcoreMask: "zz"}, true, "hexadecimal mask"},
		{settings{SocketMem: "1G"}, true, "1024,1024"},
	} {
		plan, err := planEAL(c.settings, host{cores: []int{2, 3}, hugePages: c.hugePages, pid: 7})
		if err != nil && !strings.Contains(err.Error(), c.want) || err == nil && strings.Join(plan.args, " ") != c.want {
			t.Errorf("%+v gave %v, %v", c.settings, plan, err)
		}
	}
}
