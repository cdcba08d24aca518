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
		t.Logf("the installed schema is %s, so only its columns are looked for in %s", stock.Version, schemaVersion)
		for _, table := range stock.Tables {
			for _, column := range table.Columns {
				if ours := Schema().Table(table.Name); ours == nil || ours.Column(column.Name) == nil {
					t.Errorf("%s lacks %s", table.Name, column.Name)
				}
			}
		}
		return
	}
	tables := func(s *ovsdb.Schema) []string {
		_, after, _ := strings.Cut(s.JSON(), `"tables"`)
		return strings.Split(after, "},")
	}
	if diff := cmp.Diff(tables(stock), tables(Schema())); diff != "" || len(tables(stock)) < len(stock.Tables) {
		t.Errorf("the schemas differ (-stock +ours):\n%s", diff)
	}
}
