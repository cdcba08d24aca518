package main

import (
	"fmt"
	"os"
	"testing"
)

// The client's tests compile these models, and use them.
func TestTheClientsModelsAreUpToDate(t *testing.T) {
	schema, err := load("../../client/testdata/zoo.ovsschema", "")
	if err != nil {
		t.Fatal(err)
	}
	got, err := generate(schema, "client_test")
	if want, _ := os.ReadFile("../../client/zoo_test.go"); err != nil || string(got) != string(want) {
		t.Errorf("run go generate in ovsdb/client; got %v and:\n%s", err, got)
	}
}

func TestNamesAreExportedAndDistinct(t *testing.T) {
	taken := names{"Table": true}
	got := fmt.Sprintln(taken.next("external_ids"), taken.next("a_b"), taken.next("aB"), taken.next("table"), taken.next("_9"), taken.next("dns"))
	if want := "ExternalIDs AB AB_ Table_ X9 DNS\n"; got != want {
		t.Errorf("got %s", got)
	}
}
