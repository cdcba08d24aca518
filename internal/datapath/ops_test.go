package datapath

import "testing"

func TestEveryOpHasItsRow(t *testing.T) {
	for code := range NumOps {
		if code.String() == "" {
			t.Errorf("op %d has no row in the table of ops", code)
		}
	}
}
