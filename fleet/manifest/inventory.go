package manifest

import (
	"fmt"
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/spelling"
	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/stream"
)

// Values returns what ${name} stands for.
type Values func(name string) (string, error)

// Entry is one switch of an inventory.
type Entry struct {
	Position
	Name, Target string
	Keys         stream.TLSFiles
	own          map[string]string
}

// Inventory names the switches of a fleet, in the order of its file.
type Inventory []Entry

// Values returns those of one switch. SWITCH.NAME is a value of another.
func (inventory Inventory) Values(of *Entry) Values {
	return func(name string) (string, error) {
		entry := of
		if dot := strings.LastIndexByte(name, '.'); dot >= 0 {
			var err error
			if entry, err = inventory.Find(name[:dot]); err != nil {
				return "", err
			}
			name = name[dot+1:]
		}
		if value, ok := entry.own[name]; ok {
			return value, nil
		}
		return "", spelling.Unknown(name, fmt.Sprintf("a value of the switch %q", entry.Name), slices.Sorted(maps.Keys(entry.own)))
	}
}

// Find returns the switch of a name.
func (inventory Inventory) Find(name string) (*Entry, error) {
	var names []string
	for i := range inventory {
		if names = append(names, inventory[i].Name); inventory[i].Name == name {
			return &inventory[i], nil
		}
	}
	return nil, spelling.Unknown(name, "a switch of the inventory", names)
}

// Inventory reads the document as one. What stands beside "switches" is the default of each.
func (d *Document) Inventory() (inventory Inventory, err error) {
	r, common := &reader{Document: d}, Entry{own: map[string]string{}}
	var switches []*yaml.Node
	if d.root != nil {
		for _, m := range r.members(d.root, "an inventory") {
			if m.key == "switches" {
				switches = r.list(m.value)
			} else {
				r.entryMember(&common, m, "an inventory", "switches")
			}
		}
	}
	for _, n := range switches {
		entry := r.entry(n, common)
		if i := slices.IndexFunc(inventory, func(e Entry) bool { return e.Name == entry.Name }); i >= 0 {
			r.fail(n, "the switch %q is declared twice, first on line %d", entry.Name, inventory[i].Line)
		}
		inventory = append(inventory, entry)
	}
	if r.err != nil {
		return nil, r.err
	} else if len(inventory) == 0 {
		return nil, fmt.Errorf(`%s names no switch; list them under "switches:", each with a name and a target`, d.path)
	}
	return inventory, nil
}

func (r *reader) entry(n *yaml.Node, e Entry) Entry {
	e.Position, e.own = r.at(n), maps.Clone(e.own)
	for _, m := range r.members(n, "a switch") {
		switch m.key {
		case "name":
			e.Name = r.text(m.value, m.key)
		case "target":
			if e.Target = r.text(m.value, m.key); !strings.Contains(e.Target, ":") {
				e.Target = r.beside(e.Target)
			}
		default:
			r.entryMember(&e, m, "a switch", "name", "target")
		}
	}
	if e.Name == "" || e.Target == "" {
		r.fail(n, "every switch needs a name, and a target such as ssl:192.0.2.1")
	}
	e.own["name"] = e.Name
	return e
}

var valueName = regexp.MustCompile(`^[\w-]+$`)

func (r *reader) entryMember(e *Entry, m member, what string, otherKeys ...string) {
	files := map[string]*string{"private_key": &e.Keys.PrivateKey, "certificate": &e.Keys.Certificate, "ca_cert": &e.Keys.CACert}
	if file, ok := files[m.key]; ok {
		*file = r.beside(r.text(m.value, m.key))
		return
	} else if m.key != "values" {
		r.fail(m.at, "%w", spelling.Unknown(m.key, "a key of "+what, slices.Concat(slices.Sorted(maps.Keys(files)), otherKeys, []string{"values"})))
	}
	for _, v := range r.members(m.value, m.key) {
		e.own[v.key] = r.text(v.value, v.key)
		if !valueName.MatchString(v.key) || v.key == "name" {
			r.fail(v.at, `%q cannot name a value; use letters, digits, _ and -, and not "name", which is the switch's own`, v.key)
		} else if strings.ContainsAny(e.own[v.key], "\r\n#") {
			r.fail(v.at, "the value %s cannot have a line end or a #, which would end a flow", v.key)
		}
	}
}

// beside makes a path relative to the document's own directory.
func (r *reader) beside(path string) string {
	if path == "" || filepath.IsAbs(path) {
		return path
	}
	return filepath.Join(filepath.Dir(r.path), path)
}

var variable = regexp.MustCompile(`\$?\$\{[^}\n]*\}?`)

// expand replaces the variables of a text. $${ stands for ${.
func (r *reader) expand(at Position, text string) string {
	if r.values == nil || !strings.Contains(text, "${") {
		return text
	}
	return variable.ReplaceAllStringFunc(text, func(use string) string {
		name, closed := strings.CutSuffix(use[2:], "}")
		if use[1] == '$' || r.err != nil {
			return use[1:]
		}
		value, err := r.values(name)
		switch r.size += len(value); {
		case !closed:
			r.err = at.Errorf("%.40q lacks its closing brace", use)
		case err != nil:
			r.err = at.Errorf("%w", err)
		case r.size > MaxSize:
			r.err = at.Errorf("variables expand the file beyond %d MiB", MaxSize>>20)
		}
		return value
	})
}
