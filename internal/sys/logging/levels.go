package logging

import (
	"errors"
	"fmt"
	"maps"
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

// Levels holds the least severe level that each module logs.
type Levels struct {
	lowest zap.AtomicLevel // of all modules, so that a disabled entry costs no lock

	mu       sync.Mutex
	fallback zapcore.Level // for a module that has not been seen
	modules  map[string]zapcore.Level
}

func newLevels() *Levels {
	return &Levels{lowest: zap.NewAtomicLevel(), modules: map[string]zapcore.Level{rootModule: zapcore.InfoLevel}}
}

func (l *Levels) of(module string) zapcore.Level {
	l.mu.Lock()
	defer l.mu.Unlock()
	if _, seen := l.modules[module]; !seen {
		l.modules[module] = l.fallback
	}
	return l.modules[module]
}

// Set applies specifications in the syntax of "ovs-appctl vlog/set": a
// module, a destination and a level in any order, each optional, separated by
// colons, commas or spaces. They default to every module and to "dbg". The one
// log answers to both "console" and "file".
func (l *Levels) Set(specs ...string) (err error) {
	for _, spec := range specs {
		err = errors.Join(err, l.set(spec))
	}
	return err
}

func (l *Levels) set(spec string) error {
	module, level, err := parseSpec(spec)
	if err != nil {
		return fmt.Errorf("log level %q: %w", spec, err)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if module == "" {
		l.fallback = level
		for name := range l.modules {
			l.modules[name] = level
		}
	} else {
		l.modules[module] = level
	}
	l.lowest.SetLevel(min(l.fallback, slices.Min(slices.Collect(maps.Values(l.modules)))))
	return nil
}

func parseSpec(spec string) (module string, level zapcore.Level, err error) {
	level = zapcore.DebugLevel
	isSeparator := func(r rune) bool { return strings.ContainsRune(":, \t", r) }
	for word := range strings.FieldsFuncSeq(strings.ToLower(spec), isSeparator) {
		named, isLevel := levelsByName[word]
		switch {
		case isLevel:
			level = named
		case word == "any" || word == "console" || word == "file":
		case word == "syslog" || word == "pattern" || word == "facility":
			return "", 0, fmt.Errorf("%s is not implemented; the log goes to standard error in one format", word)
		case module != "":
			return "", 0, errors.New("expected MODULE:LEVEL, where LEVEL is off, emer, err, warn, info or dbg")
		default:
			module = word
		}
	}
	return module, level, nil
}

// Names returns the level of each module seen so far.
func (l *Levels) Names() map[string]string {
	l.mu.Lock()
	defer l.mu.Unlock()
	names := map[string]string{}
	for module, level := range l.modules {
		names[module] = levelName(level)
	}
	return names
}

// String lists the modules seen so far, in the layout of "ovs-appctl vlog/list".
func (l *Levels) String() string {
	names := l.Names()
	var out strings.Builder
	out.WriteString("                 console    syslog    file\n                 -------    ------    ------\n")
	for _, module := range slices.Sorted(maps.Keys(names)) {
		fmt.Fprintf(&out, "%-16s  %4s       %4s       %4[2]s\n", Printable(module), names[module], "OFF")
	}
	return out.String()
}

// Specs returns what Set needs to give other Levels the same levels.
func (l *Levels) Specs() []string {
	l.mu.Lock()
	defer l.mu.Unlock()
	specs := []string{levelName(l.fallback)}
	for module, level := range l.modules {
		if level != l.fallback {
			specs = append(specs, module+":"+levelName(level))
		}
	}
	return specs
}
