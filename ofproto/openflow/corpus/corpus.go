// Package corpus holds flows, groups and meters that between them use every
// field and action, for the tests that compare the codec with Open vSwitch.
package corpus

import (
	_ "embed" // for the two lists
	"fmt"
	"slices"
	"strings"
)

var (
	//go:embed flows.txt
	flows string
	//go:embed groups.txt
	groups string
)

// Versions are the protocol versions, as the ends of ovs-ofctl's names for them.
var Versions = []string{"10", "11", "12", "13", "14", "15"}

// Flows returns the flows that a version can carry, each with a priority of its own.
func Flows(version string) []string {
	lines := section(flows, version)
	for i := range lines {
		lines[i] = fmt.Sprintf("priority=%d,%s", i+1, lines[i])
	}
	return lines
}

// Groups returns the groups that a version can carry.
func Groups(version string) []string { return section(groups, version) }

// Meters need 1.3 or later.
var Meters = []string{
	"meter=1,kbps,band=type=drop,rate=1000",
	"meter=2 pktps burst stats bands=type=drop rate=10 burst_size=5 type=drop rate=20 burst_size=6",
}

func section(text, version string) (lines []string) {
	wanted := false
	for line := range strings.Lines(text) {
		switch words := strings.Fields(line); {
		case len(words) == 0 || words[0] == "#":
		case words[0] == "versions":
			wanted = slices.Contains(words, version)
		case wanted:
			lines = append(lines, strings.TrimSpace(line))
		}
	}
	return lines
}
