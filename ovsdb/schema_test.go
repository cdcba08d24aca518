package ovsdb_test

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/internal/journal"
)

func schemaWithKey(key string) []byte {
	return fmt.Appendf(nil, `{"name":"db","tables":{"t":{"columns":{"c":{"type":{"key":%s}}}}}}`, key)
}

// RFC 7047, 3.2, <base-type>.
func TestConstraintsThatExcludeEachOtherAreRefused(t *testing.T) {
	for key, want := range map[string]string{
		`{"type":"integer","enum":["set",[1,9]],"maxInteger":5}`: "an enum lists all",
		`{"type":"string","enum":"a","minLength":2}`:             "an enum lists all",
		`{"type":"uuid","refType":"weak"}`:                       "add refTable",
		`{"type":"integer","minLength":2}`:                       `"minLength" has no meaning here`,
	} {
		if _, err := ovsdb.ParseSchema(schemaWithKey(key)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", key, err, want)
		}
	}
}

func TestAFileOpensWhateverStandsBesideItsEnums(t *testing.T) {
	path := filepath.Join(t.TempDir(), "db")
	if err := os.WriteFile(path, journal.Standalone.AppendRecord(nil, schemaWithKey(`{"type":"integer","enum":1,"maxInteger":5}`)), 0o600); err != nil {
		t.Fatal(err)
	}
	if _, _, err := ovsdb.Read(path, nil); err != nil {
		t.Error(err)
	}
}
