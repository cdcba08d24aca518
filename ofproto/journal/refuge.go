package journal

import (
	"errors"
	"fmt"
	"io"
	"os"
	"syscall"

	"github.com/dpdkswitchd/dpdkswitchd/internal/sys/memfile"
)

// Refuge is where a journal goes on when its own file system is full, until it is next replaced.
const Refuge = memfile.Dir

func isFull(err error) bool { return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) }

// Displaced reports whether the journal is in Refuge.
func (f *File) Displaced() bool { return f.displaced }

// takeRefuge copies the journal, with the bytes that did not fit, and puts a link in its place.
func (f *File) takeRefuge(rest []byte) error {
	link := f.path + ".link"
	file, err := memfile.Create("journal", link)
	if err != nil {
		return fmt.Errorf("%w, and: %w", f.err, err)
	}
	_, err = io.Copy(file, io.NewSectionReader(f.file, 0, int64(f.size)))
	if err == nil {
		_, err = file.Write(rest)
	}
	if err == nil {
		err = os.Rename(link, f.path)
	}
	if err != nil {
		return errors.Join(f.err, err, file.Close(), Remove(link))
	}
	f.file.Close()
	f.file, f.displaced = file, true
	return nil
}

func refugeOf(path string) string { return memfile.Target(path) }

// Remove removes a journal, if there is one, wherever it is.
func Remove(path string) error { return memfile.Remove(path) }
