package ovsdb

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/dpdkswitchd/dpdkswitchd/ovsdb/jsonrpc"
)

// Tags that callers commonly test for. Clients compare them, so they are fixed by the protocol.
const (
	TagSyntax     = "syntax error"
	TagConstraint = "constraint violation"
	TagReference  = "referential integrity violation"
	TagTimedOut   = "timed out"
	TagIO         = "I/O error"
	TagResources  = "resources exhausted"
	TagOther      = "ovsdb error"
)

// Error is a failure as the protocol reports it. Programs read its Tag, and people its Details.
type Error struct {
	Tag     string `json:"error"`
	Details string `json:"details,omitempty"`
	Syntax  string `json:"syntax,omitempty"` // the JSON at fault
}

// Errorf returns an Error with that tag.
func Errorf(tag, format string, args ...any) *Error {
	return &Error{Tag: tag, Details: fmt.Sprintf(format, args...)}
}

// In records the JSON at fault, and returns e.
func (e *Error) In(json jsonrpc.Value) *Error {
	if json.Exists() {
		e.Syntax = json.Canonical()
	}
	return e
}

func (e *Error) Error() string {
	text := e.Tag
	if e.Details != "" {
		text += ": " + e.Details
	}
	if e.Syntax != "" {
		text += fmt.Sprintf(" (in %.200s)", e.Syntax)
	}
	return text
}

// AppendError appends any error as the protocol's <error> object.
func AppendError(out []byte, err error) []byte {
	e, ok := errors.AsType[*Error](err)
	if !ok {
		e = &Error{Tag: TagOther, Details: err.Error()}
	}
	out = jsonrpc.AppendString(append(out, `{"error":`...), e.Tag)
	if e.Details != "" {
		out = jsonrpc.AppendString(append(out, `,"details":`...), e.Details)
	}
	if e.Syntax != "" {
		out = jsonrpc.AppendString(append(out, `,"syntax":`...), e.Syntax)
	}
	return append(out, '}')
}

func syntaxError(json jsonrpc.Value, format string, args ...any) error {
	return Errorf(TagSyntax, format, args...).In(json)
}

// member describes one name that a JSON object may have.
type member struct {
	name     string
	kind     jsonrpc.Kind // Absent allows any
	required bool
}

func required(name string, kind jsonrpc.Kind) member { return member{name, kind, true} }
func optional(name string, kind jsonrpc.Kind) member { return member{name, kind, false} }

// checkMembers says what is wrong with an object's members, or "" if nothing is.
// Unless values is nil, each member's value goes there, at its position in allowed.
func checkMembers(object jsonrpc.Value, values []jsonrpc.Value, allowed ...member) string {
	if object.Kind() != jsonrpc.Object {
		return "it must be a JSON object"
	}
	var seen uint32
	var surplus string
	for name, value := range object.Members() {
		i := slices.IndexFunc(allowed, func(m member) bool { return m.name == name })
		if i < 0 {
			surplus = fmt.Sprintf("%.100q has no meaning here; the members are %s", name, memberNames(allowed))
			continue
		}
		if kind := allowed[i].kind; kind != jsonrpc.Absent && kind != value.Kind() {
			return fmt.Sprintf("%q must be a JSON %v, not %v", name, kind, value.Kind())
		}
		if seen |= 1 << i; values != nil {
			values[i] = value
		}
	}
	for i, m := range allowed {
		if m.required && seen&(1<<i) == 0 {
			return fmt.Sprintf("it lacks %q", m.name)
		}
	}
	return surplus
}

func memberNames(members []member) string {
	names := make([]string, len(members))
	for i, m := range members {
		names[i] = m.name
	}
	return strings.Join(names, ", ")
}

// checkObject is checkMembers for an object that is described as what.
func checkObject(what string, object jsonrpc.Value, allowed ...member) error {
	if fault := checkMembers(object, nil, allowed...); fault != "" {
		return syntaxError(object, "in the %s: %s", what, fault)
	}
	return nil
}

// How a UUID and an identifier are written, for error messages.
const (
	uuidForm       = "hexadecimal digits in groups of 8-4-4-4-12"
	identifierForm = "letters, digits and underscores, and no digit first"
)

// IsIdentifier reports whether name is an <id>: letters, digits and underscores, not starting with a digit.
func IsIdentifier(name string) bool {
	for i, c := range []byte(name) {
		if letter := c|0x20 >= 'a' && c|0x20 <= 'z'; !letter && c != '_' && (i == 0 || c < '0' || c > '9') {
			return false
		}
	}
	return name != ""
}
