package logging

import (
	"errors"
	"regexp"
	"strings"
	"testing"

	"go.uber.org/zap"
)

func TestAnEntryIsOneLine(t *testing.T) {
	var out strings.Builder
	log, _ := New(&out)
	log.Named("switch").Named("bridge").With(zap.String("port", "a\nb")).
		Warn("cannot open \x1b[2J", zap.Int("queues", 2), zap.Error(errors.New("no device")))
	want := regexp.MustCompile(`^\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d\.\d{3}Z` +
		regexp.QuoteMeta(`|00001|bridge|WARN|cannot open \x1b[2J port="a\nb" queues=2 error="no device"`) + "\n$")
	if !want.MatchString(out.String()) {
		t.Errorf("logged %q, want %s", out.String(), want)
	}
}

func TestLevelsChangeLive(t *testing.T) {
	var out strings.Builder
	log, levels := New(&out)
	for _, step := range []struct{ spec, want string }{
		{"info", "a|INFO b|INFO"},
		{"A:file:DBG", "a|DBG a|INFO b|INFO"},
		{"off,b", "a|DBG a|INFO"},
		{"warn", ""},
		{"a:console:info", "a|INFO"},
		{"file:info", "a|INFO b|INFO"},
		{"console:off", "a|INFO b|INFO"},
		{"syslog:off", "a|INFO b|INFO"},
		{"", "a|DBG a|INFO b|DBG b|INFO"},
	} {
		if err := levels.Set(step.spec); err != nil {
			t.Fatal(err)
		}
		out.Reset()
		for _, module := range []string{"a", "b"} {
			log.Named(module).Debug("x")
			log.Named(module).Info("x")
		}
		if got := strings.Join(regexp.MustCompile(`[ab]\|[A-Z]+`).FindAllString(out.String(), -1), " "); got != step.want {
			t.Errorf("after %q: logged %q, want %q", step.spec, got, step.want)
		}
	}
	for _, spec := range []string{"a:loud", "syslog:info", "PATTERN:file:%m"} {
		if levels.Set(spec) == nil {
			t.Errorf("%q was accepted", spec)
		}
	}
}
