package journal

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"syscall"
)

// Refuge is where a journal goes on when its own file system is full, until it is next replaced.
const Refuge = "/dev/shm"

const refugePrefix = "dpdkswitchd-journal-"

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// Displaced reports whether the journal is in Refuge.
func (f *File) Displaced() bool { return f.displaced }

// takeRefuge copies the journal, with the bytes that did not fit, and puts a link
// in its place. So short a link lies in its inode, and needs no free block.
func (f *File) takeRefuge(rest []byte) error {
	file, err := os.CreateTemp(Refuge, refugePrefix)
	if err != nil {
		return fmt.Errorf("%w, and: %w", f.err, err)
	}
	link := f.path + ".link"
	if err = errors.Join(Remove(link), os.Symlink(file.Name(), link)); err == nil {
		_, err = io.Copy(file, io.NewSectionReader(f.file, 0, int64(f.size)))
	}
	if err == nil {
		_, err = file.Write(rest)
	}
	if err == nil {
		err = os.Rename(link, f.path)
	}
	if err != nil {
		return errors.Join(f.err, err, file.Close(), os.Remove(file.Name()), Remove(link))
	}
	f.file.Close()
	f.file, f.displaced = file, true
	return nil
}

// refugeOf returns the file in Refuge that path links to, or "". Anyone can make files
// there, so after a reboot one of that name counts only if it is our own.
func refugeOf(path string) string {
	target, _ := os.Readlink(path)
	if !strings.HasPrefix(target, filepath.Join(Refuge, refugePrefix)) {
		return ""
	}
	if info, err := os.Lstat(target); err != nil || int(info.Sys().(*syscall.Stat_t).Uid) != os.Geteuid() {
		return ""
	}
	return target
}

// Remove removes a journal, if there is one, wherever it is.
func Remove(path string) error {
	if target := refugeOf(path); target != "" {
		if err := os.Remove(target); err != nil {
			return err
		}
	}
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
