package vswitch

import (
	"os"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb"
)

func TestSchemaEqualsTheStockOne(t *testing.T) {
	text, err := os.ReadFile("/usr/share/openvswitch/vswitch.ovsschema")
	if err != nil {
		t.Fatalf(`%v; "make test" installs Open vSwitch`, err)
	}
	stock, err := ovsdb.ParseSchema(text)
	if err != nil {
		t.Fatal(err)
	}
	if stock.Version != schemaVersion {
		t.Skipf("the installed schema is %s, and ours is %s", stock.Version, schemaVersion)
	}
	tables := func(s *ovsdb.Schema) []string {
		_, after, _ := strings.Cut(s.JSON(), `"tables"`)
		return strings.Split(after, "},")
	}
	if diff := cmp.Diff(tables(stock), tables(Schema())); diff != "" || len(tables(stock)) < len(stock.Tables) {
		t.Errorf("the schemas differ (-stock +ours):\n%s", diff)
	}
}
