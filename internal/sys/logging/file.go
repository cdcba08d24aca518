package logging

import "os"

// Settings are what another process needs to log as this one does.
type Settings struct {
	Specs []string // for Levels.Set
	File  string   // empty for none
}

// Settings returns the present levels and file.
func (l *Levels) Settings() Settings {
	l.mu.Lock()
	defer l.mu.Unlock()
	return Settings{l.specs(), l.path}
}

// Adopt takes over another process's settings, and opens its file anew.
func (l *Levels) Adopt(s Settings) error {
	if err := l.Set(s.Specs...); err != nil {
		return err
	}
	return l.OpenFile(s.File)
}

// OpenFile makes the log also go to the end of a file, or with "" to none. If
// the file cannot be opened, the log goes where it went before.
func (l *Levels) OpenFile(path string) (err error) {
	var opened *os.File
	if path != "" {
		opened, err = os.OpenFile(path, os.O_WRONLY|os.O_APPEND|os.O_CREATE, 0o640)
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.path = path; err != nil {
		return err
	}
	if l.file != nil {
		l.file.Close()
	}
	l.file = opened
	return nil
}

// Reopen opens the file again by its name, as after logrotate has moved it. Without a file it does nothing.
func (l *Levels) Reopen() error { return l.OpenFile(l.Settings().File) }
