// Package logging gives zap the line format that Open vSwitch's tools expect,
// and a level for each module that can change while the daemon runs.
//
// One entry is always one line, TIME|SERIAL|MODULE|LEVEL|TEXT, whatever its
// text holds. A module is the last part of a logger's name (zap.Logger.Named).
// Everything here is safe for concurrent use.
package logging

import (
	"fmt"
	"io"
	"maps"
	"slices"
	"strconv"
	"strings"
	"sync"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
)

// rootModule names the entries of a logger that has no name.
const rootModule = "daemon"

// New returns a logger whose console is out, and the levels that filter it.
func New(out io.Writer) (*zap.Logger, *Levels) {
	levels := newLevels()
	return zap.New(&core{levels: levels, sink: &sink{out: out}}), levels
}

// sink numbers lines in the order in which it writes them.
type sink struct {
	mu     sync.Mutex
	out    io.Writer
	serial uint64
}

type core struct {
	levels *Levels
	sink   *sink
	fields []zapcore.Field
}

func (c *core) Enabled(level zapcore.Level) bool { return c.levels.lowest.Enabled(level) }

func (c *core) With(fields []zapcore.Field) zapcore.Core {
	return &core{levels: c.levels, sink: c.sink, fields: slices.Concat(c.fields, fields)}
}

func (c *core) Check(entry zapcore.Entry, checked *zapcore.CheckedEntry) *zapcore.CheckedEntry {
	if entry.Level < c.levels.of(moduleOf(entry)).lowest() {
		return checked
	}
	return checked.AddCore(entry, c)
}

func (c *core) Write(entry zapcore.Entry, fields []zapcore.Field) error {
	text := Printable(entry.Message)
	for _, field := range slices.Concat(c.fields, fields) {
		text += formatField(field)
	}
	c.sink.mu.Lock()
	defer c.sink.mu.Unlock()
	c.sink.serial++
	line := fmt.Appendf(nil, "%s|%05d|%s|%s|%s\n", entry.Time.UTC().Format("2006-01-02T15:04:05.000Z"),
		c.sink.serial, Printable(moduleOf(entry)), levelName(entry.Level), text)
	if !c.levels.writeToFile(moduleOf(entry), entry.Level, line) {
		return nil
	}
	_, err := c.sink.out.Write(line)
	return err
}

func (c *core) Sync() error { return nil }

func moduleOf(entry zapcore.Entry) string {
	if entry.LoggerName == "" {
		return rootModule
	}
	return entry.LoggerName[strings.LastIndexByte(entry.LoggerName, '.')+1:]
}

func formatField(field zapcore.Field) string {
	values := zapcore.NewMapObjectEncoder()
	field.AddTo(values)
	var text string
	for _, key := range slices.Sorted(maps.Keys(values.Fields)) {
		value := fmt.Sprint(values.Fields[key])
		if value == "" || strings.ContainsAny(value, ` "`) || Printable(value) != value {
			value = strconv.Quote(value)
		}
		text += " " + key + "=" + value
	}
	return text
}
