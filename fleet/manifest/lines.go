package manifest

import (
	"bytes"
	"strings"

	"go.yaml.in/yaml/v3"
)

// lines reads a block of text or a list, with one object on each line that is not blank or a comment.
func (r *reader) lines(m member) (lines []Line) {
	for _, item := range r.list(m.value) {
		item = r.scalar(item, "each of the "+m.key)
		at, literal := r.at(item), item.Style&yaml.LiteralStyle != 0
		for line := range strings.Lines(item.Value) {
			if literal {
				at.Line++
			}
			text := withoutComment(line)
			if !literal {
				r.refuseFolded(item, m.key, strings.TrimSpace(line[len(text):]))
			}
			if text = strings.TrimSpace(r.expand(at, text)); text != "" {
				lines = append(lines, Line{at, text})
			}
		}
	}
	return lines
}

// refuseFolded fails if YAML has joined later lines to a comment, which then stands on no one line of the file.
func (r *reader) refuseFolded(item *yaml.Node, key, comment string) {
	if r.err != nil || !strings.ContainsAny(comment, "=:") {
		return
	}
	// Comments come in the order of the file, unless an alias leads back.
	for _, from := range []int{r.lastComment, 0} {
		if found := bytes.Index(r.source[from:], []byte(comment)); found >= 0 {
			r.lastComment = from + found
			return
		}
	}
	r.fail(item, `YAML joins these lines, so the comment %.40q would swallow what follows it; write "%s: |"`, comment, key)
}

func withoutComment(line string) string {
	quoted := false
	for i := 0; i < len(line); i++ {
		switch {
		case line[i] == '\\':
			i++
		case line[i] == '"':
			quoted = !quoted
		case line[i] == '#' && !quoted:
			return line[:i]
		}
	}
	return line
}
