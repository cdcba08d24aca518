package table

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"testing"
)

// An action that the journal could write, but not read, would cost a restart its flows.
func TestEveryActionIsRegisteredWithTheJournal(t *testing.T) {
	registrations, err := os.ReadFile("journal.go")
	if err != nil {
		t.Fatal(err)
	}
	files, _ := filepath.Glob("../openflow/*.go")
	definition, actions := regexp.MustCompile(`(?m)^func \((?:a )?\*([A-Z]\w+)\) format\(\w+ \*printer\)`), 0
	for _, file := range files {
		source, _ := os.ReadFile(file)
		for _, action := range definition.FindAllSubmatch(source, -1) {
			if actions++; !bytes.Contains(registrations, []byte("&openflow."+string(action[1])+"{}")) {
				t.Errorf("add openflow.%s to the actions that journal.go registers", action[1])
			}
		}
	}
	if actions < 40 {
		t.Errorf("found only %d actions", actions)
	}
}
