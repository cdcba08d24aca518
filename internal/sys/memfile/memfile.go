// Package memfile keeps files of the run directory in memory, when that directory
// will not do. Such a file lies in Dir, and a link stands in its place.
package memfile

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// Dir is a file system in memory that every Linux host has.
const Dir = "/dev/shm"

const prefix = "dpdkswitchd-"

// Create makes a file in Dir, which only this user can open, and a link to it. So
// short a link lies in its inode, and needs no free block.
func Create(kind, link string) (*os.File, error) {
	file, err := os.CreateTemp(Dir, prefix+kind+"-")
	if err != nil {
		return nil, err
	}
	if err := errors.Join(Remove(link), os.Symlink(file.Name(), link)); err != nil {
		return nil, errors.Join(err, file.Close(), os.Remove(file.Name()))
	}
	return file, nil
}

// Target returns the file in Dir that path links to, or "". Anyone can make files
// there, so after a reboot one of that name counts only if it is our own.
func Target(path string) string {
	target, _ := os.Readlink(path)
	if !strings.HasPrefix(target, filepath.Join(Dir, prefix)) {
		return ""
	}
	if info, err := os.Lstat(target); err != nil || !isOurs(info) {
		return ""
	}
	return target
}

func isOurs(info fs.FileInfo) bool {
	return info.Mode().IsRegular() && int(info.Sys().(*syscall.Stat_t).Uid) == os.Geteuid()
}

// Remove removes a file, if there is one, wherever it is.
func Remove(path string) error {
	if target := Target(path); target != "" {
		if err := os.Remove(target); err != nil {
			return err
		}
	}
	if err := os.Remove(path); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}

// Open opens a file that is to be mapped, and so must never be written to a disk.
// Unless this user has one at path that is closed to all others, it makes an empty one.
func Open(path string) (*os.File, error) {
	name := path
	if target := Target(path); target != "" {
		name = target
	}
	if file, err := os.OpenFile(name, os.O_RDWR|syscall.O_NOFOLLOW, 0); err == nil {
		if info, err := file.Stat(); err == nil && isOurs(info) && info.Mode().Perm()&0o077 == 0 && room(name) >= 0 {
			return file, nil
		}
		file.Close()
	}
	if err := Remove(path); err != nil {
		return nil, err
	}
	const plenty = 1 << 30
	if here, there := room(filepath.Dir(path)), room(Dir); here >= 0 && here >= min(there, plenty) {
		return os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	} else if there < 0 {
		return nil, fmt.Errorf("neither %s nor %s is in memory; mount a tmpfs on one of them", filepath.Dir(path), Dir)
	}
	return Create(filepath.Base(path), path)
}

// room returns the free bytes of a file system in memory, and is negative for any other.
func room(path string) int64 {
	var info unix.Statfs_t
	if unix.Statfs(path, &info) != nil || info.Type != unix.TMPFS_MAGIC {
		return -1
	}
	return int64(info.Bavail) * info.Bsize
}
