// Package journal keeps an append-only file that outlives a crash of its writer.
//
// A reader gets everything up to the last Commit, and nothing after it. The file
// is never synced: it describes processes that a reboot ends anyway, and is void
// after one.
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

// A file is its header and then chunks. Each has a length and a checksum, and
// counts only if it or a later one ends a commit.
const (
	chunkHeaderLen = 8
	endsCommit     = 1 << 31
	spillBytes     = 64 << 10
)

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// ErrForeign means that a journal has another format, or is from before the last boot.
var ErrForeign = errors.New("the journal is of another format or an earlier boot")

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
	spilled   bool
	err       error
}

// Replace writes a new journal, which takes the place of any other in one step.
func Replace(path, format string, fill func(*File)) (*File, error) {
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

// Spill bounds the memory of a long commit. It may be called at any point of one.
func (f *File) Spill() {
	if len(f.b) >= spillBytes {
		f.write(0)
	}
}

// Commit makes all that was encoded count. After an error, nothing more does.
func (f *File) Commit() error {
	if len(f.b) > chunkHeaderLen || f.spilled {
		f.write(endsCommit)
	}
	return f.err
}

func (f *File) write(flags uint32) {
	payload := f.b[chunkHeaderLen:]
	binary.LittleEndian.PutUint32(f.b, uint32(len(payload))|flags)
	binary.LittleEndian.PutUint32(f.b[4:], crc32.Checksum(payload, castagnoli))
	f.append(f.b)
	f.b, f.spilled = f.b[:chunkHeaderLen], flags == 0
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

// Read returns a decoder of all that was committed to a journal.
func Read(path, format string) (*Decoder, error) {
	if _, err := os.Readlink(path); err == nil && refugeOf(path) == "" {
		return nil, ErrForeign
	}
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	rest, ours := bytes.CutPrefix(data, header(format))
	if !ours {
		return nil, ErrForeign
	}
	payloads, committed := data[:0], 0
	for len(rest) >= chunkHeaderLen {
		word, sum := binary.LittleEndian.Uint32(rest), binary.LittleEndian.Uint32(rest[4:])
		end := chunkHeaderLen + int(word&^endsCommit)
		if end > len(rest) { // the writer died in the middle of it
			break
		}
		if crc32.Checksum(rest[chunkHeaderLen:end], castagnoli) != sum {
			return nil, fmt.Errorf("the journal is damaged at offset %d", len(data)-len(rest))
		}
		if payloads, rest = append(payloads, rest[chunkHeaderLen:end]...), rest[end:]; word&endsCommit != 0 {
			committed = len(payloads)
		}
	}
	return NewDecoder(payloads[:committed]), nil
}
