package restart

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ofproto/normal"
	"github.com/dpdkswitchd/dpdkswitchd/ofproto/openflow"
)

// The end-to-end tests open these journals too, but cannot see what has expired since they were written.
func TestStoredJournalsKeepWhatExpires(t *testing.T) {
	paths, _ := filepath.Glob("../../ci/testdata/journals/*/switch.journal")
	boot, err := os.ReadFile("/proc/sys/kernel/random/boot_id")
	if err != nil || len(paths) == 0 {
		t.Fatal(paths, err)
	}
	for _, path := range paths {
		data, _ := os.ReadFile(path)
		copy(data[bytes.IndexByte(data, '\n')+1-len(boot):], boot)
		copied := filepath.Join(t.TempDir(), "journal")
		if err := os.WriteFile(copied, data, 0o600); err != nil {
			t.Fatal(err)
		}
		in, err := readJournal(copied)
		if err != nil {
			t.Fatal(path, err)
		}
		filter := openflow.AllFlows()
		filter.Table = 5
		if rules := slices.Collect(in.Sets["br0"].Select(filter)); len(rules) != 1 || rules[0].IdleTimeout != 600 || rules[0].HardTimeout != 700 {
			t.Errorf("%s: table 5 holds %+v", path, rules)
		}
		learnt, err := Decode[normal.Saved](in.Sections["br0"]["addresses"])
		if text := fmt.Sprintf("%v", learnt); err != nil || strings.Count(text, " p3 ") != 2 {
			t.Errorf("%s: want a station and a listener on p3, got %s and %v", path, text, err)
		}
		if in.Sets["gone"] != nil {
			t.Errorf("%s: a deleted bridge is back", path)
		}
	}
}
