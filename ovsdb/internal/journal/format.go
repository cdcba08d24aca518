// Package journal keeps an append-only file of checksummed records, in the
// formats of ovsdb(5).
//
// Whatever fails, and whenever the process dies, the file holds every record
// that a durable Append accepted, followed at worst by records in the making.
// A Journal takes no locks of its own; only Draft and Path may overlap its other methods.
package journal

import (
	"bytes"
	"crypto/sha1"
	"encoding/hex"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strconv"
)

// Format is how each header of a file begins.
type Format string

// The formats, which differ only in what their bodies mean.
const (
	Standalone Format = "OVSDB JSON "
	Clustered  Format = "OVSDB CLUSTER "
)

const maxHeaderBytes = 128

// Contents are a whole file's.
type Contents struct {
	Format Format
	Bodies [][]byte
}

// A Visitor is given each record's body in turn.
type Visitor func(format Format, body []byte) error

// SnapshotComment begins the comment of a record that was written by compaction.
const SnapshotComment = "compacting database"

// No body can contain a header, since JSON strings hold no raw newline.
var headerPattern = regexp.MustCompile(`OVSDB [A-Z]+ \d+ [0-9a-fA-F]{40}\r?\n`)

// AppendRecord frames a body, which must be one line of JSON without its newline.
func (f Format) AppendRecord(out, body []byte) []byte {
	return append(append(f.appendHeader(out, body), body...), '\n')
}

func (f Format) appendHeader(out, body []byte) []byte {
	hash := sha1.New()
	hash.Write(body)
	hash.Write([]byte{'\n'})
	out = strconv.AppendInt(append(out, f...), int64(len(body))+1, 10)
	return append(hex.AppendEncode(append(out, ' '), hash.Sum(make([]byte, 0, sha1.Size))), '\n')
}

// cutRecord returns the body of the first record, and the record's whole length.
func (f Format) cutRecord(data []byte) (body []byte, size int, err error) {
	header, _, whole := bytes.Cut(data[:min(len(data), maxHeaderBytes)], []byte{'\n'})
	fields, hasMagic := bytes.CutPrefix(header, []byte(f))
	digits, digest, _ := bytes.Cut(fields, []byte{' '})
	length, lengthErr := strconv.ParseUint(string(digits), 10, 63)
	switch {
	case bytes.HasSuffix(header, []byte{'\r'}):
		return nil, 0, errors.New("lines end in CRLF, which breaks the checksums; convert them back to LF")
	case bytes.HasPrefix(header, []byte("\uFEFF")):
		return nil, 0, errors.New("a byte order mark precedes the header; remove it")
	case !whole || !hasMagic || lengthErr != nil:
		return nil, 0, fmt.Errorf(`no "%s" record header`, f[:len(f)-1])
	case length > uint64(len(data)-len(header)-1):
		return nil, 0, errors.New("the record runs past the end of the file")
	}
	size = len(header) + 1 + int(length)
	body = data[len(header)+1 : size]
	if sum := sha1.Sum(body); !bytes.EqualFold(hex.AppendEncode(nil, sum[:]), digest) {
		return nil, 0, errors.New("the record does not match its checksum")
	}
	return body, size, nil
}

// Torn describes an incomplete last record.
type Torn struct {
	Offset, Bytes int64
	Cause         string
}

// scan visits each record's body.
func scan(path string, data []byte, visit Visitor) (*Torn, error) {
	if len(data) == 0 {
		return nil, fmt.Errorf("%s is empty, and a database starts with its schema; remove it or restore a backup", path)
	}
	format := Standalone
	if bytes.HasPrefix(data, []byte(Clustered)) {
		format = Clustered
	}
	for offset, number := 0, 0; offset < len(data); number++ {
		body, size, err := format.cutRecord(data[offset:])
		if err != nil && isTorn(data[offset:], number) {
			return &Torn{int64(offset), int64(len(data) - offset), err.Error()}, nil
		} else if err == nil {
			err = visit(format, body)
		}
		if err != nil && number == 0 {
			return nil, fmt.Errorf("%s is not a usable database file: at offset 0: %w", path, err)
		} else if err != nil {
			return nil, fmt.Errorf("%s is damaged at offset %d (record %d): %w; the file is untouched: restore a backup, "+
				"or keep the records before the damage with `truncate --size %d` on a copy", path, offset, number, err, offset)
		}
		offset += size
	}
	return nil, nil
}

// isTorn tells whether an interrupted append can explain an unreadable record.
// It cannot if a record follows, nor for a schema or snapshot, which arrive by rename.
func isTorn(rest []byte, number int) bool {
	isSnapshot := number == 1 && bytes.Contains(rest, []byte(`"_comment":"`+SnapshotComment))
	return number > 0 && !isSnapshot && !headerPattern.Match(rest[1:])
}

// Read visits each record of a file that another process may be writing.
func Read(path string, visit Visitor) (*Torn, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	return scan(path, data, visit)
}
