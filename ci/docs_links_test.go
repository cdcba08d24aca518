package ci

import (
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/dpdkswitchd/dpdkswitchd/ci/harness"
)

// captured returns the first group of each match.
func captured(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func TestDocsLinksLeadSomewhere(t *testing.T) {
	pages := manualPages(t)
	punctuation, codeSpan := regexp.MustCompile(`[^\w -]`), regexp.MustCompile("`[^`\n]*`")
	for page, text := range pages {
		if name := strings.TrimPrefix(page, "../"); name != "README.md" && !strings.Contains(pages["../README.md"], "("+name+")") {
			t.Errorf("the README does not list %s", name)
		}
		for _, link := range captured(`\]\(([^):]+)\)`, codeSpan.ReplaceAllString(fencedBlock.ReplaceAllString(text, ""), "")) {
			file, anchor, _ := strings.Cut(link, "#")
			target := page
			if file != "" {
				target = filepath.Join(filepath.Dir(page), file)
			}
			_, err := os.Stat(target)
			if err != nil || anchor != "" && !slices.ContainsFunc(captured(`(?m)^#+ (.*)`, pages[target]), func(heading string) bool {
				return strings.ReplaceAll(punctuation.ReplaceAllString(strings.ToLower(heading), ""), " ", "-") == anchor
			}) {
				t.Errorf("%s: %s leads nowhere", page, link)
			}
		}
	}
}

// TestDocsNameRealCommands checks the commands that stand in prose and tables, where they cannot be run.
func TestDocsNameRealCommands(t *testing.T) {
	t.Parallel()
	s := harness.Start(t)
	makefile, err := os.ReadFile("../Makefile")
	if err != nil {
		t.Fatal(err)
	}
	manual := strings.Join(slices.Collect(maps.Values(manualPages(t))), "\n")
	for pattern, known := range map[string][]string{
		"`make ([a-z-]+)":       captured(`(?m)^([a-z-]+):`, string(makefile)),
		"`dpdkswitchd ([a-z]+)": captured(`(?m)^  ([a-z]+) `, tool(s.Host, "--help", 0)),
		"`(?:ovs-appctl|dpdkswitchd ctl) ([a-z-]+/[a-z/-]+[a-z])[ `]": captured(`(?m)^  (\S+)`, s.Appctl("list-commands")),
	} {
		named := captured(pattern, manual)
		if unknown := slices.DeleteFunc(slices.Clone(named), func(name string) bool { return slices.Contains(known, name) }); len(unknown) > 0 || len(named) == 0 {
			t.Errorf("of the %d names that match %s, these do not exist: %q", len(named), pattern, unknown)
		}
	}
}
