package device

import (
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/hugepages"
	"github.com/dpdkswitchd/dpdkswitchd/internal/datapath"
)

func TestASecondEALNeedsItsOwnPagesAndDevices(t *testing.T) {
	pools := []hugepages.Pool{{Node: 0, PageSize: 2 * hugepages.MiB, Free: 512}, {Node: 1, PageSize: hugepages.GiB, Free: 1}, {Node: 1, PageSize: 2 * hugepages.MiB, Free: 512}}
	const gib = uint64(hugepages.GiB)
	for _, c := range []struct {
		settings datapath.EALSettings
		held     map[int]uint64
		want     string
	}{
		{held: map[int]uint64{0: gib, 1: 2 * gib}},
		{held: map[int]uint64{0: gib + 1}, want: "node 0"},
		{held: map[int]uint64{1: gib}, settings: datapath.EALSettings{SocketMem: "0,4096"}, want: "node 1"},
		{held: map[int]uint64{0: 9 * gib}, settings: datapath.EALSettings{Extra: "--no-huge"}},
		{settings: datapath.EALSettings{Extra: "-a0000:01:00.0"}, want: "-a in"},
	} {
		if got := obstacle(c.settings, c.held, pools); !strings.Contains(got, c.want) || (got == "") != (c.want == "") {
			t.Errorf("%+v beside %v: %q, want %q", c.settings, c.held, got, c.want)
		}
	}
}
