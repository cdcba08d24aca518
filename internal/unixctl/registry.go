// Package unixctl answers ovs-appctl: it holds the table of commands, and the
// locked pid file and control socket by which the client finds a daemon.
//
// A Registry is safe for concurrent use. Commands run in their connection's
// goroutine, several at once, so each takes the locks that it needs.
package unixctl

import (
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"sync"
)

// Unlimited is the MaxArgs of a command that takes any number.
const Unlimited = math.MaxInt

// Command is one thing that ovs-appctl can ask for.
type Command struct {
	Name             string
	Usage            string // the arguments, as list-commands shows them
	MinArgs, MaxArgs int
	// Run returns the text to print. An error's text goes to the client's
	// stderr instead, and makes it exit with status 2.
	Run func(args []string) (string, error)
	// Report takes the place of Run in a command that has a JSON form: its
	// result is either printed or marshalled.
	Report func(args []string) (fmt.Stringer, error)
}

// Registry is a set of commands.
type Registry struct {
	mu       sync.RWMutex
	commands map[string]Command
}

// NewRegistry returns a registry that knows list-commands.
func NewRegistry() *Registry {
	r := &Registry{commands: map[string]Command{}}
	r.Register(Command{Name: "list-commands", Run: r.list})
	return r
}

// Register adds commands. Two of one name are a bug, and panic.
func (r *Registry) Register(commands ...Command) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, command := range commands {
		if _, taken := r.commands[command.Name]; taken {
			panic("unixctl: command registered twice: " + command.Name)
		}
		r.commands[command.Name] = command
	}
}

// plain is the JSON form of a command that has only text, as Open vSwitch gives it.
type plain struct {
	Format string `json:"reply-format"`
	Text   string `json:"reply"`
}

func (p plain) String() string { return p.Text }

// Run checks the number of arguments and runs the named command.
func (r *Registry) Run(name string, args ...string) (string, error) {
	report, err := r.report(name, args)
	if err != nil {
		return "", err
	}
	return report.String(), nil
}

func (r *Registry) report(name string, args []string) (fmt.Stringer, error) {
	r.mu.RLock()
	command, known := r.commands[name]
	r.mu.RUnlock()
	switch {
	case !known:
		return nil, fmt.Errorf("there is no command %q; list-commands names them all", name)
	case len(args) < command.MinArgs:
		return nil, fmt.Errorf("an argument is missing; write: %s %s", name, command.Usage)
	case len(args) > command.MaxArgs:
		return nil, fmt.Errorf("too many arguments; write: %s %s", name, command.Usage)
	case command.Report != nil:
		return command.Report(args)
	}
	text, err := command.Run(args)
	return plain{"plain", text}, err
}

func (r *Registry) list([]string) (string, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	var text strings.Builder
	text.WriteString("The available commands are:\n")
	for _, name := range slices.Sorted(maps.Keys(r.commands)) {
		fmt.Fprintf(&text, "  %-23s %s\n", name, r.commands[name].Usage)
	}
	return text.String(), nil
}
