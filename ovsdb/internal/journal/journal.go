package journal

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// maxUnsynced bounds the records that wait in memory for a durable Append.
const maxUnsynced = 4 << 20

// ErrLocked means that another process, or another Journal, has the file.
var ErrLocked = errors.New("in use by another process")

// Journal is a locked file, open for appending.
type Journal struct {
	path       string // with links resolved, so that a rename replaces the file and not a link to it
	lock, file *os.File

	synced int64 // this much of the file is on disk
	// unsynced are the accepted records after that. A failed fsync may lose the
	// kernel's copy, so they are kept until one succeeds.
	unsynced []byte
	written  int  // how much of unsynced the file has
	ragged   bool // the file may have more than that
	renamed  bool // its directory entry may not be on disk
}

// Open locks a file and visits each record's body. It moves a torn last record to PATH.torn, and describes it.
func Open(path string, visit Visitor) (*Journal, *Torn, error) {
	resolved, err := filepath.EvalSymlinks(path)
	if err == nil {
		resolved, err = filepath.Abs(resolved)
	}
	if err != nil {
		return nil, nil, err
	}
	j := &Journal{path: resolved}
	if j.lock, err = lock(resolved); err != nil {
		return nil, nil, err
	}
	torn, err := j.load(visit)
	if err != nil {
		j.lock.Close()
		return nil, nil, err
	}
	return j, torn, nil
}

func (j *Journal) load(visit Visitor) (*Torn, error) {
	data, err := os.ReadFile(j.path)
	if err != nil {
		return nil, err
	}
	torn, err := scan(j.path, data, visit)
	if err != nil {
		return nil, err
	}
	if j.file, err = os.OpenFile(j.path, os.O_WRONLY, 0); err != nil {
		return nil, err
	}
	if j.synced = int64(len(data)); torn != nil {
		j.synced, j.ragged = torn.Offset, true
		// Damage to a last record looks the same, and then someone may want it. A full disk must not stop the start.
		_ = os.WriteFile(j.path+".torn", data[torn.Offset:], 0o600)
	}
	// What a killed predecessor wrote may not be on disk yet, and is about to be shown to clients.
	j.renamed = true
	if err := j.flush(true); err != nil {
		j.file.Close()
		return nil, err
	}
	_ = os.Remove(draftPath(j.path)) // from a compaction that was cut short
	return torn, nil
}

// lock takes the lock that Open vSwitch's own programs take for the file.
func lock(path string) (*os.File, error) {
	dir, name := filepath.Split(path)
	file, err := os.OpenFile(filepath.Join(dir, "."+name+".~lock~"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, err
	}
	// Unlike theirs, this kind of lock also excludes our own process.
	if err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}); err == nil {
		return file, nil
	}
	file.Close()
	if errors.Is(err, unix.EAGAIN) {
		return nil, fmt.Errorf("%s is %w; stop that server first, or reach the database through it", path, ErrLocked)
	}
	return nil, fmt.Errorf("lock %s: %w", path, err)
}

// Path returns the file's absolute path.
func (j *Journal) Path() string { return j.path }

// Size returns the length of all accepted records.
func (j *Journal) Size() int64 { return j.synced + int64(len(j.unsynced)) }

// Append adds framed records, or on an error none of them. If durable, they are
// on disk when it returns. Otherwise they are written if they can be, and are
// tried again with the next call.
func (j *Journal) Append(records []byte, durable bool) error {
	accepted := len(j.unsynced)
	j.unsynced = append(j.unsynced, records...)
	durable = durable || len(j.unsynced) > maxUnsynced
	err := j.flush(durable)
	if err == nil {
		return nil
	}
	_ = j.trim() // or else the next flush does
	if !durable {
		return nil
	}
	j.unsynced = j.unsynced[:accepted]
	return err
}

func (j *Journal) trim() error {
	if !j.ragged {
		return nil
	}
	err := j.file.Truncate(j.synced + int64(j.written))
	j.ragged = err != nil
	return err
}

func (j *Journal) flush(durable bool) error {
	if err := j.trim(); err != nil {
		return err
	}
	if _, err := j.file.WriteAt(j.unsynced[j.written:], j.synced+int64(j.written)); err != nil {
		j.ragged = true
		return err
	}
	if j.written = len(j.unsynced); !durable {
		return nil
	}
	err := syncData(j.file)
	if err == nil && j.renamed {
		err = syncDirectory(j.path)
	}
	if err != nil {
		j.written, j.ragged = 0, true
		return err
	}
	j.synced, j.unsynced, j.written, j.renamed = j.Size(), nil, 0, false
	return nil
}

// Close flushes and unlocks the file.
func (j *Journal) Close() error {
	var err error
	if len(j.unsynced) > 0 || j.ragged || j.renamed {
		err = errors.Join(j.flush(true), j.trim())
	}
	return errors.Join(err, j.file.Close(), j.lock.Close())
}

func syncData(file *os.File) error {
	if err := unix.Fdatasync(int(file.Fd())); err != nil {
		return &os.PathError{Op: "sync", Path: file.Name(), Err: err}
	}
	return nil
}

func syncDirectory(path string) error {
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
