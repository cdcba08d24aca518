// Package page is what the HTML reports share: their style, tables and charts. A page needs no other file, and runs no script.
package page

import (
	_ "embed"
	"html/template"
	"io"
	"math"
	"strconv"
)

//go:embed page.html
var parts string

// Write fills in a template, which may use "head" with a title, "table" with rows of cells, and "chart" with a *Chart.
func Write(out io.Writer, text string, data any) error {
	return template.Must(template.Must(template.New("parts").Parse(parts)).New("page").Parse(text)).Execute(out, data)
}

// Figure writes three significant digits, but all of the whole part.
func Figure(value float64) string {
	decimals := 2
	if value > 0 {
		decimals = min(max(2-int(math.Floor(math.Log10(value))), 0), 8)
	}
	return strconv.FormatFloat(value, 'f', decimals, 64)
}

// Scaled writes four significant digits of a quantity, with the prefix that suits it.
func Scaled(value float64, unit string) string {
	prefix := ""
	for _, next := range []string{"k", "M", "G", "T"} {
		if value < 999.95 {
			break
		}
		value, prefix = value/1000, next
	}
	return strconv.FormatFloat(value, 'g', 4, 64) + " " + prefix + unit
}
