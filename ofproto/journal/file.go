// Package journal keeps an append-only file that outlives a crash of its writer.
//
// A reader gets everything up to the last Commit, and nothing after it. The file
// is never synced: it describes processes that a reboot ends anyway, and is void
// after one.
//
// Every later version must read what this one writes. A journal is a list of records,
// each a Kind, a length and members in a fixed order. A reader skips the kinds that it
// does not know, and a record may gain members at its end: see Reader.More. Nothing
// stored depends on a name in Go, or on the fields that flow.Key has and where.
//
// When its file system is full, a journal moves to Refuge, and leaves a link behind.
//
// A File belongs to one goroutine at a time.
package journal

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"hash/crc32"
	"os"
)

const format = "dpdkswitchd journal 2"

// A file is its header and then chunks. Each has a length and a checksum, and
// counts only if it or a later one ends a commit.
const (
	chunkHeaderLen = 8
	endsCommit     = 1 << 31
	spillBytes     = 64 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrForeign means that a journal has a later format, or is from before the last boot.
var ErrForeign = errors.New("the journal is of a later format or an earlier boot")

func header(format string) []byte {
	boot, _ := os.ReadFile("/proc/sys/kernel/random/boot_id") // without it, boots are not told apart
	return fmt.Appendf(nil, "%s %s\n", format, bytes.TrimSpace(boot))
}

// File is a journal that is being written.
type File struct {
	Encoder
	path      string
	file      *os.File
	displaced bool
	size      int
	record    int // where the members of the open record start; 0 if there is none
	err       error
}

// Replace writes a new journal, which takes the place of any other in one step.
func Replace(path string, fill func(*File)) (*File, error) {
	draft := path + ".new"
	if err := Remove(draft); err != nil {
		return nil, err
	}
	file, err := os.OpenFile(draft, os.O_RDWR|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return nil, err
	}
	f := &File{path: draft, file: file, Encoder: Encoder{make([]byte, chunkHeaderLen)}}
	f.append(header(format))
	f.writeLayout(currentLayout())
	fill(f)
	former := refugeOf(path)
	if err = f.Commit(); err == nil {
		err = os.Rename(draft, path)
	}
	if err != nil {
		return nil, errors.Join(err, f.file.Close(), Remove(draft))
	}
	if f.path = path; former != "" {
		_ = os.Remove(former) // the new journal is in place, whatever becomes of this
	}
	return f, nil
}

// Begin ends any record and starts the next, with some numbers as its first members.
func (f *File) Begin(kind Kind, values ...uint64) {
	if f.endRecord(); len(f.b) >= spillBytes { // this bounds the memory of a long commit
		f.write(0)
	}
	f.Uint(uint64(kind))
	f.record = f.open()
	f.Uint(values...)
}

func (f *File) endRecord() {
	if f.record != 0 {
		f.close(f.record)
		f.record = 0
	}
}

// Hold keeps a reader from the records up to Unhold, until Release is given the same
// number. It then gets all that were held under that number, in their order.
func (f *File) Hold(number uint64) { f.Begin(kindHold, number) }

// Unhold goes on with records that count where they stand.
func (f *File) Unhold() { f.Begin(kindUnhold) }

// Release is described at Hold.
func (f *File) Release(number uint64) { f.Begin(kindRelease, number) }

// Commit makes all that was encoded count. After an error, nothing more does.
func (f *File) Commit() error {
	if f.endRecord(); len(f.b) > chunkHeaderLen {
		f.write(endsCommit)
	}
	return f.err
}

func (f *File) write(flags uint32) {
	payload := f.b[chunkHeaderLen:]
	binary.LittleEndian.PutUint32(f.b, uint32(len(payload))|flags)
	binary.LittleEndian.PutUint32(f.b[4:], crc32.Checksum(payload, castagnoli))
	f.append(f.b)
	f.b = f.b[:chunkHeaderLen]
}

func (f *File) append(b []byte) {
	if f.err == nil {
		if _, f.err = f.file.Write(b); isFull(f.err) && !f.displaced {
			f.err = f.takeRefuge(b)
		}
	}
	f.size += len(b)
}

// Size returns the length of the file.
func (f *File) Size() int { return f.size }

// Close drops what is not committed.
func (f *File) Close() { f.file.Close() }
