package bench

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// processes returns the directories in /proc of those that name the run directory.
func (s *subject) processes() []string {
	all, _ := filepath.Glob("/proc/[0-9]*") // the pattern is well formed
	return slices.DeleteFunc(all, func(process string) bool {
		command, _ := os.ReadFile(filepath.Join(process, "cmdline")) // it may have ended
		return !bytes.Contains(command, []byte(s.dir))
	})
}

// confine moves all threads of a process to some cores.
func confine(process string, cores *unix.CPUSet) error {
	threads, err := os.ReadDir(filepath.Join(process, "task"))
	for _, thread := range threads {
		id, _ := strconv.Atoi(thread.Name())
		_ = unix.SchedSetaffinity(id, cores) // the thread may have ended
	}
	return err
}
