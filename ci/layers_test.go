package ci

import (
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path"
	"regexp"
	"strings"
	"testing"
)

// folderRows gives each folder that a table of the architecture page names the number of its row.
func folderRows(page, heading string) map[string]int {
	_, rows, _ := strings.Cut(page, heading)
	rows, _, _ = strings.Cut(rows, "\n\n")
	rank := map[string]int{}
	for i, row := range strings.Split(rows, "\n")[1:] {
		for _, name := range regexp.MustCompile("`(.*?)`").FindAllStringSubmatch(strings.Split(row, "|")[1], -1) {
			rank[name[1]] = i
		}
	}
	return rank
}

func TestImportsPointDownTheArchitecturesTables(t *testing.T) {
	t.Parallel()
	tree := os.DirFS("..")
	page, err := fs.ReadFile(tree, "docs/architecture.md")
	if err != nil {
		t.Fatal(err)
	}
	outer, inner := folderRows(string(page), "| Folder | Job |"), folderRows(string(page), "| Package | Job |")
	rank := func(folder string) int {
		within := 0
		if name, ok := strings.CutPrefix(folder, "ofproto/"); ok {
			if within, ok = inner[name]; !ok {
				within = inner["table"]
			}
		}
		for parent := folder; parent != "."; parent = path.Dir(parent) {
			if row, ok := outer[parent]; ok {
				return 100*row + within
			}
		}
		t.Fatalf("docs/architecture.md has no row for %s", folder)
		return 0
	}
	err = fs.WalkDir(tree, ".", func(file string, _ fs.DirEntry, err error) error {
		if err != nil || path.Ext(file) != ".go" || strings.HasSuffix(file, "_test.go") {
			return err
		}
		source, err := parser.ParseFile(token.NewFileSet(), "../"+file, nil, parser.ImportsOnly)
		for _, spec := range source.Imports {
			folder, ours := strings.CutPrefix(strings.Trim(spec.Path.Value, `"`), "github.com/dpdkswitchd/dpdkswitchd/")
			if ours && rank(folder) < rank(path.Dir(file)) {
				t.Errorf("%s imports %s, which lies above it", file, folder)
			}
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
