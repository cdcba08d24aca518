package harness

import (
	"os"
	"path/filepath"
)

// versions are two binaries, and a link to the one that is installed.
type versions struct {
	link               string
	installed, shelved string
}

// Upgradable restarts control through a link, which Install can point at another binary.
// That is $DPDKSWITCHD_OTHER, or else a copy, which an upgrade treats alike.
func (s *Switch) Upgradable() *Switch {
	s.T.Helper()
	s.versions = versions{link: filepath.Join(s.logDir, "dpdkswitchd"), installed: Binary(s.T), shelved: os.Getenv("DPDKSWITCHD_OTHER")}
	if s.versions.shelved == "" {
		s.versions.shelved = s.versions.link + "-other"
		s.Run("cp", s.versions.installed, s.versions.shelved)
	}
	check(s.T, os.Symlink(s.versions.installed, s.versions.link))
	s.Daemon.Kill()
	s.Launch()
	return s
}

// Install replaces the binary on disk by the other one, and returns that.
func (s *Switch) Install() string {
	s.T.Helper()
	v := &s.versions
	v.installed, v.shelved = v.shelved, v.installed
	check(s.T, os.Remove(v.link))
	check(s.T, os.Symlink(v.installed, v.link))
	return v.installed
}

// TryRestart runs "dpdkswitchd restart".
func (s *Switch) TryRestart() error {
	_, err := s.Try(Binary(s.T), "restart")
	return err
}

// Upgrade installs the other binary, and restarts into it.
func (s *Switch) Upgrade() {
	s.T.Helper()
	s.Install()
	check(s.T, s.TryRestart())
}
