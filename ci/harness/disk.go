package harness

import (
	"errors"
	"fmt"
	"os"
	"syscall"
	"testing"
)

// StartOnSmallDisk is Start with a file system of that many MiB as Dir. The logs lie outside it.
func StartOnSmallDisk(t testing.TB, mebibytes int, settings ...string) *Switch {
	t.Helper()
	h := NewHost(t)
	h.Dir = h.Path("disk")
	check(t, os.Mkdir(h.Dir, 0o700))
	check(t, syscall.Mount("tmpfs", h.Dir, "tmpfs", 0, fmt.Sprintf("size=%dm,mode=700", mebibytes)))
	t.Cleanup(func() { check(t, syscall.Unmount(h.Dir, syscall.MNT_DETACH)) })
	h.pointAtDir()
	return startOn(h, settings)
}

// FillDisk takes all the room that is left on a small disk, until FreeDisk.
func (h *Host) FillDisk() {
	h.T.Helper()
	if h.Dir == h.logDir {
		h.T.Fatal("only a disk of StartOnSmallDisk may be filled")
	}
	filler, err := os.OpenFile(h.Path("filler"), os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	check(h.T, err)
	defer filler.Close()
	for block := make([]byte, 1<<20); err == nil; {
		_, err = filler.Write(block)
	}
	if !errors.Is(err, syscall.ENOSPC) {
		h.T.Fatal(err)
	}
}

// FreeDisk undoes FillDisk.
func (h *Host) FreeDisk() {
	h.T.Helper()
	check(h.T, os.Remove(h.Path("filler")))
}
