package manifest

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"
	"slices"
	"sort"
	"strconv"

	"go.yaml.in/yaml/v3"
)

// MaxSize is the most bytes that a file may have, and that its aliases and variables may expand to.
const MaxSize = 128 << 20

// Document is a file of sound YAML or JSON. Any number of goroutines may read it.
type Document struct {
	path   string
	source []byte
	root   *yaml.Node
}

// Open reads a file, or standard input for "-".
func Open(path string) (*Document, error) {
	file := os.Stdin
	if path != "-" {
		var err error
		if file, err = os.Open(path); err != nil {
			return nil, err
		}
		defer file.Close()
	}
	text, err := io.ReadAll(io.LimitReader(file, MaxSize+1))
	if err != nil {
		return nil, err
	}
	return NewDocument(path, text)
}

var errSecondDocument = errors.New("has something after its first YAML document; join them into one")

// NewDocument checks the syntax of a text. Path is only for messages.
func NewDocument(path string, text []byte) (*Document, error) {
	if len(text) > MaxSize {
		return nil, fmt.Errorf("%s is larger than %d MiB; load that many flows through OpenFlow", path, MaxSize>>20)
	}
	switch root, err := decode(text); {
	case errors.Is(err, errSecondDocument):
		return nil, fmt.Errorf("%s %w", path, err)
	case err != nil:
		return nil, explainSyntax(path, text, err)
	default:
		return &Document{path, text, root}, nil
	}
}

// decode returns nil for a text of nothing but comments.
func decode(text []byte) (*yaml.Node, error) {
	var first, second yaml.Node
	decoder := yaml.NewDecoder(bytes.NewReader(text))
	if err := decoder.Decode(&first); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	if err := decoder.Decode(&second); err == nil {
		return nil, errSecondDocument
	} else if !errors.Is(err, io.EOF) {
		return nil, err
	}
	return first.Content[0], nil
}

var libraryError = regexp.MustCompile(`(?s)^(?:yaml: )?(?:line (\d+): )?(.*)`)

// explainSyntax finds the line that is wrong. The library names the one on which the enclosing list or map begins.
func explainSyntax(path string, text []byte, err error) error {
	const longestSearched = 8 << 20
	parts, lines := libraryError.FindStringSubmatch(err.Error()), slices.Collect(bytes.Lines(text))
	number, _ := strconv.Atoi(parts[1])
	if len(text) <= longestSearched {
		number = 1 + sort.Search(len(lines), func(last int) bool {
			_, again := decode(slices.Concat(lines[:last+1]...))
			return again != nil && again.Error() == err.Error()
		})
	}
	number = min(max(number, 1), len(lines))
	line, advice := lines[number-1], "check the line's indentation, and put quotes around a value that has punctuation"
	switch {
	case bytes.HasPrefix(bytes.TrimLeft(line, " "), []byte("\t")):
		advice = "indent with spaces, not tabs"
	case bytes.HasPrefix(line, []byte("```")):
		advice = "remove the fence that Markdown puts around code"
	case bytes.Contains(slices.Concat(lines[max(number-2, 0):number]...), []byte("\u00a0")):
		advice = "this line or the one before has a no-break space; replace it with a plain one"
	case bytes.Contains(line, []byte("${")):
		advice = "between braces or brackets, put quotes around a value that has a ${variable}"
	}
	return Position{path, number}.Errorf("this is not valid YAML (%s); %s", parts[2], advice)
}

// Read returns what the document declares for one switch. With values, each ${NAME}
// stands for one of them. It checks all but the lines whose meaning depends on a switch's ports.
func (d *Document) Read(values Values) (*Row, error) {
	if d.root == nil {
		return nil, fmt.Errorf(`%s is empty; to declare a switch with nothing on it, write "bridges: []"`, d.path)
	}
	r := &reader{Document: d, values: values, names: map[[2]string]int{}}
	root := r.row(SwitchTable, d.root)
	return root, r.err
}

// Parse is NewDocument, and then Read with no values.
func Parse(path string, text []byte) (*Row, error) {
	d, err := NewDocument(path, text)
	if err != nil {
		return nil, err
	}
	return d.Read(nil)
}
