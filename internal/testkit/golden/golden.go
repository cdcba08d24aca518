// Package golden keeps a generated file equal to what the code generates. Only tests import it.
package golden

import (
	"flag"
	"os"
	"testing"

	"github.com/google/go-cmp/cmp"
)

var update = flag.Bool("update", false, "rewrite the generated files")

// Check fails the test unless the file holds the text. With -update it writes the file instead.
func Check(t *testing.T, path, text string) {
	t.Helper()
	if *update {
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	saved, err := os.ReadFile(path)
	if diff := cmp.Diff(string(saved), text); err != nil || diff != "" {
		t.Errorf("%s is out of date; run this test with -update (%v)\n%s", path, err, diff)
	}
}
