package unixctl

import (
	"fmt"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
)

// Reply returns a report that is printed as text, and marshalled as data.
func Reply(text string, data any) fmt.Stringer { return twoForms{text, data} }

type twoForms struct {
	text string
	data any
}

func (r twoForms) String() string                           { return r.text }
func (r twoForms) MarshalJSONTo(to *jsontext.Encoder) error { return json.MarshalEncode(to, r.data) }

// List returns a report that is printed as a heading and a line for each item, and marshalled as an array.
func List[T any](heading string, items []T) fmt.Stringer { return list[T]{heading, items} }

type list[T any] struct {
	heading string
	items   []T
}

func (l list[T]) String() string {
	var text strings.Builder
	text.WriteString(l.heading)
	for _, item := range l.items {
		fmt.Fprintln(&text, logging.Printable(fmt.Sprint(item)))
	}
	return text.String()
}

func (l list[T]) MarshalJSONTo(to *jsontext.Encoder) error { return json.MarshalEncode(to, l.items) }
