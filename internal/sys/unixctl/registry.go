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
	"sync"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/logging"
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
	// JSON gives a JSON form to a command whose text, from Run, shares no work with it.
	JSON func(args []string) (any, error)
}

// Wrapper runs around a command in any of its forms. It may change the arguments and the error.
type Wrapper func(args []string, run func([]string) error) error

// Within returns the command inside a wrapper. A report is printed or marshalled outside it.
func (c Command) Within(wrapper Wrapper) Command {
	c.Run, c.Report, c.JSON = within(wrapper, c.Run), within(wrapper, c.Report), within(wrapper, c.JSON)
	return c
}

func within[T any](wrapper Wrapper, run func([]string) (T, error)) func([]string) (T, error) {
	if run == nil {
		return nil
	}
	return func(args []string) (result T, err error) {
		err = wrapper(args, func(args []string) (err error) {
			result, err = run(args)
			return err
		})
		return result, err
	}
}

// Registry is a set of commands.
type Registry struct {
	mu       sync.RWMutex
	commands map[string]Command
}

// NewRegistry returns a registry that knows list-commands.
func NewRegistry() *Registry {
	r := &Registry{commands: map[string]Command{}}
	r.Register(Command{Name: "list-commands", Report: r.list})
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

// Run checks the number of arguments and runs the named command. The text is safe for a terminal.
func (r *Registry) Run(name string, args ...string) (string, error) {
	report, err := r.report(name, args, false)
	if err != nil {
		return "", err
	}
	return logging.PrintableLines(report.String()), nil
}

func (r *Registry) report(name string, args []string, asJSON bool) (fmt.Stringer, error) {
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
	case command.JSON != nil && asJSON:
		data, err := command.JSON(args)
		return Reply("", data), err
	}
	text, err := command.Run(args)
	return plain{"plain", text}, err
}

// usages holds the arguments of each command. As JSON it has the form of Open vSwitch 4.0.
type usages map[string]string

func (u usages) String() string {
	var lines []string
	for _, name := range slices.Sorted(maps.Keys(u)) {
		lines = append(lines, fmt.Sprintf("  %-23s %s", name, u[name]))
	}
	return List("Commands:\n", lines).String()
}

func (r *Registry) list([]string) (fmt.Stringer, error) {
	r.mu.RLock()
	defer r.mu.RUnlock()
	all := usages{}
	for name, command := range r.commands {
		all[name] = command.Usage
	}
	return all, nil
}
