package logging

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"sync"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

const offLevel = zapcore.InvalidLevel // above every level of zap's

var levelsByName = map[string]zapcore.Level{
	"dbg":  zapcore.DebugLevel,
	"info": zapcore.InfoLevel,
	"warn": zapcore.WarnLevel,
	"err":  zapcore.ErrorLevel,
	"emer": zapcore.DPanicLevel,
	"off":  offLevel,
}

func levelName(level zapcore.Level) string {
	for name, named := range levelsByName {
		if named == level {
			return strings.ToUpper(name)
		}
	}
	return "EMER"
}

// thresholds are the least severe levels that reach the two destinations.
type thresholds struct{ console, file zapcore.Level }

func (t thresholds) lowest() zapcore.Level { return min(t.console, t.file) }

// Levels holds what each module logs, and where.
type Levels struct {
	lowest zap.AtomicLevel // of all modules, so that a disabled entry costs no lock

	mu       sync.Mutex
	fallback thresholds // for a module that has not been seen
	modules  map[string]thresholds
	path     string
	file     *os.File // nil unless it is open
}

func newLevels() *Levels {
	return &Levels{lowest: zap.NewAtomicLevel(), modules: map[string]thresholds{rootModule: {}}}
}

func (l *Levels) of(module string) thresholds {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.seen(module)
}

func (l *Levels) seen(module string) thresholds {
	if _, seen := l.modules[module]; !seen {
		l.modules[module] = l.fallback
	}
	return l.modules[module]
}

// writeToFile reports whether the console gets the line too. It stands in for a file that is
// missing or full, so that a script's "console:off" never silences the only log.
func (l *Levels) writeToFile(module string, level zapcore.Level, line []byte) (toConsole bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	t := l.seen(module)
	if level >= t.file {
		if _, err := l.file.Write(line); err != nil {
			return true
		}
	}
	return level >= t.console
}

// Set applies specifications in the syntax of "ovs-appctl vlog/set": a
// module, a destination and a level in any order, each optional, separated by
// colons, commas or spaces. They default to every module, to both
// destinations and to "dbg".
func (l *Levels) Set(specs ...string) (err error) {
	for _, spec := range specs {
		err = errors.Join(err, l.set(spec))
	}
	return err
}

func (l *Levels) set(text string) error {
	s, err := parseSpec(text)
	if err != nil {
		return fmt.Errorf("log level %q: %w", text, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if s.module == "" {
		l.fallback = s.applyTo(l.fallback)
	} else {
		l.seen(s.module)
	}
	lowest := l.fallback.lowest()
	for module, t := range l.modules {
		if s.module == "" || s.module == module {
			l.modules[module] = s.applyTo(t)
		}
		lowest = min(lowest, l.modules[module].lowest())
	}
	l.lowest.SetLevel(lowest)
	return nil
}

// spec has an empty module or destination for all.
type spec struct {
	module, destination string
	level               zapcore.Level
}

func (s spec) applyTo(t thresholds) thresholds {
	if s.destination == "" || s.destination == "console" {
		t.console = s.level
	}
	if s.destination == "" || s.destination == "file" {
		t.file = s.level
	}
	return t
}

func parseSpec(text string) (spec, error) {
	s := spec{level: zapcore.DebugLevel}
	isSeparator := func(r rune) bool { return strings.ContainsRune(":, \t", r) }
	for word := range strings.FieldsFuncSeq(strings.ToLower(text), isSeparator) {
		named, isLevel := levelsByName[word]
		switch {
		case isLevel:
			s.level = named
		case word == "any":
		case word == "console" || word == "file" || word == "syslog":
			s.destination = word
		case word == "pattern" || word == "facility":
			return s, fmt.Errorf("%s is not implemented; the log has one format", word)
		case s.module != "":
			return s, errors.New("expected MODULE:LEVEL, where LEVEL is off, emer, err, warn, info or dbg")
		default:
			s.module = word
		}
	}
	if s.destination == "syslog" && s.level != offLevel {
		return s, errors.New("syslog is not implemented; the log goes to standard error, and to any --log-file")
	}
	return s, nil
}

// Names returns the least severe level that each module seen so far logs anywhere.
func (l *Levels) Names() map[string]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	names := map[string]string{}
	for module, t := range l.modules {
		names[module] = levelName(t.lowest())
	}
	return names
}

// String lists the modules seen so far, in the layout of "ovs-appctl vlog/list".
func (l *Levels) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	var out strings.Builder
	out.WriteString("                 console    syslog    file\n                 -------    ------    ------\n")
	for _, module := range slices.Sorted(maps.Keys(l.modules)) {
		t := l.modules[module]
		fmt.Fprintf(&out, "%-16s  %4s       %4s       %4s\n", Printable(module), levelName(t.console), "OFF", levelName(t.file))
	}
	return out.String()
}

// specs returns what Set needs to give other Levels the same levels.
func (l *Levels) specs() (specs []string) {
	add := func(module string, t thresholds) {
		specs = append(specs, module+":console:"+levelName(t.console), module+":file:"+levelName(t.file))
	}
	add("any", l.fallback)
	for module, t := range l.modules {
		if t != l.fallback {
			add(module, t)
		}
	}
	return specs
}
