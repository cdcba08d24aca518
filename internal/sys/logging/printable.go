package logging

import (
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf16"
	"unicode/utf8"
)

// Printable returns text with every character that a terminal would act on,
// line ends included, replaced by its Go escape.
func Printable(text string) string { return escape(text, "", goEscape) }

// PrintableLines is Printable for text that is laid out with line ends and tabs.
func PrintableLines(text string) string { return escape(text, "\n\t", goEscape) }

// PrintableJSON is PrintableLines for JSON, whose value it keeps. Encoders leave DEL and the C1 controls as they are.
func PrintableJSON(text string) string {
	return escape(text, "\n\t", func(r rune) (escaped string) {
		for _, unit := range utf16.AppendRune(nil, r) {
			escaped += fmt.Sprintf(`\u%04x`, unit)
		}
		return escaped
	})
}

func goEscape(r rune) string { return strings.Trim(strconv.QuoteRune(r), "'") }

func escape(text, allowed string, spell func(rune) string) string {
	unsafe := func(r rune) bool {
		return (r < ' ' || r > '~') && (r == utf8.RuneError || !unicode.IsPrint(r) && !strings.ContainsRune(allowed, r))
	}
	if !strings.ContainsFunc(text, unsafe) {
		return text
	}
	var out strings.Builder
	for _, r := range text {
		if unsafe(r) {
			out.WriteString(spell(r))
		} else {
			out.WriteRune(r)
		}
	}
	return out.String()
}
