// Package process follows processes that need not be children of this one.
package process

import (
	"errors"
	"fmt"
	"os"

	"golang.org/x/sys/unix"
)

// Followed is a process whose end can be awaited.
type Followed struct {
	*os.Process
	// Ended closes once the process has let go of its files and its memory.
	Ended <-chan struct{}
}

// Follow keeps a thread until the process ends.
func Follow(pid int) (Followed, error) {
	fd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return Followed{}, fmt.Errorf("watch process %d: %w", pid, err)
	}
	process, _ := os.FindProcess(pid) // it never fails on Linux
	ended := make(chan struct{})
	go func() {
		defer close(ended)
		defer unix.Close(fd)
		for {
			if _, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, -1); !errors.Is(err, unix.EINTR) {
				return
			}
		}
	}()
	return Followed{process, ended}, nil
}

// Self is the program that this process runs, even if the file has been replaced since.
const Self = "/proc/self/exe"

// Runs reports whether a file is the program that this process runs.
func Runs(file os.FileInfo) bool {
	self, err := os.Stat(Self)
	return err == nil && os.SameFile(file, self)
}
