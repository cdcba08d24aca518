package journal

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"syscall"
)

// syncEvery keeps a long draft from piling up dirty pages, for which a commit's fsync might have to wait.
const syncEvery = 4 << 20

// Draft is the next version of a file, not yet in its place.
type Draft struct {
	file    *os.File // after Adopt, the file that was replaced
	size    int64
	adopted bool
}

// draftPath is fixed, so that crashes leave at most one. The file's lock covers it.
func draftPath(path string) string {
	dir, name := filepath.Split(path)
	return filepath.Join(dir, "."+name+".~draft~")
}

func newDraft(path string, contents Contents) (*Draft, error) {
	_ = os.Remove(draftPath(path))
	file, err := os.OpenFile(draftPath(path), os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o640)
	if err != nil {
		return nil, err
	}
	d := &Draft{file: file}
	for _, body := range contents.Bodies {
		if err := d.write(contents.Format.appendHeader(nil, body), body, []byte{'\n'}); err != nil {
			d.Close()
			return nil, err
		}
	}
	if err := syncData(file); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Draft) write(pieces ...[]byte) error {
	for _, piece := range pieces {
		for chunk := range slices.Chunk(piece, syncEvery) {
			n, err := d.file.Write(chunk)
			if d.size += int64(n); n == syncEvery {
				err = syncData(d.file)
			}
			if err != nil {
				return err
			}
		}
	}
	return nil
}

// Append adds framed records, durably.
func (d *Draft) Append(records []byte) error {
	if len(records) == 0 {
		return nil
	}
	if err := d.write(records); err != nil {
		return err
	}
	return syncData(d.file)
}

// Size returns the draft's length.
func (d *Draft) Size() int64 { return d.size }

// Close frees the file that lost: the draft, or what it replaced. For a large one that takes a while.
func (d *Draft) Close() {
	if !d.adopted {
		_ = os.Remove(d.file.Name())
	}
	d.file.Close()
}

// Draft starts a replacement that has the given contents, and the file's mode and owner.
func (j *Journal) Draft(contents Contents) (*Draft, error) {
	info, err := os.Stat(j.path)
	if err != nil {
		return nil, err
	}
	d, err := newDraft(j.path, contents)
	if err != nil {
		return nil, err
	}
	owner := info.Sys().(*syscall.Stat_t)
	_ = d.file.Chown(int(owner.Uid), int(owner.Gid)) // only root may give a file away
	if err := d.file.Chmod(info.Mode()); err != nil {
		d.Close()
		return nil, err
	}
	return d, nil
}

// Adopt puts a draft in the file's place. On an error the old file stays in use.
func (j *Journal) Adopt(d *Draft) error {
	if err := os.Rename(d.file.Name(), j.path); err != nil {
		return err
	}
	replacement := d.file
	if reopened, err := os.OpenFile(j.path, os.O_WRONLY, 0); err == nil { // so that errors name the right file
		replacement.Close()
		replacement = reopened
	}
	j.file, d.file, d.adopted = replacement, j.file, true
	j.synced, j.unsynced, j.written, j.ragged = d.size, nil, 0, false
	j.renamed = syncDirectory(j.path) != nil
	return nil
}

// Create makes a file that has the given contents, whole or not at all. It fails with fs.ErrExist rather than replace one.
func Create(path string, contents Contents) error {
	path = followDanglingLink(path)
	exists := fmt.Errorf("%s: %w; remove it first or choose another name", path, fs.ErrExist)
	if _, err := os.Lstat(path); err == nil {
		return exists
	}
	held, err := lock(path)
	if err != nil {
		return err
	}
	defer held.Close()
	d, err := newDraft(path, contents)
	if err != nil {
		return err
	}
	defer d.Close()
	if err := os.Link(d.file.Name(), path); errors.Is(err, fs.ErrExist) {
		return exists
	} else if err != nil {
		return err
	}
	return syncDirectory(path)
}

// Replace gives a file the contents, whatever it held, unless it is in use.
func Replace(path string, contents Contents) error {
	resolved, err := filepath.EvalSymlinks(path)
	if errors.Is(err, fs.ErrNotExist) {
		return Create(path, contents)
	} else if err != nil {
		return err
	}
	held, err := lock(resolved)
	if err != nil {
		return err
	}
	defer held.Close()
	d, err := (&Journal{path: resolved}).Draft(contents)
	if err != nil {
		return err
	}
	defer d.Close()
	if err := os.Rename(d.file.Name(), resolved); err != nil {
		return err
	}
	return syncDirectory(resolved)
}

// followDanglingLink finds where a file belongs: Debian links /etc/openvswitch/conf.db into /var/lib before it exists.
func followDanglingLink(path string) string {
	target, err := os.Readlink(path)
	if err != nil {
		return path
	} else if filepath.IsAbs(target) {
		return target
	}
	return filepath.Join(filepath.Dir(path), target)
}
