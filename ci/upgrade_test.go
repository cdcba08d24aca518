package ci

import (
	"os"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// The file is as the version in its name left it.
func TestADatabaseOfTheFirstVersionOpensWhole(t *testing.T) {
	t.Parallel()
	s := &harness.Switch{Host: harness.NewHost(t)}
	stored, err := os.ReadFile("testdata/85ff71d.db")
	if err == nil {
		err = os.WriteFile(s.Path("conf.db"), stored, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	s.Launch()
	for _, cell := range [][4]string{
		{"Bridge", "br0", "fail_mode", "secure"},
		{"Bridge", "br0", "external_ids:owner", `zoë "quoted"`},
		{"Port", "access", "tag", "20"},
		{"Port", "bond0", "trunks", "[10, 20]"},
		{"Port", "bond0", "bond_mode", "balance-slb"},
		{"Interface", "access", "ingress_policing_rate", "1000"},
		{"Interface", "right", "ofport", "3"},
		{"Interface", "vx", "options:key", "7"},
		{"Mirror", "tap", "output_port", s.Get("Port", "access", "_uuid")},
	} {
		if got := s.Get(cell[0], cell[1], cell[2]); got != cell[3] {
			t.Errorf("%v is %s", cell, got)
		}
	}
	if bridges := s.Vsctl("list-br"); bridges != "br0" {
		t.Errorf("the bridges are %q, want only br0", bridges)
	}
}
