// Package doctor finds what keeps a switch from working, or from working well.
//
// Every finding has a command that fixes it, safe to paste into a shell whatever
// names it holds. The package only reads: it never runs one.
package doctor

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
)

// Severity says how much a finding matters.
type Severity string

// A Problem loses packets or ignores what was asked for. Advice costs speed at most.
const (
	Problem Severity = "problem"
	Advice  Severity = "advice"
)

// Finding is one thing that is wrong.
type Finding struct {
	Severity Severity `json:"severity"`
	Text     string   `json:"text"`
	Fix      string   `json:"fix"`
}

// Report is all that was found.
type Report struct {
	Findings []Finding `json:"findings"`
}

// Add adds a finding.
func (r *Report) Add(severity Severity, fix, format string, args ...any) {
	r.Findings = append(r.Findings, Finding{severity, fmt.Sprintf(format, args...), fix})
}

// Problems counts the findings that are more than advice.
func (r *Report) Problems() (n int) {
	for _, f := range r.Findings {
		if f.Severity == Problem {
			n++
		}
	}
	return n
}

// String lists the problems, and then the advice.
func (r *Report) String() string {
	if len(r.Findings) == 0 {
		return "nothing is wrong\n"
	}
	var text strings.Builder
	for _, f := range slices.SortedStableFunc(slices.Values(r.Findings), func(a, b Finding) int { return cmp.Compare(b.Severity, a.Severity) }) {
		fmt.Fprintf(&text, "%s: %s\n  fix: %s\n", f.Severity, logging.Printable(f.Text), f.Fix)
	}
	return text.String()
}

var plainWord = regexp.MustCompile(`^[\w@%+=:,./-]+$`)

// Command joins words into a command for bash.
func Command(words ...string) string {
	quoted := make([]string, len(words))
	for i, word := range words {
		quoted[i] = quote(word)
	}
	return strings.Join(quoted, " ")
}

func quote(word string) string {
	switch {
	case plainWord.MatchString(word):
		return word
	case logging.Printable(word) == word:
		return "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	escaped := "$'"
	for _, b := range []byte(word) {
		if b < ' ' || b > '~' || b == '\'' || b == '\\' {
			escaped += fmt.Sprintf(`\x%02x`, b)
		} else {
			escaped += string(b)
		}
	}
	return escaped + "'"
}
